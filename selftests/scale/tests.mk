# SPDX-License-Identifier: GPL-2.0

CROWD := $(call objects,selftests/scale/crowd.c)

$(O)/selftests/scale/bench: $(call objects,$(wildcard selftests/scale/bench*.c) \
		selftests/common/process.c) $(CROWD) $(INTERNAL_LIB)
	$(link)

# Built with the tests, so that it keeps building.
TEST_DEPS += $(O)/selftests/scale/bench

.PHONY: bench-scale
bench-scale: $(O)/selftests/scale/bench
	$(Q)$<
