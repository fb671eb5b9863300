// SPDX-License-Identifier: GPL-2.0
/* A fake libcuda.so.1: stream-ordered pools. Their work takes effect at once. */
#include <string.h>

#include "fake/cuda_fake.h"

#define POOL_SIZE (32 * MIB)
#define POOL_SLOTS 64
#define POOL_ALIGN 512

/* A pool's memory starts with a table of these, which importers see too. */
struct slot {
	/* 0 while it is free. */
	uint64_t id;
	uint64_t offset;
	uint64_t size;
	uint64_t imports;
};

static struct slot *slots_of(CUmemoryPool pool)
{
	return (struct slot *)pool->memory->bytes;
}

static struct slot *slot_of(const struct block *block)
{
	return &slots_of(block->owner)[block->opens];
}

static CUresult pool_new(CUmemoryPool *pool, struct memory *memory,
			 CUmemAllocationHandleType types)
{
	*pool = object_new(POOL, sizeof(**pool));
	(*pool)->memory = memory;
	(*pool)->types = types;
	/* cuMemPoolCreate() in cuda.h; an importer inherits no more than this. */
	(*pool)->access = 1u << ordinal_of(memory->label->device);
	return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
	struct memory *memory;

	STARTED();
	if (properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED ||
	    !location_valid(&properties->location))
		return violation(CUDA_ERROR_INVALID_VALUE, "bad properties");
	memory = memory_new(POOL_SIZE, true);
	if (!memory)
		return CUDA_ERROR_OUT_OF_MEMORY;
	memory->label->device = physical(properties->location.id);
	return pool_new(pool, memory, properties->handleTypes);
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
	STARTED();
	if (!object_valid(POOL, pool) || pool->memory->refs > 1)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "a bad pool, or one that is in use");
	fake_gpu.ipc_closes += pool->memory->fd < 0;
	memory_put(pool->memory);
	object_free(pool);
	return CUDA_SUCCESS;
}

static struct block *place(CUmemoryPool pool, const struct slot *slot)
{
	struct block *block = block_new(BLOCK_POOLED, slot->size, 0,
					slot->offset % PAGE);

	if (!block)
		return NULL;
	pool->memory->refs++;
	block_back(block, pool->memory, slot->offset,
		   ordinal_of(pool->memory->label->device));
	block->access = pool->access;
	block->owner = pool;
	block->opens = slot - slots_of(pool);
	return block;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size,
				 CUmemoryPool pool, CUstream stream)
{
	uint64_t offset = POOL_SLOTS * sizeof(struct slot);
	struct slot *slot = NULL;
	struct block *block;

	IN_CONTEXT();
	if (!object_valid(POOL, pool) || pool->memory->fd < 0 ||
	    !stream_of(stream) || !size)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "a bad or imported pool, stream or size");
	for (struct slot *at = slots_of(pool) + POOL_SLOTS;
	     at-- > slots_of(pool);) {
		if (at->id)
			offset = max_u64(offset, at->offset + at->size);
		else
			slot = at;
	}
	offset = align_up(offset, POOL_ALIGN);
	if (!slot || !range_fits(offset, size, POOL_SIZE))
		return CUDA_ERROR_OUT_OF_MEMORY;
	*slot = (struct slot){ .offset = offset, .size = size };
	block = place(pool, slot);
	if (!block)
		return CUDA_ERROR_OUT_OF_MEMORY;
	slot->id = block->id;
	*address = (uintptr_t)block->base;
	return CUDA_SUCCESS;
}

/* cuDeviceGetDefaultMemPool(): the device's own pool is not exportable. */
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
	static CUmemoryPool defaults[FAKE_DEVICES];
	CUmemPoolProps properties = {
		.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
	};
	CUresult result = cuCtxGetDevice(&properties.location.id);
	CUmemoryPool *pool = &defaults[properties.location.id];

	if (!result && !*pool)
		result = cuMemPoolCreate(pool, &properties);
	return result ?: cuMemAllocFromPoolAsync(address, size, *pool, stream);
}

