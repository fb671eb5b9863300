# SPDX-License-Identifier: GPL-2.0

NATIVE_TESTS += $(patsubst %,shimctl/%_test.sh,usage secret input output peer progress memory)

# The sanitizers need /proc and unlimited address space, and the demo builds
# its own copy.
ifneq ($(SANITIZE),1)
NATIVE_TESTS += $(patsubst %,shimctl/%_test.sh,container large demo)
endif

GUEST_TESTS += shimctl/module_test.sh shimctl/container_test.sh
VM_TESTS += shimctl/yama_test.sh

TEST_DEPS += $(O)/selftests/shimctl/stranger

$(O)/selftests/shimctl/stranger: $(call objects,selftests/shimctl/stranger.c) $(INTERNAL_LIB)
	$(link)
