// SPDX-License-Identifier: GPL-2.0
/* The fake ROCr's virtual memory, which hipMemCreate() and hipMemMap() use. */
#include <sys/stat.h>

#include "fake/rocr_fake.h"

/* Physical memory. Its mappings count among the references. */
struct handle {
	struct memory *memory;
	unsigned int refs;
	unsigned int device;
	/* An import's, or -1. */
	int fd;
	ino_t inode;
};

#define STARTED_WITH_VMEM() \
	STARTED();          \
	if (is_rocm_5())    \
	return BAD_ARGUMENT("this runtime has no virtual memory")

static struct handle *handle_of(hsa_amd_vmem_alloc_handle_t handle)
{
	struct handle *object = (struct handle *)(uintptr_t)handle.handle;

	return object_valid(HANDLE, object) ? object : NULL;
}

static ino_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_ino;
}

static hsa_status_t handle_new(struct memory *memory, unsigned int device,
			       int fd, hsa_amd_vmem_alloc_handle_t *out)
{
	struct handle *handle;

	if (!memory)
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	handle = object_new(HANDLE, sizeof(*handle));
	*handle = (struct handle){ memory, 1, device, fd, inode_of(fd) };
	fake_gpu.ipc_opens += fd >= 0;
	out->handle = (uintptr_t)handle;
	return HSA_STATUS_SUCCESS;
}

static void handle_put(struct handle *handle)
{
	if (--handle->refs)
		return;
	fake_gpu.ipc_closes += handle->fd >= 0;
	memory_put(handle->memory);
	object_free(handle);
}

/* A chunk of small allocations is a reservation too, but has no context. */
static struct block *reservation_of(const char *ptr, size_t size)
{
	struct block *block = block_overlap(1u << BLOCK_RESERVATION, ptr, 1);

	return block && block->context &&
			       range_fits(ptr - block->base, size,
					  block->size) ?
		       block :
		       NULL;
}

/*
 * 6.4 describes only the reservation, as the first node's [PtrInfo]. 7 knows the
 * mapping's owner and size, but gives @ptr as its start [VMemoryPtrInfo].
 */
bool vmem_describe(const void *ptr, hsa_amd_pointer_info_t *info)
{
	const struct block *mapping = block_overlap(1u << BLOCK_MAPPING, ptr,
						    1);
	const struct block *range = reservation_of(ptr, 1);
	bool is_7 = fake_gpu.version == FAKE_ROCM_7;

	if (!range)
		return false;
	info->type = ROCR_POINTER_RESERVED;
	info->agentBaseAddress = is_7 ? NULL : range->base;
	info->hostBaseAddress = is_7 ? range->base : NULL;
	info->sizeInBytes = range->size;
	info->agentOwner.handle = is_7 ? 0 : CPU_AGENT;
	if (is_7 && mapping) {
		info->type = ROCR_POINTER_VMEM;
		info->agentBaseAddress = (void *)ptr;
		info->hostBaseAddress = (void *)ptr;
		info->sizeInBytes = mapping->size;
		info->agentOwner.handle = GPU_AGENT + mapping->device;
	}
	return true;
}

