// SPDX-License-Identifier: GPL-2.0
/*
 * A fake libcuda.so.1: streams, events and graph capture.
 *
 * A stream runs only while something waits for it, so nothing is ordered but by
 * the rules of "Stream synchronization behavior" in the driver API's manual: a
 * stream runs in order, and the legacy and the blocking streams wait for each
 * other.
 */
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "fake/cuda_fake.h"

/* A point in a stream. One that is gone has passed all of its. */
struct mark {
	uint64_t stream;
	uint64_t count;
};

/* Waits for whichever of the first four it has, and then does the write. */
struct work {
	struct list node;
	struct mark after;
	const volatile uint32_t *gate;
	uint64_t kernel;
	struct fence copies;
	volatile uint32_t *target;
	uint32_t value;
	void *staging;
	/* Holds the memory of an IPC event's @gate or @target. */
	struct memory *shared;
	/* Who is told of a failure: the next event that its thread records. */
	pthread_t thread;
	CUevent event;
};

struct CUstream_st {
	struct list node;
	uint64_t id;
	CUcontext context;
	bool blocking;
	struct engine engine;
	struct list queue;
	uint64_t issued, done;
	bool failed;

	CUstreamCaptureStatus capture;
	CUstreamCaptureMode capture_mode;
	pthread_t capturer;
};

struct CUevent_st {
	struct list node;
	CUcontext context;
	struct mark mark;
	bool failed;
	/* For another process: how often it was recorded, and has completed. */
	struct memory *shared;
};

enum {
	RECORDED,
	COMPLETED
};

static struct list streams = { &streams, &streams };
static struct list events = { &events, &events };
static struct list spare_work = { &spare_work, &spare_work };
static _Thread_local CUstreamCaptureMode thread_mode;

static CUstream stream_at(struct list *node)
{
	return container_of(node, struct CUstream_st, node);
}

static CUstream stream_new(bool blocking)
{
	static uint64_t last_id;
	CUstream stream = object_new(STREAM, sizeof(*stream));

	stream->id = ++last_id;
	stream->context = current_context();
	stream->blocking = blocking;
	stream->engine.device = stream->context->device;
	list_init(&stream->queue);
	list_add_tail(&stream->node, &streams);
	return stream;
}

static CUstream default_stream(CUstream *place)
{
	if (!*place) {
		*place = stream_new(true);
		/* It is part of its context. */
		fake_gpu.objects--;
	}
	return *place;
}

CUstream stream_of(CUstream handle)
{
	CUcontext context = current_context();

	if (handle && handle != CU_STREAM_LEGACY &&
	    handle != CU_STREAM_PER_THREAD)
		return object_valid(STREAM, handle) ? handle : NULL;
	if (!context || !context->active)
		return NULL;
	return default_stream(handle == CU_STREAM_PER_THREAD ?
				      &context->per_thread :
				      &context->legacy);
}

static struct mark end_of(CUstream stream)
{
	return (struct mark){ stream->id, stream->issued };
}

static CUstream pending_on(struct mark mark)
{
	list_for_each(node, &streams)
		if (stream_at(node)->id == mark.stream &&
		    stream_at(node)->done < mark.count)
			return stream_at(node);
	return NULL;
}

static void retire(CUstream stream, struct work *work)
{
	list_del(&work->node);
	stream->done++;
	if (work->shared)
		memory_put(work->shared);
	free(work->staging);
	spare_put(&spare_work, work);
}

