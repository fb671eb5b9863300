# SPDX-License-Identifier: GPL-2.0

NATIVE_TESTS += hmem/conformance_test hmem/host_test hmem/loading_test hmem/build_test.sh
NATIVE_TESTS += hmem/bundle_test
GUEST_TESTS += hmem/conformance_test hmem/dmabuf_test
GPU_TESTS += hmem/gpu_test hmem/probe_test.sh hmem/frameworks_test.sh

HMEM_TESTS := $(O)/selftests/hmem
TEST_DEPS += $(addprefix $(HMEM_TESTS)/,gpu_test kinds empty.so stub/libcuda.so.1)

$(HMEM_TESTS)/conformance_test $(HMEM_TESTS)/gpu_test: \
	$(call objects,$(wildcard selftests/hmem/suite/*.c) selftests/hmem/bare.c \
	selftests/hmem/bare_cuda.c)
$(HMEM_TESTS)/conformance_test $(HMEM_TESTS)/gpu_test: \
	private LINK_FLAGS += -Wl,--wrap=malloc,--wrap=calloc
$(HMEM_TESTS)/loading_test: $(call objects,selftests/hmem/bare.c)

$(HMEM_TESTS)/kinds: $(call objects,selftests/hmem/kinds.c) $(INTERNAL_LIB)
	$(link)

GPU_TEST_DEPS += $(HMEM_TESTS)/kinds
ifneq ($(filter cuda,$(BACKENDS)),)
TEST_DEPS += $(HMEM_TESTS)/probe
GPU_TEST_DEPS += $(HMEM_TESTS)/probe $(fake_cuda)
endif

$(HMEM_TESTS)/probe: $(call objects,$(wildcard selftests/hmem/gpu/probe*.c) \
	selftests/hmem/bare.c selftests/hmem/bare_cuda.c) $(INTERNAL_LIB)
	$(link)

# It only has to be loaded.
$(HMEM_TESTS)/empty.so:
	@mkdir -p $(@D)
	$(Q)$(CC) -shared -o $@ -x c /dev/null

CUDA_STUB := $(firstword $(wildcard $(addsuffix /stubs/libcuda.so,\
	$(CUDA_INCLUDE:%=%/../lib64) $(CUDA_INCLUDE:%=%/../lib) /usr/lib/*)))

$(HMEM_TESTS)/stub/libcuda.so.1: $(CUDA_STUB)
	@mkdir -p $(@D)
	$(if $(CUDA_STUB),$(Q)cp $< $@)

ifneq ($(filter ze,$(BACKENDS)),)
NATIVE_TESTS += hmem/ze_loader_test
$(HMEM_TESTS)/ze_loader_test: $(call objects,selftests/hmem/bare.c) | \
	$(O)/selftests/fake/loader/libze_loader.so.1
endif
