// SPDX-License-Identifier: GPL-2.0
/* A fake libcuda.so.1: devices, contexts, streams, events and copies. */
#include <string.h>

#include "fake/cuda_fake.h"

#define STACK_DEPTH 16

struct CUstream_st {
	CUcontext context;
	struct engine engine;
	/* Copies that no event follows yet. */
	struct fence fence;
};

struct CUevent_st {
	CUcontext context;
	struct fence fence;
};

static CUcontext primaries[FAKE_DEVICES];
static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local unsigned int depth;

CUcontext current_context(void)
{
	return depth && object_valid(CONTEXT, stack[depth - 1]) ?
		       stack[depth - 1] :
		       NULL;
}

CUresult cuInit(unsigned int flags)
{
	ENTER();
	if (flags)
		return violation(CUDA_ERROR_INVALID_VALUE, "flags must be 0");
	if (!fake_gpu.devices)
		return CUDA_ERROR_NO_DEVICE;
	return driver_start() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

#define NAME_OF(error)          \
	case error:             \
		*name = #error; \
		return CUDA_SUCCESS

CUresult cuGetErrorName(CUresult error, const char **name)
{
	ENTER();
	switch (error) {
		NAME_OF(CUDA_ERROR_ALREADY_MAPPED);
		NAME_OF(CUDA_ERROR_ILLEGAL_ADDRESS);
		NAME_OF(CUDA_ERROR_INVALID_HANDLE);
		NAME_OF(CUDA_ERROR_INVALID_VALUE);
		NAME_OF(CUDA_ERROR_NO_DEVICE);
		NAME_OF(CUDA_ERROR_OUT_OF_MEMORY);
	default:
		*name = NULL;
		return CUDA_ERROR_INVALID_VALUE;
	}
}

CUresult cuDeviceGetCount(int *count)
{
	STARTED();
	*count = (int)fake_gpu.devices;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	STARTED();
	if (!device_valid(ordinal))
		return CUDA_ERROR_INVALID_DEVICE;
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
	STARTED();
	if (!device_valid(device))
		return violation(CUDA_ERROR_INVALID_DEVICE, "no such device");
	memset(uuid, 0xc0 + device, sizeof(*uuid));
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute name,
			      CUdevice device)
{
	STARTED();
	if (!device_valid(device))
		return violation(CUDA_ERROR_INVALID_DEVICE, "no such device");
	*value = name == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED && !device;
	return CUDA_SUCCESS;
}

static CUcontext context_new(CUdevice device)
{
	CUcontext context = object_new(CONTEXT, sizeof(*context));

	context->device = device;
	return context;
}

static CUresult context_free(CUcontext context)
{
	bool used = context->children;

	list_for_each(node, &blocks)
		used |= container_of(node, struct block, node)->owner ==
			context;
	if (used)
		return violation(
			CUDA_ERROR_INVALID_CONTEXT,
			"the context takes memory, streams or events with it");
	object_free(context);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	STARTED();
	if (!device_valid(device))
		return violation(CUDA_ERROR_INVALID_DEVICE, "no such device");
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	primaries[device] = primaries[device] ?: context_new(device);
	primaries[device]->retains++;
	*context = primaries[device];
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
	CUcontext context;

	STARTED();
	context = device_valid(device) ? primaries[device] : NULL;
	if (!context)
		return violation(CUDA_ERROR_INVALID_CONTEXT,
				 "it is not retained");
	if (--context->retains)
		return CUDA_SUCCESS;
	primaries[device] = NULL;
	return context_free(context);
}

static CUresult push(CUcontext context)
{
	if (!object_valid(CONTEXT, context) || depth == STACK_DEPTH)
		return violation(CUDA_ERROR_INVALID_CONTEXT,
				 "a bad context, or pushes without pops");
	stack[depth++] = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned int flags, CUdevice device)
{
	STARTED();
	if (flags || !device_valid(device))
		return CUDA_ERROR_INVALID_VALUE;
	*context = context_new(device);
	return push(*context);
}

CUresult cuCtxDestroy(CUcontext context)
{
	STARTED();
	if (!object_valid(CONTEXT, context) || context->retains)
		return violation(CUDA_ERROR_INVALID_CONTEXT,
				 "not a created context");
	depth -= current_context() == context;
	return context_free(context);
}

CUresult cuCtxPushCurrent(CUcontext context)
{
	STARTED();
	return push(context);
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
	IN_CONTEXT();
	depth--;
	if (context)
		*context = stack[depth];
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	STARTED();
	*context = current_context();
	return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *out, unsigned int flags)
{
	CUstream stream;

	IN_CONTEXT();
	if (flags != CU_STREAM_NON_BLOCKING)
		return violation(
			CUDA_ERROR_INVALID_VALUE,
			"the stream would wait for the program's kernels");
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	stream = object_new(STREAM, sizeof(*stream));
	stream->context = current_context();
	stream->context->children++;
	stream->engine.device = stream->context->device;
	fence_init(&stream->fence);
	*out = stream;
	return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
	STARTED();
	if (!object_valid(STREAM, stream) || !list_empty(&stream->fence.copies))
		return violation(CUDA_ERROR_INVALID_HANDLE,
				 "a bad or busy stream");
	stream->context->children--;
	object_free(stream);
	return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
	bool failed;

	STARTED();
	if (!object_valid(STREAM, stream))
		return violation(CUDA_ERROR_INVALID_HANDLE, "a bad stream");
	fence_wait(&stream->fence);
	failed = stream->fence.failed;
	stream->fence.failed = false;
	return failed ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *out, unsigned int flags)
{
	CUevent event;

	IN_CONTEXT();
	if (flags & ~CU_EVENT_DISABLE_TIMING)
		return CUDA_ERROR_INVALID_VALUE;
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	event = object_new(EVENT, sizeof(*event));
	event->context = current_context();
	event->context->children++;
	fence_init(&event->fence);
	fake_gpu.events_made++;
	*out = event;
	return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
	STARTED();
	if (!object_valid(EVENT, event) || !list_empty(&event->fence.copies))
		return violation(CUDA_ERROR_INVALID_HANDLE,
				 "a bad or pending event");
	event->context->children--;
	object_free(event);
	return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
	STARTED();
	if (!object_valid(EVENT, event) || !object_valid(STREAM, stream) ||
	    event->context != stream->context)
		return violation(
			CUDA_ERROR_INVALID_HANDLE,
			"the event and the stream are not of one context");
	if (!list_empty(&event->fence.copies))
		return violation(CUDA_ERROR_INVALID_HANDLE,
				 "the event is pending");
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	event->fence.failed = false;
	fence_move(&event->fence, &stream->fence);
	return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
	STARTED();
	if (!object_valid(EVENT, event))
		return violation(CUDA_ERROR_INVALID_HANDLE, "a bad event");
	if (!fence_poll(&event->fence))
		return CUDA_ERROR_NOT_READY;
	return event->fence.failed ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t len,
		       CUstream stream)
{
	IN_CONTEXT();
	if (!object_valid(STREAM, stream) ||
	    stream->context != current_context())
		return violation(CUDA_ERROR_INVALID_HANDLE,
				 "the stream is not of the current context");
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	return copy_submit(&stream->engine, &stream->fence, pointer(dst),
			   pointer(src), len) ?
		       CUDA_SUCCESS :
		       CUDA_ERROR_INVALID_VALUE;
}
