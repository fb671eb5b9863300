# SPDX-License-Identifier: GPL-2.0

# Users' programs are not linked with the sanitizers.
ifneq ($(SANITIZE),1)
NATIVE_TESTS += docs/examples_test.sh
NATIVE_TESTS += docs/man_test.sh docs/references_test.sh
native-tests: man
endif

EXAMPLES := $(addprefix $(O)/examples/,frames kv_cache onesided pingpong)

NATIVE_TESTS += docs/programs_test.sh
GUEST_TESTS += docs/programs_test.sh
TEST_DEPS += $(EXAMPLES)

$(EXAMPLES): private LINK_FLAGS += -Wl,-rpath,'$$ORIGIN/../lib'
$(EXAMPLES): $(O)/examples/%: $(O)/obj/docs/examples/%.o $(O)/lib/libshim.so
	$(link)
