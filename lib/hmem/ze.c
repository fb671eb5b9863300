// SPDX-License-Identifier: MIT
/*
 * Level Zero. An allocation travels as its dma-buf. The driver owns that
 * descriptor and closes it at the free, so only copies of it leave this file.
 */
#include <level_zero/ze_api.h>
#include <stdlib.h>
#include <string.h>

#include "hmem/file.h"

/* Copies on different lists overlap. */
#define ZE_LISTS 2
#define ZE_DRIVERS_MAX 8
#define ZE_TILES_MAX 16

/* clang-format off */
#define ZE_FUNCTIONS(each) \
	each(zeInit) \
	each(zeDriverGet) \
	each(zeDeviceGet) \
	each(zeDeviceGetSubDevices) \
	each(zeDeviceGetProperties) \
	each(zeDeviceCanAccessPeer) \
	each(zeContextCreate) \
	each(zeContextDestroy) \
	each(zeMemAllocDevice) \
	each(zeMemAllocShared) \
	each(zeMemFree) \
	each(zeMemGetAllocProperties) \
	each(zeMemGetAddressRange) \
	each(zeCommandListCreateImmediate) \
	each(zeCommandListDestroy) \
	each(zeCommandListAppendMemoryCopy) \
	each(zeEventPoolCreate) \
	each(zeEventPoolDestroy) \
	each(zeEventCreate) \
	each(zeEventDestroy) \
	each(zeEventHostReset) \
	each(zeEventQueryStatus)
/* clang-format on */

struct ze_device {
	ze_device_handle_t handle;
	/* A command list is for one thread at a time. Each is made on first use. */
	pthread_mutex_t lock;
	ze_command_list_handle_t lists[ZE_LISTS];
	unsigned int next_list;
};

struct ze {
	ZE_FUNCTIONS(LIBRARY_POINTER)
	ze_context_handle_t context;
	struct ze_device devices[HMEM_DEVICES_MAX];
};

struct ze_event {
	ze_event_pool_handle_t pool;
	ze_event_handle_t handle;
};

static int errno_of(ze_result_t result)
{
	switch (result) {
	case ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY:
	case ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY:
	case ZE_RESULT_ERROR_UNSUPPORTED_SIZE:
		return ENOMEM;
	case ZE_RESULT_ERROR_INVALID_ARGUMENT:
		return EINVAL;
	case ZE_RESULT_ERROR_UNSUPPORTED_FEATURE:
	case ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION:
		return EOPNOTSUPP;
	default:
		return EIO;
	}
}

static int ze_check(ze_result_t result, const char *call)
{
	if (likely(result == ZE_RESULT_SUCCESS))
		return 0;
	return fail(errno_of(result), "%s failed with %#x: %s", call, result,
		    error_name(errno_of(result)));
}

#define ze_call(ze, name, ...) ze_check((ze)->name(__VA_ARGS__), #name)

static int list_gpus(struct hmem_backend *backend, ze_driver_handle_t driver)
{
	ze_device_handle_t handles[HMEM_DEVICES_MAX];
	uint32_t count = ARRAY_SIZE(handles);
	struct ze *ze = backend->state;
	int err = ze_call(ze, zeDeviceGet, driver, &count, handles);

	for (uint32_t i = 0; !err && i < count; i++) {
		ze_device_properties_t properties = {
			.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES,
		};

		err = ze_call(ze, zeDeviceGetProperties, handles[i],
			      &properties);
		if (err || properties.type != ZE_DEVICE_TYPE_GPU)
			continue;
		memcpy(backend->uuids[backend->device_count],
		       properties.uuid.id, HMEM_UUID_SIZE);
		ze->devices[backend->device_count++].handle = handles[i];
	}
	return err;
}

