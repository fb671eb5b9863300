# SPDX-License-Identifier: GPL-2.0

# Under the sanitizers it is slow, and proves no more.
ifneq ($(SANITIZE),1)
NATIVE_TESTS += bench/bench_test.sh
TEST_DEPS += $(O)/bin/bench-lists
endif

.PHONY: bench-pipeline

bench-pipeline: $(O)/selftests/bench/pipeline fake-drivers
	$(Q)BUILD_DIR=$(abspath $(O)) $<

$(O)/selftests/bench/pipeline: $(call objects,selftests/bench/pipeline.c selftests/msg/rig.c \
		selftests/common/process.c) $(INTERNAL_LIB)
	$(link)
