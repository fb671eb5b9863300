# SPDX-License-Identifier: GPL-2.0

SANDBOX_OBJS := $(call objects,$(addprefix selftests/,\
	sandbox/box.c sandbox/filter.c sandbox/mix.c net/hosts.c))

NATIVE_TESTS += sandbox/library_test
GUEST_TESTS += sandbox/node_test
$(O)/selftests/sandbox/library_test $(O)/selftests/sandbox/node_test: $(SANDBOX_OBJS) \
	$(call objects,selftests/sandbox/meeting.c)

ifneq ($(PROVIDER),)
NATIVE_TESTS += sandbox/provider_test
$(O)/selftests/sandbox/provider_test: $(SANDBOX_OBJS) $(call objects,selftests/provider/rig.c)
$(O)/selftests/sandbox/provider_test: private LINK_LIBS += -lfabric
endif

# Starting a container takes an emulated guest too long for "make test".
.PHONY: test-containers
test-containers: all
	$(Q)tools/install-deps --containers
	$(Q)BUILD_DIR=$(abspath $(O)) tools/vm/run --timeout 1800 -- \
		bash selftests/sandbox/podman_guest.sh
