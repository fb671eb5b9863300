// SPDX-License-Identifier: GPL-2.0
/* A fake libcuda.so.1: virtual memory management. */
#include "fake/cuda_fake.h"

static struct vmm_handle *vmm_of(CUmemGenericAllocationHandle handle)
{
	struct vmm_handle *vmm = pointer(handle);

	return object_valid(VMM_HANDLE, vmm) && vmm->retains ? vmm : NULL;
}

static CUresult vmm_new(CUmemGenericAllocationHandle *handle,
			struct memory *memory, CUmemAllocationHandleType types)
{
	struct vmm_handle *vmm = object_new(VMM_HANDLE, sizeof(*vmm));

	vmm->memory = memory;
	vmm->retains = 1;
	vmm->types = types;
	*handle = (uintptr_t)vmm;
	return CUDA_SUCCESS;
}

static CUresult vmm_collect(struct vmm_handle *vmm)
{
	if (!vmm->retains && !vmm->mappings) {
		fake_gpu.ipc_closes += vmm->memory->fd < 0;
		memory_put(vmm->memory);
		object_free(vmm);
	}
	return CUDA_SUCCESS;
}

static bool properties_valid(const CUmemAllocationProp *properties)
{
	return properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
	       location_valid(&properties->location) &&
	       !properties->allocFlags.gpuDirectRDMACapable;
}

CUresult cuMemGetAllocationGranularity(size_t *granule,
				       const CUmemAllocationProp *properties,
				       CUmemAllocationGranularity_flags option)
{
	STARTED();
	(void)option;
	if (!properties_valid(properties))
		return violation(CUDA_ERROR_INVALID_VALUE, "bad properties");
	*granule = GRANULE;
	return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *properties,
		     unsigned long long flags)
{
	struct memory *memory;

	STARTED();
	UNSAFE();
	if (flags || !size || size % GRANULE || !properties_valid(properties))
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "bad size or properties");
	memory = injected_failure() ? NULL : memory_new(size, true);
	if (!memory)
		return CUDA_ERROR_OUT_OF_MEMORY;
	memory->label->device = physical(properties->location.id);
	return vmm_new(handle, memory, properties->requestedHandleTypes);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	struct vmm_handle *vmm;

	STARTED();
	vmm = vmm_of(handle);
	if (!vmm)
		return violation(CUDA_ERROR_INVALID_VALUE, "a bad handle");
	vmm->retains--;
	return vmm_collect(vmm);
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle,
				     void *ptr)
{
	struct block *block;

	STARTED();
	block = block_overlap(1u << BLOCK_MAPPING, ptr, 1);
	if (!block)
		return CUDA_ERROR_INVALID_VALUE;
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	((struct vmm_handle *)block->owner)->retains++;
	*handle = (uintptr_t)block->owner;
	return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *out,
				      CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType type,
				      unsigned long long flags)
{
	struct vmm_handle *vmm;
	int fd;

	STARTED();
	vmm = vmm_of(handle);
	if (!vmm || flags || type != POSIX_FD || !(vmm->types & POSIX_FD))
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "it was not created for sharing by descriptor");
	fd = injected_failure() ? -1 : dup(vmm->memory->fd);
	if (fd < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;
	fake_gpu.ipc_gets++;
	*(int *)out = fd;
	return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle,
					void *fd,
					CUmemAllocationHandleType type)
{
	struct memory *memory;

	STARTED();
	if (type != POSIX_FD)
		return violation(CUDA_ERROR_INVALID_VALUE, "a bad handle type");
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	memory = memory_import((int)(intptr_t)fd, true);
	if (!memory)
		return CUDA_ERROR_INVALID_VALUE;
	fake_gpu.ipc_opens++;
	return vmm_new(handle, memory, 0);
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t align,
			     CUdeviceptr hint, unsigned long long flags)
{
	struct block *block;

	STARTED();
	(void)hint;
	if (flags || align & (align - 1))
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "bad flags or alignment");
	if (!size || size % PAGE)
		return CUDA_ERROR_INVALID_VALUE;
	block = injected_failure() ? NULL :
				     block_new(BLOCK_RESERVATION, size,
					       max_u64(align, GRANULE), 0);
	if (!block)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*address = (uintptr_t)block->base;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
	struct block *block;

	STARTED();
	block = block_starting(BLOCK_RESERVATION, address);
	if (!block || block->size != size ||
	    block_overlap(1u << BLOCK_MAPPING, block->base, size))
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "not a whole, unmapped reservation");
	return release(block);
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
		  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	struct block *range, *block;
	struct vmm_handle *vmm;

	STARTED();
	vmm = vmm_of(handle);
	range = block_overlap(1u << BLOCK_RESERVATION, pointer(address), 1);
	if (!vmm || offset || flags || !range ||
	    !range_fits(address - (uintptr_t)range->base, size, range->size) ||
	    block_overlap(1u << BLOCK_MAPPING, pointer(address), size))
		return violation(
			CUDA_ERROR_INVALID_VALUE,
			"a bad handle, or not a free part of a reservation");
	if ((address | size) % GRANULE || size > vmm->memory->size)
		return CUDA_ERROR_INVALID_VALUE;
	if (injected_failure())
		return CUDA_ERROR_OUT_OF_MEMORY;
	block = block_at(BLOCK_MAPPING, pointer(address), size);
	vmm->memory->refs++;
	vmm->mappings++;
	block_back(block, vmm->memory, 0,
		   ordinal_of(vmm->memory->label->device));
	block->access = 0;
	block->owner = vmm;
	return CUDA_SUCCESS;
}

