# SPDX-License-Identifier: GPL-2.0
#
# The fuzz targets: one program, built by clang with libFuzzer, ASan and UBSan.

FUZZ_CC ?= clang
FUZZ_SECONDS ?= 60
FUZZER := $(O)/selftests/fuzz/fuzzer
FUZZ_SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
FUZZ_FLAGS := -O1 -gline-tables-only $(FUZZ_SANITIZERS)

FUZZ_SRCS := $(wildcard selftests/fuzz/*.c)
# No input reaches these, so the usual objects do.
FUZZ_PLAIN_SRCS := $(filter lib/path/verbs/% $(addprefix lib/hmem/backend/,cuda/% ze/% rocr/% drm.c),$(LIB_SRCS))
FUZZ_OBJS := $(patsubst %.c,$(O)/obj/fuzz/%.o,$(FUZZ_SRCS) $(filter-out $(FUZZ_PLAIN_SRCS),$(LIB_SRCS)))

# Only the library's coverage guides the fuzzer.
$(O)/obj/fuzz/lib/%.o: private OBJ_FLAGS += -fsanitize=fuzzer-no-link
$(O)/obj/fuzz/selftests/%.o: private OBJ_FLAGS += -Iselftests -Wno-missing-prototypes -O0
$(O)/obj/fuzz/%.o: %.c $(call stamp,fuzz,$(FUZZ_CC) $(FUZZ_FLAGS) $(LIB_CPPFLAGS) $(CPPFLAGS))
	$(call show,CC)
	@mkdir -p $(@D)
	$(Q)$(FUZZ_CC) $(SHIM_CPPFLAGS) $(LIB_CPPFLAGS) $(CPPFLAGS) -std=gnu11 -pthread \
		$(FUZZ_FLAGS) $(OBJ_FLAGS) -MMD -MP -c -o $@ $<

$(FUZZER): $(FUZZ_OBJS) $(call objects,$(FUZZ_PLAIN_SRCS) selftests/net/hosts.c \
		selftests/common/process.c)
	$(call show,LD)
	@mkdir -p $(@D)
	$(Q)$(FUZZ_CC) -pthread -fsanitize=fuzzer $(FUZZ_SANITIZERS) -o $@ $^ -ldl

ifeq ($(LINT),1)
tests: $(call objects,$(FUZZ_SRCS))
else ifeq ($(SANITIZE),)
NATIVE_TESTS += fuzz/short_test.sh
native-tests: $(if $(call chosen,fuzz/short_test.sh),$(FUZZER))
endif

.PHONY: fuzz
fuzz: $(FUZZER) fake-drivers
	$(Q)BUILD_DIR=$(abspath $(O)) selftests/fuzz/run $(FUZZ_SECONDS) $(T)
