# SPDX-License-Identifier: GPL-2.0

FAULTS := $(O)/selftests/faults

NATIVE_TESTS += faults/chaos_test

CHAOS_OBJS := $(call objects,$(wildcard selftests/faults/chaos/*.c) \
	selftests/faults/usage.c selftests/net/hosts.c)

$(FAULTS)/chaos_test: $(CHAOS_OBJS)
$(FAULTS)/soak: $(call objects,selftests/faults/soak.c) $(CHAOS_OBJS) $(COMMON_LIB) $(INTERNAL_LIB)
	$(link)

SOAK_SECONDS ?= 600

.PHONY: soak
soak: $(FAULTS)/soak fake-drivers
	$(Q)BUILD_DIR='$(abspath $(O))' $< $(SOAK_SECONDS) $(SEED)
