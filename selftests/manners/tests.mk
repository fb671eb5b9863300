# SPDX-License-Identifier: GPL-2.0

MANNERS_TESTS := manners/loading_test manners/calls_test
GUEST_TESTS += manners/loading_test manners/calls_test

ifneq ($(PROVIDER),)
MANNERS_TESTS += manners/provider_test
$(O)/selftests/manners/provider_test: $(call objects,selftests/provider/rig.c)
$(O)/selftests/manners/provider_test: private LINK_LIBS += -lfabric
endif

NATIVE_TESTS += $(MANNERS_TESTS)
$(MANNERS_TESTS:%=$(O)/selftests/%): $(call objects,selftests/manners/process_state.c)

# The sanitizers add constructors and calls of their own.
ifeq ($(SANITIZE),)
NATIVE_TESTS += manners/binary_test.sh
endif
