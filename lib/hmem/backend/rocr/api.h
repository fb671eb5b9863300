/* SPDX-License-Identifier: MIT */
/* ROCr's interface, with what older headers lack. A runtime may lack it too. */
#ifndef SHIM_HMEM_BACKEND_ROCR_API_H
#define SHIM_HMEM_BACKEND_ROCR_API_H

#include <hsa/hsa_ext_amd.h>

#define ROCR_SYSTEM_INFO_HAS_VMEM ((hsa_system_info_t)0x205)
#define ROCR_POINTER_RESERVED ((hsa_amd_pointer_type_t)5)
#define ROCR_POINTER_VMEM ((hsa_amd_pointer_type_t)6)

#if HSA_AMD_INTERFACE_VERSION_MAJOR == 1 && HSA_AMD_INTERFACE_VERSION_MINOR < 4
hsa_status_t hsa_amd_portable_export_dmabuf(const void *ptr, size_t size,
					    int *fd, uint64_t *offset);
hsa_status_t hsa_amd_portable_close_dmabuf(int fd);

typedef struct {
	uint64_t handle;
} hsa_amd_vmem_alloc_handle_t;

typedef enum {
	MEMORY_TYPE_NONE,
	MEMORY_TYPE_PINNED
} hsa_amd_memory_type_t;

typedef struct {
	hsa_access_permission_t permissions;
	hsa_agent_t agent_handle;
} hsa_amd_memory_access_desc_t;

hsa_status_t hsa_amd_vmem_address_reserve(void **ptr, size_t size,
					  uint64_t address, uint64_t flags);
hsa_status_t hsa_amd_vmem_address_free(void *ptr, size_t size);
hsa_status_t hsa_amd_vmem_handle_create(hsa_amd_memory_pool_t pool, size_t size,
					hsa_amd_memory_type_t type,
					uint64_t flags,
					hsa_amd_vmem_alloc_handle_t *handle);
hsa_status_t hsa_amd_vmem_handle_release(hsa_amd_vmem_alloc_handle_t handle);
hsa_status_t hsa_amd_vmem_map(void *ptr, size_t size, size_t offset,
			      hsa_amd_vmem_alloc_handle_t handle,
			      uint64_t flags);
hsa_status_t hsa_amd_vmem_unmap(void *ptr, size_t size);
hsa_status_t hsa_amd_vmem_set_access(void *ptr, size_t size,
				     const hsa_amd_memory_access_desc_t *descs,
				     size_t count);
hsa_status_t hsa_amd_vmem_get_access(void *ptr, hsa_access_permission_t *access,
				     hsa_agent_t agent);
hsa_status_t hsa_amd_vmem_export_shareable_handle(
	int *fd, hsa_amd_vmem_alloc_handle_t handle, uint64_t flags);
hsa_status_t hsa_amd_vmem_import_shareable_handle(
	int fd, hsa_amd_vmem_alloc_handle_t *handle);
hsa_status_t hsa_amd_vmem_retain_alloc_handle(
	hsa_amd_vmem_alloc_handle_t *handle, void *ptr);
hsa_status_t hsa_amd_vmem_get_alloc_properties_from_handle(
	hsa_amd_vmem_alloc_handle_t handle, hsa_amd_memory_pool_t *pool,
	hsa_amd_memory_type_t *type);
#endif

#endif