/* cuMemPoolImportPointer() in cuda.h: importers must free it first. */
CUresult pool_free(struct block *block)
{
	struct slot *slot = slot_of(block);

	if (block->memory->fd < 0)
		slot->imports--;
	else if (slot->imports)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "another process has yet to free it");
	else
		slot->id = 0;
	return release(block);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
	struct block *block;

	IN_CONTEXT();
	block = block_starting(BLOCK_POOLED, address);
	if (!block)
		return violation(CUDA_ERROR_INVALID_VALUE, "not from a pool");
	return stream_finish(stream) ?: pool_free(block);
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *access,
			    size_t count)
{
	STARTED();
	if (!object_valid(POOL, pool) || count != 1 ||
	    !location_valid(&access->location))
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "not a pool and one device");
	if (access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (!(pool->access & 1u << access->location.id) &&
	    fake_gpu.no_peer_access)
		return CUDA_ERROR_INVALID_DEVICE;
	pool->access |= 1u << access->location.id;
	list_for_each(node, &blocks) {
		struct block *block = container_of(node, struct block, node);

		if (block->owner == pool)
			block->access = pool->access;
	}
	return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool pool,
			    CUmemLocation *location)
{
	STARTED();
	if (!object_valid(POOL, pool) || !location_valid(location))
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "not a pool and a device");
	*flags = pool->access & 1u << location->id ?
			 CU_MEM_ACCESS_FLAGS_PROT_READWRITE :
			 CU_MEM_ACCESS_FLAGS_PROT_NONE;
	return CUDA_SUCCESS;
}

CUresult cuMemPoolExportToShareableHandle(void *out, CUmemoryPool pool,
					  CUmemAllocationHandleType type,
					  unsigned long long flags)
{
	int fd;

	STARTED();
	if (!object_valid(POOL, pool) || flags)
		return violation(CUDA_ERROR_INVALID_VALUE, "a bad pool");
	if (type != POSIX_FD || !(pool->types & POSIX_FD))
		return CUDA_ERROR_INVALID_VALUE;
	fd = injected_failure() ? -1 : dup(pool->memory->fd);
	if (fd < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;
	pool->exported = true;
	fake_gpu.ipc_gets++;
	*(int *)out = fd;
	return CUDA_SUCCESS;
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool, void *fd,
					    CUmemAllocationHandleType type,
					    unsigned long long flags)
{
	struct memory *memory;

	STARTED();
	if (flags || type != POSIX_FD)
		return violation(CUDA_ERROR_INVALID_VALUE, "a bad handle type");
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	memory = memory_import((int)(intptr_t)fd, true);
	if (!memory)
		return CUDA_ERROR_INVALID_VALUE;
	fake_gpu.ipc_opens++;
	return pool_new(pool, memory, POSIX_FD);
}

/* cuda.h: it is for "an already shared memory pool". */
CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData *data,
				CUdeviceptr address)
{
	struct block *block;

	STARTED();
	block = block_starting(BLOCK_POOLED, address);
	if (!block || !((CUmemoryPool)block->owner)->exported)
		return CUDA_ERROR_INVALID_VALUE;
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	memset(data, 0x5a, sizeof(*data));
	memcpy(data, &block->id, sizeof(block->id));
	return CUDA_SUCCESS;
}

CUresult cuMemPoolImportPointer(CUdeviceptr *address, CUmemoryPool pool,
				CUmemPoolPtrExportData *data)
{
	struct block *block;
	uint64_t id;

	STARTED();
	if (!object_valid(POOL, pool) || pool->memory->fd >= 0)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "not an imported pool");
	memcpy(&id, data, sizeof(id));
	for (struct slot *slot = slots_of(pool);
	     id && slot < slots_of(pool) + POOL_SLOTS; slot++) {
		if (slot->id != id)
			continue;
		block = injected_failure() ? NULL : place(pool, slot);
		if (!block)
			return CUDA_ERROR_OUT_OF_MEMORY;
		slot->imports++;
		*address = (uintptr_t)block->base;
		return CUDA_SUCCESS;
	}
	return CUDA_ERROR_INVALID_VALUE;
}
