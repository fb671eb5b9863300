# SPDX-License-Identifier: GPL-2.0

SHARE_PROGRAMS := $(patsubst selftests/%.c,%,$(wildcard selftests/share/*_test.c))
# These need the module, dma-bufs, or a machine whose settings they may change.
SHARE_GUEST_ONLY := share/frames_test share/grants_test share/pages_test \
	share/permissions_test

NATIVE_TESTS += $(filter-out $(SHARE_GUEST_ONLY),$(SHARE_PROGRAMS))
GUEST_TESTS += $(filter-out share/stream_test,$(SHARE_PROGRAMS))

$(SHARE_PROGRAMS:%=$(O)/selftests/%): $(call objects,selftests/share/helpers.c)

$(O)/selftests/share/direct_test: $(call objects,selftests/msg/rig.c)
$(O)/selftests/share/stream_test: $(call objects,selftests/hmem/bare.c selftests/hmem/bare_cuda.c)

VM_TESTS += share/yama_test.sh
vm-tests: $(O)/selftests/share/permissions_test

$(O)/selftests/share/cost: $(call objects,selftests/share/cost.c) $(INTERNAL_LIB)
	$(link)

# Built with the tests, so that it keeps building.
TEST_DEPS += $(O)/selftests/share/cost

.PHONY: bench-share
bench-share: $(O)/selftests/share/cost
	$(Q)for kernel in $(KERNELS); do \
		echo "Linux $$kernel, in guest instructions:"; \
		BUILD_DIR=$(abspath $(O)) tools/vm/run --kernel $$kernel --icount -- \
			$< || exit; \
	done