/* Takes the first driver that has a GPU. */
static int ze_start(struct hmem_backend *backend)
{
	const ze_context_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC
	};
	ze_driver_handle_t drivers[ZE_DRIVERS_MAX];
	uint32_t count = ARRAY_SIZE(drivers);
	struct ze *ze = backend->state;

	/* The first zeInit() of a process binds it, so filter out no driver. */
	if (ze->zeInit(0) || ze->zeDriverGet(&count, drivers))
		count = 0;
	backend->device_count = 0;
	for (uint32_t i = 0; i < count; i++) {
		int err = list_gpus(backend, drivers[i]);

		if (!err && !backend->device_count)
			continue;
		if (!err)
			err = ze_call(ze, zeContextCreate, drivers[i], &desc,
				      &ze->context);
		for (uint32_t at = 0; !err && at < backend->device_count; at++)
			pthread_mutex_init(&ze->devices[at].lock, NULL);
		return err;
	}
	return fail(
		ENODEV,
		"no device: the Level Zero loader found no GPU; install Intel's compute runtime, and check the access to /dev/dri/renderD*");
}

static void ze_stop(struct hmem_backend *backend)
{
	struct ze *ze = backend->state;

	for (uint32_t i = 0; i < backend->device_count; i++) {
		for (int at = 0; at < ZE_LISTS; at++)
			if (ze->devices[i].lists[at])
				ze->zeCommandListDestroy(
					ze->devices[i].lists[at]);
		pthread_mutex_destroy(&ze->devices[i].lock);
	}
	ze->zeContextDestroy(ze->context);
}

static bool has_tile(struct ze *ze, ze_device_handle_t device,
		     ze_device_handle_t tile)
{
	ze_device_handle_t tiles[ZE_TILES_MAX];
	uint32_t count = ARRAY_SIZE(tiles);

	if (ze->zeDeviceGetSubDevices(device, &count, tiles))
		return false;
	while (count--)
		if (tiles[count] == tile)
			return true;
	return false;
}

/* Memory on a tile counts as its root device's. */
static uint32_t device_index(struct hmem_backend *backend,
			     ze_device_handle_t handle)
{
	struct ze *ze = backend->state;
	uint32_t i;

	/* Shared memory may be on no device in particular. */
	for (i = 0; i < backend->device_count; i++)
		if (!handle || ze->devices[i].handle == handle)
			return i;
	for (i = 0; i < backend->device_count; i++)
		if (has_tile(ze, ze->devices[i].handle, handle))
			break;
	return i;
}

static int ze_identify(struct hmem_backend *backend, const void *ptr,
		       size_t len, struct shim_mem_info *info)
{
	ze_memory_allocation_properties_t properties = {
		.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES,
	};
	struct ze *ze = backend->state;
	ze_device_handle_t device = NULL;
	int err;

	(void)len;
	if (!ptr)
		return -ENOENT;
	/* Even asking takes a context. */
	err = hmem_vendor_start(backend);
	if (err)
		return err == -ENODEV ? -ENOENT : err;
	err = ze_call(ze, zeMemGetAllocProperties, ze->context, ptr,
		      &properties, &device);
	if (err)
		return err;
	if (properties.type != ZE_MEMORY_TYPE_DEVICE &&
	    properties.type != ZE_MEMORY_TYPE_SHARED)
		return -ENOENT;

	info->flags = properties.type == ZE_MEMORY_TYPE_SHARED ?
			      SHIM_MEM_MANAGED :
			      SHIM_MEM_SHAREABLE;
	info->device = device_index(backend, device);
	/* The driver counts from 0. */
	info->id = properties.id + 1;
	return ze_call(ze, zeMemGetAddressRange, ze->context, ptr, &info->base,
		       &info->size);
}

static int alloc_device(struct ze *ze, struct hmem_region *region, size_t size,
			const void *extension)
{
	ze_device_handle_t device = ze->devices[region->info.device].handle;
	const ze_device_mem_alloc_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
		.pNext = extension,
	};
	const ze_host_mem_alloc_desc_t host_desc = {
		.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
	};
	void *base;
	int err;

	if (extension)
		err = ze_call(ze, zeMemAllocDevice, ze->context, &desc, size, 0,
			      device, &base);
	else
		err = ze_call(ze, zeMemAllocShared, ze->context, &desc,
			      &host_desc, size, 0, device, &base);
	if (!err)
		hmem_region_place(region, base, size);
	return err;
}

