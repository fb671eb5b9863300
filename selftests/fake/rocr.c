// SPDX-License-Identifier: GPL-2.0
/*
 * A fake libhsa-runtime64.so.1. An allocation never starts its dma-buf, and
 * agents see locked host memory at an address of its own.
 */
#pragma GCC visibility push(default)
#include <hsa/hsa_ext_amd.h>

/* Older headers lack these. */
hsa_status_t hsa_amd_portable_export_dmabuf(const void *ptr, size_t size,
					    int *fd, uint64_t *offset);
hsa_status_t hsa_amd_portable_close_dmabuf(int fd);
#pragma GCC visibility pop

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "fake/device.h"

#define FILE_OFFSET (3 * PAGE)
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
	EXPORTED
};

struct signal {
	hsa_signal_value_t value;
	struct fence fence;
};

/* Something that is looked up by a key: a callback or a descriptor. */
struct record {
	struct list node;
	uintptr_t key;
	hsa_amd_deallocation_callback_t callback;
	void *data;
};

static struct list records = { &records, &records };
static unsigned int inits;

#define STARTED()                        \
	ENTER();                         \
	if (!inits || !driver_started()) \
	return HSA_STATUS_ERROR_NOT_INITIALIZED

#define BAD_ARGUMENT(what) violation(HSA_STATUS_ERROR_INVALID_ARGUMENT, what)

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

static bool is_gpu(hsa_agent_t agent)
{
	return agent.handle - GPU_AGENT < (uint64_t)fake_gpu.devices;
}

