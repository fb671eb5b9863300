/* SPDX-License-Identifier: MIT */
/* Level Zero, as the parts of its backend share it. */
#ifndef SHIM_HMEM_BACKEND_ZE_H
#define SHIM_HMEM_BACKEND_ZE_H

#include "hmem/file.h"
#include "hmem/backend/ze/api.h"

/* Copies on different lists or queues overlap. */
#define ZE_LISTS 2

/* clang-format off */
#define ZE_FUNCTIONS(each) \
	each(zeInit) \
	each(zeDriverGet) \
	each(zeDeviceGet) \
	each(zeDeviceGetSubDevices) \
	each(zeDeviceGetProperties) \
	each(zeDeviceCanAccessPeer) \
	each(zeContextCreate) \
	each(zeContextDestroy) \
	each(zeMemAllocDevice) \
	each(zeMemAllocShared) \
	each(zeMemFree) \
	each(zeMemGetAllocProperties) \
	each(zeMemGetAddressRange) \
	each(zeVirtualMemGetAccessAttribute) \
	each(zeCommandListCreateImmediate) \
	each(zeCommandListCreate) \
	each(zeCommandListReset) \
	each(zeCommandListClose) \
	each(zeCommandListDestroy) \
	each(zeCommandListAppendBarrier) \
	each(zeCommandListAppendMemoryFill) \
	each(zeCommandListAppendMemoryCopy) \
	each(zeCommandQueueCreate) \
	each(zeCommandQueueDestroy) \
	each(zeCommandQueueExecuteCommandLists) \
	each(zeFenceCreate) \
	each(zeFenceDestroy) \
	each(zeFenceReset) \
	each(zeFenceQueryStatus) \
	each(zeEventPoolCreate) \
	each(zeEventPoolDestroy) \
	each(zeEventCreate) \
	each(zeEventDestroy) \
	each(zeEventHostReset) \
	each(zeEventHostSignal) \
	each(zeEventQueryStatus)
/* clang-format on */

struct ze_device {
	ze_device_handle_t handle;
	/* It compresses the allocations that do not ask otherwise. */
	bool compresses;
	/* A list or queue is for one thread at a time. Each is made on first use. */
	pthread_mutex_t lock;
	ze_command_list_handle_t lists[ZE_LISTS];
	unsigned int next_list;
	ze_command_queue_handle_t queues[ZE_LISTS];
	unsigned int next_queue;
};

/* What an import does with the descriptor that it is given. */
enum ze_import_style {
	ZE_IMPORT_UNKNOWN,
	ZE_IMPORT_CLOSES,
	ZE_IMPORT_KEEPS,
};

struct ze {
	ZE_FUNCTIONS(LIBRARY_POINTER)
	/* NULL with a loader before version 1.3. */
	__typeof__(zeDevicePciGetPropertiesExt) *zeDevicePciGetPropertiesExt;
	/* Older loaders lack these, and their headers too. */
	ze_result_t (*zeInitDrivers)(uint32_t *count,
				     ze_driver_handle_t *drivers,
				     struct ze_driver_types *types);
	ze_result_t (*zesDriverGet)(uint32_t *count, void *drivers);
	ze_result_t (*zelLoaderGetVersions)(size_t *count, void *versions);
	ze_result_t (*zeCommandListIsImmediate)(ze_command_list_handle_t list,
						ze_bool_t *immediate);

	ze_context_handle_t context;
	/* The program's work has yet to signal one of its events. */
	bool context_in_use;
	_Atomic enum ze_import_style import_style;
	struct ze_device devices[HMEM_DEVICES_MAX];
};

/* ze.c */

/* Gives -EAGAIN, with no message, for "not ready". */
int ze_check(ze_result_t result, const char *call);

#define ze_call(ze, name, ...) ze_check((ze)->name(__VA_ARGS__), #name)

/* Whether the range lies in one reservation of virtual memory. */
bool ze_is_reserved(const struct ze *ze, const void *ptr, size_t len);

/* Whether the program or the library has started the driver. */
bool ze_in_use(const struct hmem_backend *backend);

/* copy.c */

struct ze_event {
	ze_event_pool_handle_t pool;
	ze_event_handle_t handle;
};

/* Each part is made on first use. A batch of @many pieces has the last three. */
struct ze_copy {
	bool many;
	struct ze_event event;
	ze_command_list_handle_t list;
	unsigned int queue;
	ze_fence_handle_t fence;
};

/* Makes the event, or resets it. */
int ze_event_prepare(const struct ze *ze, struct ze_event *event);
void ze_event_destroy(const struct ze *ze, struct ze_event *event);

bool ze_is_peer(struct hmem_backend *backend, uint32_t device, uint32_t other);
int ze_copy(struct hmem_backend *backend, uint32_t device,
	    const struct hmem_pieces *pieces, void *copy, bool *running);
int ze_poll(struct hmem_backend *backend, uint32_t device, void *copy);
void ze_copy_free(struct hmem_backend *backend, uint32_t device, void *copy);

/* stream.c */

extern const struct hmem_stream_ops ze_stream_ops;

/* memory.c */

int ze_alloc(struct hmem_backend *backend, struct hmem_region *region);
void ze_release(struct hmem_backend *backend, struct hmem_region *region);
int ze_get_backing(struct hmem_backend *backend, const struct hmem_span *span,
		   struct hmem_backing *backing);
int ze_attach(struct hmem_backend *backend, const struct hmem_backing *backing,
	      struct hmem_region *region);
int ze_get_dmabuf(struct hmem_backend *backend, const struct hmem_span *span,
		  uint64_t *offset);

#endif
