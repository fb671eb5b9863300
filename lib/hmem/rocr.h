/* SPDX-License-Identifier: MIT */
/* The ROCr runtime, as the parts of its backend share it. */
#ifndef SHIM_HMEM_ROCR_H
#define SHIM_HMEM_ROCR_H

#include <hsa/hsa_ext_amd.h>

#include "hmem/file.h"

/* clang-format off */
#define ROCR_FUNCTIONS(each) \
	each(hsa_init) \
	each(hsa_shut_down) \
	each(hsa_status_string) \
	each(hsa_iterate_agents) \
	each(hsa_agent_get_info) \
	each(hsa_signal_create) \
	each(hsa_signal_destroy) \
	each(hsa_signal_load_scacquire) \
	each(hsa_signal_store_screlease) \
	each(hsa_amd_agent_iterate_memory_pools) \
	each(hsa_amd_agents_allow_access) \
	each(hsa_amd_memory_pool_get_info) \
	each(hsa_amd_memory_pool_allocate) \
	each(hsa_amd_memory_pool_free) \
	each(hsa_amd_memory_async_copy) \
	each(hsa_amd_memory_lock) \
	each(hsa_amd_memory_unlock) \
	each(hsa_amd_pointer_info) \
	each(hsa_amd_ipc_memory_create) \
	each(hsa_amd_ipc_memory_attach) \
	each(hsa_amd_ipc_memory_detach) \
	each(hsa_amd_register_deallocation_callback) \
	each(hsa_amd_deregister_deallocation_callback)
/* clang-format on */

struct rocr {
	ROCR_FUNCTIONS(LIBRARY_POINTER)
	/* Both are NULL before ROCm 5.6, whose headers lack them too. */
	hsa_status_t (*hsa_amd_portable_export_dmabuf)(const void *ptr,
						       size_t size, int *fd,
						       uint64_t *offset);
	hsa_status_t (*hsa_amd_portable_close_dmabuf)(int fd);

	struct hmem_backend *backend;
	/* Among those that are told of frees. */
	struct list node;
	hsa_agent_t agents[HMEM_DEVICES_MAX];
	/* The handle is 0 for a device that cannot allocate. */
	hsa_amd_memory_pool_t pools[HMEM_DEVICES_MAX];
};

/* Start and stop giving ids to allocations, and hearing of their frees. */
void rocr_ids_join(struct rocr *rocr);
void rocr_ids_leave(struct rocr *rocr);

/* Gives -ENOENT, with no message, if the allocation is gone. */
int rocr_id_of(struct rocr *rocr, void *base, size_t size, uint64_t *id);

#endif
