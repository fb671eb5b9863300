// SPDX-License-Identifier: MIT
/* CUDA: starting the driver, classifying pointers, and copying. */
#include "hmem/cuda_driver.h"

#include <string.h>

#define REMEDY "install NVIDIA's driver, or pass it into the container"

static int errno_of(CUresult result)
{
	switch (result) {
	case CUDA_ERROR_OUT_OF_MEMORY:
		return ENOMEM;
	case CUDA_ERROR_INVALID_VALUE:
	case CUDA_ERROR_INVALID_HANDLE:
		return EINVAL;
	case CUDA_ERROR_NOT_SUPPORTED:
		return EOPNOTSUPP;
	case CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED:
		return EEXIST;
	case CUDA_ERROR_ALREADY_MAPPED:
		return EADDRINUSE;
	default:
		return EIO;
	}
}

static const char *name_of(const struct cuda *cuda, CUresult result)
{
	const char *name = NULL;

	cuda->cuGetErrorName(result, &name);
	return name ?: "an unknown error";
}

int cuda_check(const struct cuda *cuda, CUresult result, const char *call)
{
	if (likely(result == CUDA_SUCCESS))
		return 0;
	return fail(errno_of(result), "%s failed with %s (%d)", call,
		    name_of(cuda, result), result);
}

bool cuda_has(const struct cuda *cuda, uint32_t device,
	      CUdevice_attribute feature)
{
	int value = 0;

	cuda->cuDeviceGetAttribute(&value, feature,
				   cuda->devices[device].device);
	return value;
}

static int cuda_start(struct hmem_backend *backend)
{
	struct cuda *cuda = backend->state;
	CUresult result = cuda->cuInit(0);
	int count = 0;

	if (result == CUDA_ERROR_STUB_LIBRARY)
		return fail(
			ELIBBAD,
			"stub library: libcuda.so.1 is the toolkit's link-time stub; take its folder out of LD_LIBRARY_PATH, and " REMEDY);
	if (result == CUDA_ERROR_NOT_INITIALIZED)
		return fail(
			ENODEV,
			"no device: CUDA does not survive a fork; fork before its first use, or exec");
	result = result ?: cuda->cuDeviceGetCount(&count);
	if (result || !count)
		return fail(
			ENODEV,
			"no device: CUDA reports %s; check nvidia-smi and CUDA_VISIBLE_DEVICES",
			result ? name_of(cuda, result) : "none");

	backend->device_count = min_u64(count, HMEM_DEVICES_MAX);
	for (uint32_t i = 0; i < backend->device_count; i++) {
		CUdevice *device = &cuda->devices[i].device;
		CUuuid uuid;
		int err = cuda_call(cuda, cuDeviceGet, device, (int)i) ?:
				  cuda_call(cuda, cuDeviceGetUuid_v2, &uuid,
					    *device);

		if (err)
			return err;
		memcpy(backend->uuids[i], uuid.bytes, HMEM_UUID_SIZE);
	}
	pthread_mutex_init(&cuda->lock, NULL);
	return 0;
}

static void cuda_stop(struct hmem_backend *backend)
{
	struct cuda *cuda = backend->state;

	for (uint32_t i = 0; i < backend->device_count; i++) {
		struct cuda_device *device = &cuda->devices[i];

		if (!device->primary)
			continue;
		if (!cuda_enter(cuda, i)) {
			for (int at = 0; at < CUDA_STREAMS; at++)
				if (device->streams[at])
					cuda->cuStreamDestroy(
						device->streams[at]);
			cuda_leave(cuda);
		}
		cuda->cuDevicePrimaryCtxRelease(device->device);
	}
	pthread_mutex_destroy(&cuda->lock);
}

int cuda_enter(struct cuda *cuda, uint32_t index)
{
	struct cuda_device *device = &cuda->devices[index];
	CUcontext primary = device->primary;
	int err = 0;

	if (unlikely(!primary)) {
		pthread_mutex_lock(&cuda->lock);
		primary = device->primary;
		if (!primary)
			err = cuda_call(cuda, cuDevicePrimaryCtxRetain,
					&primary, device->device);
		if (!err)
			device->primary = primary;
		if (!err && !cuda->pin_device)
			cuda->pin_device = index + 1;
		pthread_mutex_unlock(&cuda->lock);
	}
	return err ?: cuda_call(cuda, cuCtxPushCurrent, primary);
}

