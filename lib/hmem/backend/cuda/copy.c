// SPDX-License-Identifier: MIT
/* CUDA: copying, and pinning host memory for it. */
#include "hmem/backend/cuda/driver.h"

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
	    !cuda_is_peer(backend, device, other) ||
	    cuda_enter(backend, other, &scope))
		return;
	cuda_leave(cuda, &scope);
	cuda->cuCtxEnablePeerAccess(peer->primary, 0);
	*tried = peer->generation;
}

static bool was_granted(struct cuda *cuda, uint32_t device,
			const struct hmem_side *side, const void *ptr,
			CUmemAccess_flags needed)
{
	CUmemLocation location = cuda_location(cuda, device);
	CUmemAccess_flags pool_access = 0;
	unsigned long long access = 0;

	if (side->flags & SHIM_MEM_VMM)
		cuda->cuMemGetAccess(&access, &location, cuda_address(ptr));
	else
		cuda->cuMemPoolGetAccess(&pool_access, cuda_pool_of(cuda, ptr),
					 &location);
	return ((access | pool_access) & needed) == needed;
}

/* VMM and pool memory are accessible only to devices that were granted access. */
static bool is_accessible(struct hmem_backend *backend, uint32_t device,
			  const struct hmem_side *side, void *const *ptrs,
			  size_t count, CUmemAccess_flags needed)
{
	if (side->kind != SHIM_MEM_CUDA || side->device == device)
		return true;
	if (!(side->flags & (SHIM_MEM_VMM | SHIM_MEM_POOL))) {
		enable_peer_access(backend, device, side->device);
		return true;
	}
	for (size_t i = 0; i < (side->id ? 1 : count); i++)
		if (!was_granted(backend->state, device, side, ptrs[i], needed))
			return false;
	return true;
}

static int enqueue_one(struct cuda *cuda, const struct hmem_pieces *pieces,
		       size_t i, CUstream stream)
{
	const CUdeviceptr dst = cuda_address(pieces->dsts[i]);
	CUresult result;

	if (pieces->src.kind == HMEM_ZEROS)
		return cuda_call(cuda, cuMemsetD8Async, dst, 0, pieces->lens[i],
				 stream);
	result = cuda->cuMemcpyAsync(dst, cuda_address(pieces->srcs[i]),
				     pieces->lens[i], stream);
	/* The driver refuses host memory that runs out of a registration. */
	if (result == CUDA_ERROR_INVALID_VALUE &&
	    pieces->dst.kind != pieces->src.kind)
		return -EXDEV;
	return cuda_check(cuda, result, "cuMemcpyAsync");
}

static int enqueue(struct cuda *cuda, const struct hmem_pieces *pieces,
		   CUstream stream, bool *running)
{
	struct cuda_copy_attributes attributes = {
		.src_access_order = CUDA_ACCESS_IN_STREAM_ORDER,
	};
	size_t first = 0, failed;
	int err = 0;

	/* The arrays serve as CUdeviceptr, which is as wide as a pointer. */
	if (pieces->count > 1 && cuda->copy_batch) {
		const CUresult result =
			cuda->copy_batch(pieces->dsts, pieces->srcs,
					 pieces->lens, pieces->count,
					 &attributes, &first, 1, &failed,
					 stream);

		/* The manual does not say that a failed batch started nothing. */
		*running = true;
		if (result != CUDA_ERROR_INVALID_VALUE &&
		    result != CUDA_ERROR_NOT_SUPPORTED)
			return cuda_check(cuda, result, "cuMemcpyBatchAsync");
	}
	for (size_t i = 0; i < pieces->count && !err; i++) {
		err = enqueue_one(cuda, pieces, i, stream);
		*running |= !err;
	}
	return err;
}

static int run(struct cuda *cuda, struct cuda_device *device,
	       const struct hmem_pieces *pieces, CUevent event, bool *running)
{
	CUstream stream = device->streams[device->next_stream++ % CUDA_STREAMS];
	const int err = enqueue(cuda, pieces, stream, running);
	const CUresult result = *running ? cuda->cuEventRecord(event, stream) :
					   CUDA_SUCCESS;

	if (!result)
		return err;
	cuda->cuStreamSynchronize(stream);
	*running = false;
	return cuda_check(cuda, result, "cuEventRecord");
}

int cuda_copy(struct hmem_backend *backend, uint32_t index,
	      const struct hmem_pieces *pieces, void *data, bool *running)
{
	struct cuda *cuda = backend->state;
	struct cuda_device *device = &cuda->devices[index];
	struct cuda_event *event = data;
	struct cuda_scope scope;
	int err = cuda_enter(backend, index, &scope);

	if (err)
		return err;
	if (!is_accessible(backend, index, &pieces->src, pieces->srcs,
			   pieces->count, CU_MEM_ACCESS_FLAGS_PROT_READ) ||
	    !is_accessible(backend, index, &pieces->dst, pieces->dsts,
			   pieces->count, CU_MEM_ACCESS_FLAGS_PROT_READWRITE))
		err = -EXDEV;
	else if (event->generation != device->generation)
		err = make_event(cuda, device, event);
	err = err ?: run(cuda, device, pieces, event->event, running);
	cuda_leave(cuda, &scope);
	return err;
}

int cuda_poll(struct hmem_backend *backend, uint32_t device, void *data)
{
	const struct cuda_event *event = data;

	if (unlikely(!cuda_is_alive(backend->state, device, event->generation)))
		return fail(EIO, "CUDA device %u was reset during a copy",
			    device);
	return cuda_query(backend->state, event->event, "a CUDA copy");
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
