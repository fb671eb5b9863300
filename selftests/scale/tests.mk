# SPDX-License-Identifier: GPL-2.0

CROWD := $(call objects,selftests/scale/crowd.c)

NATIVE_TESTS += scale/budget_test scale/flags_test
# The sanitizers would be measured too, and make a million of anything slow.
ifeq ($(SANITIZE),)
NATIVE_TESTS += scale/footprint_test scale/idle_test scale/limits_test
NATIVE_TESTS += scale/credit_test scale/flood_test
NATIVE_TESTS += $(if $(PROVIDER),scale/provider_test)
endif

$(patsubst %,$(O)/selftests/scale/%_test,budget flags footprint idle provider): $(CROWD)
$(patsubst %,$(O)/selftests/scale/%_test,limits credit flood): $(call objects,selftests/msg/rig.c)
$(O)/selftests/scale/provider_test: $(call objects,selftests/provider/rig.c)
$(O)/selftests/scale/provider_test: private LINK_LIBS += -lfabric

$(O)/selftests/scale/bench: $(call objects,$(wildcard selftests/scale/bench*.c) \
		selftests/common/process.c) $(CROWD) $(INTERNAL_LIB)
	$(link)

# Built with the tests, so that it keeps building.
TEST_DEPS += $(O)/selftests/scale/bench

.PHONY: bench-scale
bench-scale: $(O)/selftests/scale/bench
	$(Q)$<
