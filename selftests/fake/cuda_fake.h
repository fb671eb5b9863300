/* SPDX-License-Identifier: GPL-2.0 */
/* What the parts of the fake CUDA driver share. */
#ifndef SELFTESTS_FAKE_CUDA_FAKE_H
#define SELFTESTS_FAKE_CUDA_FAKE_H

#pragma GCC visibility push(default)
#include <cuda.h>

/* Every driver has this, though newer headers hide it. */
CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags,
			CUdevice device);
#if CUDA_VERSION < 12010
#define CU_CTX_SYNC_MEMOPS 0x80
CUresult cuCtxSetFlags(unsigned int flags);
#endif
#pragma GCC visibility pop

/* CUmemcpyAttributes, which older headers lack. */
struct batch_attributes {
	unsigned int src_access_order;
	CUmemLocation src_hint, dst_hint;
	unsigned int flags;
};

#include <unistd.h>

#include "fake/device.h"

#define GRANULE (2 * MIB)
#define POSIX_FD CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

enum {
	CONTEXT,
	STREAM,
	EVENT,
	VMM_HANDLE,
	POOL
};

struct CUctx_st {
	CUdevice device;
	unsigned int retains;
	/* A primary one is not until it is retained, nor after a reset. */
	bool active;
	unsigned int flags;
	/* A mask of the devices whose primary context's memory it can reach. */
	unsigned int peers;
	/* Made on first use. */
	CUstream legacy, per_thread;
};

struct vmm_handle {
	struct memory *memory;
	/* The program's, and then mappings'. */
	unsigned int retains;
	unsigned int mappings;
	CUmemAllocationHandleType types;
};

/* Its blocks have it as their owner. */
struct CUmemPoolHandle_st {
	struct memory *memory;
	CUmemAllocationHandleType types;
	unsigned int access;
	/* Pointers can be exported only once the pool has been. */
	bool exported;
};

/* cuda.c */
CUcontext current_context(void);
/* The context that a block was allocated, registered or opened in, if any. */
CUcontext context_of(const struct block *block);
bool are_peers(unsigned int device, unsigned int other);
/* Whether a kernel in the current context could use it. */
bool kernels_reach(const struct block *block);

/* cuda_stream.c */
/* Gives an error, and breaks the captures, if any of them forbids unsafe calls. */
CUresult unsafe_call(void);
/* The stream that a handle stands for in the current context, or NULL. */
CUstream stream_of(CUstream handle);
/*
 * Queues work, and gives where its copies go. It takes over @staging, which is
 * freed once they have ended.
 */
CUresult stream_append(CUstream handle, void *staging, struct engine **engine,
		       struct fence **copies);
CUresult stream_finish(CUstream handle);
/* Waits for the legacy stream and for the streams that block on it. */
void streams_finish_blocking(CUcontext context);
/* Ends all its streams and events. Returns whether the program had made any. */
bool streams_destroy(CUcontext context);

/* cuda_pool.c */
CUresult pool_free(struct block *block);

#define STARTED()              \
	ENTER();               \
	if (!driver_started()) \
	return CUDA_ERROR_NOT_INITIALIZED

#define IN_CONTEXT()                                         \
	STARTED();                                           \
	if (!current_context())                              \
		return violation(CUDA_ERROR_INVALID_CONTEXT, \
				 "no context is current");   \
	if (!current_context()->active)                      \
	return CUDA_ERROR_CONTEXT_IS_DESTROYED

/* cuThreadExchangeStreamCaptureMode() in cuda.h: a "potentially unsafe" call. */
#define UNSAFE()           \
	if (unsafe_call()) \
	return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

static inline void *pointer(CUdeviceptr address)
{
	return (void *)(uintptr_t)address;
}

static inline bool device_valid(int device)
{
	return device >= 0 && device < fake_gpu.devices;
}

static inline bool location_valid(const CUmemLocation *location)
{
	return location->type == CU_MEM_LOCATION_TYPE_DEVICE &&
	       device_valid(location->id);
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
	/* What cuMemHostAlloc() gave, if it is from there. */
	void *host = block->context;

	if (!block_free(block))
		return CUDA_ERROR_INVALID_VALUE;
	free(host);
	return CUDA_SUCCESS;
}

#endif
