// SPDX-License-Identifier: GPL-2.0
/* A fake libcuda.so.1: devices and contexts. */
#include <string.h>

#include "fake/cuda_fake.h"

#define STACK_DEPTH 16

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
		NAME_OF(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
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
	memset(uuid, 0xc0 + (int)physical(device), sizeof(*uuid));
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute name,
			      CUdevice device)
{
	STARTED();
	if (!device_valid(device))
		return violation(CUDA_ERROR_INVALID_DEVICE, "no such device");
	if (name == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)
		*value = FAKE_PCI_BUS + (int)physical(device);
	else
		*value = name == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED &&
			 !device;
	return CUDA_SUCCESS;
}

static CUcontext context_new(CUdevice device)
{
	CUcontext context = object_new(CONTEXT, sizeof(*context));

	context->device = device;
	context->active = true;
	return context;
}

CUcontext context_of(const struct block *block)
{
	return block->type == BLOCK_MAPPING || block->type == BLOCK_POOLED ?
		       NULL :
		       block->owner;
}

/* Destroys what the context owns, and returns whether there was any. */
static bool context_empty(CUcontext context)
{
	bool used = streams_destroy(context);

	list_for_each_safe(node, &blocks) {
		struct block *block = container_of(node, struct block, node);

		if (context_of(block) != context)
			continue;
		fake_gpu.ipc_closes += block->opens;
		release(block);
		used = true;
	}
	for (int i = 0; i < FAKE_DEVICES; i++)
		if (primaries[i] && primaries[context->device] == context)
			primaries[i]->peers &= ~(1u << context->device);
	*context = (struct CUctx_st){ .device = context->device,
				      .retains = context->retains };
	return used;
}

static CUresult context_free(CUcontext context)
{
	const bool used = context_empty(context);

	if (primaries[context->device] == context)
		primaries[context->device] = NULL;
	object_free(context);
	if (used)
		return violation(
			CUDA_ERROR_INVALID_CONTEXT,
			"the context takes memory, streams or events with it");
	return CUDA_SUCCESS;
}

/* cuda.h: it destroys everything in the context, but does not release it. */
CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
	STARTED();
	if (!device_valid(device))
		return violation(CUDA_ERROR_INVALID_DEVICE, "no such device");
	if (primaries[device])
		context_empty(primaries[device]);
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags,
				    int *active)
{
	STARTED();
	if (!device_valid(device))
		return violation(CUDA_ERROR_INVALID_DEVICE, "no such device");
	*active = primaries[device] && primaries[device]->active;
	*flags = *active ? primaries[device]->flags : 0;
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
	primaries[device]->active = true;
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
	return --context->retains ? CUDA_SUCCESS : context_free(context);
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
	STARTED();
	if (!depth)
		return violation(CUDA_ERROR_INVALID_CONTEXT,
				 "no context is current");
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

CUresult cuCtxSetCurrent(CUcontext context)
{
	STARTED();
	depth -= !!depth;
	return context ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	IN_CONTEXT();
	*device = current_context()->device;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned int *flags)
{
	IN_CONTEXT();
	*flags = current_context()->flags;
	return CUDA_SUCCESS;
}

/* cuda.h does not say that it waits for earlier copies, so it does not. */
CUresult cuCtxSetFlags(unsigned int flags)
{
	IN_CONTEXT();
	if (fake_gpu.version == FAKE_CUDA_11)
		return CUDA_ERROR_NOT_SUPPORTED;
	current_context()->flags = flags;
	return CUDA_SUCCESS;
}

bool are_peers(unsigned int device, unsigned int other)
{
	return device != other && !fake_gpu.no_peer_access;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice other)
{
	STARTED();
	if (!device_valid(device) || !device_valid(other))
		return violation(CUDA_ERROR_INVALID_DEVICE, "no such device");
	*can = are_peers(device, other);
	return CUDA_SUCCESS;
}

/* cuda.h: it opens one direction, and nothing is open until it is called. */
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned int flags)
{
	IN_CONTEXT();
	if (flags || !object_valid(CONTEXT, peer) || !peer->active ||
	    peer == current_context())
		return violation(CUDA_ERROR_INVALID_CONTEXT, "a bad peer");
	if (!are_peers(current_context()->device, peer->device))
		return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
	if (current_context()->peers & 1u << peer->device)
		return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
	current_context()->peers |= 1u << peer->device;
	return CUDA_SUCCESS;
}

bool kernels_reach(const struct block *block)
{
	CUcontext context = current_context(), owner = context_of(block);

	if (!context || !block->memory)
		return false;
	if (!owner)
		return block->access & 1u << context->device;
	return block->type == BLOCK_MANAGED ||
	       owner->device == context->device ||
	       context->peers & 1u << owner->device;
}