/* Runs what can run up to @mark, and returns whether that is passed. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool advance(struct mark mark)
{
	CUstream stream;

	while ((stream = pending_on(mark))) {
		struct work *work = list_first_entry(&stream->queue,
						     struct work, node);

		if (!advance(work->after) ||
		    (work->gate && *work->gate < work->value) ||
		    !kernels_run(stream, work->kernel) ||
		    !fence_poll(&work->copies))
			return false;
		if (work->target)
			*work->target = work->value;
		if (work->copies.failed)
			*(work->event ? &work->event->failed :
					&stream->failed) = true;
		retire(stream, work);
	}
	return true;
}

static void finish(struct mark mark)
{
	while (!advance(mark))
		sched_yield();
}

static struct work *append(CUstream stream, struct mark after)
{
	struct work *work = spare_get(&spare_work, sizeof(*work));

	work->after = after;
	work->thread = pthread_self();
	fence_init(&work->copies);
	list_add_tail(&work->node, &stream->queue);
	stream->issued++;
	return work;
}

static bool is_legacy(CUstream stream)
{
	return stream == stream->context->legacy;
}

static bool blocks_on(CUstream stream, CUstream other)
{
	return stream->context == other->context && stream->blocking &&
	       other->blocking && is_legacy(stream) != is_legacy(other);
}

/* cuStreamIsCapturing() in cuda.h: the legacy stream is unusable meanwhile. */
static CUstream capture_in_the_way(CUstream stream)
{
	list_for_each(node, &streams)
		if (stream_at(node)->capture &&
		    blocks_on(stream, stream_at(node)))
			return stream_at(node);
	return NULL;
}

/* Finds a stream for use, and has it wait for those that it must. */
static CUresult use(CUstream *stream)
{
	CUstream capturing;

	*stream = stream_of(*stream);
	if (!*stream)
		return violation(CUDA_ERROR_INVALID_HANDLE, "a bad stream");
	capturing = capture_in_the_way(*stream);
	if (capturing) {
		capturing->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
		return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
	}
	list_for_each(node, &streams)
		if (blocks_on(*stream, stream_at(node)) &&
		    pending_on(end_of(stream_at(node))))
			append(*stream, end_of(stream_at(node)));
	return CUDA_SUCCESS;
}

#define USE(stream)                        \
	CUresult refusal = use(&(stream)); \
	if (refusal)                       \
	return refusal

CUresult stream_append(CUstream stream, void *staging, struct engine **engine,
		       struct fence **copies)
{
	CUresult refusal = use(&stream);
	struct work *work;

	if (!refusal && stream->context != current_context())
		refusal = violation(CUDA_ERROR_INVALID_HANDLE,
				    "the stream is not of the current context");
	if (refusal) {
		free(staging);
		return refusal;
	}
	work = append(stream, (struct mark){ 0 });
	work->staging = staging;
	*engine = &stream->engine;
	*copies = &work->copies;
	return CUDA_SUCCESS;
}

bool stream_launch(void *handle, struct fake_kernel *kernel)
{
	CUstream stream = handle;

	if (use(&stream))
		return false;
	append(stream, (struct mark){ 0 })->kernel = kernel_queue(stream,
								  kernel);
	return true;
}

void stream_run(const void *stream)
{
	advance(end_of((CUstream)stream));
}

