// SPDX-License-Identifier: GPL-2.0
/*
 * A fake libcuda.so.1: copies. The "synchronous" ones return as early as "API
 * synchronization behavior" in the driver API's manual lets them.
 */
#include <string.h>

#include "fake/cuda_fake.h"

/* The driver judges a range by the allocation or registration that it starts in. */
static bool overruns(CUdeviceptr address, size_t len)
{
	const struct block *block = block_find(pointer(address));

	return block && block->type != BLOCK_MAPPING &&
	       !range_fits(address - (uintptr_t)block->base, len, block->size);
}

/* The programming guide's "Peer-to-Peer Memory Copy": staged without access. */
static bool is_staged(CUdeviceptr address)
{
	const struct block *block = block_find(pointer(address));

	return block && block->memory && !kernels_reach(block);
}

static CUresult copy(CUstream stream, CUdeviceptr dst, CUdeviceptr src,
		     size_t len, void *staging)
{
	if (overruns(dst, len) || overruns(src, len)) {
		free(staging);
		return CUDA_ERROR_INVALID_VALUE;
	}
	fake_gpu.staged_copies += is_staged(dst) || is_staged(src);
	return stream_copy(stream, pointer(dst), pointer(src), len, staging);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t len,
		       CUstream stream)
{
	IN_CONTEXT();
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	return copy(stream, dst, src, len, NULL);
}

/* CU_POINTER_ATTRIBUTE_SYNC_MEMOPS and CU_CTX_SYNC_MEMOPS in cuda.h. */
static bool must_wait(CUdeviceptr address)
{
	const struct block *block = block_find(pointer(address));

	return current_context()->flags & CU_CTX_SYNC_MEMOPS ||
	       (block && (block->sync_memops || !block->memory));
}

static CUresult start(CUdeviceptr dst, CUdeviceptr src, size_t len,
		      void *staging)
{
	CUresult result = copy(CU_STREAM_LEGACY, dst, src, len, staging);

	if (!result && (must_wait(dst) || must_wait(src)))
		result = stream_finish(CU_STREAM_LEGACY);
	return result;
}

CUresult cuMemcpyDtoD(CUdeviceptr dst, CUdeviceptr src, size_t len)
{
	IN_CONTEXT();
	return start(dst, src, len, NULL);
}

CUresult cuMemcpyHtoD(CUdeviceptr dst, const void *src, size_t len)
{
	void *staging;

	IN_CONTEXT();
	if (block_find(src))
		return start(dst, (uintptr_t)src, len, NULL);
	staging = malloc(len);
	if (!staging)
		return CUDA_ERROR_OUT_OF_MEMORY;
	memcpy(staging, src, len);
	return start(dst, (uintptr_t)staging, len, staging);
}

CUresult cuMemsetD8(CUdeviceptr dst, unsigned char byte, size_t len)
{
	void *staging;

	IN_CONTEXT();
	staging = malloc(len);
	if (!staging)
		return CUDA_ERROR_OUT_OF_MEMORY;
	memset(staging, byte, len);
	return start(dst, (uintptr_t)staging, len, staging);
}

CUresult cuMemcpyDtoH(void *dst, CUdeviceptr src, size_t len)
{
	IN_CONTEXT();
	if (!block_find(pointer(src)))
		return CUDA_ERROR_INVALID_VALUE;
	return copy(CU_STREAM_LEGACY, (uintptr_t)dst, src, len, NULL) ?:
		       stream_finish(CU_STREAM_LEGACY);
}