void cuda_leave(struct cuda *cuda)
{
	CUcontext popped;

	cuda->cuCtxPopCurrent(&popped);
}

/*
 * Narrows @info from a reservation of addresses to the mapping at @ptr. A range
 * that runs on through further mappings can be copied, but has no one identity.
 */
static int find_mapping(struct hmem_backend *backend, const void *ptr,
			size_t len, struct shim_mem_info *info)
{
	CUdeviceptr limit = cuda_address(info->base) + info->size, base, end;
	struct cuda *cuda = backend->state;
	size_t size;
	int err;

	err = hmem_vendor_start(backend);
	if (err || info->device >= backend->device_count)
		return err;
	err = cuda_enter(cuda, info->device);
	if (err)
		return err;
	err = cuda_call(cuda, cuMemGetAddressRange, &base, &size,
			cuda_address(ptr));
	if (!err) {
		info->base = cuda_pointer(base);
		for (end = base + size;
		     end - cuda_address(ptr) < len && end < limit &&
		     !cuda->cuMemGetAddressRange(&base, &size, end);
		     end = base + size) {
			info->flags &= ~SHIM_MEM_SHAREABLE;
			info->id = 0;
		}
		info->size = end - cuda_address(info->base);
	}
	cuda_leave(cuda);
	return err;
}

