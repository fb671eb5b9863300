# SPDX-License-Identifier: GPL-2.0

NET_PROGRAMS := $(patsubst selftests/%.c,%,$(wildcard selftests/net/*_test.c))

NATIVE_TESTS += $(NET_PROGRAMS) net/shimctl_test.sh
# What these check depends on the kernel's TCP.
GUEST_TESTS += net/ending_test net/silence_test net/blocking_close_test

$(NET_PROGRAMS:%=$(O)/selftests/%): $(call objects,$(addprefix selftests/net/,node.c hosts.c raw.c))
$(O)/selftests/net/rails_test: $(call objects,selftests/net/rails.c)

TEST_DEPS += $(O)/selftests/net/rails_bench
$(O)/selftests/net/rails_bench: $(call objects,$(addprefix selftests/net/,rails_bench.c node.c \
		hosts.c rails.c)) $(COMMON_LIB) $(INTERNAL_LIB)
	$(link)

.PHONY: bench-rails
bench-rails: $(O)/selftests/net/rails_bench
	$(Q)$<