hsa_status_t hsa_init(void)
{
	ENTER();
	if (!driver_start())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	inits++;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_shut_down(void)
{
	ENTER();
	if (!inits)
		return violation(HSA_STATUS_ERROR_NOT_INITIALIZED,
				 "it is shut down");
	if (!--inits && fake_gpu.objects)
		return BAD_ARGUMENT("memory, signals or callbacks remain");
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_status_string(hsa_status_t status, const char **text)
{
	STARTED();
	*text = status ? "the fake runtime refused" : "success";
	return HSA_STATUS_SUCCESS;
}

/* Callbacks run without the driver's lock. */
static hsa_status_t check_started(void)
{
	STARTED();
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*callback)(hsa_agent_t, void *),
				void *data)
{
	hsa_status_t status =
		check_started() ?: callback((hsa_agent_t){ CPU_AGENT }, data);

	for (long i = 0; !status && i < fake_gpu.devices; i++)
		status = callback((hsa_agent_t){ GPU_AGENT + i }, data);
	return status;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t name,
				void *value)
{
	STARTED();
	switch ((int)name) {
	case HSA_AGENT_INFO_DEVICE:
		*(hsa_device_type_t *)value = is_gpu(agent) ?
						      HSA_DEVICE_TYPE_GPU :
						      HSA_DEVICE_TYPE_CPU;
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_AGENT_INFO_UUID:
		/* As consumer cards answer. */
		memcpy(value, "GPU-XX", sizeof("GPU-XX"));
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_AGENT_INFO_DOMAIN:
	case HSA_AMD_AGENT_INFO_BDFID:
		*(uint32_t *)value = agent.handle;
		return HSA_STATUS_SUCCESS;
	default:
		return BAD_ARGUMENT("an unsupported attribute");
	}
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(
	hsa_agent_t agent,
	hsa_status_t (*callback)(hsa_amd_memory_pool_t, void *), void *data)
{
	hsa_status_t status = check_started();

	for (int i = 0; !status && is_gpu(agent) && i < POOLS; i++)
		status =
			callback((hsa_amd_memory_pool_t){ agent.handle * POOLS +
							  i },
				 data);
	return status;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool,
					  hsa_amd_memory_pool_info_t name,
					  void *value)
{
	unsigned int type = pool.handle % POOLS;

	STARTED();
	switch (name) {
	case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
		*(hsa_amd_segment_t *)value = type == POOL_GROUP ?
						      HSA_AMD_SEGMENT_GROUP :
						      HSA_AMD_SEGMENT_GLOBAL;
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED:
		*(bool *)value = type != POOL_GROUP;
		return HSA_STATUS_SUCCESS;
	case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:
		if (type == POOL_GROUP)
			return BAD_ARGUMENT("a group pool has no global flags");
		*(uint32_t *)value =
			type == POOL_FINE ?
				HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED :
				HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
		return HSA_STATUS_SUCCESS;
	default:
		return BAD_ARGUMENT("an unsupported attribute");
	}
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool,
					  size_t size, uint32_t flags,
					  void **ptr)
{
	hsa_agent_t agent = { pool.handle / POOLS };
	struct block *block;

	STARTED();
	if (!is_gpu(agent) || pool.handle % POOLS != POOL_COARSE || !size ||
	    flags)
		return BAD_ARGUMENT("a bad pool, size or flags");
	block = injected_failure() ?
			NULL :
			block_alloc(BLOCK_DEVICE, align_up(size, PAGE), 0,
				    FILE_OFFSET, agent.handle - GPU_AGENT);
	if (!block)
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	block->access = 1u << block->device;
	*ptr = block->base;
	return HSA_STATUS_SUCCESS;
}

static struct block *block_starting(enum block_type type, const void *ptr)
{
	struct block *block = block_find(ptr);

	return block && block->type == type && block->base == ptr ? block :
								    NULL;
}

static hsa_status_t release(struct block *block)
{
	return block_free(block) ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR;
}

static hsa_status_t free_memory(void *ptr)
{
	struct block *block;

	STARTED();
	block = block_starting(BLOCK_DEVICE, ptr);
	return block ? release(block) : BAD_ARGUMENT("not an allocation");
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

/* A mask of the agents, or 0 if one cannot reach @device. None means all. */
static unsigned int access_of(uint32_t count, const hsa_agent_t *agents,
			      unsigned int device)
{
	unsigned int mask = count ? 0 : (1u << fake_gpu.devices) - 1;

	while (count--)
		mask |= is_gpu(agents[count]) ?
				1u << (agents[count].handle - GPU_AGENT) :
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

hsa_status_t hsa_amd_memory_lock(void *ptr, size_t size, hsa_agent_t *agents,
				 int count, void **address)
{
	struct memory *pages;
	struct block *block;

	STARTED();
	if (!ptr || !size || !address || agents || count ||
	    is_device_address(ptr))
		return BAD_ARGUMENT(
			"not a range of host memory for all agents");
	block = injected_failure() ? NULL : block_new(BLOCK_PINNED, size, 0, 0);
	if (!block)
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	pages = object_new(LOCKED, sizeof(*pages));
	pages->bytes = ptr;
	block->memory = pages;
	block->access = ALL_DEVICES;
	*address = block->base;
	return HSA_STATUS_SUCCESS;
}

static struct block *lock_holding(const void *ptr)
{
	list_for_each(node, &blocks) {
		struct block *block = container_of(node, struct block, node);

		if (block->type == BLOCK_PINNED &&
		    (uintptr_t)ptr - (uintptr_t)block->memory->bytes <
			    block->size)
			return block;
	}
	return NULL;
}

hsa_status_t hsa_amd_memory_unlock(void *ptr)
{
	struct block *block;

	STARTED();
	block = lock_holding(ptr);
	if (!block || block->memory->bytes != ptr)
		return BAD_ARGUMENT("it is not locked");
	object_free(block->memory);
	block->memory = NULL;
	return release(block);
}

hsa_status_t hsa_amd_pointer_info(const void *ptr, hsa_amd_pointer_info_t *info,
				  void *(*alloc)(size_t), uint32_t *count,
				  hsa_agent_t **agents)
{
	const struct block *block;

	STARTED();
	if (!ptr || info->size < offsetof(hsa_amd_pointer_info_t, global_flags))
		return BAD_ARGUMENT("a NULL pointer, or the size is not set");
	block = block_find(ptr) ?: lock_holding(ptr);
	info->type = HSA_EXT_POINTER_TYPE_UNKNOWN;
	if (!block)
		return HSA_STATUS_SUCCESS;

	info->type = block->type == BLOCK_IMPORT ? HSA_EXT_POINTER_TYPE_IPC :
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

hsa_status_t hsa_amd_ipc_memory_create(void *ptr, size_t len,
				       hsa_amd_ipc_memory_t *handle)
{
	struct memory_name name;
	struct block *block;

	STARTED();
	block = block_starting(BLOCK_DEVICE, ptr);
	if (!block || block->size != len)
		return BAD_ARGUMENT("not a whole allocation");
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	name = memory_name(block->memory);
	memset(handle, 0x5a, sizeof(*handle));
	memcpy((char *)(handle + 1) - sizeof(name), &name, sizeof(name));
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_ipc_memory_attach(const hsa_amd_ipc_memory_t *handle,
				       size_t len, uint32_t count,
				       const hsa_agent_t *agents, void **ptr)
{
	struct memory_name name;
	struct memory *memory;
	struct block *block;
	unsigned int access;

	STARTED();
	memcpy(&name, (const char *)(handle + 1) - sizeof(name), sizeof(name));
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	memory = memory_open(&name);
	if (!memory)
		return errno == ENOENT ? HSA_STATUS_ERROR_INVALID_ARGUMENT :
					 HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	access = access_of(count, agents, memory->label->device);
	if (!access || len != memory->label->size) {
		memory_put(memory);
		return HSA_STATUS_ERROR_INVALID_ARGUMENT;
	}
	block = block_import(memory);
	if (!block)
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	block->access = access;
	*ptr = block->base;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_ipc_memory_detach(void *ptr)
{
	struct block *block;

	STARTED();
	block = block_starting(BLOCK_IMPORT, ptr);
	if (!block)
		return BAD_ARGUMENT("it is not attached");
	fake_gpu.ipc_closes++;
	return release(block);
}

hsa_status_t hsa_amd_portable_export_dmabuf(const void *ptr, size_t size,
					    int *fd, uint64_t *offset)
{
	struct block *block;
	size_t at;

	STARTED();
	block = block_find(ptr);
	at = block ? (const char *)ptr - block->base : 0;
	if (!block || !size || !range_fits(at, size, block->size))
		return BAD_ARGUMENT("not a range within one allocation");
	if (block->type != BLOCK_DEVICE)
		return HSA_STATUS_ERROR_INVALID_AGENT;
	*offset = block->offset + at;
	*fd = injected_failure() ?
		      -1 :
		      memory_export(block->memory, 0,
				    align_up(*offset + size, PAGE));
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

static struct signal *signal_of(hsa_signal_t handle, bool idle)
{
	struct signal *signal = (struct signal *)(uintptr_t)handle.handle;

	if (!object_valid(SIGNAL, signal) ||
	    (idle && !list_empty(&signal->fence.copies)))
		return violation(NULL,
				 "a bad signal, or one that a copy is using");
	return signal;
}

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t count,
			       const hsa_agent_t *consumers,
			       hsa_signal_t *handle)
{
	struct signal *signal;

	STARTED();
	if (count && !consumers)
		return BAD_ARGUMENT("no consumers");
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	signal = object_new(SIGNAL, sizeof(*signal));
	signal->value = value;
	fence_init(&signal->fence);
	fake_gpu.events_made++;
	handle->handle = (uintptr_t)signal;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_signal_destroy(hsa_signal_t handle)
{
	struct signal *signal;

	STARTED();
	signal = signal_of(handle, true);
	if (!signal)
		return HSA_STATUS_ERROR_INVALID_SIGNAL;
	object_free(signal);
	return HSA_STATUS_SUCCESS;
}

void hsa_signal_store_screlease(hsa_signal_t handle, hsa_signal_value_t value)
{
	struct signal *signal;

	ENTER();
	signal = signal_of(handle, true);
	if (signal)
		signal->value = value;
}

hsa_signal_value_t hsa_signal_load_scacquire(hsa_signal_t handle)
{
	struct signal *signal;

	ENTER();
	signal = signal_of(handle, false);
	if (!signal)
		return -1;
	if (!list_empty(&signal->fence.copies) && fence_poll(&signal->fence))
		signal->value = signal->fence.failed ? -1 : signal->value - 1;
	return signal->value;
}

hsa_status_t hsa_amd_memory_async_copy(void *dst, hsa_agent_t dst_agent,
				       const void *src, hsa_agent_t src_agent,
				       size_t size, uint32_t wait_count,
				       const hsa_signal_t *waits,
				       hsa_signal_t handle)
{
	static struct engine engines[FAKE_DEVICES] = { { .device = 0 },
						       { .device = 1 } };
	const struct block *to, *from;
	struct signal *signal;
	unsigned int access;

	STARTED();
	(void)waits;
	signal = signal_of(handle, true);
	if (!signal)
		return HSA_STATUS_ERROR_INVALID_SIGNAL;
	if (!size || wait_count || signal->value < 1)
		return BAD_ARGUMENT("the signal would never show the end");
	to = block_find(dst);
	from = block_find(src);
	if (!to || !from || !is_gpu(dst_agent) || !is_gpu(src_agent))
		return BAD_ARGUMENT(
			"a bad agent, or memory that no agent can reach");
	access = 1u << (dst_agent.handle - GPU_AGENT) |
		 1u << (src_agent.handle - GPU_AGENT);
	if (access & ~(to->access & from->access))
		return BAD_ARGUMENT("both agents must reach both buffers");
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	fence_init(&signal->fence);
	return copy_submit(&engines[dst_agent.handle - GPU_AGENT],
			   &signal->fence, dst, src, size) ?
		       HSA_STATUS_SUCCESS :
		       HSA_STATUS_ERROR_INVALID_ARGUMENT;
}