static int cuda_identify(struct hmem_backend *backend, const void *ptr,
			 size_t len, struct shim_mem_info *info)
{
	CUpointer_attribute names[] = {
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
		CU_POINTER_ATTRIBUTE_IS_MANAGED,
		CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
		CU_POINTER_ATTRIBUTE_BUFFER_ID,
		CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
		CU_POINTER_ATTRIBUTE_RANGE_SIZE,
		CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
		CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
		CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
	};
	/* cuda.h leaves the width of some of these unsaid. */
	uint64_t managed = 0, legacy = 0, handle_types = 0;
	unsigned int type = 0, ordinal = 0;
	struct cuda *cuda = backend->state;
	unsigned long long id = 0;
	CUmemoryPool pool = NULL;
	CUdeviceptr base = 0;
	size_t size = 0;
	void *values[] = { &type, &managed, &ordinal,	   &id,	 &base,
			   &size, &legacy,  &handle_types, &pool };
	CUresult result;

	result = cuda->cuPointerGetAttributes(ARRAY_SIZE(names), names, values,
					      cuda_address(ptr));
	switch (result) {
	case CUDA_SUCCESS:
		break;
	case CUDA_ERROR_NOT_INITIALIZED:
	case CUDA_ERROR_DEINITIALIZED:
	case CUDA_ERROR_STUB_LIBRARY:
	case CUDA_ERROR_NO_DEVICE:
	case CUDA_ERROR_INVALID_CONTEXT:
	case CUDA_ERROR_INVALID_VALUE:
		return -ENOENT;
	default:
		/* A driver that never started owns nothing. */
		return backend->started ? cuda_check(cuda, result,
						     "cuPointerGetAttributes") :
					  -ENOENT;
	}
	if (type != CU_MEMORYTYPE_DEVICE && !managed)
		return -ENOENT;

	info->base = cuda_pointer(base);
	info->size = size;
	info->id = id;
	/* Managed memory may be on no device in particular. */
	info->device = managed && (int)ordinal < 0 ? 0 : ordinal;
	if (managed) {
		info->flags = SHIM_MEM_MANAGED;
		return 0;
	}
	if (legacy) {
		info->flags = SHIM_MEM_LEGACY_IPC | SHIM_MEM_SHAREABLE;
		return 0;
	}
	/* Memory from a stream-ordered pool can be shared only as a pool. */
	info->flags = pool ? 0 : SHIM_MEM_VMM;
	if (!pool && handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
		info->flags |= SHIM_MEM_SHAREABLE;
	return find_mapping(backend, ptr, len, info);
}

/* Every copy has an event, so streams are made with the first. */
static int make_streams(struct cuda *cuda, struct cuda_device *device)
{
	int err = 0;

	pthread_mutex_lock(&cuda->lock);
	for (int at = 0; at < CUDA_STREAMS && !err; at++) {
		CUstream stream;

		if (device->streams[at])
			continue;
		err = cuda_call(cuda, cuStreamCreate, &stream,
				CU_STREAM_NON_BLOCKING);
		if (!err)
			device->streams[at] = stream;
	}
	pthread_mutex_unlock(&cuda->lock);
	return err;
}

static int cuda_event_new(struct hmem_backend *backend, uint32_t device,
			  void **event)
{
	struct cuda *cuda = backend->state;
	CUevent made = NULL;
	int err = cuda_enter(cuda, device);

	if (err)
		return err;
	err = make_streams(cuda, &cuda->devices[device]) ?:
		      cuda_call(cuda, cuEventCreate, &made,
				CU_EVENT_DISABLE_TIMING);
	cuda_leave(cuda);
	*event = made;
	return err;
}

static void cuda_event_free(struct hmem_backend *backend, uint32_t device,
			    void *event)
{
	struct cuda *cuda = backend->state;

	(void)device;
	cuda->cuEventDestroy(event);
}

/* VMM memory is open only to the devices that its owner named. */
static bool reaches(struct cuda *cuda, uint32_t device,
		    const struct hmem_end *end)
{
	CUmemLocation location = cuda_location(cuda, device);
	unsigned long long access = 0;

	if (!(end->flags & SHIM_MEM_VMM) || end->device == device)
		return true;
	cuda->cuMemGetAccess(&access, &location, cuda_address(end->ptr));
	return access;
}

static int enqueue(struct cuda *cuda, struct cuda_device *device, void *dst,
		   const void *src, size_t len, CUevent event)
{
	CUstream stream = device->streams[device->next_stream++ % CUDA_STREAMS];
	int err;

	err = cuda_call(cuda, cuMemcpyAsync, cuda_address(dst),
			cuda_address(src), len, stream);
	if (err)
		return err;
	err = cuda_call(cuda, cuEventRecord, event, stream);
	if (err)
		cuda->cuStreamSynchronize(stream);
	return err;
}

static int cuda_copy(struct hmem_backend *backend, uint32_t device,
		     const struct hmem_end *dst, const struct hmem_end *src,
		     size_t len, void *event)
{
	struct cuda *cuda = backend->state;
	int err = cuda_enter(cuda, device);

	if (err)
		return err;
	if (reaches(cuda, device, src))
		err = enqueue(cuda, &cuda->devices[device], dst->ptr, src->ptr,
			      len, event);
	else
		err = -EXDEV;
	cuda_leave(cuda);
	return err;
}

static int cuda_poll(struct hmem_backend *backend, uint32_t device, void *event)
{
	struct cuda *cuda = backend->state;
	CUresult result = cuda->cuEventQuery(event);

	(void)device;
	if (result == CUDA_ERROR_NOT_READY)
		return -EAGAIN;
	return cuda_check(cuda, result, "a CUDA copy");
}

/* Any context will do, so avoid making one on a device that is not in use. */
static int enter_for_pins(struct cuda *cuda)
{
	return cuda_enter(cuda, (cuda->pin_device ?: 1) - 1);
}

static int cuda_host_register(struct hmem_backend *backend, void *ptr,
			      size_t len)
{
	struct cuda *cuda = backend->state;
	int err = enter_for_pins(cuda);

	if (err)
		return err;
	err = cuda_call(cuda, cuMemHostRegister, ptr, len,
			CU_MEMHOSTREGISTER_PORTABLE);
	cuda_leave(cuda);
	return err;
}

static void cuda_host_unregister(struct hmem_backend *backend, void *ptr)
{
	struct cuda *cuda = backend->state;

	if (enter_for_pins(cuda))
		return;
	cuda->cuMemHostUnregister(ptr);
	cuda_leave(cuda);
}

#define CUDA_SYMBOL(name) LIBRARY_SYMBOL(struct cuda, name, false)

/* clang-format off */
static const struct library_symbol cuda_symbols[] = {
	CUDA_FUNCTIONS(CUDA_SYMBOL)
	LIBRARY_SYMBOL(struct cuda, cuMemGetHandleForAddressRange, true)
	{ 0 },
};
/* clang-format on */

const struct hmem_vendor_ops cuda_vendor_ops = {
	.library = "libcuda.so.1",
	.remedy = REMEDY,
	.symbols = cuda_symbols,
	.state_size = sizeof(struct cuda),
	.start = cuda_start,
	.stop = cuda_stop,
	.identify = cuda_identify,
	.event_new = cuda_event_new,
	.event_free = cuda_event_free,
	.copy = cuda_copy,
	.poll = cuda_poll,
	.host_register = cuda_host_register,
	.host_unregister = cuda_host_unregister,
};
