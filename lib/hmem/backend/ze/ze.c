// SPDX-License-Identifier: MIT
/* Level Zero's driver and devices, and what a pointer is. */
#include "hmem/backend/ze/ze.h"

#include <string.h>

#include "base/pci.h"

#define ZE_DRIVERS_MAX 8
#define ZE_TILES_MAX 16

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
	if (result == ZE_RESULT_NOT_READY)
		return -EAGAIN;
	if (result == ZE_RESULT_ERROR_DEVICE_LOST)
		return fail(
			EIO,
			"%s failed: the GPU hung, was reset or was removed; restart the program",
			call);
	return fail(errno_of(result), "%s failed with %#x: %s", call, result,
		    error_name(errno_of(result)));
}

static uint64_t pci_of(const struct ze *ze, ze_device_handle_t device)
{
	ze_pci_ext_properties_t pci = {
		.stype = ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES,
	};

	if (!ze->zeDevicePciGetPropertiesExt ||
	    ze->zeDevicePciGetPropertiesExt(device, &pci))
		return 0;
	return pci_address(pci.address.domain, pci.address.bus,
			   pci.address.device, pci.address.function);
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
		backend->pci[backend->device_count] = pci_of(ze, handles[i]);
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
		struct ze_device *device = &ze->devices[i];

		for (int at = 0; at < ZE_LISTS; at++) {
			if (device->lists[at])
				ze->zeCommandListDestroy(device->lists[at]);
			if (device->queues[at])
				ze->zeCommandQueueDestroy(device->queues[at]);
		}
		pthread_mutex_destroy(&device->lock);
	}
	if (!ze->context_in_use)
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
bool ze_in_use(const struct hmem_backend *backend)
{
	const struct ze *ze = backend->state;
	uint32_t count = 0;
	size_t parts = 0;

	if (backend->started)
		return true;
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
		       size_t len, bool wait, struct shim_mem_info *info)
{
	ze_memory_allocation_properties_t properties = {
		.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES,
	};
	struct ze *ze = backend->state;
	ze_device_handle_t device = NULL;
	int err;

	(void)wait;
	if (!ptr || !ze_in_use(backend))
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

#define ZE_SYMBOL(name) LIBRARY_SYMBOL(struct ze, name, false)

/* clang-format off */
static const struct library_symbol ze_symbols[] = {
	ZE_FUNCTIONS(ZE_SYMBOL)
	LIBRARY_SYMBOL(struct ze, zeInitDrivers, true)
	LIBRARY_SYMBOL(struct ze, zeDevicePciGetPropertiesExt, true)
	LIBRARY_SYMBOL(struct ze, zesDriverGet, true)
	LIBRARY_SYMBOL(struct ze, zelLoaderGetVersions, true)
	LIBRARY_SYMBOL(struct ze, zeCommandListIsImmediate, true)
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
	.is_peer = ze_is_peer,
	.event_size = sizeof(struct ze_copy),
	.event_free = ze_copy_free,
	.copy = ze_copy,
	.poll = ze_poll,
	.streams = &ze_stream_ops,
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
