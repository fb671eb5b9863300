// SPDX-License-Identifier: MIT
/* CUDA: copying, and pinning host memory for it. */
#include <stdlib.h>

#include "hmem/backend/cuda/driver.h"

/* Made by the first copy, and again after a reset of the device. */
struct cuda_event {
	CUevent event;
	uint64_t generation;
};

int cuda_event_new(struct hmem_backend *backend, uint32_t device, void **event)
{
	(void)backend;
	(void)device;
	*event = calloc(1, sizeof(struct cuda_event));
	return *event ? 0 : fail_no_memory();
}

void cuda_event_free(struct hmem_backend *backend, uint32_t device, void *data)
{
	struct cuda *cuda = backend->state;
	struct cuda_event *event = data;
	struct cuda_scope scope;

	if (cuda_is_alive(cuda, device, event->generation)) {
		cuda_relax(cuda, &scope);
		cuda->cuEventDestroy(event->event);
		cuda_leave(cuda, &scope);
	}
	free(event);
}

/* Every copy has an event, so streams are made with the first. */
static int make_event(struct cuda *cuda, struct cuda_device *device,
		      struct cuda_event *event)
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
	err = err   ?:
		      cuda_call(cuda, cuEventCreate, &event->event,
				CU_EVENT_DISABLE_TIMING);
	if (!err)
		event->generation = device->generation;
	return err;
}

/* Without this the copy works too, but the driver takes it through the host. */
static void enable_peer_access(struct hmem_backend *backend, uint32_t device,
			       uint32_t other)
{
	struct cuda *cuda = backend->state;
	struct cuda_device *peer = &cuda->devices[other];
	_Atomic uint64_t *tried = &cuda->devices[device].peers[other];
	struct cuda_scope scope;

	if (cuda_is_alive(cuda, other, *tried) ||
	    !cuda_is_peer(cuda, device, other) ||
	    cuda_enter(backend, other, &scope))
		return;
	cuda_leave(cuda, &scope);
	cuda->cuCtxEnablePeerAccess(peer->primary, 0);
	*tried = peer->generation;
}

/* VMM and pool memory are accessible only to devices that were granted access. */
static bool is_accessible(struct hmem_backend *backend, uint32_t device,
			  const struct hmem_operand *end)
{
	struct cuda *cuda = backend->state;
	CUmemLocation location = cuda_location(cuda, device);
	CUmemAccess_flags pool_access = 0;
	unsigned long long access = 0;

	if (end->kind != SHIM_MEM_CUDA || end->device == device)
		return true;
	if (end->flags & SHIM_MEM_VMM) {
		cuda->cuMemGetAccess(&access, &location,
				     cuda_address(end->ptr));
		return access;
	}
	if (end->flags & SHIM_MEM_POOL) {
		cuda->cuMemPoolGetAccess(&pool_access,
					 cuda_pool_of(cuda, end->ptr),
					 &location);
		return pool_access;
	}
	enable_peer_access(backend, device, end->device);
	return true;
}

static int enqueue(struct cuda *cuda, struct cuda_device *device,
		   const struct hmem_operand *dst,
		   const struct hmem_operand *src, size_t len, CUevent event)
{
	CUstream stream = device->streams[device->next_stream++ % CUDA_STREAMS];
	CUresult result = cuda->cuMemcpyAsync(cuda_address(dst->ptr),
					      cuda_address(src->ptr), len,
					      stream);
	int err;

	/* The driver refuses host memory that runs out of a registration. */
	if (result == CUDA_ERROR_INVALID_VALUE && dst->kind != src->kind)
		return -EXDEV;
	if (result)
		return cuda_check(cuda, result, "cuMemcpyAsync");
	err = cuda_call(cuda, cuEventRecord, event, stream);
	if (err)
		cuda->cuStreamSynchronize(stream);
	return err;
}

int cuda_copy(struct hmem_backend *backend, uint32_t index,
	      const struct hmem_operand *dst, const struct hmem_operand *src,
	      size_t len, void *data)
{
	struct cuda *cuda = backend->state;
	struct cuda_device *device = &cuda->devices[index];
	struct cuda_event *event = data;
	struct cuda_scope scope;
	int err = cuda_enter(backend, index, &scope);

	if (err)
		return err;
	if (!is_accessible(backend, index, src))
		err = -EXDEV;
	else if (event->generation != device->generation)
		err = make_event(cuda, device, event);
	err = err ?: enqueue(cuda, device, dst, src, len, event->event);
	cuda_leave(cuda, &scope);
	return err;
}

int cuda_poll(struct hmem_backend *backend, uint32_t device, void *data)
{
	const struct cuda_event *event = data;
	struct cuda *cuda = backend->state;
	struct cuda_scope scope;
	CUresult result;

	if (unlikely(!cuda_is_alive(cuda, device, event->generation)))
		return fail(EIO, "CUDA device %u was reset during a copy",
			    device);
	cuda_relax(cuda, &scope);
	result = cuda->cuEventQuery(event->event);
	cuda_leave(cuda, &scope);
	if (result == CUDA_ERROR_NOT_READY)
		return -EAGAIN;
	return cuda_check(cuda, result, "a CUDA copy");
}

/* Any context will do, so avoid making one on a device that is not in use. */
static uint32_t pin_device(struct hmem_backend *backend)
{
	const struct cuda *cuda = backend->state;

	return cuda->pin_device ? cuda->pin_device - 1 :
				  cuda_device_in_use(backend, 0);
}

int cuda_host_register(struct hmem_backend *backend, void *ptr, size_t len)
{
	struct cuda *cuda = backend->state;
	struct cuda_scope scope;
	int err = cuda_enter(backend, pin_device(backend), &scope);

	if (err)
		return err;
	err = cuda_call(cuda, cuMemHostRegister, ptr, len,
			CU_MEMHOSTREGISTER_PORTABLE);
	cuda_leave(cuda, &scope);
	return err;
}

void cuda_host_unregister(struct hmem_backend *backend, void *ptr)
{
	struct cuda *cuda = backend->state;
	struct cuda_scope scope;

	/* A reset of the device may have unregistered it already. */
	if (!cuda_attribute(cuda, ptr, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) ||
	    cuda_enter(backend, pin_device(backend), &scope))
		return;
	cuda->cuMemHostUnregister(ptr);
	cuda_leave(cuda, &scope);
}
