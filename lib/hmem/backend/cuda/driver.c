// SPDX-License-Identifier: MIT
/* CUDA: starting the driver, and entering its contexts. */
#include "hmem/backend/cuda/driver.h"

#include <string.h>

#include "base/pci.h"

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

bool cuda_is_peer(struct hmem_backend *backend, uint32_t device, uint32_t other)
{
	const struct cuda *cuda = backend->state;
	int can = 0;

	cuda->cuDeviceCanAccessPeer(&can, cuda->devices[device].device,
				    cuda->devices[other].device);
	return can;
}

uint32_t cuda_device_in_use(struct hmem_backend *backend, uint32_t preferred)
{
	const struct cuda *cuda = backend->state;
	CUcontext context = NULL;
	CUdevice current;

	cuda->cuCtxGetCurrent(&context);
	if (context && !cuda->cuCtxGetDevice(&current))
		for (uint32_t i = 0; i < backend->device_count; i++)
			if (cuda->devices[i].device == current)
				return i;
	for (uint32_t i = 0; i < backend->device_count; i++) {
		const uint32_t index = (preferred + i) % backend->device_count;
		unsigned int flags;
		int active = 0;

		cuda->cuDevicePrimaryCtxGetState(cuda->devices[index].device,
						 &flags, &active);
		if (active)
			return index;
	}
	return preferred;
}

int cuda_take_fd(int fd)
{
	int copy = hmem_dup(fd);

	close(fd);
	return copy;
}

static uint64_t pci_of(const struct cuda *cuda, CUdevice device)
{
	int domain, bus, slot;

	if (cuda->cuDeviceGetAttribute(&domain,
				       CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
				       device) ||
	    cuda->cuDeviceGetAttribute(&bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
				       device) ||
	    cuda->cuDeviceGetAttribute(&slot, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
				       device))
		return 0;
	return pci_address(domain, bus, slot, 0);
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
		backend->pci[i] = pci_of(cuda, *device);
	}
	pthread_mutex_init(&cuda->lock, NULL);
	return 0;
}

bool cuda_is_alive(struct cuda *cuda, uint32_t device, uint64_t generation)
{
	return generation &&
	       cuda_buffer_id(cuda, cuda->devices[device].canary) == generation;
}

void cuda_relax(struct cuda *cuda, struct cuda_scope *scope)
{
	*scope = (struct cuda_scope){ .mode = CU_STREAM_CAPTURE_MODE_RELAXED };
	cuda->cuThreadExchangeStreamCaptureMode(&scope->mode);
}

void cuda_leave(struct cuda *cuda, struct cuda_scope *scope)
{
	CUcontext popped;

	if (scope->pushed)
		cuda->cuCtxPopCurrent(&popped);
	cuda->cuThreadExchangeStreamCaptureMode(&scope->mode);
}

int cuda_query(struct cuda *cuda, CUevent event, const char *what)
{
	struct cuda_scope scope;
	CUresult result;

	cuda_relax(cuda, &scope);
	result = cuda->cuEventQuery(event);
	cuda_leave(cuda, &scope);
	return result == CUDA_ERROR_NOT_READY ? -EAGAIN :
						cuda_check(cuda, result, what);
}

int cuda_enter_context(struct cuda *cuda, CUcontext context,
		       struct cuda_scope *scope)
{
	int err = cuda_call(cuda, cuCtxPushCurrent, context);

	if (err)
		return err;
	cuda_relax(cuda, scope);
	scope->pushed = true;
	return 0;
}

/* After a reset, retaining the context again is what brings it back. */
static int open_device(struct cuda *cuda, struct cuda_device *device)
{
	struct cuda_scope scope;
	CUcontext primary;
	void *canary;
	int err;

	device->generation = 0;
	memset(device->streams, 0, sizeof(device->streams));
	for (size_t i = 0; i < ARRAY_SIZE(device->peers); i++)
		device->peers[i] = 0;

	err = cuda_call(cuda, cuDevicePrimaryCtxRetain, &primary,
			device->device);
	if (err)
		return err;
	if (device->primary)
		cuda->cuDevicePrimaryCtxRelease(device->device);
	device->primary = primary;
	err = cuda_enter_context(cuda, primary, &scope);
	if (err)
		return err;
	err = cuda_call(cuda, cuMemHostAlloc, &canary, 1, 0);
	if (!err) {
		device->canary = canary;
		device->generation = cuda_buffer_id(cuda, canary);
	}
	cuda_leave(cuda, &scope);
	return err;
}

