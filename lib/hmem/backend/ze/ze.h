/* SPDX-License-Identifier: MIT */
/* Level Zero, as the parts of its backend share it. */
#ifndef SHIM_HMEM_BACKEND_ZE_H
#define SHIM_HMEM_BACKEND_ZE_H

#include "hmem/file.h"
#include "hmem/backend/ze/api.h"

/* Copies on different lists overlap. */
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
	each(zeCommandListDestroy) \
	each(zeCommandListAppendMemoryCopy) \
	each(zeEventPoolCreate) \
	each(zeEventPoolDestroy) \
	each(zeEventCreate) \
	each(zeEventDestroy) \
	each(zeEventHostReset) \
	each(zeEventQueryStatus)
/* clang-format on */

struct ze_device {
	ze_device_handle_t handle;
	/* It compresses the allocations that do not ask otherwise. */
	bool compresses;
	/* A command list is for one thread at a time. Each is made on first use. */
	pthread_mutex_t lock;
	ze_command_list_handle_t lists[ZE_LISTS];
	unsigned int next_list;
};

/* What an import does with the descriptor that it is given. */
enum ze_import_style {
	ZE_IMPORT_UNKNOWN,
	ZE_IMPORT_CLOSES,
	ZE_IMPORT_KEEPS,
};

struct ze {
	ZE_FUNCTIONS(LIBRARY_POINTER)
	/* Older loaders lack these, and their headers too. */
	ze_result_t (*zeInitDrivers)(uint32_t *count,
				     ze_driver_handle_t *drivers,
				     struct ze_driver_types *types);
	ze_result_t (*zesDriverGet)(uint32_t *count, void *drivers);
	ze_result_t (*zelLoaderGetVersions)(size_t *count, void *versions);

	ze_context_handle_t context;
	_Atomic enum ze_import_style import_style;
	struct ze_device devices[HMEM_DEVICES_MAX];
};

/* ze.c */

int ze_check(ze_result_t result, const char *call);

#define ze_call(ze, name, ...) ze_check((ze)->name(__VA_ARGS__), #name)

/* Whether the range lies in one reservation of virtual memory. */
bool ze_is_reserved(const struct ze *ze, const void *ptr, size_t len);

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
