# SPDX-License-Identifier: GPL-2.0
#
# libshim's thread rules, on the objects that ../provider/tests.mk builds with
# ThreadSanitizer.

tsan_objects = $(1:%.c=$(O)/obj/tsan/%.o)

THREAD_SRCS := $(addprefix selftests/threads/,endpoints.c sharing.c)
THREAD_PROGRAMS := $(THREAD_SRCS:%.c=$(O)/%)
TSAN_CHAOS := $(O)/selftests/threads/chaos
TSAN_CHAOS_SRCS := selftests/faults/chaos_test.c $(CHAOS_SRCS)
TSAN_LOCKED := $(O)/selftests/threads/locked
TSAN_LOCKED_SRCS := selftests/threads/locked_test.c
THREAD_OBJS := $(call tsan_objects,$(THREAD_SRCS) $(TSAN_CHAOS_SRCS) $(TSAN_LOCKED_SRCS))
TSAN_PROGRAMS := $(THREAD_PROGRAMS) $(TSAN_CHAOS) $(TSAN_LOCKED)

$(THREAD_OBJS): private OBJ_FLAGS += $(TEST_CPPFLAGS)
$(THREAD_OBJS): | $(HARNESS)
$(THREAD_PROGRAMS): $(O)/%: $(O)/obj/tsan/%.o $(call objects,selftests/share/helpers.c)
$(TSAN_CHAOS): $(call tsan_objects,$(TSAN_CHAOS_SRCS)) $(ENVIRONMENT)
$(TSAN_LOCKED): $(call tsan_objects,$(TSAN_LOCKED_SRCS)) $(ENVIRONMENT)
$(TSAN_PROGRAMS): private LINK_FLAGS += $(TSAN_FLAGS)
$(TSAN_PROGRAMS): $(call tsan_objects,$(LIB_SRCS)) $(COMMON_LIB)
	$(link)

NATIVE_TESTS += threads/locked_test

ifeq ($(LINT),1)
tests: $(call objects,$(THREAD_SRCS))
else ifeq ($(SANITIZE),)
TSAN_TESTS := $(addprefix threads/,endpoints_test.sh sharing_test.sh chaos_test.sh locked_test.sh)
NATIVE_TESTS += $(TSAN_TESTS)
GUEST_TESTS += threads/sharing_test.sh
native-tests: $(patsubst %_test.sh,$(O)/selftests/%,$(call chosen,$(TSAN_TESTS)))
guest-tests: $(if $(call chosen,threads/sharing_test.sh),$(O)/selftests/threads/sharing)
endif
