# SPDX-License-Identifier: GPL-2.0

KERNEL_PROGRAMS := $(patsubst selftests/%.c,%,$(wildcard selftests/kernel/*_test.c))

GUEST_TESTS += $(KERNEL_PROGRAMS)
DEBUG_TESTS += $(KERNEL_PROGRAMS)

$(KERNEL_PROGRAMS:%=$(O)/selftests/%): $(call objects,selftests/kernel/raw.c)
