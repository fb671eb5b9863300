# SPDX-License-Identifier: GPL-2.0

NATIVE_TESTS += runner/verdict_test.sh runner/environment_test

ifeq ($(SANITIZE),1)
NATIVE_TESTS += runner/sanitizer_test.sh
TEST_DEPS += $(O)/selftests/runner/unclean

$(call objects,selftests/runner/unclean.c): private OBJ_FLAGS += $(LEAK_CHECK)
$(O)/selftests/runner/unclean: $(call objects,selftests/runner/unclean.c)
	$(link)
endif
