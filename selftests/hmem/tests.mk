# SPDX-License-Identifier: GPL-2.0

NATIVE_TESTS += hmem/conformance_test
GUEST_TESTS += hmem/conformance_test
GPU_TESTS += hmem/gpu_test

$(O)/selftests/hmem/conformance_test $(O)/selftests/hmem/gpu_test: \
	$(call objects,$(wildcard selftests/hmem/suite/*.c))
