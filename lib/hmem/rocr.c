// SPDX-License-Identifier: MIT
/* ROCr. An allocation travels as an IPC handle, with its full size. */
#include "hmem/rocr.h"

#include <stdlib.h>
#include <string.h>

struct rocr_blob {
	hsa_amd_ipc_memory_t handle;
	uint64_t size;
};

_Static_assert(sizeof(struct rocr_blob) <= HMEM_VENDOR_BLOB_MAX,
	       "the IPC handle does not fit");

static int errno_of(hsa_status_t status)
{
	switch (status) {
	case HSA_STATUS_ERROR_OUT_OF_RESOURCES:
	case HSA_STATUS_ERROR_INVALID_ALLOCATION:
		return ENOMEM;
	case HSA_STATUS_ERROR_INVALID_ARGUMENT:
		return EINVAL;
	default:
		return EIO;
	}
}

static int rocr_check(const struct rocr *rocr, hsa_status_t status,
		      const char *call)
{
	const char *text = NULL;

	if (likely(status == HSA_STATUS_SUCCESS))
		return 0;
	rocr->hsa_status_string(status, &text);
	return fail(errno_of(status), "%s failed with %#x: %s", call, status,
		    text ?: "an unknown error");
}

#define rocr_call(rocr, name, ...) \
	rocr_check(rocr, (rocr)->name(__VA_ARGS__), #name)

static uint32_t pool_attribute(const struct rocr *rocr,
			       hsa_amd_memory_pool_t pool,
			       hsa_amd_memory_pool_info_t attribute)
{
	uint32_t value = 0;

	rocr->hsa_amd_memory_pool_get_info(pool, attribute, &value);
	return value;
}

static hsa_status_t consider_pool(hsa_amd_memory_pool_t pool, void *data)
{
	struct rocr *rocr = data;

	if (pool_attribute(rocr, pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT) !=
		    HSA_AMD_SEGMENT_GLOBAL ||
	    !pool_attribute(rocr, pool,
			    HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED) ||
	    !(pool_attribute(rocr, pool,
			     HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS) &
	      HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED))
		return HSA_STATUS_SUCCESS;
	rocr->pools[rocr->backend->device_count] = pool;
	return HSA_STATUS_INFO_BREAK;
}

/* Many GPUs have no UUID, and partitions share one, so use the PCI address too. */
static void name_device(const struct rocr *rocr, hsa_agent_t agent,
			uint8_t uuid[HMEM_UUID_SIZE])
{
	struct {
		uint64_t serial;
		uint32_t domain;
		uint32_t function;
	} name = { 0 };
	char text[64] = "";

	rocr->hsa_agent_get_info(agent, (int)HSA_AMD_AGENT_INFO_UUID, text);
	rocr->hsa_agent_get_info(agent, (int)HSA_AMD_AGENT_INFO_DOMAIN,
				 &name.domain);
	rocr->hsa_agent_get_info(agent, (int)HSA_AMD_AGENT_INFO_BDFID,
				 &name.function);
	name.serial = strtoull(text + strlen("GPU-"), NULL, 16);
	memcpy(uuid, &name, HMEM_UUID_SIZE);
}

static hsa_status_t consider_agent(hsa_agent_t agent, void *data)
{
	struct rocr *rocr = data;
	struct hmem_backend *backend = rocr->backend;
	hsa_device_type_t type;
	hsa_status_t status;

	status = rocr->hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
	if (status || type != HSA_DEVICE_TYPE_GPU ||
	    backend->device_count == HMEM_DEVICES_MAX)
		return status;
	rocr->hsa_amd_agent_iterate_memory_pools(agent, consider_pool, rocr);
	name_device(rocr, agent, backend->uuids[backend->device_count]);
	rocr->agents[backend->device_count++] = agent;
	return HSA_STATUS_SUCCESS;
}

static int no_device(void)
{
	return fail(
		ENODEV,
		"no device: ROCr found no GPU; load amdgpu, and check the access to /dev/kfd and /dev/dri/renderD*");
}

static int rocr_start(struct hmem_backend *backend)
{
	struct rocr *rocr = backend->state;
	int err;

	if (rocr->hsa_init())
		return no_device();
	rocr->backend = backend;
	backend->device_count = 0;
	err = rocr_call(rocr, hsa_iterate_agents, consider_agent, rocr);
	if (err || !backend->device_count) {
		rocr->hsa_shut_down();
		return err ?: no_device();
	}
	rocr_ids_join(rocr);
	return 0;
}

static void rocr_stop(struct hmem_backend *backend)
{
	struct rocr *rocr = backend->state;

	rocr_ids_leave(rocr);
	rocr->hsa_shut_down();
}

static int rocr_identify(struct hmem_backend *backend, const void *ptr,
			 size_t len, struct shim_mem_info *info)
{
	hsa_amd_pointer_info_t about = { .size = sizeof(about) };
	struct rocr *rocr = backend->state;
	hsa_status_t status;
	int err;

	(void)len;
	if (!ptr)
		return -ENOENT;
	status = rocr->hsa_amd_pointer_info(ptr, &about, NULL, NULL, NULL);
	if (status == HSA_STATUS_ERROR_NOT_INITIALIZED ||
	    (!status && (about.type == HSA_EXT_POINTER_TYPE_UNKNOWN ||
			 about.type == HSA_EXT_POINTER_TYPE_LOCKED)))
		return -ENOENT;
	err = rocr_check(rocr, status, "hsa_amd_pointer_info") ?:
		      hmem_vendor_start(backend);
	if (err)
		return err == -ENODEV ? -ENOENT : err;

	info->base = about.agentBaseAddress;
	info->size = about.sizeInBytes;
	for (info->device = 0; info->device < backend->device_count;
	     info->device++) {
		if (rocr->agents[info->device].handle !=
		    about.agentOwner.handle)
			continue;
		/* The program's own imports announce no free, so get no id. */
		if (about.type != HSA_EXT_POINTER_TYPE_HSA)
			return 0;
		info->flags = SHIM_MEM_SHAREABLE;
		return rocr_id_of(rocr, info->base, info->size, &info->id);
	}
	/* What a CPU owns is host memory. An import may name no owner. */
	info->device = 0;
	return about.type == HSA_EXT_POINTER_TYPE_HSA ? -ENOENT : 0;
}

static int rocr_alloc(struct hmem_backend *backend, struct hmem_region *region)
{
	size_t size = align_up(region->info.size ?: 1, HMEM_DEVICE_BLOCK);
	struct rocr *rocr = backend->state;
	hsa_amd_memory_pool_t pool = rocr->pools[region->info.device];
	void *base;
	int err;

	if (!pool.handle)
		return fail(ENODEV, "ROCr device %u has no memory of its own",
			    region->info.device);
	err = rocr_call(rocr, hsa_amd_memory_pool_allocate, pool, size, 0,
			&base);
	if (err)
		return err;
	/* Devices that are no peers copy through the host. */
	if (backend->device_count > 1)
		rocr->hsa_amd_agents_allow_access(backend->device_count,
						  rocr->agents, NULL, base);
	hmem_region_place(region, base, size);
	return 0;
}

static void rocr_release(struct hmem_backend *backend,
			 struct hmem_region *region)
{
	struct rocr *rocr = backend->state;

	if (region->imported)
		rocr->hsa_amd_ipc_memory_detach(region->info.base);
	else
		rocr->hsa_amd_memory_pool_free(region->info.base);
}

static int rocr_get_backing(struct hmem_backend *backend,
			    const struct hmem_span *span,
			    struct hmem_backing *backing)
{
	struct rocr_blob blob = {
		.size = span->region ? span->region->range.len :
				       span->info.size,
	};
	struct rocr *rocr = backend->state;
	int err = rocr_call(rocr, hsa_amd_ipc_memory_create, span->info.base,
			    blob.size, &blob.handle);

	memcpy(backing->wire.blob, &blob, sizeof(blob));
	return err;
}

static int rocr_attach(struct hmem_backend *backend,
		       const struct hmem_backing *backing,
		       struct hmem_region *region)
{
	hsa_amd_pointer_info_t about = { .size = sizeof(about) };
	struct rocr *rocr = backend->state;
	struct rocr_blob blob;
	void *base;
	int err;

	memcpy(&blob, backing->wire.blob, sizeof(blob));
	/* Map it for every device or, if some are no peers, for its own. */
	err = rocr_call(rocr, hsa_amd_ipc_memory_attach, &blob.handle,
			blob.size, 0, NULL, &base);
	if (err == -EINVAL && backend->device_count > 1)
		err = rocr_call(rocr, hsa_amd_ipc_memory_attach, &blob.handle,
				blob.size, 1,
				&rocr->agents[region->info.device], &base);
	if (err == -EINVAL)
		return fail(
			ESTALE,
			"ROCr refuses the IPC handle: the memory was freed, or its exporter is gone");
	if (err)
		return err;

	/* The size is the peer's word, which not every runtime checks. */
	err = rocr_call(rocr, hsa_amd_pointer_info, base, &about, NULL, NULL,
			NULL);
	if (!err && (!blob.size ||
		     !range_fits((char *)base - (char *)about.agentBaseAddress,
				 blob.size, about.sizeInBytes)))
		err = fail(EPROTO,
			   "the exporter misstated the allocation's size");
	if (err)
		rocr->hsa_amd_ipc_memory_detach(base);
	else
		hmem_region_place(region, base, blob.size);
	return err;
}

static int rocr_get_dmabuf(struct hmem_backend *backend,
			   const struct hmem_span *span, uint64_t *offset)
{
	struct rocr *rocr = backend->state;
	int err, fd, copy;

	if (!rocr->hsa_amd_portable_export_dmabuf ||
	    !rocr->hsa_amd_portable_close_dmabuf)
		return fail(
			EOPNOTSUPP,
			"this ROCr exports no dma-bufs; upgrade to ROCm 5.6 or later");
	err = rocr_call(rocr, hsa_amd_portable_export_dmabuf, span->ptr,
			span->len, &fd, offset);
	if (err)
		return err;
	copy = hmem_dup(fd);
	rocr->hsa_amd_portable_close_dmabuf(fd);
	return copy;
}

static hsa_signal_t signal_of(void *event)
{
	return (hsa_signal_t){ (uintptr_t)event };
}

static int rocr_event_new(struct hmem_backend *backend, uint32_t device,
			  void **event)
{
	struct rocr *rocr = backend->state;
	hsa_signal_t signal = { 0 };
	int err = rocr_call(rocr, hsa_signal_create, 0, 0, NULL, &signal);

	(void)device;
	*event = (void *)(uintptr_t)signal.handle;
	return err;
}

static void rocr_event_free(struct hmem_backend *backend, uint32_t device,
			    void *event)
{
	struct rocr *rocr = backend->state;

	(void)device;
	rocr->hsa_signal_destroy(signal_of(event));
}

/*
 * Where @device sees the range, or -EXDEV. Access is never granted here: that
 * would take it from the agents that the program named.
 */
static int address_for(const struct rocr *rocr, uint32_t device,
		       const struct hmem_end *end, size_t len, void **address)
{
	hsa_amd_pointer_info_t about = { .size = sizeof(about) };
	hsa_agent_t *agents = NULL;
	hsa_status_t status;
	uint32_t count = 0;
	uintptr_t offset;

	*address = end->ptr;
	if (end->kind == SHIM_MEM_ROCR && end->device == device)
		return 0;
	status = rocr->hsa_amd_pointer_info(end->ptr, &about, malloc, &count,
					    &agents);
	if (status)
		return status == HSA_STATUS_ERROR_OUT_OF_RESOURCES ?
			       fail_no_memory() :
			       -EXDEV;
	*address = NULL;
	offset = (uintptr_t)end->ptr -
		 (uintptr_t)(about.type == HSA_EXT_POINTER_TYPE_LOCKED ?
				     about.hostBaseAddress :
				     about.agentBaseAddress);
	if (about.type != HSA_EXT_POINTER_TYPE_UNKNOWN &&
	    range_fits(offset, len, about.sizeInBytes))
		while (count--)
			if (agents[count].handle == rocr->agents[device].handle)
				*address = (char *)about.agentBaseAddress +
					   offset;
	free(agents);
	return *address ? 0 : -EXDEV;
}

static int rocr_copy(struct hmem_backend *backend, uint32_t device,
		     const struct hmem_end *dst, const struct hmem_end *src,
		     size_t len, void *event)
{
	struct rocr *rocr = backend->state;
	void *to, *from;
	const int err = address_for(rocr, device, dst, len, &to) ?:
				address_for(rocr, device, src, len, &from);

	if (err)
		return err;
	rocr->hsa_signal_store_screlease(signal_of(event), 1);
	return rocr_call(rocr, hsa_amd_memory_async_copy, to,
			 rocr->agents[device], from, rocr->agents[device], len,
			 0, NULL, signal_of(event));
}

static int rocr_poll(struct hmem_backend *backend, uint32_t device, void *event)
{
	struct rocr *rocr = backend->state;
	hsa_signal_value_t value =
		rocr->hsa_signal_load_scacquire(signal_of(event));

	if (value < 0)
		return fail(EIO, "a copy on ROCr device %u failed", device);
	return value ? -EAGAIN : 0;
}

static int rocr_host_register(struct hmem_backend *backend, void *ptr,
			      size_t len)
{
	struct rocr *rocr = backend->state;
	void *address;

	return rocr_call(rocr, hsa_amd_memory_lock, ptr, len, NULL, 0,
			 &address);
}

static void rocr_host_unregister(struct hmem_backend *backend, void *ptr)
{
	struct rocr *rocr = backend->state;

	rocr->hsa_amd_memory_unlock(ptr);
}

#define ROCR_SYMBOL(name) LIBRARY_SYMBOL(struct rocr, name, false)

/* clang-format off */
static const struct library_symbol rocr_symbols[] = {
	ROCR_FUNCTIONS(ROCR_SYMBOL)
	LIBRARY_SYMBOL(struct rocr, hsa_amd_portable_export_dmabuf, true)
	LIBRARY_SYMBOL(struct rocr, hsa_amd_portable_close_dmabuf, true)
	{ 0 },
};
/* clang-format on */

static const struct hmem_vendor_ops rocr_vendor_ops = {
	.library = "libhsa-runtime64.so.1",
	.remedy = "install ROCm's runtime (libhsa-runtime64-1)",
	.symbols = rocr_symbols,
	.state_size = sizeof(struct rocr),
	.start = rocr_start,
	.stop = rocr_stop,
	.identify = rocr_identify,
	.event_new = rocr_event_new,
	.event_free = rocr_event_free,
	.copy = rocr_copy,
	.poll = rocr_poll,
	.host_register = rocr_host_register,
	.host_unregister = rocr_host_unregister,
};

const struct hmem_ops hmem_rocr_ops = {
	.describe = hmem_vendor_describe,
	.alloc = rocr_alloc,
	.release = rocr_release,
	.get_backing = rocr_get_backing,
	.attach = rocr_attach,
	.get_dmabuf = rocr_get_dmabuf,
	.vendor = &rocr_vendor_ops,
};
