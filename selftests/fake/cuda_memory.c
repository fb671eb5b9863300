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
	UNSAFE();
	block = injected_failure() ? NULL :
				     block_alloc(type, size, skew, PAGE + skew,
						 current_context()->device);
	if (!block)
		return CUDA_ERROR_OUT_OF_MEMORY;
	/* The driver itself stages copies between devices. */
	block->access = ALL_DEVICES;
	block->owner = current_context();
	block->sync_memops = type == BLOCK_MANAGED;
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
	UNSAFE();
	streams_finish_blocking(current_context());
	block = block_starting(BLOCK_POOLED, address);
	if (block)
		return pool_free(block);
	fake_gpu.device_syncs++;
	block = block_starting(BLOCK_DEVICE, address) ?:
			block_starting(BLOCK_MANAGED, address);
	if (!block)
		return violation(CUDA_ERROR_INVALID_VALUE, "not an allocation");
	return release(block);
}

CUresult cuMemGetInfo(size_t *unused, size_t *total)
{
	IN_CONTEXT();
	*unused = *total = fake_gpu.capacity;
	list_for_each(node, &blocks) {
		struct block *block = container_of(node, struct block, node);

		*unused -= block->memory ? block->size : 0;
	}
	return CUDA_SUCCESS;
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
	/* cudaIpcGetMemHandle() may share the whole block of a small allocation. */
	if (block->type == BLOCK_IMPORT && block->size < MIB) {
		*base = align_down(*base, GRANULE);
		*size = align_up((uintptr_t)block->base + block->size,
				 GRANULE) -
			*base;
	}
	return CUDA_SUCCESS;
}

static bool get_attribute(const struct block *block, CUpointer_attribute name,
			  void *value)
{
	bool mapping = block->type == BLOCK_MAPPING;
	CUmemoryPool pool = block->type == BLOCK_POOLED ? block->owner : NULL;
	const struct block *range =
		mapping ?
			block_overlap(1u << BLOCK_RESERVATION, block->base, 1) :
			block;

	switch (name) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		*(CUcontext *)value = context_of(block);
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
			pool	? pool->types :
				  0;
		return true;
	case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
		*(CUmemoryPool *)value = pool;
		return true;
	case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
		*(unsigned int *)value = block->sync_memops;
		return true;
	case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
		*(unsigned int *)value =
			!kernels_reach(block) ?
				CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE :
			block->read_only ?
				CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ :
				CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE;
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

/* It does not wait for earlier copies, though cuda.h says so. */
CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute name,
			       CUdeviceptr address)
{
	struct block *block;

	STARTED();
	block = block_find(pointer(address));
	if (!block || name != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "a bad pointer or attribute");
	/* UCX and libfabric both report this refusal for VMM memory. */
	if (!context_of(block))
		return CUDA_ERROR_NOT_SUPPORTED;
	block->sync_memops = *(const unsigned int *)value;
	return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **ptr, size_t size, unsigned int flags)
{
	struct block *block;

	IN_CONTEXT();
	UNSAFE();
	(void)flags;
	*ptr = injected_failure() ? NULL :
				    aligned_alloc(PAGE, align_up(size, PAGE));
	if (!*ptr)
		return CUDA_ERROR_OUT_OF_MEMORY;
	block = block_at(BLOCK_PINNED, *ptr, size);
	block->owner = current_context();
	block->context = *ptr;
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *ptr)
{
	struct block *block;

	IN_CONTEXT();
	UNSAFE();
	block = block_starting(BLOCK_PINNED, (uintptr_t)ptr);
	if (!block || !block->context)
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "not from cuMemHostAlloc");
	fake_gpu.device_syncs++;
	return release(block);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *ptr,
				   unsigned int flags)
{
	IN_CONTEXT();
	if (flags || !block_overlap(1u << BLOCK_PINNED, ptr, 1))
		return CUDA_ERROR_INVALID_VALUE;
	*address = (uintptr_t)ptr;
	return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *ptr, size_t size, unsigned int flags)
{
	IN_CONTEXT();
	UNSAFE();
	if (!ptr || !size || is_device_address(ptr) ||
	    !(flags & CU_MEMHOSTREGISTER_PORTABLE))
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

/* This device's open import of the same addresses in the same exporter. */
static struct block *import_in_the_way(const struct memory_name *name,
				       const struct memory_label *label)
{
	list_for_each(node, &blocks) {
		struct block *block = container_of(node, struct block, node);

		if (block->type == BLOCK_IMPORT &&
		    context_of(block)->device == current_context()->device &&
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

	/* cuda.h: it is mapped for the current device, if that is a peer. */
	if ((int)ordinal_of(memory->label->device) !=
		    current_context()->device &&
	    fake_gpu.no_peer_access) {
		memory_put(memory);
		return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
	}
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
	streams_finish_blocking(current_context());
	fake_gpu.device_syncs++;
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
