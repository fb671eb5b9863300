// SPDX-License-Identifier: MIT
/* CUDA: points on the program's streams. Those for other processes are IPC events. */
#include <string.h>

#include "hmem/backend/cuda/driver.h"

/* The bit in a queue's number that says that its context is not the primary. */
#define OWN_CONTEXT HMEM_DEVICES_MAX

_Static_assert(sizeof(CUipcEventHandle) ==
		       sizeof(((struct hmem_point_handle *)NULL)->blob),
	       "the IPC event handle does not fit");

struct cuda_point {
	CUevent event;
	uint32_t device;
	/* The device's, or 0 for an event in a context that the program made. */
	uint64_t generation;
};

static bool is_default(CUstream stream)
{
	return !stream || stream == CU_STREAM_LEGACY ||
	       stream == CU_STREAM_PER_THREAD;
}

static enum hmem_claim cuda_claim(struct hmem_backend *backend,
				  const struct hmem_stream *stream)
{
	struct cuda *cuda = backend->state;
	CUcontext context = NULL;
	int count = 0, active = 0;

	if (cuda->cuCtxGetCurrent(&context))
		return HMEM_UNUSED;
	if (cuda_attribute(cuda, stream->ptr, CU_POINTER_ATTRIBUTE_MEMORY_TYPE))
		return HMEM_PINNED;
	if (!context)
		cuda->cuDeviceGetCount(&count);
	for (int i = 0; i < count && !active; i++) {
		unsigned int flags;
		CUdevice device;

		if (!cuda->cuDeviceGet(&device, i))
			cuda->cuDevicePrimaryCtxGetState(device, &flags,
							 &active);
	}
	return context || active ? HMEM_IN_USE : HMEM_UNUSED;
}

static uint32_t device_near(struct hmem_backend *backend,
			    const struct shim_mem_info *mem)
{
	return mem && mem->kind == SHIM_MEM_CUDA ?
		       mem->device :
		       cuda_device_in_use(backend, 0);
}

/* A thread that has no context yet means the default streams of @device. */
static int enter_stream(struct hmem_backend *backend, CUstream stream,
			uint32_t device, struct cuda_scope *scope)
{
	struct cuda *cuda = backend->state;
	CUcontext context = NULL;
	int err = is_default(stream) ?
			  cuda_call(cuda, cuCtxGetCurrent, &context) :
			  cuda_call(cuda, cuStreamGetCtx, stream, &context);

	if (err)
		return err;
	return context ? cuda_enter_context(cuda, context, scope) :
			 cuda_enter(backend, device, scope);
}

/* Needs the stream's context. */
static int refuse_capture(struct cuda *cuda, CUstream stream)
{
	CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
	const CUresult result = cuda->cuStreamIsCapturing(stream, &status);

	if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
	    (!result && status != CU_STREAM_CAPTURE_STATUS_NONE))
		return hmem_fail_capturing();
	return cuda_check(cuda, result, "cuStreamIsCapturing");
}

static int cuda_locate(struct hmem_backend *backend,
		       const struct hmem_stream *stream, uint32_t *queue)
{
	struct cuda *cuda = backend->state;
	struct cuda_scope scope;
	CUcontext context;
	uint32_t device;
	int err = enter_stream(backend, stream->handle,
			       device_near(backend, stream->mem), &scope);

	if (err)
		return err;
	cuda->cuCtxGetCurrent(&context);
	device = cuda_device_in_use(backend, 0);
	err = refuse_capture(cuda, stream->handle) ?:
						     cuda_open(backend, device);
	cuda_leave(cuda, &scope);
	*queue = device |
		 (context == cuda->devices[device].primary ? 0 : OWN_CONTEXT);
	return err;
}

static bool was_reset(struct cuda *cuda, const struct cuda_point *point)
{
	return point->generation &&
	       !cuda_is_alive(cuda, point->device, point->generation);
}

static void cuda_point_free(struct hmem_backend *backend, void *data)
{
	struct cuda *cuda = backend->state;
	struct cuda_point *point = data;
	struct cuda_scope scope;

	if (point->event && !was_reset(cuda, point)) {
		cuda_relax(cuda, &scope);
		cuda->cuEventDestroy(point->event);
		cuda_leave(cuda, &scope);
	}
	point->event = NULL;
}

