// SPDX-License-Identifier: MIT
/*
 * ROCr. An allocation travels as its dma-buf. ROCr's own IPC handles need AMD's
 * out-of-tree kernel driver, or else are no more than a PID and an address.
 */
#include "hmem/backend/rocr/rocr.h"

#include <stdlib.h>
#include <string.h>

#include "base/pci.h"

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

int rocr_check(const struct rocr *rocr, hsa_status_t status, const char *call)
{
	const char *text = NULL;

	if (likely(status == HSA_STATUS_SUCCESS))
		return 0;
	rocr->hsa_status_string(status, &text);
	return fail(errno_of(status), "%s failed with %#x: %s", call, status,
		    text ?: "an unknown error");
}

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
			uint8_t uuid[HMEM_UUID_SIZE], uint64_t *pci)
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
	/* The low bits of a partition's function count the partitions. */
	*pci = pci_address(name.domain, name.function >> 8,
			   name.function >> 3 & 0x1f, 0);
}

static hsa_status_t consider_agent(hsa_agent_t agent, void *data)
{
	struct rocr *rocr = data;
	struct hmem_backend *backend = rocr->backend;
	hsa_device_type_t type;
	hsa_status_t status;

	status = rocr->hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
	if (!status && type == HSA_DEVICE_TYPE_CPU && !rocr->cpu.handle)
		rocr->cpu = agent;
	if (status || type != HSA_DEVICE_TYPE_GPU ||
	    backend->device_count == HMEM_DEVICES_MAX)
		return status;
	rocr->hsa_amd_agent_iterate_memory_pools(agent, consider_pool, rocr);
	name_device(rocr, agent, backend->uuids[backend->device_count],
		    &backend->pci[backend->device_count]);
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
	hsa_status_t status;
	int err;

	stdio_reserve();
	status = rocr->hsa_init();
	stdio_release();
	if (status)
		return no_device();
	rocr->backend = backend;
	backend->device_count = 0;
	err = rocr_call(rocr, hsa_iterate_agents, consider_agent, rocr);
	if (err || !backend->device_count) {
		rocr->hsa_shut_down();
		return err ?: no_device();
	}
	/* A runtime without these calls does not know the attribute. */
	rocr->hsa_system_get_info(ROCR_SYSTEM_INFO_HAS_VMEM, &rocr->has_vmem);
	pthread_rwlock_init(&rocr->pins_lock, NULL);
	rocr_ids_join(rocr);
	return 0;
}

static void rocr_stop(struct hmem_backend *backend)
{
	struct rocr *rocr = backend->state;

	rocr_ids_leave(rocr);
	pthread_rwlock_destroy(&rocr->pins_lock);
	rocr->hsa_shut_down();
}

uint32_t rocr_device_of(const struct rocr *rocr, hsa_agent_t agent)
{
	uint32_t device = 0;

	while (device < rocr->backend->device_count &&
	       rocr->agents[device].handle != agent.handle)
		device++;
	return device;
}

static bool reaches(const struct rocr *rocr, uint32_t device, uint32_t other)
{
	hsa_amd_memory_pool_access_t access;

	return rocr->pools[other].handle &&
	       !rocr->hsa_amd_agent_memory_pool_get_info(
		       rocr->agents[device], rocr->pools[other],
		       HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS, &access) &&
	       access != HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED;
}

static bool rocr_is_peer(struct hmem_backend *backend, uint32_t device,
			 uint32_t other)
{
	return reaches(backend->state, device, other);
}

uint32_t rocr_peers(const struct rocr *rocr, uint32_t device,
		    hsa_agent_t peers[HMEM_DEVICES_MAX])
{
	uint32_t count = 1;

	peers[0] = rocr->agents[device];
	for (uint32_t i = 0; i < rocr->backend->device_count; i++)
		if (i != device && reaches(rocr, i, device))
			peers[count++] = rocr->agents[i];
	return count;
}

/* The program may have mapped its import for any GPU, and may not see the owner. */
static int identify_import(const struct rocr *rocr, struct shim_mem_info *info)
{
	const uint32_t owner = info->device,
		       count = rocr->backend->device_count;
	void *address;
	int err = -EXDEV;

	for (uint32_t i = 0; i < count && err == -EXDEV; i++) {
		info->device = (owner + i) % count;
		err = rocr_address_for(rocr, info->device, info->base, 1,
				       &address);
	}
	return err == -EXDEV ? -ENOENT : err;
}

static int rocr_identify(struct hmem_backend *backend, const void *ptr,
			 size_t len, bool wait, struct shim_mem_info *info)
{
	hsa_amd_pointer_info_t about = { .size = sizeof(about) };
	struct rocr *rocr = backend->state;
	hsa_status_t status;
	int err;

	(void)wait;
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

	if (about.type == ROCR_POINTER_RESERVED ||
	    about.type == ROCR_POINTER_VMEM)
		return rocr_vmem_identify(rocr, &about, ptr, len, info);

	info->base = about.agentBaseAddress;
	info->size = about.sizeInBytes;
	info->device = rocr_device_of(rocr, about.agentOwner);
	/* ROCr reports no free of the program's imports, so they get no id. */
	if (about.type != HSA_EXT_POINTER_TYPE_HSA)
		return identify_import(rocr, info);
	/* What a CPU owns is host memory. */
	if (info->device == backend->device_count)
		return -ENOENT;
	info->flags = SHIM_MEM_SHAREABLE;
	return rocr_id_of(rocr, info->base, info->size, &info->id);
}