hsa_status_t hsa_amd_vmem_address_reserve(void **ptr, size_t size,
					  uint64_t address, uint64_t flags)
{
	struct block *block;

	STARTED_WITH_VMEM();
	if (!size || size % PAGE || address || flags)
		return BAD_ARGUMENT("a bad size, an address or flags");
	block = injected_failure() ? NULL :
				     block_new(BLOCK_RESERVATION, size, 0, 0);
	if (!block)
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	block->context = block;
	*ptr = block->base;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_address_free(void *ptr, size_t size)
{
	struct block *block;

	STARTED_WITH_VMEM();
	block = reservation_of(ptr, size);
	if (!block || block->size != size ||
	    block_overlap(1u << BLOCK_MAPPING, ptr, size))
		return BAD_ARGUMENT("not a whole, empty reservation");
	block_free(block);
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_handle_create(hsa_amd_memory_pool_t pool, size_t size,
					hsa_amd_memory_type_t type,
					uint64_t flags,
					hsa_amd_vmem_alloc_handle_t *handle)
{
	STARTED_WITH_VMEM();
	(void)type;
	if (!is_gpu(owner_of(pool)) || !size || size % PAGE || flags)
		return BAD_ARGUMENT("a bad pool, size or flags");
	return handle_new(injected_failure() ? NULL : memory_new(size, false),
			  device_of(owner_of(pool)), -1, handle);
}

hsa_status_t hsa_amd_vmem_handle_release(hsa_amd_vmem_alloc_handle_t handle)
{
	STARTED_WITH_VMEM();
	if (!handle_of(handle))
		return BAD_ARGUMENT("a bad handle");
	handle_put(handle_of(handle));
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_export_shareable_handle(
	int *fd, hsa_amd_vmem_alloc_handle_t name, uint64_t flags)
{
	struct handle *handle;

	STARTED_WITH_VMEM();
	handle = handle_of(name);
	if (!handle || flags)
		return BAD_ARGUMENT("a bad handle, or flags");
	if (handle->fd >= 0)
		return HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS;
	*fd = dmabuf_export(handle->memory, handle->device);
	return *fd < 0 ? HSA_STATUS_ERROR_OUT_OF_RESOURCES : HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_import_shareable_handle(
	int fd, hsa_amd_vmem_alloc_handle_t *handle)
{
	struct memory *memory;
	unsigned int device;

	STARTED_WITH_VMEM();
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	memory = dmabuf_import(fd, &device);
	if (!memory)
		return HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS;
	return handle_new(memory, device, fd, handle);
}

/* No agent has access at first, not even the owner [VMemoryHandleMap]. */
hsa_status_t hsa_amd_vmem_map(void *ptr, size_t size, size_t offset,
			      hsa_amd_vmem_alloc_handle_t name, uint64_t flags)
{
	struct handle *handle;
	struct block *block;

	STARTED_WITH_VMEM();
	handle = handle_of(name);
	if (!handle || offset || flags || size > handle->memory->size ||
	    !reservation_of(ptr, size) ||
	    block_overlap(1u << BLOCK_MAPPING, ptr, size))
		return BAD_ARGUMENT("not a free, reserved range that it fills");
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	block = block_at(BLOCK_MAPPING, ptr, size);
	handle->refs++;
	handle->memory->refs++;
	block_back(block, handle->memory, 0, handle->device);
	block->owner = handle;
	block->access = 0;
	return HSA_STATUS_SUCCESS;
}

/* 6.4 takes one mapping at a time [VMemoryHandleUnmap]. */
hsa_status_t hsa_amd_vmem_unmap(void *ptr, size_t size)
{
	struct handle *handle;
	struct block *block;

	STARTED_WITH_VMEM();
	block = block_starting(BLOCK_MAPPING, ptr);
	if (!block || block->size != size)
		return BAD_ARGUMENT("not a whole mapping");
	handle = block->owner;
	if (!block_free(block))
		return HSA_STATUS_ERROR;
	handle_put(handle);
	return HSA_STATUS_SUCCESS;
}

static hsa_status_t grant(struct block *block,
			  const hsa_amd_memory_access_desc_t *desc)
{
	const struct handle *handle = block->owner;
	unsigned int device = device_of(desc->agent_handle);

	/* 7 imports the file only now, by its number [MappedHandleAllowedAgent]. */
	if (fake_gpu.version == FAKE_ROCM_7 && handle->fd >= 0 &&
	    inode_of(handle->fd) != handle->inode)
		return BAD_ARGUMENT("the imported descriptor was closed");
	if (!is_gpu(desc->agent_handle) ||
	    (fake_gpu.no_peer_access && device != block->device))
		return BAD_ARGUMENT("the agent is no peer of the owner");
	block->access |= 1u << device;
	block->read_only = desc->permissions == HSA_ACCESS_PERMISSION_RO;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_set_access(void *ptr, size_t size,
				     const hsa_amd_memory_access_desc_t *descs,
				     size_t count)
{
	hsa_status_t status = HSA_STATUS_SUCCESS;
	struct block *block;

	STARTED_WITH_VMEM();
	if (injected_failure())
		return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
	for (size_t at = 0; at < size; at += block->size) {
		block = block_starting(BLOCK_MAPPING, (char *)ptr + at);
		if (!block || !count)
			return BAD_ARGUMENT("not whole mappings, or no agents");
		for (size_t i = 0; i < count && !status; i++)
			status = grant(block, &descs[i]);
	}
	return status;
}

/* The byte after a mapping counts as its own [VMemoryGetAccess]. */
hsa_status_t hsa_amd_vmem_get_access(void *ptr, hsa_access_permission_t *access,
				     hsa_agent_t agent)
{
	const struct block *block;

	STARTED_WITH_VMEM();
	*access = 0;
	block = block_overlap(1u << BLOCK_MAPPING, ptr, 1) ?:
			block_overlap(1u << BLOCK_MAPPING, (char *)ptr - 1, 1);
	if (!block)
		return HSA_STATUS_ERROR_INVALID_ALLOCATION;
	if (!is_gpu(agent))
		return HSA_STATUS_ERROR_INVALID_AGENT;
	if (block->access & 1u << device_of(agent))
		*access = block->read_only ? HSA_ACCESS_PERMISSION_RO :
					     HSA_ACCESS_PERMISSION_RW;
	return HSA_STATUS_SUCCESS;
}

/* It takes only the start of a mapping [VMemoryRetainAllocHandle]. */
hsa_status_t
hsa_amd_vmem_retain_alloc_handle(hsa_amd_vmem_alloc_handle_t *handle, void *ptr)
{
	const struct block *block;

	STARTED_WITH_VMEM();
	block = block_starting(BLOCK_MAPPING, ptr);
	if (!block)
		return HSA_STATUS_ERROR_INVALID_ALLOCATION;
	((struct handle *)block->owner)->refs++;
	handle->handle = (uintptr_t)block->owner;
	return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_vmem_get_alloc_properties_from_handle(
	hsa_amd_vmem_alloc_handle_t name, hsa_amd_memory_pool_t *pool,
	hsa_amd_memory_type_t *type)
{
	const struct handle *handle;

	STARTED_WITH_VMEM();
	handle = handle_of(name);
	if (!handle)
		return BAD_ARGUMENT("a bad handle");
	/* An import is given any of its GPU's pools [VMemoryImportShareableHandle]. */
	pool->handle = (GPU_AGENT + handle->device) * POOLS +
		       (handle->fd < 0 ? POOL_COARSE : POOL_FINE);
	*type = MEMORY_TYPE_PINNED;
	return HSA_STATUS_SUCCESS;
}
