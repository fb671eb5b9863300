# SPDX-License-Identifier: GPL-2.0
#
# libshim's thread rules, on the objects that ../provider/tests.mk builds with
# ThreadSanitizer.

THREAD_SRCS := selftests/threads/endpoints.c selftests/threads/sharing.c
THREAD_OBJS := $(THREAD_SRCS:%.c=$(O)/obj/tsan/%.o)
THREAD_PROGRAMS := $(THREAD_SRCS:%.c=$(O)/%)

$(THREAD_OBJS): private OBJ_FLAGS += $(TEST_CPPFLAGS)
$(THREAD_OBJS): | $(HARNESS)
$(THREAD_PROGRAMS): private LINK_FLAGS += $(TSAN_FLAGS)
$(THREAD_PROGRAMS): $(O)/%: $(O)/obj/tsan/%.o $(LIB_SRCS:%.c=$(O)/obj/tsan/%.o) \
		$(call objects,selftests/share/helpers.c) $(COMMON_LIB)
	$(link)

ifeq ($(LINT),1)
tests: $(call objects,$(THREAD_SRCS))
else ifeq ($(SANITIZE),)
NATIVE_TESTS += threads/endpoints_test.sh threads/sharing_test.sh
GUEST_TESTS += threads/sharing_test.sh
native-tests: $(if $(call chosen,threads/endpoints_test.sh threads/sharing_test.sh),$(THREAD_PROGRAMS))
guest-tests: $(if $(call chosen,threads/sharing_test.sh),$(O)/selftests/threads/sharing)
endif
