#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Real CUDA programs, on a real GPU: nvcc's runtime, PyTorch, CuPy and JAX.

# shellcheck source=selftests/common/tap.sh
. selftests/common/tap.sh

need_cuda() {
	"$BUILD_DIR/selftests/hmem/kinds" | grep '^cuda: libcuda' >/dev/null ||
		skip "there is no CUDA device"
}

a_static_runtime_may_start_after_the_endpoint() {
	need_cuda
	command -v nvcc || skip "nvcc is not in PATH"
	nvcc -Ilib/include -o "$TMPDIR/late" selftests/hmem/gpu/late_runtime.c \
		"-L$BUILD_DIR/lib" -lshim
	expect_equal message "$(LD_LIBRARY_PATH=$BUILD_DIR/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
		"$TMPDIR/late")"
}

# tensors OUTCOME FRAMEWORK [SETTING...]: each of three is sent, and has OUTCOME
tensors() {
	local outcome=$1 framework=$2 output

	shift 2
	need_cuda
	python3 -c "import importlib.util as u; exit(not u.find_spec('${framework%_*}'))" ||
		skip "${framework%_*} is not installed"
	output=$(env XLA_PYTHON_CLIENT_MEM_FRACTION=.05 "$@" \
		python3 selftests/hmem/gpu/tensors.py "$BUILD_DIR/lib/libshim.so.1" "$framework")
	echo "$output"
	expect_equal 3 "$(grep -c "$outcome" <<<"$output")"
}

tap_case a_static_runtime_may_start_after_the_endpoint
tap_case tensors ^exported torch
tap_case tensors ^exported torch PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
tap_case tensors cudaMallocAsync torch PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync
tap_case tensors ^exported cupy
tap_case tensors MemoryAsyncPool cupy_async
tap_case tensors ^exported jax
tap_case tensors cuda_async jax XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async
tap_end