static int rocr_alloc(struct hmem_backend *backend, struct hmem_region *region)
{
	/*
	 * Once a single block is freed, ROCr fills it with the program's small
	 * allocations, even while others have it mapped. So take at least two.
	 */
	size_t size =
		align_up(max_u64(region->info.size, HMEM_DEVICE_BLOCK + 1),
			 HMEM_DEVICE_BLOCK);
	struct rocr *rocr = backend->state;
	hsa_amd_memory_pool_t pool = rocr->pools[region->info.device];
	hsa_agent_t peers[HMEM_DEVICES_MAX];
	uint32_t count;
	void *base;
	int err;

	if (!pool.handle)
		return fail(ENODEV, "ROCr device %u has no memory of its own",
			    region->info.device);
	err = rocr_call(rocr, hsa_amd_memory_pool_allocate, pool, size, 0,
			&base);
	if (err)
		return err;
	/* Devices that get no access copy through the host. */
	count = rocr_peers(rocr, region->info.device, peers);
	if (count > 1)
		rocr->hsa_amd_agents_allow_access(count, peers, NULL, base);
	hmem_region_place(region, base, size);
	return 0;
}

static void rocr_release(struct hmem_backend *backend,
			 struct hmem_region *region)
{
	struct rocr *rocr = backend->state;

	if (!region->imported)
		rocr->hsa_amd_memory_pool_free(region->info.base);
	else if (rocr->has_vmem)
		rocr_vmem_release(rocr, region);
	else
		rocr->hsa_amd_interop_unmap_buffer(region->info.base);
}

static int rocr_get_dmabuf(struct hmem_backend *backend,
			   const struct hmem_span *span, uint64_t *offset)
{
	struct rocr *rocr = backend->state;
	hsa_status_t status = HSA_STATUS_ERROR;
	int fd, copy;

	/* ROCr crashes when it is asked to export an import. */
	if (span->region && span->region->imported) {
		*offset = (uintptr_t)span->ptr - (uintptr_t)span->info.base;
		return hmem_dup(span->region->fd);
	}
	if (!(span->info.flags & SHIM_MEM_SHAREABLE))
		return fail(
			EOPNOTSUPP,
			"ROCr has no dma-buf for imported or virtual memory; use shim_mem_alloc()");

	if (rocr->hsa_amd_portable_export_dmabuf) {
		stdio_reserve();
		status = rocr->hsa_amd_portable_export_dmabuf(span->ptr,
							      span->len ?: 1,
							      &fd, offset);
		stdio_release();
	}
	if (status == HSA_STATUS_ERROR)
		return fail(
			EOPNOTSUPP,
			"this ROCr or amdgpu exports no dma-bufs; send the memory, or upgrade to ROCm 5.6 and Linux 6.4");
	if (status)
		return rocr_check(rocr, status,
				  "hsa_amd_portable_export_dmabuf");
	copy = hmem_dup(fd);
	rocr->hsa_amd_portable_close_dmabuf(fd);
	return copy;
}

static int rocr_get_backing(struct hmem_backend *backend,
			    const struct hmem_span *span,
			    struct hmem_backing *backing)
{
	int fd = rocr_get_dmabuf(backend, span, &backing->wire.offset);
	enum shim_mem_kind kind;

	if (fd < 0)
		return fd;
	backing->fd = fd;
	backing->module_ok = true;
	/* A small allocation shares its dma-buf with its neighbours. */
	return backing->own ?
		       0 :
		       hmem_file_inspect(fd, false, &kind, &backing->wire.size);
}

/* The interop calls cannot map read-only. */
static int interop_import(struct rocr *rocr, struct hmem_region *region)
{
	hsa_agent_t peers[HMEM_DEVICES_MAX];
	uint32_t count = rocr_peers(rocr, region->info.device, peers);
	size_t size;
	void *base;
	int err = rocr_call(rocr, hsa_amd_interop_map_buffer, count, peers,
			    region->fd, 0, &size, &base, NULL, NULL);

	if (!err)
		hmem_region_place(region, base, size);
	return err;
}

static int rocr_attach(struct hmem_backend *backend,
		       const struct hmem_backing *backing,
		       struct hmem_region *region)
{
	struct rocr *rocr = backend->state;
	enum shim_mem_kind kind;
	uint64_t size;
	int err;

	if (backing->fd < 0)
		return fail(EBADF, "ROCr memory came without its descriptor");
	err = hmem_file_inspect(backing->fd, false, &kind, &size);
	if (err)
		return err;
	region->fd = hmem_dup(backing->fd);
	if (region->fd < 0)
		return region->fd;
	/*
	 * Newer runtimes go on listing an interop buffer after its unmap, and then
	 * misreport the program's later allocations at that address.
	 */
	return rocr->has_vmem ? rocr_vmem_import(rocr, region, size) :
				interop_import(rocr, region);
}

#define ROCR_SYMBOL(name) LIBRARY_SYMBOL(struct rocr, name, false)
#define ROCR_LATER_SYMBOL(name) LIBRARY_SYMBOL(struct rocr, name, true)

/* clang-format off */
static const struct library_symbol rocr_symbols[] = {
	ROCR_FUNCTIONS(ROCR_SYMBOL)
	ROCR_LATER_FUNCTIONS(ROCR_LATER_SYMBOL)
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
	.is_peer = rocr_is_peer,
	.event_size = sizeof(struct rocr_event),
	.event_free = rocr_event_free,
	.copy = rocr_copy,
	.poll = rocr_poll,
	.streams = &rocr_stream_ops,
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
