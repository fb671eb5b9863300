// SPDX-License-Identifier: GPL-2.0
/* A fake libcuda.so.1: memory, and sharing it. Only device 0 has dma-bufs. */
#include <errno.h>
#include <string.h>

#include "fake/cuda_fake.h"

/* Small allocations do not start on a page. */
#define SMALL_SKEW 512

static CUresult alloc(CUdeviceptr *address, size_t size, enum block_type type)
{
	size_t skew = type == BLOCK_DEVICE && size < MIB ? SMALL_SKEW : 0;
	struct block *block;

	if (!size)
		return violation(CUDA_ERROR_INVALID_VALUE, "the size is 0");
	block = injected_failure() ? NULL :
				     block_alloc(type, size, skew, PAGE + skew,
						 current_context()->device);
	if (!block)
		return CUDA_ERROR_OUT_OF_MEMORY;
	/* The driver itself stages copies between devices. */
	block->access = ALL_DEVICES;
	block->owner = current_context();
	*address = (uintptr_t)block->base;
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
	IN_CONTEXT();
	return alloc(address, size, BLOCK_DEVICE);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size,
			   unsigned int flags)
{
	IN_CONTEXT();
	if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST)
		return violation(CUDA_ERROR_INVALID_VALUE, "bad flags");
	return alloc(address, size, BLOCK_MANAGED);
}

CUresult cuMemFree(CUdeviceptr address)
{
	struct block *block;

	IN_CONTEXT();
	block = block_starting(BLOCK_DEVICE, address) ?:
			block_starting(BLOCK_MANAGED, address);
	if (!block)
		return violation(CUDA_ERROR_INVALID_VALUE, "not an allocation");
	return release(block);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size,
			      CUdeviceptr address)
{
	struct block *block;

	IN_CONTEXT();
	block = block_find(pointer(address));
	if (!block || !block->memory)
		return CUDA_ERROR_NOT_FOUND;
	*base = (uintptr_t)block->base;
	*size = block->size;
	return CUDA_SUCCESS;
}

static bool get_attribute(const struct block *block, CUpointer_attribute name,
			  void *value)
{
	bool mapping = block->type == BLOCK_MAPPING;
	const struct block *range =
		mapping ?
			block_overlap(1u << BLOCK_RESERVATION, block->base, 1) :
			block;

	switch (name) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		*(CUcontext *)value = mapping ? NULL : block->owner;
		return true;
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned int *)value = block->memory ? CU_MEMORYTYPE_DEVICE :
					 block->base   ? CU_MEMORYTYPE_HOST :
							 0;
		return true;
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		*(unsigned int *)value = block->type == BLOCK_MANAGED;
		return true;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(unsigned int *)value = block->device;
		return true;
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		*(unsigned long long *)value = block->id;
		return true;
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		*(CUdeviceptr *)value = (uintptr_t)range->base;
		return true;
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		*(size_t *)value = range->size;
		return true;
	case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
		*(unsigned int *)value = block->type == BLOCK_DEVICE;
		return true;
	case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
		*(uint64_t *)value =
			mapping ? ((struct vmm_handle *)block->owner)->types :
				  0;
		return true;
	case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
		*(CUmemoryPool *)value = NULL;
		return true;
	default:
		return false;
	}
}

CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *names,
				void **values, CUdeviceptr address)
{
	static const struct block foreign = { .type = BLOCK_PINNED };
	const struct block *block;

	STARTED();
	block = block_find(pointer(address)) ?: &foreign;
	for (unsigned int i = 0; i < count; i++)
		if (!get_attribute(block, names[i], values[i]))
			return violation(CUDA_ERROR_INVALID_VALUE,
					 "an unsupported attribute");
	return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *ptr, size_t size, unsigned int flags)
{
	IN_CONTEXT();
	if (!ptr || !size || is_device_address(ptr) ||
	    flags != CU_MEMHOSTREGISTER_PORTABLE)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "not a portable range of host memory");
	if (block_overlap(1u << BLOCK_PINNED, ptr, size))
		return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	block_at(BLOCK_PINNED, ptr, size)->owner = current_context();
	return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *ptr)
{
	struct block *block;

	IN_CONTEXT();
	block = block_starting(BLOCK_PINNED, (uintptr_t)ptr);
	if (!block)
		return violation(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
				 "it is not registered");
	return release(block);
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
	struct memory_name name;
	struct block *block;

	IN_CONTEXT();
	block = block_starting(BLOCK_DEVICE, address);
	if (!block)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "not the base of memory from cuMemAlloc");
	if (block->owner != current_context())
		return violation(CUDA_ERROR_INVALID_CONTEXT,
				 "the memory is another context's");
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	/* At the end, so that a handle that was cut short fails. */
	name = memory_name(block->memory);
	memset(handle, 0x5a, sizeof(*handle));
	memcpy(handle->reserved + sizeof(*handle) - sizeof(name), &name,
	       sizeof(name));
	return CUDA_SUCCESS;
}