static __noinline int open_once(struct hmem_backend *backend, uint32_t index)
{
	struct cuda *cuda = backend->state;
	struct cuda_device *device = &cuda->devices[index];
	bool was_reset = false;
	int err = 0;

	stdio_reserve();
	pthread_mutex_lock(&cuda->lock);
	if (!cuda_is_alive(cuda, index, device->generation)) {
		was_reset = device->generation;
		err = open_device(cuda, device);
	}
	if (!err && !cuda->pin_device)
		cuda->pin_device = index + 1;
	pthread_mutex_unlock(&cuda->lock);
	stdio_release();
	if (was_reset)
		hmem_report_freed(backend->hmem, NULL);
	return err;
}

int cuda_open(struct hmem_backend *backend, uint32_t index)
{
	struct cuda *cuda = backend->state;

	if (likely(cuda_is_alive(cuda, index, cuda->devices[index].generation)))
		return 0;
	return open_once(backend, index);
}

int cuda_enter(struct hmem_backend *backend, uint32_t index,
	       struct cuda_scope *scope)
{
	struct cuda *cuda = backend->state;

	return cuda_open(backend, index) ?:
		       cuda_enter_context(cuda, cuda->devices[index].primary,
					  scope);
}

int cuda_enter_owner(struct hmem_backend *backend, uint32_t device,
		     const void *ptr, struct cuda_scope *scope)
{
	CUcontext owner =
		cuda_pointer(cuda_attribute(backend->state, ptr,
					    CU_POINTER_ATTRIBUTE_CONTEXT));

	return owner ? cuda_enter_context(backend->state, owner, scope) :
		       cuda_enter(backend, device, scope);
}

static void cuda_stop(struct hmem_backend *backend)
{
	struct cuda *cuda = backend->state;

	for (uint32_t i = 0; i < backend->device_count; i++) {
		struct cuda_device *device = &cuda->devices[i];
		struct cuda_scope scope;

		if (cuda_is_alive(cuda, i, device->generation) &&
		    !cuda_enter_context(cuda, device->primary, &scope)) {
			for (int at = 0; at < CUDA_STREAMS; at++)
				if (device->streams[at])
					cuda->cuStreamDestroy(
						device->streams[at]);
			cuda->cuMemFreeHost(device->canary);
			cuda_leave(cuda, &scope);
		}
		if (device->primary)
			cuda->cuDevicePrimaryCtxRelease(device->device);
	}
	pthread_mutex_destroy(&cuda->lock);
}

#define CUDA_SYMBOL(name) LIBRARY_SYMBOL(struct cuda, name, false)

/* clang-format off */
static const struct library_symbol cuda_symbols[] = {
	CUDA_FUNCTIONS(CUDA_SYMBOL)
	LIBRARY_SYMBOL(struct cuda, cuMemGetHandleForAddressRange, true)
	LIBRARY_SYMBOL(struct cuda, cuStreamWaitValue32_v2, true)
	LIBRARY_SYMBOL(struct cuda, cuStreamWriteValue32_v2, true)
	LIBRARY_SYMBOL(struct cuda, cuCtxSetFlags, true)
	{ "cuMemcpyBatchAsync", offsetof(struct cuda, copy_batch), true },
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
	.check = cuda_check_region,
	.is_peer = cuda_is_peer,
	.event_size = sizeof(struct cuda_event),
	.event_free = cuda_event_free,
	.copy = cuda_copy,
	.poll = cuda_poll,
	.streams = &cuda_stream_ops,
	.host_register = cuda_host_register,
	.host_unregister = cuda_host_unregister,
};
