/* SPDX-License-Identifier: MIT */
/* The ROCr runtime, as the parts of its backend share it. */
#ifndef SHIM_HMEM_BACKEND_ROCR_H
#define SHIM_HMEM_BACKEND_ROCR_H

#include "hmem/file.h"
#include "hmem/backend/rocr/api.h"
#include "hmem/backend/rocr/hip.h"

/* clang-format off */
#define ROCR_FUNCTIONS(each) \
	each(hsa_init) \
	each(hsa_shut_down) \
	each(hsa_status_string) \
	each(hsa_system_get_info) \
	each(hsa_iterate_agents) \
	each(hsa_agent_get_info) \
	each(hsa_signal_create) \
	each(hsa_signal_destroy) \
	each(hsa_signal_load_scacquire) \
	each(hsa_signal_store_screlease) \
	each(hsa_amd_agent_iterate_memory_pools) \
	each(hsa_amd_agent_memory_pool_get_info) \
	each(hsa_amd_agents_allow_access) \
	each(hsa_amd_memory_pool_get_info) \
	each(hsa_amd_memory_pool_allocate) \
	each(hsa_amd_memory_pool_free) \
	each(hsa_amd_memory_async_copy) \
	each(hsa_amd_memory_fill) \
	each(hsa_amd_memory_lock) \
	each(hsa_amd_memory_unlock) \
	each(hsa_amd_pointer_info) \
	each(hsa_amd_interop_map_buffer) \
	each(hsa_amd_interop_unmap_buffer) \
	each(hsa_amd_register_deallocation_callback) \
	each(hsa_amd_deregister_deallocation_callback)

/* The first two came with ROCm 5.6, and the others with 6.0. */
#define ROCR_LATER_FUNCTIONS(each) \
	each(hsa_amd_portable_export_dmabuf) \
	each(hsa_amd_portable_close_dmabuf) \
	each(hsa_amd_vmem_address_reserve) \
	each(hsa_amd_vmem_address_free) \
	each(hsa_amd_vmem_import_shareable_handle) \
	each(hsa_amd_vmem_retain_alloc_handle) \
	each(hsa_amd_vmem_get_alloc_properties_from_handle) \
	each(hsa_amd_vmem_handle_release) \
	each(hsa_amd_vmem_map) \
	each(hsa_amd_vmem_unmap) \
	each(hsa_amd_vmem_set_access) \
	each(hsa_amd_vmem_get_access)

#define HIP_FUNCTIONS(each) \
	each(hipGetDevice) \
	each(hipSetDevice) \
	each(hipGetStreamDeviceId) \
	each(hipStreamIsCapturing) \
	each(hipThreadExchangeStreamCaptureMode) \
	each(hipEventCreateWithFlags) \
	each(hipEventDestroy) \
	each(hipEventRecord) \
	each(hipEventQuery) \
	each(hipExtMallocWithFlags) \
	each(hipFree) \
	each(hipStreamWaitValue64)
/* clang-format on */

struct hip {
	HIP_FUNCTIONS(LIBRARY_POINTER)
};

struct rocr {
	ROCR_FUNCTIONS(LIBRARY_POINTER)
	ROCR_LATER_FUNCTIONS(LIBRARY_POINTER)
	struct hip hip;
	atomic_bool has_hip;

	struct hmem_backend *backend;
	/* On the list of contexts that are told of frees. */
	struct list node;
	/* Both the runtime and the kernel have virtual memory. */
	bool has_vmem;
	/* The host memory that was locked through this context. */
	pthread_rwlock_t pins_lock;
	struct range_tree pins;
	hsa_agent_t cpu;
	hsa_agent_t agents[HMEM_DEVICES_MAX];
	/* The handle is 0 for a device that cannot allocate. */
	hsa_amd_memory_pool_t pools[HMEM_DEVICES_MAX];
};

/* rocr.c */

int rocr_check(const struct rocr *rocr, hsa_status_t status, const char *call);

#define rocr_call(rocr, name, ...) \
	rocr_check(rocr, (rocr)->name(__VA_ARGS__), #name)

/* Returns the number of devices for an agent that is none of them. */
uint32_t rocr_device_of(const struct rocr *rocr, hsa_agent_t agent);
/* Lists @device's agent, then those that can reach its memory. */
uint32_t rocr_peers(const struct rocr *rocr, uint32_t device,
		    hsa_agent_t peers[HMEM_DEVICES_MAX]);

/* copy.c */

/*
 * Where @device sees a range that ROCr allocated, imported or locked, or -EXDEV.
 * Access is never granted here: that would take it from the agents that the
 * program named.
 */
int rocr_address_for(const struct rocr *rocr, uint32_t device, const void *ptr,
		     size_t len, void **address);

#define ROCR_WINDOW 64

/* A batch, of which each running piece has a signal that is made on first use. */
struct rocr_event {
	const struct hmem_pieces *pieces;
	size_t started;
	int error;
	/* A mask of the signals in use. */
	uint64_t running;
	hsa_signal_t signals[ROCR_WINDOW];
};

void rocr_event_free(struct hmem_backend *backend, uint32_t device,
		     void *event);
int rocr_copy(struct hmem_backend *backend, uint32_t device,
	      const struct hmem_pieces *pieces, void *event, bool *running);
int rocr_poll(struct hmem_backend *backend, uint32_t device, void *event);
int rocr_host_register(struct hmem_backend *backend, void *ptr, size_t len);
void rocr_host_unregister(struct hmem_backend *backend, void *ptr);

/* stream.c */

extern const struct hmem_stream_ops rocr_stream_ops;

/* vmem.c */

/* Whether @device may read, or also @write, all of a range of virtual memory. */
bool rocr_vmem_reaches(const struct rocr *rocr, uint32_t device,
		       const void *ptr, size_t len, bool write);
int rocr_vmem_identify(const struct rocr *rocr,
		       const hsa_amd_pointer_info_t *about, const void *ptr,
		       size_t len, struct shim_mem_info *info);
/* Maps all @size bytes of @region->fd, which must stay open. */
int rocr_vmem_import(const struct rocr *rocr, struct hmem_region *region,
		     size_t size);
void rocr_vmem_release(const struct rocr *rocr, struct hmem_region *region);

/* ids.c */

/* Start and stop giving ids to allocations, and hearing of their frees. */
void rocr_ids_join(struct rocr *rocr);
void rocr_ids_leave(struct rocr *rocr);

/* Gives -ENOENT, with no message, if the allocation is gone. */
int rocr_id_of(struct rocr *rocr, void *base, size_t size, uint64_t *id);

#endif
