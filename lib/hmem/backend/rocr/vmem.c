// SPDX-License-Identifier: MIT
/*
 * ROCr's virtual memory: the program's, as from hipMemMap(), and our imports.
 *
 * ROCr says who may access an address, but not where its mapping starts, and it
 * announces no unmap. So the program's is copied and sent, but has no id.
 */
#include "hmem/backend/rocr/rocr.h"

/* Allocators map in multiples of this. A smaller hole may go unnoticed. */
#define STEP HMEM_DEVICE_BLOCK

static hsa_access_permission_t access_at(const struct rocr *rocr,
					 uint32_t device, uintptr_t address)
{
	hsa_access_permission_t access = 0;

	/* ROCr takes the first byte after a mapping for part of it. */
	rocr->hsa_amd_vmem_get_access((void *)(address | 1), &access,
				      rocr->agents[device]);
	return access;
}

/* How much of a range that is not empty has the access, from its start. */
static size_t extent(const struct rocr *rocr, uint32_t device, uintptr_t start,
		     size_t len, hsa_access_permission_t wanted)
{
	size_t done = 0;

	while (done < len) {
		size_t next = min_u64(len, done + STEP - (start + done) % STEP);

		if (wanted & ~access_at(rocr, device, start + next - 1))
			break;
		done = next;
	}
	return done;
}

bool rocr_vmem_reaches(const struct rocr *rocr, uint32_t device,
		       const void *ptr, size_t len, bool write)
{
	return extent(rocr, device, (uintptr_t)ptr, len,
		      write ? HSA_ACCESS_PERMISSION_WO :
			      HSA_ACCESS_PERMISSION_RO) == len;
}

static hsa_status_t match_pool(hsa_amd_memory_pool_t pool, void *wanted)
{
	return pool.handle == ((hsa_amd_memory_pool_t *)wanted)->handle ?
		       HSA_STATUS_INFO_BREAK :
		       HSA_STATUS_SUCCESS;
}

/* Before ROCm 7, only the start of a mapping leads to its owner. */
static uint32_t owner_of(const struct rocr *rocr,
			 const hsa_amd_pointer_info_t *about, uintptr_t address)
{
	char *base = about->agentBaseAddress;
	size_t at = align_down(address - (uintptr_t)base, STEP);
	hsa_amd_memory_pool_t pool = { 0 };
	hsa_amd_vmem_alloc_handle_t handle;
	hsa_amd_memory_type_t type;
	uint32_t device = 0;

	if (about->type == ROCR_POINTER_VMEM)
		return rocr_device_of(rocr, about->agentOwner);
	while (rocr->hsa_amd_vmem_retain_alloc_handle(&handle, base + at)) {
		if (!at)
			return rocr->backend->device_count;
		at -= STEP;
	}
	rocr->hsa_amd_vmem_get_alloc_properties_from_handle(handle, &pool,
							    &type);
	rocr->hsa_amd_vmem_handle_release(handle);
	while (device < rocr->backend->device_count &&
	       rocr->hsa_amd_agent_iterate_memory_pools(rocr->agents[device],
							match_pool, &pool) !=
		       HSA_STATUS_INFO_BREAK)
		device++;
	return device;
}

int rocr_vmem_identify(const struct rocr *rocr,
		       const hsa_amd_pointer_info_t *about, const void *ptr,
		       size_t len, struct shim_mem_info *info)
{
	const uintptr_t address = (uintptr_t)ptr;
	uint64_t readers = 0;

	for (uint32_t i = 0; rocr->has_vmem && i < rocr->backend->device_count;
	     i++)
		if (access_at(rocr, i, address) & HSA_ACCESS_PERMISSION_RO)
			readers |= UINT64_C(1) << i;
	/* HIP's managed memory is such a reservation, and the CPU can use it. */
	if (!readers)
		return -ENOENT;

	info->device = __builtin_ctzll(readers);
	if (readers & (readers - 1)) {
		uint32_t owner = owner_of(rocr, about, address);

		if (owner < HMEM_DEVICES_MAX && readers >> owner & 1)
			info->device = owner;
	}
	info->flags = SHIM_MEM_VMM;
	if (access_at(rocr, info->device, address) == HSA_ACCESS_PERMISSION_RO)
		info->flags |= SHIM_MEM_READ_ONLY;
	info->base = (void *)ptr;
	info->size = extent(rocr, info->device, address, len ?: 1,
			    info->flags & SHIM_MEM_READ_ONLY ?
				    HSA_ACCESS_PERMISSION_RO :
				    HSA_ACCESS_PERMISSION_RW);
	return 0;
}

static int grant(const struct rocr *rocr, const struct shim_mem_info *info,
		 void *base, size_t size)
{
	hsa_amd_memory_access_desc_t desc = {
		.permissions = info->flags & SHIM_MEM_READ_ONLY ?
				       HSA_ACCESS_PERMISSION_RO :
				       HSA_ACCESS_PERMISSION_RW,
		.agent_handle = rocr->agents[info->device],
	};
	hsa_agent_t peers[HMEM_DEVICES_MAX];
	uint32_t count = rocr_peers(rocr, info->device, peers);
	int err = rocr_call(rocr, hsa_amd_vmem_set_access, base, size, &desc,
			    1);

	/* Devices that get no access copy through the host. */
	for (uint32_t i = 1; !err && i < count; i++) {
		desc.agent_handle = peers[i];
		rocr->hsa_amd_vmem_set_access(base, size, &desc, 1);
	}
	return err;
}

int rocr_vmem_import(const struct rocr *rocr, struct hmem_region *region,
		     size_t size)
{
	hsa_amd_vmem_alloc_handle_t handle;
	void *base;
	int err;

	err = rocr_call(rocr, hsa_amd_vmem_import_shareable_handle, region->fd,
			&handle);
	if (err)
		return err;
	err = rocr_call(rocr, hsa_amd_vmem_address_reserve, &base, size, 0, 0);
	if (err)
		goto release_handle;
	err = rocr_call(rocr, hsa_amd_vmem_map, base, size, 0, handle, 0);
	if (err)
		goto free_address;
	err = grant(rocr, &region->info, base, size);
	if (!err) {
		region->info.flags |= SHIM_MEM_VMM;
		hmem_region_place(region, base, size);
		goto release_handle;
	}

	rocr->hsa_amd_vmem_unmap(base, size);
free_address:
	rocr->hsa_amd_vmem_address_free(base, size);
release_handle:
	/* A mapping holds the memory by itself. */
	rocr->hsa_amd_vmem_handle_release(handle);
	return err;
}

void rocr_vmem_release(const struct rocr *rocr, struct hmem_region *region)
{
	rocr->hsa_amd_vmem_unmap(region->info.base, region->range.len);
	rocr->hsa_amd_vmem_address_free(region->info.base, region->range.len);
}
