// SPDX-License-Identifier: GPL-2.0
/*
 * A fake Level Zero driver, for the real loader. Small allocations that do not
 * ask to be exportable come from a pool, whose descriptor and id they share.
 */
#include <fcntl.h>
#include <level_zero/ze_ddi.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fake/device.h"

#define DEVICE_PAGE (64 * KIB)
#define POOL_SIZE (2 * MIB)
#define POOLED_MAX (32 * KIB)
#define DMA_BUF ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF

enum {
	CONTEXT,
	LIST,
	EVENT_POOL,
	EVENT,
	BUFFER
};

struct _ze_driver_handle_t {
	char unused;
};

struct _ze_device_handle_t {
	unsigned int index;
};

struct _ze_context_handle_t {
	unsigned int children;
};

struct _ze_command_list_handle_t {
	ze_context_handle_t context;
	struct engine engine;
};

struct _ze_event_pool_handle_t {
	ze_context_handle_t context;
	unsigned int size, events;
};

struct _ze_event_handle_t {
	ze_event_pool_handle_t pool;
	struct fence fence;
	bool used;
};

/* What one allocation, or all those of a pool, lie in. */
struct buffer {
	struct memory *memory;
	uint64_t id;
	unsigned int users;
	/* Handed out, but the driver's to close. */
	int fd;
	ino_t inode;
};

static struct _ze_driver_handle_t the_driver;
static struct _ze_device_handle_t devices[FAKE_DEVICES] = { { 0 }, { 1 } };
static struct buffer *pool;
static size_t pool_used;

#define STARTED()              \
	ENTER();               \
	if (!driver_started()) \
	return ZE_RESULT_ERROR_UNINITIALIZED