static int ze_alloc(struct hmem_backend *backend, struct hmem_region *region)
{
	/* This also keeps the allocation out of the driver's pools. */
	const ze_external_memory_export_desc_t exportable = {
		.stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC,
		.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
	};

	return alloc_device(backend->state, region, region->info.size ?: 1,
			    region->info.flags & SHIM_MEM_MANAGED ?
				    NULL :
				    &exportable);
}

static void ze_release(struct hmem_backend *backend, struct hmem_region *region)
{
	struct ze *ze = backend->state;

	ze->zeMemFree(ze->context, region->info.base);
}

/* Returns a copy of the dma-buf that starts with the allocation. */
static int export_file(struct ze *ze, const struct hmem_span *span,
		       uint64_t *size)
{
	ze_external_memory_export_fd_t exported = {
		.stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD,
		.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
		.fd = -1,
	};
	ze_memory_allocation_properties_t properties = {
		.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES,
		.pNext = &exported,
	};
	enum shim_mem_kind kind;
	uint64_t page;
	int err;

	err = ze_call(ze, zeMemGetAllocProperties, ze->context, span->info.base,
		      &properties, NULL);
	err = err ?: hmem_file_inspect(exported.fd, false, &kind, size);
	if (err)
		return err;

	/*
	 * The driver does not say where in a pool an allocation lies. One that
	 * starts on a page, and leaves no page of the file over, lies at 0.
	 */
	page = max_u64(properties.pageSize, hmem_page_size());
	if (!span->region && ((uintptr_t)span->info.base % page ||
			      *size > align_up(span->info.size, page)))
		return fail(
			EOPNOTSUPP,
			"this Level Zero allocation is pooled with others, at an unknown offset; allocate it with ze_external_memory_export_desc_t or shim_mem_alloc()");
	return hmem_dup(exported.fd);
}

static int ze_get_backing(struct hmem_backend *backend,
			  const struct hmem_span *span,
			  struct hmem_backing *backing)
{
	uint64_t size;
	int fd = export_file(backend->state, span, &size);

	if (fd < 0)
		return fd;
	backing->fd = fd;
	backing->module_ok = true;
	if (!backing->own)
		backing->wire.size = size;
	return 0;
}

static int ze_attach(struct hmem_backend *backend,
		     const struct hmem_backing *backing,
		     struct hmem_region *region)
{
	ze_external_memory_import_fd_t import = {
		.stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD,
		.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
	};
	enum shim_mem_kind kind;
	uint64_t size;
	int err;

	err = hmem_file_inspect(backing->fd, false, &kind, &size);
	if (err)
		return err;
	/* A driver may go on using the number that it was given. */
	region->fd = hmem_dup(backing->fd);
	if (region->fd < 0)
		return region->fd;
	import.fd = region->fd;
	return alloc_device(backend->state, region, size, &import);
}

static int ze_get_dmabuf(struct hmem_backend *backend,
			 const struct hmem_span *span, uint64_t *offset)
{
	uint64_t size;

	*offset = (uintptr_t)span->ptr - (uintptr_t)span->info.base;
	if (span->region && span->region->imported)
		return hmem_dup(span->region->fd);
	return export_file(backend->state, span, &size);
}

