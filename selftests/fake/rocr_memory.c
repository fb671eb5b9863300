// SPDX-License-Identifier: GPL-2.0
/* The fake ROCr's allocations, locked host memory and dma-bufs. */
#include <string.h>
#include <sys/stat.h>

#include "fake/rocr_fake.h"

#define CHUNK_SIZE (2 * MIB)

/*
 * Allocations of up to 2 MiB share one of these, and its dma-buf. An empty one
 * is kept for the next, whoever has imported it [SimpleHeap::alloc, free].
 */
struct chunk {
	struct block *range;
	struct memory *memory;
	size_t used;
	unsigned int users;
};

/* Something that is looked up by a key: a callback or a descriptor. */
struct record {
	struct list node;
	uintptr_t key;
	hsa_amd_deallocation_callback_t callback;
	void *data;
};

static struct list records = { &records, &records };

static struct record *record_new(int type, uintptr_t key, void *data)
{
	struct record *record = object_new(type, sizeof(*record));

	record->key = key;
	record->data = data;
	list_add_tail(&record->node, &records);
	return record;
}

static struct record *record_find(int type, uintptr_t key)
{
	list_for_each(node, &records) {
		struct record *record = container_of(node, struct record, node);

		if (record->key == key && object_valid(type, record))
			return record;
	}
	return NULL;
}

static void record_free(struct record *record)
{
	list_del(&record->node);
	object_free(record);
}

static struct chunk *chunks[FAKE_DEVICES];
/* The last import that was unmapped, which 6.4 still lists [InteropUnmap]. */
static struct block unmapped;

static void chunk_free(struct chunk *chunk)
{
	memory_put(chunk->memory);
	block_free(chunk->range);
	object_free(chunk);
}

static void chunk_retire(unsigned int device)
{
	if (chunks[device] && !chunks[device]->users)
		chunk_free(chunks[device]);
	chunks[device] = NULL;
}

void chunks_trim(void)
{
	for (unsigned int device = 0; device < FAKE_DEVICES; device++)
		chunk_retire(device);
}

static struct block *alloc_fragment(unsigned int device, size_t size)
{
	struct chunk *chunk = chunks[device];
	struct block *block;

	if (!chunk || chunk->used + size > CHUNK_SIZE) {
		struct memory *memory = memory_new(CHUNK_SIZE, false);

		if (!memory)
			return NULL;
		chunk_retire(device);
		chunk = object_new(CHUNK, sizeof(*chunk));
		chunk->memory = memory;
		chunk->range = block_new(BLOCK_RESERVATION, CHUNK_SIZE,
					 CHUNK_SIZE, 0);
		chunks[device] = chunk;
	}
	block = block_at(BLOCK_DEVICE, chunk->range->base + chunk->used, size);
	block->owner = chunk;
	chunk->memory->refs++;
	block_back(block, chunk->memory, chunk->used, device);
	chunk->used += align_up(size, PAGE);
	chunk->users++;
	return block;
}

/* Takes over @memory, which may be NULL. */
static struct block *place(enum block_type type, struct memory *memory,
			   size_t size, unsigned int device)
{
	struct block *block = memory ? block_new(type, size, 0, 0) : NULL;

	if (block)
		block_back(block, memory, 0, device);
	else if (memory)
		memory_put(memory);
	return block;
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool,
					  size_t size, uint32_t flags,
					  void **ptr)
{
	unsigned int device = device_of(owner_of(pool));
	struct block *block;

	STARTED();
	if (!is_gpu(owner_of(pool)) || pool.handle % POOLS != POOL_COARSE ||
	    !size || flags)
		return BAD_ARGUMENT("a bad pool, size or flags");
	if (injected_failure())
		block = NULL;
	else if (size <= CHUNK_SIZE)
		block = alloc_fragment(device, size);
	else
		block = place(BLOCK_DEVICE,
			      memory_new(align_up(size, CHUNK_SIZE), false),
			      size, device);
	if (!block)
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	/* Peers have no access until it is allowed [MemoryRegion::AllowAccess]. */
	block->access = 1u << device;
	*ptr = block->base;
	return HSA_STATUS_SUCCESS;
}

struct block *block_starting(enum block_type type, const void *ptr)
{
	struct block *block = block_overlap(1u << type, ptr, 1);

	return block && block->base == ptr ? block : NULL;
}

static hsa_status_t release(struct block *block)
{
	return block_free(block) ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR;
}

static hsa_status_t free_memory(void *ptr)
{
	struct chunk *chunk;
	struct block *block;
	unsigned int device;

	STARTED();
	block = block_starting(BLOCK_DEVICE, ptr);
	if (!block)
		return BAD_ARGUMENT("not an allocation");
	chunk = block->owner;
	device = block->device;
	if (!block_free(block))
		return HSA_STATUS_ERROR;
	if (chunk && !--chunk->users) {
		chunk->used = 0;
		if (chunk != chunks[device])
			chunk_free(chunk);
	}
	return HSA_STATUS_SUCCESS;
}

