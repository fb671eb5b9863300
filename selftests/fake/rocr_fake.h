/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the parts of the fake libhsa-runtime64.so.1 share. Names in brackets are
 * the functions of ROCR-Runtime 6.4.3 that a behaviour follows.
 */
#ifndef SELFTESTS_FAKE_ROCR_FAKE_H
#define SELFTESTS_FAKE_ROCR_FAKE_H

#pragma GCC visibility push(default)
#include "hmem/backend/rocr/api.h"
#include "hmem/backend/rocr/hip.h"

int hipStreamCreate(void **stream);
int hipStreamDestroy(void *stream);
int hipStreamBeginCapture(void *stream, int mode);
#pragma GCC visibility pop

#include <unistd.h>

#include "fake/device.h"

#define CPU_AGENT 0x100
#define GPU_AGENT 0x200

/* Each GPU offers these pools, in this order. Only the last will do. */
enum {
	POOL_GROUP,
	POOL_FINE,
	POOL_COARSE,
	POOLS
};

enum {
	SIGNAL,
	WATCH,
	LOCKED,
	EXPORTED,
	CHUNK,
	HANDLE,
	HIP_STREAM,
	HIP_EVENT,
	HIP_SIGNAL
};

extern unsigned int inits;

#define STARTED()                        \
	ENTER();                         \
	if (!inits || !driver_started()) \
	return HSA_STATUS_ERROR_NOT_INITIALIZED

#define BAD_ARGUMENT(what) violation(HSA_STATUS_ERROR_INVALID_ARGUMENT, what)

static inline bool is_gpu(hsa_agent_t agent)
{
	return agent.handle - GPU_AGENT < (uint64_t)fake_gpu.devices;
}

static inline unsigned int device_of(hsa_agent_t agent)
{
	return agent.handle - GPU_AGENT;
}

static inline hsa_agent_t owner_of(hsa_amd_memory_pool_t pool)
{
	return (hsa_agent_t){ pool.handle / POOLS };
}

static inline bool is_rocm_5(void)
{
	return fake_gpu.version == FAKE_ROCM_5 ||
	       fake_gpu.version == FAKE_ROCM_NO_DMABUF;
}

/* rocr_memory.c */

struct block *block_starting(enum block_type type, const void *ptr);
/* A dma-buf tells its importer which GPU holds it. */
int dmabuf_export(struct memory *memory, unsigned int device);
struct memory *dmabuf_import(int fd, unsigned int *device);
/* Frees the chunks that are kept for later allocations. */
void chunks_trim(void);

/* rocr_vmem.c: returns false for an address outside every reservation. */
bool vmem_describe(const void *ptr, hsa_amd_pointer_info_t *info);

#endif