/* An open import of the same addresses in the same exporter, if any. */
static struct block *import_in_the_way(const struct memory_name *name,
				       const struct memory_label *label)
{
	list_for_each(node, &blocks) {
		struct block *block = container_of(node, struct block, node);

		if (block->type == BLOCK_IMPORT &&
		    block->name.pid == name->pid &&
		    (block->memory->label->address - label->address <
			     label->size ||
		     label->address - block->memory->label->address <
			     block->size))
			return block;
	}
	return NULL;
}

static CUresult reopen(struct block *block, const struct memory_name *name)
{
	if (block->name.id != name->id)
		return CUDA_ERROR_ALREADY_MAPPED;
	if (block->owner != current_context())
		return violation(CUDA_ERROR_INVALID_CONTEXT,
				 "another context has opened the handle");
	block->opens++;
	fake_gpu.ipc_opens++;
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle,
			    unsigned int flags)
{
	struct memory_name name;
	struct memory *memory;
	struct block *block;

	IN_CONTEXT();
	memcpy(&name, handle.reserved + sizeof(handle) - sizeof(name),
	       sizeof(name));
	if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
		return violation(CUDA_ERROR_INVALID_VALUE, "bad flags");
	if (name.pid == getpid())
		return violation(CUDA_ERROR_INVALID_CONTEXT,
				 "a process cannot open its own handle");
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	memory = memory_open(&name);
	if (!memory)
		return errno == ENOENT ? CUDA_ERROR_INVALID_HANDLE :
					 CUDA_ERROR_OUT_OF_MEMORY;

	block = import_in_the_way(&name, memory->label);
	if (block) {
		memory_put(memory);
		*address = (uintptr_t)block->base;
		return reopen(block, &name);
	}
	block = block_import(memory);
	if (!block)
		return CUDA_ERROR_OUT_OF_MEMORY;
	block->name = name;
	block->owner = current_context();
	block->access = ALL_DEVICES;
	block->fragile = true;
	*address = (uintptr_t)block->base;
	return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
	struct block *block;

	IN_CONTEXT();
	block = block_starting(BLOCK_IMPORT, address);
	if (!block || block->owner != current_context())
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "not an import of the current context");
	fake_gpu.ipc_closes++;
	return --block->opens ? CUDA_SUCCESS : release(block);
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address,
				       size_t size, CUmemRangeHandleType type,
				       unsigned long long flags)
{
	struct block *block;
	size_t offset;
	int fd;

	IN_CONTEXT();
	if (type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || !size ||
	    (address | size) % PAGE)
		return violation(CUDA_ERROR_INVALID_VALUE, "not whole pages");
	block = block_overlap(~(1u << BLOCK_RESERVATION), pointer(address),
			      PAGE);
	if (!block || !block->memory || block->device ||
	    block->type == BLOCK_MANAGED)
		return violation(CUDA_ERROR_INVALID_VALUE, "it has no dma-buf");
	if (flags || block->type == BLOCK_IMPORT)
		return CUDA_ERROR_NOT_SUPPORTED;
	offset = block->offset + (address - (uintptr_t)block->base);
	if (!range_fits(offset, size, block->memory->size))
		return CUDA_ERROR_INVALID_VALUE;
	fd = injected_failure() ? -1 :
				  memory_export(block->memory, offset, size);
	if (fd < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*(int *)handle = fd;
	return CUDA_SUCCESS;
}
