# SPDX-License-Identifier: GPL-2.0

# The suite that every path passes.
MSG_SUITE := send receive random peer cancel death rma
MSG_TESTS := $(MSG_SUITE:%=msg/%_test)

NATIVE_TESTS += $(MSG_TESTS)

$(MSG_TESTS:%=$(O)/selftests/%): $(call objects,selftests/msg/rig.c)
