# SPDX-License-Identifier: GPL-2.0

# The suite that every path passes.
MSG_SUITE := send receive random peer cancel death rma list context_region owner memory slow_poll order
MSG_TESTS := $(MSG_SUITE:%=msg/%_test) msg/shm_test msg/rogue_test msg/restart_test msg/direct_test
MSG_TESTS += msg/device_list_test

NATIVE_TESTS += $(MSG_TESTS)
GUEST_TESTS += msg/memory_test msg/direct_test
DEBUG_TESTS += msg/direct_test

$(MSG_TESTS:%=$(O)/selftests/%): $(call objects,selftests/msg/rig.c)
