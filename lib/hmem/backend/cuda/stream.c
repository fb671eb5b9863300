// SPDX-License-Identifier: MIT
/*
 * CUDA: points and gates on the program's streams. A point is an event. A gate is
 * a word of host memory, so that opening it needs no call to the driver.
 */
#include "base/pages.h"
#include "hmem/backend/cuda/driver.h"

/* The bit in a queue's number that says that its context is not the primary. */
#define OWN_CONTEXT HMEM_DEVICES_MAX

/* A pinned page, which counts the uses of one gate. */
struct gate_page {
	_Atomic uint32_t opened;
	_Atomic uint32_t passed;
};

struct cuda_point {
	CUevent event;
	uint32_t device;
	/* The device's, or 0 for an event in a context that the program made. */
	uint64_t generation;
	/* A gate has only this. */
	struct gate_page *page;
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

static void destroy_event(struct cuda *cuda, struct cuda_point *point)
{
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
	struct cuda_point *point = data;

	if (!point->generation)
		destroy_event(backend->state, point);
}

/* The close of a context waits for no kernel, so a gate yet to be passed stays. */
static void cuda_point_free(struct hmem_backend *backend, void *data)
{
	struct cuda_point *point = data;

	destroy_event(backend->state, point);
	if (point->page && point->page->passed == point->page->opened) {
		cuda_host_unregister(backend, point->page);
		munmap(point->page, hmem_page_size());
	}
}

static int cuda_record(struct hmem_backend *backend, uint32_t queue,
		       const struct hmem_stream *stream, void *data)
{
	const uint32_t device = queue & ~OWN_CONTEXT;
	struct cuda *cuda = backend->state;
	const uint64_t generation = queue & OWN_CONTEXT ?
					    0 :
					    cuda->devices[device].generation;
	struct cuda_point *point = data;
	CUevent event = point->event;
	struct cuda_scope scope;
	int err = enter_stream(backend, stream->handle, device, &scope);

	if (err)
		return err;
	if (!event || point->generation != generation)
		err = cuda_call(cuda, cuEventCreate, &event,
				CU_EVENT_DISABLE_TIMING);
	if (!err) {
		*point = (struct cuda_point){ event, device, generation, NULL };
		err = cuda_call(cuda, cuEventRecord, event, stream->handle);
	}
	cuda_leave(cuda, &scope);
	return err;
}

static int cuda_point_poll(struct hmem_backend *backend, void *data)
{
	const struct cuda_point *point = data;

	if (unlikely(was_reset(backend->state, point)))
		return fail(EIO,
			    "CUDA device %u was reset before the stream's point",
			    point->device);
	return cuda_query(backend->state, point->event, "the stream's work");
}

/* A reset of the device unregisters the page, but cannot take it away. */
static int pin_page(struct hmem_backend *backend, struct cuda_point *gate)
{
	gate->page = gate->page ?: pages_for_device(hmem_page_size());
	if (!gate->page)
		return fail_no_memory();
	if (cuda_attribute(backend->state, gate->page,
			   CU_POINTER_ATTRIBUTE_MEMORY_TYPE))
		return gate->page->passed == gate->page->opened ? 0 : -EBUSY;
	gate->page->passed = gate->page->opened;
	return cuda_host_register(backend, gate->page, hmem_page_size());
}

static int cuda_add_gate(struct hmem_backend *backend, uint32_t queue,
			 const struct hmem_stream *stream, void *data)
{
	struct cuda *cuda = backend->state;
	struct cuda_point *gate = data;
	struct cuda_scope scope;
	CUdeviceptr page;
	uint32_t use;
	int err;

	if (!cuda->cuStreamWaitValue32_v2 || !cuda->cuStreamWriteValue32_v2)
		return fail(EOPNOTSUPP,
			    "making a stream wait takes CUDA 11.7 or later");
	err = pin_page(backend, gate) ?:
					enter_stream(backend, stream->handle,
						     queue & ~OWN_CONTEXT, &scope);
	if (err)
		return err;
	use = gate->page->opened + 1;
	err = cuda_call(cuda, cuMemHostGetDevicePointer, &page, gate->page, 0) ?:
		      cuda_call(cuda, cuStreamWaitValue32_v2, stream->handle,
				page + offsetof(struct gate_page, opened), use,
				CU_STREAM_WAIT_VALUE_GEQ);
	/* If this fails, the gate works, but is never used again. */
	if (!err)
		cuda->cuStreamWriteValue32_v2(stream->handle,
					      page + offsetof(struct gate_page,
							      passed),
					      use,
					      CU_STREAM_WRITE_VALUE_DEFAULT);
	cuda_leave(cuda, &scope);
	return err;
}

static void cuda_open_gate(struct hmem_backend *backend, void *data)
{
	const struct cuda_point *gate = data;

	(void)backend;
	gate->page->opened++;
}

const struct hmem_stream_ops cuda_stream_ops = {
	.point_size = sizeof(struct cuda_point),
	.claim = cuda_claim,
	.locate = cuda_locate,
	.record = cuda_record,
	.poll = cuda_point_poll,
	.idle = cuda_point_idle,
	.free = cuda_point_free,
	.add_gate = cuda_add_gate,
	.open_gate = cuda_open_gate,
};
