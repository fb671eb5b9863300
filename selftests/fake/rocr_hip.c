// SPDX-License-Identifier: GPL-2.0
/*
 * HIP's streams and events, as in hip_event.cpp and hip_stream.cpp of ROCm's clr.
 * They are here for ROCr's state; libamdhip64.so.6 gets them by linking to it.
 */
#include <sched.h>

#include "fake/rocr_fake.h"

#define HIP_ERROR_INVALID_VALUE 1
#define HIP_ERROR_INVALID_DEVICE 101
#define HIP_ERROR_INVALID_HANDLE 400
#define HIP_STREAM_PER_THREAD ((void *)2)

struct hip_stream {
	int device;
	bool capturing;
};

struct hip_event {
	int device;
	const struct hip_stream *stream;
	uint64_t kernels;
};

static _Thread_local int current_device;

static struct hip_stream *stream_of(void *handle)
{
	static struct hip_stream defaults[2][FAKE_DEVICES];
	struct hip_stream *stream;

	if (handle && handle != HIP_STREAM_PER_THREAD)
		return object_valid(HIP_STREAM, handle) ? handle : NULL;
	stream = &defaults[!!handle][current_device];
	stream->device = current_device;
	return stream;
}

bool stream_launch(void *handle, struct fake_kernel *kernel)
{
	return stream_of(handle) && kernel_queue(stream_of(handle), kernel);
}

void stream_run(const void *stream)
{
	kernels_run(stream, kernels_queued());
}

int hipGetDevice(int *device)
{
	ENTER();
	*device = current_device;
	return 0;
}

int hipSetDevice(int device)
{
	ENTER();
	if (device < 0 || device >= fake_gpu.devices)
		return HIP_ERROR_INVALID_DEVICE;
	current_device = device;
	return 0;
}

int hipStreamCreate(void **handle)
{
	struct hip_stream *stream;

	ENTER();
	stream = object_new(HIP_STREAM, sizeof(*stream));
	stream->device = current_device;
	*handle = stream;
	return 0;
}

int hipStreamDestroy(void *stream)
{
	ENTER();
	if (!object_valid(HIP_STREAM, stream) ||
	    !kernels_run(stream, kernels_queued()))
		return violation(HIP_ERROR_INVALID_HANDLE,
				 "a bad or busy stream");
	object_free(stream);
	return 0;
}

int hipGetStreamDeviceId(void *handle)
{
	ENTER();
	return stream_of(handle) ? stream_of(handle)->device : -1;
}

int hipStreamBeginCapture(void *handle, int mode)
{
	ENTER();
	(void)mode;
	if (!object_valid(HIP_STREAM, handle))
		return HIP_ERROR_INVALID_HANDLE;
	stream_of(handle)->capturing = true;
	return 0;
}

int hipStreamIsCapturing(void *handle, int *status)
{
	ENTER();
	if (!stream_of(handle))
		return HIP_ERROR_INVALID_HANDLE;
	*status = stream_of(handle)->capturing;
	return 0;
}

int hipThreadExchangeStreamCaptureMode(int *mode)
{
	static _Thread_local int thread_mode;
	const int old = thread_mode;

	ENTER();
	thread_mode = *mode;
	*mode = old;
	return 0;
}

int hipEventCreateWithFlags(void **handle, unsigned int flags)
{
	struct hip_event *event;

	ENTER();
	(void)flags;
	if (injected_failure())
		return HIP_ERROR_OUT_OF_MEMORY;
	event = object_new(HIP_EVENT, sizeof(*event));
	event->device = current_device;
	fake_gpu.events_made++;
	*handle = event;
	return 0;
}

int hipEventDestroy(void *event)
{
	ENTER();
	if (!object_valid(HIP_EVENT, event))
		return violation(HIP_ERROR_INVALID_HANDLE, "a bad event");
	object_free(event);
	return 0;
}

int hipEventRecord(void *handle, void *stream)
{
	struct hip_event *event = handle;

	ENTER();
	if (!object_valid(HIP_EVENT, event))
		return violation(HIP_ERROR_INVALID_HANDLE, "a bad event");
	if (!stream_of(stream) || stream_of(stream)->device != event->device)
		return HIP_ERROR_INVALID_HANDLE;
	event->stream = stream_of(stream);
	event->kernels = kernels_queued();
	return 0;
}

int hipEventQuery(void *handle)
{
	const struct hip_event *event = handle;

	ENTER();
	if (!object_valid(HIP_EVENT, event))
		return violation(HIP_ERROR_INVALID_HANDLE, "a bad event");
	return kernels_run(event->stream, event->kernels) ? 0 :
							    HIP_ERROR_NOT_READY;
}

/* Signal memory starts as 1 [roc::Buffer::create]. */
int hipExtMallocWithFlags(void **ptr, size_t size, unsigned int flags)
{
	ENTER();
	if (size != sizeof(uint64_t) || flags != HIP_MALLOC_SIGNAL_MEMORY)
		return HIP_ERROR_INVALID_VALUE;
	if (injected_failure())
		return HIP_ERROR_OUT_OF_MEMORY;
	*ptr = object_new(HIP_SIGNAL, size);
	*(uint64_t *)*ptr = 1;
	return 0;
}

int hipFree(void *ptr)
{
	ENTER();
	if (!object_valid(HIP_SIGNAL, ptr))
		return violation(HIP_ERROR_INVALID_VALUE, "not signal memory");
	fake_gpu.device_syncs++;
	while (!gate_is_passed(ptr))
		sched_yield();
	object_free(ptr);
	return 0;
}

int hipStreamWaitValue64(void *stream, void *ptr, uint64_t value,
			 unsigned int flags, uint64_t mask)
{
	ENTER();
	if (!stream_of(stream) || !object_valid(HIP_SIGNAL, ptr) ||
	    flags != HIP_WAIT_VALUE_GTE || mask != UINT64_MAX)
		return HIP_ERROR_INVALID_VALUE;
	gate_queue(stream_of(stream), ptr, value);
	return 0;
}
