# SPDX-License-Identifier: GPL-2.0

SHARE_PROGRAMS := $(patsubst selftests/%.c,%,$(wildcard selftests/share/*_test.c))
# These need the module, dma-bufs, or a machine whose settings they may change.
SHARE_GUEST_ONLY := share/frames_test share/grants_test share/pages_test \
	share/permissions_test

NATIVE_TESTS += $(filter-out $(SHARE_GUEST_ONLY),$(SHARE_PROGRAMS))
GUEST_TESTS += $(SHARE_PROGRAMS)

$(SHARE_PROGRAMS:%=$(O)/selftests/%): $(call objects,selftests/share/helpers.c)