CUresult stream_finish(CUstream stream)
{
	struct mark end;
	bool failed;

	USE(stream);
	end = end_of(stream);
	/* Another thread may be about to let the stream go on. */
	while (!advance(end)) {
		driver_unlock();
		sched_yield();
		driver_lock();
	}
	failed = stream->failed;
	stream->failed = false;
	return failed ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

void streams_finish_blocking(CUcontext context)
{
	list_for_each(node, &streams)
		if (stream_at(node)->context == context &&
		    stream_at(node)->blocking)
			finish(end_of(stream_at(node)));
}

CUresult cuCtxSynchronize(void)
{
	IN_CONTEXT();
	UNSAFE();
	fake_gpu.device_syncs++;
	list_for_each(node, &streams)
		if (stream_at(node)->context == current_context())
			finish(end_of(stream_at(node)));
	return CUDA_SUCCESS;
}

/* The driver keeps what a pending event needs until its stream has passed it. */
static void event_free(CUevent event)
{
	list_for_each(at, &streams)
		list_for_each(node, &stream_at(at)->queue) {
			struct work *work = container_of(node, struct work,
							 node);

			if (work->event == event)
				work->event = NULL;
		}
	if (event->shared)
		memory_put(event->shared);
	list_del(&event->node);
	object_free(event);
}

bool streams_destroy(CUcontext context)
{
	bool any = false;

	list_for_each_safe(node, &streams) {
		CUstream stream = stream_at(node);

		if (stream->context != context)
			continue;
		finish(end_of(stream));
		if (stream == context->legacy || stream == context->per_thread)
			fake_gpu.objects++;
		else
			any = true;
		list_del(node);
		object_free(stream);
	}
	list_for_each_safe(node, &events) {
		CUevent event = container_of(node, struct CUevent_st, node);

		if (event->context == context) {
			event_free(event);
			any = true;
		}
	}
	return any;
}

CUresult cuStreamCreate(CUstream *stream, unsigned int flags)
{
	IN_CONTEXT();
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	*stream = stream_new(!(flags & CU_STREAM_NON_BLOCKING));
	return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
	STARTED();
	if (!object_valid(STREAM, stream) || pending_on(end_of(stream)))
		return violation(CUDA_ERROR_INVALID_HANDLE,
				 "a bad or busy stream");
	list_del(&stream->node);
	object_free(stream);
	return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *context)
{
	STARTED();
	if (!stream_of(handle))
		return (uintptr_t)handle <= (uintptr_t)CU_STREAM_PER_THREAD ?
			       CUDA_ERROR_INVALID_CONTEXT :
			       violation(CUDA_ERROR_INVALID_HANDLE,
					 "a bad stream");
	*context = stream_of(handle)->context;
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	STARTED();
	UNSAFE();
	fake_gpu.stream_syncs++;
	return stream_finish(stream);
}

CUresult cuStreamQuery(CUstream stream)
{
	STARTED();
	UNSAFE();
	USE(stream);
	return advance(end_of(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address,
			     cuuint32_t value, unsigned int flags)
{
	struct work *work;

	IN_CONTEXT();
	USE(stream);
	if (flags != CU_STREAM_WAIT_VALUE_GEQ ||
	    !block_overlap(1u << BLOCK_PINNED, pointer(address), 1))
		return CUDA_ERROR_NOT_SUPPORTED;
	work = append(stream, (struct mark){ 0 });
	work->gate = pointer(address);
	work->value = value;
	return CUDA_SUCCESS;
}

static struct work *write_word(CUstream stream, uint32_t *target,
			       uint32_t value)
{
	struct work *work = append(stream, (struct mark){ 0 });

	work->target = target;
	work->value = value;
	return work;
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address,
			      cuuint32_t value, unsigned int flags)
{
	IN_CONTEXT();
	USE(stream);
	if (flags || !block_overlap(1u << BLOCK_PINNED, pointer(address), 1))
		return CUDA_ERROR_NOT_SUPPORTED;
	write_word(stream, pointer(address), value);
	return CUDA_SUCCESS;
}

#if CUDA_VERSION < 12000
__typeof__(cuStreamWaitValue32) cuStreamWaitValue32_v2
	__attribute__((alias("cuStreamWaitValue32")));
__typeof__(cuStreamWriteValue32) cuStreamWriteValue32_v2
	__attribute__((alias("cuStreamWriteValue32")));
#endif

static CUevent event_new(struct memory *shared)
{
	CUevent event = object_new(EVENT, sizeof(*event));

	event->context = current_context();
	event->shared = shared;
	list_add(&event->node, &events);
	fake_gpu.events_made++;
	return event;
}

static struct memory *hold_counts(CUevent event)
{
	event->shared->refs++;
	return event->shared;
}

/* cuIpcOpenEventHandle() in cuda.h: such an event is not to be used. */
static bool is_orphan(CUevent event)
{
	return event->shared && event->shared->label->freed;
}

static uint32_t *counts_of(CUevent event)
{
	return (uint32_t *)event->shared->bytes;
}

CUresult cuEventCreate(CUevent *event, unsigned int flags)
{
	struct memory *shared = NULL;

	IN_CONTEXT();
	if (flags & ~(CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS) ||
	    flags == CU_EVENT_INTERPROCESS)
		return CUDA_ERROR_INVALID_VALUE;
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (flags & CU_EVENT_INTERPROCESS) {
		shared = memory_new(PAGE, true);
		if (!shared)
			return CUDA_ERROR_OUT_OF_MEMORY;
		memset(shared->bytes, 0, PAGE);
	}
	*event = event_new(shared);
	return CUDA_SUCCESS;
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event)
{
	struct memory_name name;

	IN_CONTEXT();
	if (!object_valid(EVENT, event) || !event->shared)
		return violation(CUDA_ERROR_INVALID_HANDLE, "a bad event");
	name = memory_name(event->shared);
	memset(handle, 0, sizeof(*handle));
	memcpy(handle, &name, sizeof(name));
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle)
{
	struct memory_name name;
	struct memory *shared;

	IN_CONTEXT();
	memcpy(&name, &handle, sizeof(name));
	if (name.pid == getpid())
		return CUDA_ERROR_INVALID_CONTEXT;
	shared = memory_open(&name);
	if (!shared)
		return CUDA_ERROR_INVALID_HANDLE;
	*event = event_new(shared);
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
	STARTED();
	if (!object_valid(EVENT, event))
		return violation(CUDA_ERROR_INVALID_HANDLE, "a bad event");
	event_free(event);
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	STARTED();
	USE(stream);
	if (!object_valid(EVENT, event) || event->context != stream->context)
		return violation(
			CUDA_ERROR_INVALID_HANDLE,
			"the event and the stream are not of one context");
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (event->shared)
		write_word(stream, &counts_of(event)[COMPLETED],
			   ++counts_of(event)[RECORDED])
			->shared = hold_counts(event);
	list_for_each(node, &stream->queue) {
		struct work *work = container_of(node, struct work, node);

		if (!work->event && pthread_equal(work->thread, pthread_self()))
			work->event = event;
	}
	event->failed = false;
	event->mark = end_of(stream);
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
	STARTED();
	if (!object_valid(EVENT, event) || is_orphan(event))
		return violation(CUDA_ERROR_INVALID_HANDLE, "a bad event");
	UNSAFE();
	if (!advance(event->mark) ||
	    (event->shared &&
	     counts_of(event)[COMPLETED] < counts_of(event)[RECORDED]))
		return CUDA_ERROR_NOT_READY;
	return event->failed ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned int flags)
{
	struct work *work;

	STARTED();
	USE(stream);
	if (flags || !object_valid(EVENT, event) || is_orphan(event))
		return violation(CUDA_ERROR_INVALID_HANDLE, "a bad event");
	work = append(stream, event->mark);
	if (event->shared) {
		work->shared = hold_counts(event);
		work->gate = &counts_of(event)[COMPLETED];
		work->value = counts_of(event)[RECORDED];
	}
	return CUDA_SUCCESS;
}

/* The three modes, as cuThreadExchangeStreamCaptureMode() in cuda.h has them. */
static bool forbids(CUstream stream)
{
	if (!stream->capture || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
		return false;
	if (pthread_equal(stream->capturer, pthread_self()))
		return stream->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
	return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
	       stream->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult unsafe_call(void)
{
	CUresult result = CUDA_SUCCESS;

	list_for_each(node, &streams) {
		if (!forbids(stream_at(node)))
			continue;
		stream_at(node)->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
		result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	}
	return result;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	const CUstreamCaptureMode old = thread_mode;

	STARTED();
	thread_mode = *mode;
	*mode = old;
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
	STARTED();
	if (!object_valid(STREAM, stream) || stream->capture)
		return violation(CUDA_ERROR_INVALID_HANDLE,
				 "a bad or capturing stream");
	stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
	stream->capture_mode = mode;
	stream->capturer = pthread_self();
	return CUDA_SUCCESS;
}

/* It records no work, so there is no graph. */
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	bool broken;

	STARTED();
	if (!object_valid(STREAM, stream) || !stream->capture)
		return violation(CUDA_ERROR_INVALID_HANDLE,
				 "not a capturing stream");
	broken = stream->capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED;
	stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
	*graph = NULL;
	return broken ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	STARTED();
	stream = stream_of(stream);
	if (!stream)
		return violation(CUDA_ERROR_INVALID_HANDLE, "a bad stream");
	*status = stream->capture;
	return capture_in_the_way(stream) ? CUDA_ERROR_STREAM_CAPTURE_IMPLICIT :
					    CUDA_SUCCESS;
}