/* The program may destroy a context of its own, so its events are not kept. */
static void cuda_point_idle(struct hmem_backend *backend, void *data)
{
	const struct cuda_point *point = data;

	if (!point->generation)
		cuda_point_free(backend, data);
}

static int make_event(struct cuda *cuda, struct cuda_point *point,
		      uint8_t *blob)
{
	CUipcEventHandle handle;
	CUevent event;
	int err;

	stdio_reserve();
	err = cuda_call(cuda, cuEventCreate, &event,
			CU_EVENT_DISABLE_TIMING |
				(blob ? CU_EVENT_INTERPROCESS : 0));
	if (!err && blob) {
		err = cuda_call(cuda, cuIpcGetEventHandle, &handle, event);
		if (err)
			cuda->cuEventDestroy(event);
		else
			memcpy(blob, &handle, sizeof(handle));
	}
	stdio_release();
	point->event = err ? NULL : event;
	return err;
}

static int cuda_record(struct hmem_backend *backend, uint32_t queue,
		       const struct hmem_stream *stream, void *data,
		       uint8_t *blob)
{
	const uint32_t device = queue & ~OWN_CONTEXT;
	struct cuda *cuda = backend->state;
	const uint64_t generation = queue & OWN_CONTEXT ?
					    0 :
					    cuda->devices[device].generation;
	struct cuda_point *point = data;
	struct cuda_scope scope;
	int err = enter_stream(backend, stream->handle, device, &scope);

	if (err)
		return err;
	if (!point->event || point->generation != generation)
		err = make_event(cuda, point, blob);
	point->device = device;
	point->generation = generation;
	err = err   ?:
		      cuda_call(cuda, cuEventRecord, point->event,
				stream->handle);
	cuda_leave(cuda, &scope);
	return err;
}

static int cuda_point_open(struct hmem_backend *backend, const uint8_t *blob,
			   const struct shim_mem_info *mem, void *data)
{
	const uint32_t device = device_near(backend, mem);
	struct cuda *cuda = backend->state;
	struct cuda_point *point = data;
	struct cuda_scope scope;
	CUipcEventHandle handle;
	CUevent event;
	int err = cuda_enter(backend, device, &scope);

	if (err)
		return err;
	memcpy(&handle, blob, sizeof(handle));
	stdio_reserve();
	err = cuda_call(cuda, cuIpcOpenEventHandle, &event, handle);
	stdio_release();
	cuda_leave(cuda, &scope);
	if (err && err != -ENOMEM)
		return fail(
			ESTALE,
			"%s: the stream point's process is gone, or in another container",
			shim_last_error());
	if (!err)
		*point = (struct cuda_point){
			event, device, cuda->devices[device].generation
		};
	return err;
}

static int fail_reset(const struct cuda_point *point)
{
	return fail(EIO, "CUDA device %u was reset before the stream's point",
		    point->device);
}

static int cuda_point_poll(struct hmem_backend *backend, void *data)
{
	const struct cuda_point *point = data;

	if (unlikely(!point->event || was_reset(backend->state, point)))
		return fail_reset(point);
	return cuda_query(backend->state, point->event, "the stream's work");
}

static int cuda_point_wait(struct hmem_backend *backend, void *data,
			   void *stream)
{
	const struct cuda_point *point = data;
	struct cuda *cuda = backend->state;
	struct cuda_scope scope;
	int err;

	if (!point->event || was_reset(cuda, point))
		return fail_reset(point);
	err = enter_stream(backend, stream, point->device, &scope);
	if (err)
		return err;
	err = refuse_capture(cuda, stream) ?:
		      cuda_call(cuda, cuStreamWaitEvent, stream, point->event,
				0);
	cuda_leave(cuda, &scope);
	return err;
}

const struct hmem_stream_ops cuda_stream_ops = {
	.point_size = sizeof(struct cuda_point),
	.claim = cuda_claim,
	.locate = cuda_locate,
	.record = cuda_record,
	.poll = cuda_point_poll,
	.idle = cuda_point_idle,
	.free = cuda_point_free,
	.open = cuda_point_open,
	.wait = cuda_point_wait,
};
