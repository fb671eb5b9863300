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

static CUresult copy_all(CUstream stream, const CUdeviceptr *dsts,
			 const CUdeviceptr *srcs, const size_t *lens,
			 size_t count, void *staging)
{
	struct engine *engine;
	struct fence *copies;
	CUresult result;

	for (size_t i = 0; i < count; i++) {
		if (overruns(dsts[i], lens[i]) || overruns(srcs[i], lens[i])) {
			free(staging);
			return CUDA_ERROR_INVALID_VALUE;
		}
	}
	result = stream_append(stream, staging, &engine, &copies);
	for (size_t i = 0; i < count && !result; i++) {
		if (is_staged(dsts[i]) || is_staged(srcs[i])) {
			fake_gpu.staged_copies++;
			fake_gpu.bytes_through_host += (long)lens[i];
		}
		if (!copy_submit(engine, copies, pointer(dsts[i]),
				 pointer(srcs[i]), lens[i]))
			result = CUDA_ERROR_INVALID_VALUE;
	}
	return result;
}

static CUresult copy(CUstream stream, CUdeviceptr dst, CUdeviceptr src,
		     size_t len, void *staging)
{
	return copy_all(stream, &dst, &src, &len, 1, staging);
}

/* cuMemcpyBatchAsync() as CUDA 12.8 has it; later drivers keep it. */
static CUresult copy_batch(const CUdeviceptr *dsts, const CUdeviceptr *srcs,
			   const size_t *lens, size_t count,
			   const struct batch_attributes *attributes,
			   const size_t *starts, size_t attribute_count,
			   size_t *failed, CUstream stream)
{
	IN_CONTEXT();
	*failed = SIZE_MAX;
	if (!stream || stream == CU_STREAM_LEGACY || !attribute_count ||
	    attribute_count > count || starts[0] ||
	    attributes->src_access_order - 1 > 2)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "the legacy stream, or bad attributes");
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	fake_gpu.batches++;
	return copy_all(stream, dsts, srcs, lens, count, NULL);
}

/* dlsym() calls this each time, so the symbol can be missing as in an old driver. */
static __attribute__((used)) __typeof__(copy_batch) *find_copy_batch(void)
{
	return fake_gpu.no_batches || fake_gpu.version == FAKE_CUDA_11 ?
		       NULL :
		       copy_batch;
}

__typeof__(copy_batch) copy_batch_symbol __asm__("cuMemcpyBatchAsync")
	__attribute__((visibility("default"), ifunc("find_copy_batch")));

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char byte, size_t len,
			 CUstream stream)
{
	struct engine *engine;
	struct fence *copies;
	CUresult result;

	IN_CONTEXT();
	if (byte)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	result = stream_append(stream, NULL, &engine, &copies);
	if (!result && !zero_submit(engine, copies, pointer(dst), len))
		result = CUDA_ERROR_INVALID_VALUE;
	return result;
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