#define STARTED_WITH(type, handle)       \
	STARTED();                       \
	if (!object_valid(type, handle)) \
	return violation(ZE_RESULT_ERROR_INVALID_NULL_HANDLE, "a bad " #type)

#define BAD_ARGUMENT(what) violation(ZE_RESULT_ERROR_INVALID_ARGUMENT, what)

static ze_result_t init(ze_init_flags_t flags)
{
	ENTER();
	(void)flags;
	return driver_start() ? ZE_RESULT_SUCCESS :
				ZE_RESULT_ERROR_UNINITIALIZED;
}

static ze_result_t driver_get(uint32_t *count, ze_driver_handle_t *drivers)
{
	STARTED();
	if (*count && drivers)
		*drivers = &the_driver;
	*count = 1;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t device_get(ze_driver_handle_t driver, uint32_t *count,
			      ze_device_handle_t *handles)
{
	STARTED();
	if (driver != &the_driver)
		return BAD_ARGUMENT("a bad driver");
	if (!*count)
		handles = NULL;
	if (!*count || *count > fake_gpu.devices)
		*count = fake_gpu.devices;
	for (uint32_t i = 0; handles && i < *count; i++)
		handles[i] = &devices[i];
	return ZE_RESULT_SUCCESS;
}

static ze_result_t device_get_tiles(ze_device_handle_t device, uint32_t *count,
				    ze_device_handle_t *tiles)
{
	STARTED();
	(void)device;
	(void)tiles;
	*count = 0;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t device_properties(ze_device_handle_t device,
				     ze_device_properties_t *properties)
{
	STARTED();
	if (properties->stype != ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES)
		return BAD_ARGUMENT("a wrong stype");
	properties->type = ZE_DEVICE_TYPE_GPU;
	memset(&properties->uuid, 0x20 + (int)device->index,
	       sizeof(properties->uuid));
	return ZE_RESULT_SUCCESS;
}

static ze_result_t can_access_peer(ze_device_handle_t device,
				   ze_device_handle_t peer, ze_bool_t *value)
{
	STARTED();
	*value = device == peer || !fake_gpu.no_peer_access;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t context_create(ze_driver_handle_t driver,
				  const ze_context_desc_t *desc,
				  ze_context_handle_t *context)
{
	STARTED();
	if (driver != &the_driver ||
	    desc->stype != ZE_STRUCTURE_TYPE_CONTEXT_DESC)
		return BAD_ARGUMENT("a bad driver or stype");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	*context = object_new(CONTEXT, sizeof(**context));
	return ZE_RESULT_SUCCESS;
}

static ze_result_t context_destroy(ze_context_handle_t context)
{
	STARTED_WITH(CONTEXT, context);
	if (context->children)
		return BAD_ARGUMENT(
			"the context still has memory, lists or pools");
	object_free(context);
	return ZE_RESULT_SUCCESS;
}

static void *extension(const void *chain, ze_structure_type_t type)
{
	const ze_base_desc_t *link = chain;

	while (link && link->stype != type)
		link = link->pNext;
	return (void *)link;
}

static struct buffer *buffer_new(struct memory *memory)
{
	static uint64_t next_id;
	struct buffer *buffer;

	if (!memory)
		return NULL;
	buffer = object_new(BUFFER, sizeof(*buffer));
	buffer->memory = memory;
	buffer->id = next_id++;
	buffer->fd = -1;
	return buffer;
}

static ino_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_ino;
}

static void buffer_put(struct buffer *buffer)
{
	if (--buffer->users)
		return;
	if (buffer->fd >= 0) {
		if (inode_of(buffer->fd) != buffer->inode || close(buffer->fd))
			violation_in(__func__,
				     "the exported descriptor was closed");
		fake_gpu.fds--;
	}
	if (buffer == pool)
		pool = NULL;
	memory_put(buffer->memory);
	object_free(buffer);
}

static ze_result_t place(ze_context_handle_t context, ze_device_handle_t device,
			 enum block_type type, struct buffer *buffer,
			 size_t offset, size_t size, void **ptr)
{
	struct block *block;

	if (!buffer)
		return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
	buffer->users++;
	block = block_new(type, size, DEVICE_PAGE, offset % DEVICE_PAGE);
	if (!block) {
		buffer_put(buffer);
		return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
	}
	buffer->memory->refs++;
	block_back(block, buffer->memory, offset, device->index);
	block->owner = buffer;
	block->context = context;
	context->children++;
	*ptr = block->base;
	return ZE_RESULT_SUCCESS;
}

static struct buffer *buffer_alloc(size_t size)
{
	return buffer_new(memory_new(align_up(size, DEVICE_PAGE), false));
}

static ze_result_t import(ze_context_handle_t context,
			  ze_device_handle_t device,
			  const ze_external_memory_import_fd_t *desc,
			  size_t size, void **ptr)
{
	struct memory *memory;

	if (desc->flags != DMA_BUF)
		return BAD_ARGUMENT("not a dma-buf import");
	memory = memory_import(desc->fd, false);
	if (!memory)
		return ZE_RESULT_ERROR_INVALID_ARGUMENT;
	if (size > memory->size) {
		memory_put(memory);
		return BAD_ARGUMENT("the size exceeds the dma-buf's");
	}
	fake_gpu.ipc_opens++;
	return place(context, device, BLOCK_IMPORT, buffer_new(memory), 0, size,
		     ptr);
}

static ze_result_t alloc_device(ze_context_handle_t context,
				const ze_device_mem_alloc_desc_t *desc,
				size_t size, size_t align,
				ze_device_handle_t device, void **ptr)
{
	const ze_external_memory_import_fd_t *imported =
		extension(desc->pNext,
			  ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
	size_t offset;

	STARTED_WITH(CONTEXT, context);
	if (desc->stype != ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC ||
	    align > DEVICE_PAGE)
		return BAD_ARGUMENT("a wrong stype or alignment");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
	if (imported)
		return import(context, device, imported, size, ptr);
	if (size > POOLED_MAX ||
	    extension(desc->pNext,
		      ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC))
		return place(context, device, BLOCK_DEVICE, buffer_alloc(size),
			     0, size, ptr);

	if (!pool || pool_used + size > POOL_SIZE) {
		pool = buffer_alloc(POOL_SIZE);
		pool_used = 0;
	}
	offset = pool_used;
	pool_used += align_up(size, PAGE);
	return place(context, device, BLOCK_DEVICE, pool, offset, size, ptr);
}

static ze_result_t alloc_shared(ze_context_handle_t context,
				const ze_device_mem_alloc_desc_t *desc,
				const ze_host_mem_alloc_desc_t *host_desc,
				size_t size, size_t align,
				ze_device_handle_t device, void **ptr)
{
	STARTED_WITH(CONTEXT, context);
	if (desc->pNext || align > DEVICE_PAGE ||
	    host_desc->stype != ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC)
		return BAD_ARGUMENT(
			"an extension, or a wrong stype or alignment");
	return place(context, device ?: devices, BLOCK_MANAGED,
		     injected_failure() ? NULL : buffer_alloc(size), 0, size,
		     ptr);
}

static ze_result_t mem_free(ze_context_handle_t context, void *ptr)
{
	struct buffer *buffer;
	struct block *block;

	STARTED_WITH(CONTEXT, context);
	block = block_find(ptr);
	if (!block || block->base != ptr || block->context != context)
		return BAD_ARGUMENT("not an allocation of this context");
	buffer = block->owner;
	fake_gpu.ipc_closes += block->type == BLOCK_IMPORT;
	if (!block_free(block))
		return ZE_RESULT_ERROR_INVALID_ARGUMENT;
	buffer_put(buffer);
	context->children--;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t export(const struct block *block,
			  ze_external_memory_export_fd_t *desc)
{
	struct buffer *buffer = block->owner;

	if (desc->flags != DMA_BUF || block->type == BLOCK_MANAGED)
		return violation(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
				 "it has no dma-buf");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	if (buffer->fd < 0) {
		buffer->fd = memory_export(buffer->memory, 0,
					   buffer->memory->size);
		if (buffer->fd < 0)
			return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
		fcntl(buffer->fd, F_SETFD, FD_CLOEXEC);
		buffer->inode = inode_of(buffer->fd);
		fake_gpu.fds++;
	}
	if (inode_of(buffer->fd) != buffer->inode)
		return BAD_ARGUMENT("the exported descriptor was closed");
	fake_gpu.ipc_gets++;
	desc->fd = buffer->fd;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t
alloc_properties(ze_context_handle_t context, const void *ptr,
		 ze_memory_allocation_properties_t *properties,
		 ze_device_handle_t *device)
{
	ze_external_memory_export_fd_t *exported =
		extension(properties->pNext,
			  ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
	const struct block *block;

	STARTED_WITH(CONTEXT, context);
	if (properties->stype != ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES)
		return BAD_ARGUMENT("a wrong stype");
	block = block_find(ptr);
	properties->type = ZE_MEMORY_TYPE_UNKNOWN;
	if (!block)
		return ZE_RESULT_SUCCESS;
	properties->type = block->type == BLOCK_MANAGED ?
				   ZE_MEMORY_TYPE_SHARED :
				   ZE_MEMORY_TYPE_DEVICE;
	properties->id = ((struct buffer *)block->owner)->id;
	properties->pageSize = DEVICE_PAGE;
	if (device)
		*device = &devices[block->device];
	return exported ? export(block, exported) : ZE_RESULT_SUCCESS;
}

static ze_result_t address_range(ze_context_handle_t context, const void *ptr,
				 void **base, size_t *size)
{
	const struct block *block;

	STARTED_WITH(CONTEXT, context);
	block = block_find(ptr);
	if (!block)
		return ZE_RESULT_ERROR_UNKNOWN;
	*base = block->base;
	*size = block->size;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t list_create(ze_context_handle_t context,
			       ze_device_handle_t device,
			       const ze_command_queue_desc_t *desc,
			       ze_command_list_handle_t *list)
{
	STARTED_WITH(CONTEXT, context);
	if (desc->stype != ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC ||
	    desc->ordinal || desc->index)
		return BAD_ARGUMENT("a wrong stype, or no such engine");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	*list = object_new(LIST, sizeof(**list));
	(*list)->context = context;
	(*list)->engine.device = device->index;
	context->children++;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t list_destroy(ze_command_list_handle_t list)
{
	STARTED_WITH(LIST, list);
	list->context->children--;
	object_free(list);
	return ZE_RESULT_SUCCESS;
}

static ze_result_t append_copy(ze_command_list_handle_t list, void *dst,
			       const void *src, size_t len,
			       ze_event_handle_t event, uint32_t wait_count,
			       ze_event_handle_t *waits)
{
	STARTED_WITH(LIST, list);
	(void)waits;
	if (wait_count || !object_valid(EVENT, event) || event->used ||
	    event->pool->context != list->context)
		return BAD_ARGUMENT("not a reset event of the list's context");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	event->used = copy_submit(&list->engine, &event->fence, dst, src, len);
	return event->used ? ZE_RESULT_SUCCESS :
			     ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

static ze_result_t pool_create(ze_context_handle_t context,
			       const ze_event_pool_desc_t *desc,
			       uint32_t device_count,
			       ze_device_handle_t *handles,
			       ze_event_pool_handle_t *events)
{
	STARTED_WITH(CONTEXT, context);
	(void)device_count;
	(void)handles;
	if (desc->stype != ZE_STRUCTURE_TYPE_EVENT_POOL_DESC ||
	    !(desc->flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE))
		return BAD_ARGUMENT(
			"a wrong stype, or the host could not see the events");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	*events = object_new(EVENT_POOL, sizeof(**events));
	(*events)->context = context;
	(*events)->size = desc->count;
	context->children++;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t pool_destroy(ze_event_pool_handle_t events)
{
	STARTED_WITH(EVENT_POOL, events);
	if (events->events)
		return BAD_ARGUMENT("the pool still has events");
	events->context->children--;
	object_free(events);
	return ZE_RESULT_SUCCESS;
}

static ze_result_t event_create(ze_event_pool_handle_t events,
				const ze_event_desc_t *desc,
				ze_event_handle_t *event)
{
	STARTED_WITH(EVENT_POOL, events);
	if (desc->stype != ZE_STRUCTURE_TYPE_EVENT_DESC ||
	    desc->index >= events->size ||
	    !(desc->signal & ZE_EVENT_SCOPE_FLAG_HOST))
		return BAD_ARGUMENT(
			"a wrong stype or index, or no flush to the host");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	*event = object_new(EVENT, sizeof(**event));
	(*event)->pool = events;
	fence_init(&(*event)->fence);
	events->events++;
	fake_gpu.events_made++;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t event_destroy(ze_event_handle_t event)
{
	STARTED_WITH(EVENT, event);
	if (!list_empty(&event->fence.copies))
		return BAD_ARGUMENT("the event is pending");
	event->pool->events--;
	object_free(event);
	return ZE_RESULT_SUCCESS;
}

static ze_result_t event_reset(ze_event_handle_t event)
{
	STARTED_WITH(EVENT, event);
	if (!list_empty(&event->fence.copies))
		return BAD_ARGUMENT("the event is pending");
	fence_init(&event->fence);
	event->used = false;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t event_query(ze_event_handle_t event)
{
	STARTED_WITH(EVENT, event);
	if (!event->used || !fence_poll(&event->fence))
		return ZE_RESULT_NOT_READY;
	return event->fence.failed ? ZE_RESULT_ERROR_DEVICE_LOST :
				     ZE_RESULT_SUCCESS;
}

#define TABLE(name, type, ...)                                           \
	ze_result_t zeGet##name##ProcAddrTable(ze_api_version_t version, \
					       type *table)              \
	{                                                                \
		if (version < ZE_API_VERSION_CURRENT)                    \
			return ZE_RESULT_ERROR_UNSUPPORTED_VERSION;      \
		*table = (type){ __VA_ARGS__ };                          \
		return ZE_RESULT_SUCCESS;                                \
	}

/* clang-format off */
TABLE(Global, ze_global_dditable_t, .pfnInit = init)
TABLE(Driver, ze_driver_dditable_t, .pfnGet = driver_get)
TABLE(Device, ze_device_dditable_t, .pfnGet = device_get,
      .pfnGetSubDevices = device_get_tiles,
      .pfnGetProperties = device_properties,
      .pfnCanAccessPeer = can_access_peer)
TABLE(Context, ze_context_dditable_t, .pfnCreate = context_create,
      .pfnDestroy = context_destroy)
TABLE(Mem, ze_mem_dditable_t, .pfnAllocDevice = alloc_device,
      .pfnAllocShared = alloc_shared, .pfnFree = mem_free,
      .pfnGetAllocProperties = alloc_properties,
      .pfnGetAddressRange = address_range)
TABLE(CommandList, ze_command_list_dditable_t,
      .pfnCreateImmediate = list_create, .pfnDestroy = list_destroy,
      .pfnAppendMemoryCopy = append_copy)
TABLE(EventPool, ze_event_pool_dditable_t, .pfnCreate = pool_create,
      .pfnDestroy = pool_destroy)
TABLE(Event, ze_event_dditable_t, .pfnCreate = event_create,
      .pfnDestroy = event_destroy, .pfnHostReset = event_reset,
      .pfnQueryStatus = event_query)
/* clang-format on */
