// SPDX-License-Identifier: MIT
/* Level Zero's driver, devices and copies. */
#include "hmem/backend/ze/ze.h"

#include <stdlib.h>
#include <string.h>

#define ZE_DRIVERS_MAX 8
#define ZE_TILES_MAX 16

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

int ze_check(ze_result_t result, const char *call)
{
	if (likely(result == ZE_RESULT_SUCCESS))
		return 0;
	if (result == ZE_RESULT_ERROR_DEVICE_LOST)
		return fail(
			EIO,
			"%s failed: the GPU hung, was reset or was removed; restart the program",
			call);
	return fail(errno_of(result), "%s failed with %#x: %s", call, result,
		    error_name(errno_of(result)));
}

static int list_gpus(struct hmem_backend *backend, ze_driver_handle_t driver)
{
	ze_device_handle_t handles[HMEM_DEVICES_MAX];
	uint32_t count = ARRAY_SIZE(handles);
	struct ze *ze = backend->state;
	int err = ze_call(ze, zeDeviceGet, driver, &count, handles);

	for (uint32_t i = 0; !err && i < count; i++) {
		struct ze_device *device = &ze->devices[backend->device_count];
		struct ze_ip_version ip = { .stype = ZE_IP_VERSION };
		ze_device_properties_t properties = {
			.stype = ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES,
			.pNext = &ip,
		};

		err = ze_call(ze, zeDeviceGetProperties, handles[i],
			      &properties);
		if (err || properties.type != ZE_DEVICE_TYPE_GPU)
			continue;
		memcpy(backend->uuids[backend->device_count],
		       properties.uuid.id, HMEM_UUID_SIZE);
		device->handle = handles[i];
		device->compresses = ip.version >> ZE_IP_ARCHITECTURE_SHIFT >=
				     ZE_IP_XE2;
		backend->device_count++;
	}
	return err;
}

static uint32_t list_drivers(struct ze *ze,
			     ze_driver_handle_t drivers[ZE_DRIVERS_MAX])
{
	/* A process's first call may fix the set of drivers, so ask for all. */
	struct ze_driver_types all = { ZE_DRIVER_TYPES, NULL, UINT32_MAX };
	uint32_t count = ZE_DRIVERS_MAX;

	/*
	 * zeInitDrivers() and zeInit() must not be mixed. Old drivers have only
	 * zeInit().
	 */
	if (ze->zeInitDrivers && !ze->zeInitDrivers(&count, drivers, &all) &&
	    count)
		return count;
	count = ZE_DRIVERS_MAX;
	return ze->zeInit(0) || ze->zeDriverGet(&count, drivers) ? 0 : count;
}

/* Takes the first driver that has a GPU. */
static int open_driver(struct hmem_backend *backend)
{
	const ze_context_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_CONTEXT_DESC
	};
	ze_driver_handle_t drivers[ZE_DRIVERS_MAX];
	struct ze *ze = backend->state;
	uint32_t count = list_drivers(ze, drivers);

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

static int ze_start(struct hmem_backend *backend)
{
	int err;

	stdio_reserve();
	err = open_driver(backend);
	stdio_release();
	return err;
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

/*
 * Starting Intel's driver lets any process trace this one, so the library must
 * not start it unasked. A program that has not started it has no device memory.
 */
static bool program_has_started(const struct ze *ze)
{
	uint32_t count = 0;
	size_t parts = 0;

	/*
	 * A loader lists its own parts once it is in use. Where that use may be
	 * Sysman's, as by hwloc, only the count of drivers tells.
	 */
	if (ze->zeInitDrivers && ze->zelLoaderGetVersions && ze->zesDriverGet &&
	    (ze->zesDriverGet(&count, NULL) || !count))
		return ze->zelLoaderGetVersions(&parts, NULL) || parts;
	count = 0;
	return !ze->zeDriverGet(&count, NULL) && count;
}

bool ze_is_reserved(const struct ze *ze, const void *ptr, size_t len)
{
	ze_memory_access_attribute_t access;
	size_t same;

	return !ze->zeVirtualMemGetAccessAttribute(ze->context, ptr, len,
						   &access, &same);
}

/* Each mapping of virtual memory is an allocation, but a range may run on. */
static void join_mappings(const struct ze *ze, const char *ptr, size_t len,
			  struct shim_mem_info *info)
{
	size_t offset = ptr - (char *)info->base, size;
	void *next;

	if (likely(range_fits(offset, len, info->size)) ||
	    !ze_is_reserved(ze, ptr, len))
		return;
	info->flags = SHIM_MEM_VMM;
	info->id = 0;
	while (!range_fits(offset, len, info->size) &&
	       !ze->zeMemGetAddressRange(ze->context,
					 (char *)info->base + info->size, &next,
					 &size))
		info->size += size;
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

	if (!ptr || (!backend->started && !program_has_started(ze)))
		return -ENOENT;
	/* Even a query about a pointer needs a context. */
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
	/* A freed part of a pool has the pool's properties, but no range. */
	if (ze->zeMemGetAddressRange(ze->context, ptr, &info->base,
				     &info->size))
		return -ENOENT;
	join_mappings(ze, ptr, len, info);
	return 0;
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
		   const struct hmem_operand *dst,
		   const struct hmem_operand *src, size_t len, void *opaque)
{
	struct ze *ze = backend->state;
	struct ze_device *device = &ze->devices[index];
	struct ze_event *event = opaque;
	ze_bool_t reachable = true;
	int err = 0;

	if (src->kind == SHIM_MEM_ZE && src->device != index) {
		/* The driver would give a peer only the first of the mappings. */
		if (src->flags & SHIM_MEM_VMM)
			return -EXDEV;
		err = ze_call(ze, zeDeviceCanAccessPeer, device->handle,
			      ze->devices[src->device].handle, &reachable);
	}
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

/* clang-format off */
static const struct library_symbol ze_symbols[] = {
	ZE_FUNCTIONS(ZE_SYMBOL)
	LIBRARY_SYMBOL(struct ze, zeInitDrivers, true)
	LIBRARY_SYMBOL(struct ze, zesDriverGet, true)
	LIBRARY_SYMBOL(struct ze, zelLoaderGetVersions, true)
	{ 0 },
};
/* clang-format on */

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
