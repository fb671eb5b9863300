# SPDX-License-Identifier: GPL-2.0

NATIVE_TESTS += pasted/library_test pasted/value_test pasted/shimctl_test.sh

ifneq ($(PROVIDER),)
NATIVE_TESTS += pasted/provider_test pasted/tunables_test
$(O)/selftests/pasted/provider_test: $(call objects,selftests/provider/rig.c)
$(O)/selftests/pasted/tunables_test: $(call objects,adapters/libfabric/tunables.c)
$(O)/selftests/pasted/provider_test $(O)/selftests/pasted/tunables_test: private LINK_LIBS += -lfabric
endif