static bool take_watch(void *ptr, struct record *copy)
{
	struct record *watch;

	ENTER();
	watch = record_find(WATCH, (uintptr_t)ptr);
	if (!watch)
		return false;
	*copy = *watch;
	record_free(watch);
	return true;
}

hsa_status_t hsa_amd_memory_pool_free(void *ptr)
{
	struct record watch;

	while (take_watch(ptr, &watch))
		watch.callback(ptr, watch.data);
	return free_memory(ptr);
}

hsa_status_t hsa_amd_register_deallocation_callback(
	void *ptr, hsa_amd_deallocation_callback_t callback, void *data)
{
	STARTED();
	if (!callback)
		return BAD_ARGUMENT("the callback is NULL");
	if (!block_starting(BLOCK_DEVICE, ptr))
		return HSA_STATUS_ERROR_INVALID_ALLOCATION;
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	record_new(WATCH, (uintptr_t)ptr, data)->callback = callback;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_deregister_deallocation_callback(
	void *ptr, hsa_amd_deallocation_callback_t callback)
{
	struct record *watch;

	STARTED();
	watch = record_find(WATCH, (uintptr_t)ptr);
	if (!watch || watch->callback != callback)
		return BAD_ARGUMENT("the callback is not registered");
	record_free(watch);
	return HSA_STATUS_SUCCESS;
}

/* A mask of the agents, or 0 if one cannot reach @device. */
static unsigned int access_of(uint32_t count, const hsa_agent_t *agents,
			      unsigned int device)
{
	unsigned int mask = 0;

	while (count--)
		mask |= is_gpu(agents[count]) ? 1u << device_of(agents[count]) :
						0;
	return fake_gpu.no_peer_access && mask != 1u << device ? 0 : mask;
}

hsa_status_t hsa_amd_agents_allow_access(uint32_t count,
					 const hsa_agent_t *agents,
					 const uint32_t *flags, const void *ptr)
{
	struct block *block;
	unsigned int mask;

	STARTED();
	block = block_starting(BLOCK_DEVICE, ptr);
	if (!block || !count || flags)
		return BAD_ARGUMENT("not an allocation, no agents, or flags");
	mask = access_of(count, agents, block->device);
	if (!mask)
		return HSA_STATUS_ERROR_INVALID_ARGUMENT;
	block->access = mask | 1u << block->device;
	return HSA_STATUS_SUCCESS;
}

/*
 * With SVM, the default, a lock only sets attributes of the host's addresses
 * [hsakmt_fmm_register_memory]. Without, agents get an address of their own.
 */
hsa_status_t hsa_amd_memory_lock(void *ptr, size_t size, hsa_agent_t *agents,
				 int count, void **address)
{
	struct block *block;

	STARTED();
	if (!ptr || !size || !address || agents || count ||
	    is_device_address(ptr))
		return BAD_ARGUMENT(
			"not a range of host memory for all agents");
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	if (is_rocm_5()) {
		block = block_new(BLOCK_PINNED, size, 0, 0);
		block->memory = object_new(LOCKED, sizeof(*block->memory));
		block->memory->bytes = ptr;
	} else {
		block = block_at(BLOCK_PINNED, ptr, size);
	}
	block->owner = ptr;
	block->access = ALL_DEVICES;
	*address = block->base;
	return HSA_STATUS_SUCCESS;
}

static struct block *lock_holding(const void *ptr)
{
	list_for_each(node, &blocks) {
		struct block *block = container_of(node, struct block, node);

		if (block->type == BLOCK_PINNED &&
		    (uintptr_t)ptr - (uintptr_t)block->owner < block->size)
			return block;
	}
	return NULL;
}

hsa_status_t hsa_amd_memory_unlock(void *ptr)
{
	struct block *block;

	STARTED();
	block = lock_holding(ptr);
	if (!block || block->owner != ptr)
		return BAD_ARGUMENT("it is not locked");
	if (block->memory)
		object_free(block->memory);
	block->memory = NULL;
	return release(block);
}

/* An unmapped import hides the rest of an allocation around it [PtrInfo]. */
static bool is_hidden(const struct block *block, const char *ptr)
{
	return block->type == BLOCK_DEVICE && unmapped.base > block->base &&
	       ptr >= unmapped.base + unmapped.size;
}

hsa_status_t hsa_amd_pointer_info(const void *ptr, hsa_amd_pointer_info_t *info,
				  void *(*alloc)(size_t), uint32_t *count,
				  hsa_agent_t **agents)
{
	const struct block *block;

	STARTED();
	if (!ptr || info->size < offsetof(hsa_amd_pointer_info_t, global_flags))
		return BAD_ARGUMENT("a NULL pointer, or the size is not set");
	info->type = HSA_EXT_POINTER_TYPE_UNKNOWN;
	if (vmem_describe(ptr, info))
		return HSA_STATUS_SUCCESS;
	block = block_find(ptr) ?: lock_holding(ptr);
	if (!block || !block->memory || is_hidden(block, ptr))
		return HSA_STATUS_SUCCESS;

	info->type = block->type == BLOCK_IMPORT ?
			     HSA_EXT_POINTER_TYPE_GRAPHICS :
			     HSA_EXT_POINTER_TYPE_HSA;
	info->agentBaseAddress = block->base;
	info->hostBaseAddress = NULL;
	info->sizeInBytes = block->size;
	info->agentOwner.handle = GPU_AGENT + block->device;
	if (block->type == BLOCK_PINNED) {
		info->type = HSA_EXT_POINTER_TYPE_LOCKED;
		info->hostBaseAddress = block->memory->bytes;
		info->agentOwner.handle = CPU_AGENT;
	}
	if (!alloc || !count || !agents)
		return HSA_STATUS_SUCCESS;
	*agents = alloc(FAKE_DEVICES * sizeof(**agents));
	if (!*agents)
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	*count = 0;
	for (int i = 0; i < FAKE_DEVICES; i++)
		if (block->access & 1u << i)
			(*agents)[(*count)++].handle = GPU_AGENT + i;
	return HSA_STATUS_SUCCESS;
}

/* These take an ioctl that only AMD's out-of-tree driver has [IPCCreate]. */
hsa_status_t hsa_amd_ipc_memory_create(void *ptr, size_t len,
				       hsa_amd_ipc_memory_t *handle)
{
	(void)ptr;
	(void)len;
	(void)handle;
	return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

hsa_status_t hsa_amd_ipc_memory_attach(const hsa_amd_ipc_memory_t *handle,
				       size_t len, uint32_t count,
				       const hsa_agent_t *agents, void **ptr)
{
	(void)handle;
	(void)len;
	(void)count;
	(void)agents;
	(void)ptr;
	return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

hsa_status_t hsa_amd_ipc_memory_detach(void *ptr)
{
	(void)ptr;
	return BAD_ARGUMENT("it is not attached");
}

/* The file's mode has room for the device, on a memfd and on a dma-buf. */
int dmabuf_export(struct memory *memory, unsigned int device)
{
	int fd = injected_failure() ? -1 :
				      memory_export(memory, 0, memory->size);

	if (fd >= 0 && fchmod(fd, physical(device) ? 0700 : 0600))
		abort();
	fake_gpu.ipc_gets += fd >= 0;
	return fd;
}

struct memory *dmabuf_import(int fd, unsigned int *device)
{
	struct stat status;

	if (fstat(fd, &status))
		return NULL;
	*device = ordinal_of(!!(status.st_mode & 0100));
	return memory_import(fd, false);
}

hsa_status_t hsa_amd_portable_export_dmabuf(const void *ptr, size_t size,
					    int *fd, uint64_t *offset)
{
	struct block *block;
	size_t at;

	STARTED();
	block = block_overlap(1u << BLOCK_DEVICE | 1u << BLOCK_IMPORT, ptr, 1);
	at = block ? (const char *)ptr - block->base : 0;
	if (!block || !size || !range_fits(at, size, block->size))
		return HSA_STATUS_ERROR_INVALID_ALLOCATION;
	if (block->type == BLOCK_IMPORT)
		return BAD_ARGUMENT("DmaBufExport crashes on an import");
	/* [hsaKmtExportDMABufHandle] */
	if (fake_gpu.version == FAKE_ROCM_NO_DMABUF)
		return HSA_STATUS_ERROR;
	*offset = block->offset + at;
	*fd = dmabuf_export(block->memory, block->device);
	if (*fd < 0)
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	record_new(EXPORTED, *fd, NULL);
	fake_gpu.fds++;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_portable_close_dmabuf(int fd)
{
	struct record *exported;

	STARTED();
	exported = record_find(EXPORTED, fd);
	if (!exported || close(fd))
		return BAD_ARGUMENT("not an open, exported descriptor");
	record_free(exported);
	fake_gpu.fds--;
	return HSA_STATUS_SUCCESS;
}

/* It maps the whole dma-buf, writable, for just these agents [InteropMap]. */
hsa_status_t hsa_amd_interop_map_buffer(uint32_t count, hsa_agent_t *agents,
					int fd, uint32_t flags, size_t *size,
					void **ptr, size_t *metadata_size,
					const void **metadata)
{
	unsigned int device, access;
	struct memory *memory;
	struct block *block;

	STARTED();
	if (!count || flags || metadata_size || metadata)
		return BAD_ARGUMENT("no agents, or flags or metadata");
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	memory = dmabuf_import(fd, &device);
	if (!memory)
		return HSA_STATUS_ERROR;
	access = access_of(count, agents, device);
	if (!access) {
		memory_put(memory);
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	}
	block = place(BLOCK_IMPORT, memory, memory->size, device);
	if (!block)
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	block->access = access;
	fake_gpu.ipc_opens++;
	*size = block->size;
	*ptr = block->base;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_interop_unmap_buffer(void *ptr)
{
	struct block *block;

	STARTED();
	block = block_starting(BLOCK_IMPORT, ptr);
	if (!block)
		return BAD_ARGUMENT("it is not mapped");
	if (!is_rocm_5())
		unmapped = *block;
	fake_gpu.ipc_closes++;
	return release(block);
}
