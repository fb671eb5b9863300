/* SPDX-License-Identifier: GPL-2.0 */
/* What the parts of the fake CUDA driver share. */
#ifndef SELFTESTS_FAKE_CUDA_FAKE_H
#define SELFTESTS_FAKE_CUDA_FAKE_H

#pragma GCC visibility push(default)
#include <cuda.h>

/* Every driver has this, though newer headers hide it. */
CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags,
			CUdevice device);
#pragma GCC visibility pop

#include <unistd.h>

#include "fake/device.h"

enum {
	CONTEXT,
	STREAM,
	EVENT,
	VMM_HANDLE
};

struct CUctx_st {
	CUdevice device;
	unsigned int retains;
	/* Streams and events. */
	unsigned int children;
};

struct vmm_handle {
	struct memory *memory;
	/* The program's, and then mappings'. */
	unsigned int retains;
	unsigned int mappings;
	CUmemAllocationHandleType types;
};

CUcontext current_context(void);

#define STARTED()              \
	ENTER();               \
	if (!driver_started()) \
	return CUDA_ERROR_NOT_INITIALIZED

#define IN_CONTEXT()            \
	STARTED();              \
	if (!current_context()) \
	return violation(CUDA_ERROR_INVALID_CONTEXT, "no context is current")

static inline void *pointer(CUdeviceptr address)
{
	return (void *)(uintptr_t)address;
}

static inline bool device_valid(int device)
{
	return device >= 0 && device < fake_gpu.devices;
}

/* The block of this type that starts at @address, if any. */
static inline struct block *block_starting(enum block_type type,
					   CUdeviceptr address)
{
	struct block *block = block_overlap(1u << type, pointer(address), 1);

	return block && block->base == pointer(address) ? block : NULL;
}

static inline CUresult release(struct block *block)
{
	return block_free(block) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

#endif