static int ze_event_new(struct hmem_backend *backend, uint32_t device,
			void **out)
{
	const ze_event_pool_desc_t pool_desc = {
		.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
		.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
		.count = 1,
	};
	const ze_event_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_EVENT_DESC,
		.signal = ZE_EVENT_SCOPE_FLAG_HOST,
		.wait = ZE_EVENT_SCOPE_FLAG_HOST,
	};
	struct ze_event *event = malloc(sizeof(*event));
	struct ze *ze = backend->state;
	int err;

	if (!event)
		return fail_no_memory();
	err = ze_call(ze, zeEventPoolCreate, ze->context, &pool_desc, 1,
		      &ze->devices[device].handle, &event->pool);
	if (err)
		goto free_event;
	err = ze_call(ze, zeEventCreate, event->pool, &desc, &event->handle);
	if (err)
		goto destroy_pool;
	*out = event;
	return 0;

destroy_pool:
	ze->zeEventPoolDestroy(event->pool);
free_event:
	free(event);
	return err;
}

static void ze_event_free(struct hmem_backend *backend, uint32_t device,
			  void *opaque)
{
	struct ze *ze = backend->state;
	struct ze_event *event = opaque;

	(void)device;
	ze->zeEventDestroy(event->handle);
	ze->zeEventPoolDestroy(event->pool);
	free(event);
}

static int append_copy(struct ze *ze, struct ze_device *device, void *dst,
		       const void *src, size_t len, ze_event_handle_t event)
{
	const ze_command_queue_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
		.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
	};
	unsigned int at = device->next_list++ % ZE_LISTS;
	ze_command_list_handle_t list = device->lists[at];

	if (!list) {
		int err = ze_call(ze, zeCommandListCreateImmediate, ze->context,
				  device->handle, &desc, &list);

		if (err)
			return err;
		device->lists[at] = list;
	}
	return ze_call(ze, zeCommandListAppendMemoryCopy, list, dst, src, len,
		       event, 0, NULL);
}

static int ze_copy(struct hmem_backend *backend, uint32_t index,
		   const struct hmem_end *dst, const struct hmem_end *src,
		   size_t len, void *opaque)
{
	struct ze *ze = backend->state;
	struct ze_device *device = &ze->devices[index];
	struct ze_event *event = opaque;
	ze_bool_t reachable = true;
	int err = 0;

	if (src->kind == SHIM_MEM_ZE && src->device != index)
		err = ze_call(ze, zeDeviceCanAccessPeer, device->handle,
			      ze->devices[src->device].handle, &reachable);
	if (err || !reachable)
		return err ?: -EXDEV;
	err = ze_call(ze, zeEventHostReset, event->handle);
	if (err)
		return err;

	pthread_mutex_lock(&device->lock);
	err = append_copy(ze, device, dst->ptr, src->ptr, len, event->handle);
	pthread_mutex_unlock(&device->lock);
	return err;
}

static int ze_poll(struct hmem_backend *backend, uint32_t device, void *opaque)
{
	struct ze *ze = backend->state;
	struct ze_event *event = opaque;
	ze_result_t result = ze->zeEventQueryStatus(event->handle);

	(void)device;
	if (result == ZE_RESULT_NOT_READY)
		return -EAGAIN;
	return ze_check(result, "a Level Zero copy");
}

#define ZE_SYMBOL(name) LIBRARY_SYMBOL(struct ze, name, false)

static const struct library_symbol ze_symbols[] = { ZE_FUNCTIONS(ZE_SYMBOL){
	0 } };

static const struct hmem_vendor_ops ze_vendor_ops = {
	.library = "libze_loader.so.1",
	.remedy = "install the Level Zero loader (libze1)",
	.symbols = ze_symbols,
	.state_size = sizeof(struct ze),
	.start = ze_start,
	.stop = ze_stop,
	.identify = ze_identify,
	.event_new = ze_event_new,
	.event_free = ze_event_free,
	.copy = ze_copy,
	.poll = ze_poll,
};

const struct hmem_ops hmem_ze_ops = {
	.alloc_flags = SHIM_MEM_MANAGED,
	.describe = hmem_vendor_describe,
	.alloc = ze_alloc,
	.release = ze_release,
	.get_backing = ze_get_backing,
	.attach = ze_attach,
	.get_dmabuf = ze_get_dmabuf,
	.vendor = &ze_vendor_ops,
};