/* cuda.h: a range may have several mappings, but no part of one and no hole. */
static bool whole_mappings(CUdeviceptr address, size_t size)
{
	const CUdeviceptr end = address + size;
	const struct block *block = NULL;

	while (address < end &&
	       (block = block_starting(BLOCK_MAPPING, address)))
		address += block->size;
	return block && address == end;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
	STARTED();
	if (!whole_mappings(address, size))
		return violation(CUDA_ERROR_INVALID_VALUE,
				 "not whole mappings");
	for (CUdeviceptr at = address; at < address + size;) {
		struct block *block = block_starting(BLOCK_MAPPING, at);
		struct vmm_handle *vmm = block->owner;

		at += block->size;
		if (release(block))
			return CUDA_ERROR_INVALID_VALUE;
		vmm->mappings--;
		vmm_collect(vmm);
	}
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size,
			const CUmemAccessDesc *access, size_t count)
{
	struct block *block;

	STARTED();
	if (count != 1 || !location_valid(&access->location))
		return violation(CUDA_ERROR_INVALID_VALUE, "not one device");
	if (!whole_mappings(address, size))
		return CUDA_ERROR_INVALID_VALUE;
	for (CUdeviceptr at = address; at < address + size; at += block->size) {
		block = block_starting(BLOCK_MAPPING, at);
		if ((unsigned int)access->location.id == block->device ?
			    injected_failure() :
			    fake_gpu.no_peer_access)
			return CUDA_ERROR_INVALID_DEVICE;
		block->access |= 1u << access->location.id;
		block->read_only = access->flags ==
				   CU_MEM_ACCESS_FLAGS_PROT_READ;
	}
	return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags,
			const CUmemLocation *location, CUdeviceptr address)
{
	struct block *block;

	STARTED();
	block = block_overlap(1u << BLOCK_MAPPING, pointer(address), 1);
	if (!block || !location_valid(location))
		return violation(CUDA_ERROR_INVALID_VALUE, "not a mapping");
	if (!(block->access & 1u << location->id))
		*flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
	else if (block->read_only)
		*flags = CU_MEM_ACCESS_FLAGS_PROT_READ;
	else
		*flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
	return CUDA_SUCCESS;
}
