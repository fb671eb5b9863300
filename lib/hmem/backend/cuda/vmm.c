// SPDX-License-Identifier: MIT
/*
 * CUDA: memory from cuMemCreate(). One mapping travels as its descriptor, and
 * several as a bundle of theirs, which the importer maps side by side again.
 */
#include <string.h>

#include "hmem/bundle.h"
#include "hmem/backend/cuda/driver.h"

/* Reserved addresses that are being filled from their start. */
struct reservation {
	struct cuda *cuda;
	CUdeviceptr base;
	size_t size;
	size_t mapped;
};

static int reserve(struct reservation *range, struct cuda *cuda, size_t size)
{
	*range = (struct reservation){ .cuda = cuda, .size = size };
	return cuda_call(cuda, cuMemAddressReserve, &range->base, size, 0, 0,
			 0);
}

static void unreserve(const struct reservation *range)
{
	if (range->mapped)
		range->cuda->cuMemUnmap(range->base, range->mapped);
	range->cuda->cuMemAddressFree(range->base, range->size);
}

/* Consumes @handle: the mapping alone keeps the memory. */
static int append(struct reservation *range,
		  CUmemGenericAllocationHandle handle, size_t size)
{
	int err = cuda_call(range->cuda, cuMemMap, range->base + range->mapped,
			    size, 0, handle, 0);

	range->cuda->cuMemRelease(handle);
	if (!err)
		range->mapped += size;
	return err;
}

static CUresult allow(const struct reservation *range, uint32_t device,
		      const struct hmem_region *region)
{
	const CUmemAccessDesc access = {
		.location = cuda_location(range->cuda, device),
		.flags = region->info.flags & SHIM_MEM_READ_ONLY ?
				 CU_MEM_ACCESS_FLAGS_PROT_READ :
				 CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
	};

	return range->cuda->cuMemSetAccess(range->base, range->size, &access,
					   1);
}

/* Grants access to the mapped @range, or undoes it if @err is set. */
static int finish(struct hmem_backend *backend, const struct reservation *range,
		  int err, struct hmem_region *region)
{
	if (!err && range->mapped != range->size)
		err = fail(EPROTO, "the exporter's mappings fall short");
	err = err   ?:
		      cuda_check(range->cuda,
				 allow(range, region->info.device, region),
				 "cuMemSetAccess");
	if (err) {
		unreserve(range);
		return err;
	}
	/* A device that is no peer of this one copies through the host. */
	for (uint32_t peer = 0; peer < backend->device_count; peer++)
		if (peer != region->info.device)
			allow(range, peer, region);

	region->info.flags |= SHIM_MEM_VMM;
	cuda_place(range->cuda, region, range->base, range->size);
	return 0;
}

int cuda_vmm_alloc(struct hmem_backend *backend, struct hmem_region *region)
{
	struct cuda *cuda = backend->state;
	uint32_t device = region->info.device;
	CUmemAllocationProp properties = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = CUDA_FD_TYPE,
		.location = cuda_location(cuda, device),
		.allocFlags.gpuDirectRDMACapable = cuda_has(
			cuda, device,
			CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED),
	};
	CUmemGenericAllocationHandle handle;
	struct reservation range;
	size_t size;
	int err;

	err = cuda_call(cuda, cuMemGetAllocationGranularity, &size, &properties,
			CU_MEM_ALLOC_GRANULARITY_MINIMUM);
	if (err)
		return err;
	size = align_up(region->info.size ?: 1, size);
	err = cuda_call(cuda, cuMemCreate, &handle, size, &properties, 0);
	if (err)
		return err;
	err = reserve(&range, cuda, size);
	if (err) {
		cuda->cuMemRelease(handle);
		return err;
	}
	return finish(backend, &range, append(&range, handle, size), region);
}

void cuda_vmm_release(struct cuda *cuda, struct hmem_region *region)
{
	unreserve(&(struct reservation){ cuda, region->range.start,
					 region->range.len,
					 region->range.len });
}

/* Returns a tracked descriptor. */
static int export_mapping(struct cuda *cuda, CUdeviceptr address)
{
	CUmemGenericAllocationHandle handle;
	int err, fd;

	err = cuda_call(cuda, cuMemRetainAllocationHandle, &handle,
			cuda_pointer(address));
	if (err)
		return err;
	err = cuda_call(cuda, cuMemExportToShareableHandle, &fd, handle,
			CUDA_FD_TYPE, 0);
	cuda->cuMemRelease(handle);
	return err ?: cuda_take_fd(fd);
}

static int export_mappings(struct cuda *cuda, const struct shim_mem_info *info)
{
	CUdeviceptr at = cuda_address(info->base), end = at + info->size, base;
	struct bundle bundle;
	size_t size = 0;
	int err = bundle_open(&bundle);

	if (err)
		return err;
	for (; at < end && !err; at += size) {
		int fd =
			cuda_call(cuda, cuMemGetAddressRange, &base, &size, at) ?:
				export_mapping(cuda, at);

		err = fd < 0 ? fd : bundle_add(&bundle, fd, size);
	}
	return bundle_close(&bundle, err);
}

int cuda_vmm_export(struct cuda *cuda, const struct hmem_span *span,
		    struct hmem_backing *backing)
{
	const bool joined = hmem_is_joined(&span->info);
	int fd = joined ? export_mappings(cuda, &span->info) :
			  export_mapping(cuda, cuda_address(span->info.base));
	struct cuda_blob blob;

	if (fd < 0)
		return fd;
	memset(&blob, 0, sizeof(blob));
	blob.size = span->region ? span->region->range.len : span->info.size;
	blob.form = CUDA_MAPPINGS;
	backing->fd = fd;
	backing->wire.blob_len = joined ? sizeof(blob) : sizeof(blob.size);
	memcpy(backing->wire.blob, &blob, backing->wire.blob_len);
	return 0;
}

/* The driver refuses to map more than there is. */
static int import_mapping(void *data, int fd, uint64_t size)
{
	struct reservation *range = data;
	CUmemGenericAllocationHandle handle;

	if (size > range->size - range->mapped)
		return fail(EPROTO, "the exporter's mappings are too large");
	return cuda_call(range->cuda, cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)fd, CUDA_FD_TYPE) ?:
		       append(range, handle, size);
}

int cuda_vmm_import(struct hmem_backend *backend, const struct cuda_blob *blob,
		    int fd, struct hmem_region *region)
{
	struct reservation range;
	int err = reserve(&range, backend->state, blob->size);

	if (err)
		return err;
	err = blob->form == CUDA_MAPPINGS ?
		      bundle_for_each(fd, import_mapping, &range) :
		      import_mapping(&range, fd, blob->size);
	return finish(backend, &range, err, region);
}
