// SPDX-License-Identifier: MIT
/*
 * CUDA: allocating and sharing. Memory from cuMemAlloc() travels as a legacy
 * IPC handle. VMM memory travels as a descriptor, with its mapped size as blob.
 */
#include <string.h>

#include "hmem/cuda_driver.h"

#define VMM_HANDLE_TYPE CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

_Static_assert(sizeof(CUipcMemHandle) <= HMEM_VENDOR_BLOB_MAX,
	       "the IPC handle does not fit");

static CUresult vmm_allow(struct cuda *cuda, CUdeviceptr base, size_t size,
			  uint32_t device)
{
	const CUmemAccessDesc access = {
		.location = cuda_location(cuda, device),
		.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
	};

	return cuda->cuMemSetAccess(base, size, &access, 1);
}

/* Consumes @handle: the mapping alone keeps the memory. */
static int vmm_map(struct hmem_backend *backend,
		   CUmemGenericAllocationHandle handle, size_t size,
		   struct hmem_region *region)
{
	struct cuda *cuda = backend->state;
	CUdeviceptr base;
	int err;

	err = cuda_call(cuda, cuMemAddressReserve, &base, size, 0, 0, 0);
	if (err)
		goto release_handle;
	err = cuda_call(cuda, cuMemMap, base, size, 0, handle, 0);
	if (err)
		goto free_addresses;
	err = cuda_check(cuda, vmm_allow(cuda, base, size, region->info.device),
			 "cuMemSetAccess");
	if (err)
		goto unmap;
	/* A device that is no peer of this one copies through the host. */
	for (uint32_t peer = 0; peer < backend->device_count; peer++)
		if (peer != region->info.device)
			vmm_allow(cuda, base, size, peer);

	region->info.flags |= SHIM_MEM_VMM;
	hmem_region_place(region, cuda_pointer(base), size);
	goto release_handle;

unmap:
	cuda->cuMemUnmap(base, size);
free_addresses:
	cuda->cuMemAddressFree(base, size);
release_handle:
	cuda->cuMemRelease(handle);
	return err;
}

static int vmm_alloc(struct hmem_backend *backend, struct hmem_region *region)
{
	struct cuda *cuda = backend->state;
	uint32_t device = region->info.device;
	CUmemAllocationProp properties = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = VMM_HANDLE_TYPE,
		.location = cuda_location(cuda, device),
		.allocFlags.gpuDirectRDMACapable = cuda_has(
			cuda, device,
			CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED),
	};
	CUmemGenericAllocationHandle handle;
	size_t size;
	int err;

	err = cuda_call(cuda, cuMemGetAllocationGranularity, &size, &properties,
			CU_MEM_ALLOC_GRANULARITY_MINIMUM);
	if (err)
		return err;
	size = align_up(region->info.size ?: 1, size);
	return cuda_call(cuda, cuMemCreate, &handle, size, &properties, 0) ?:
		       vmm_map(backend, handle, size, region);
}

static int plain_alloc(struct cuda *cuda, struct hmem_region *region)
{
	size_t size = region->info.size ?: 1;
	CUdeviceptr base;
	int err;

	if (region->info.flags & SHIM_MEM_MANAGED) {
		err = cuda_call(cuda, cuMemAllocManaged, &base, size,
				CU_MEM_ATTACH_GLOBAL);
	} else {
		size = align_up(size, HMEM_DEVICE_BLOCK);
		err = cuda_call(cuda, cuMemAlloc, &base, size);
		region->info.flags |= SHIM_MEM_LEGACY_IPC;
	}
	if (!err)
		hmem_region_place(region, cuda_pointer(base), size);
	return err;
}

static int cuda_alloc(struct hmem_backend *backend, struct hmem_region *region)
{
	struct cuda *cuda = backend->state;
	int err = cuda_enter(cuda, region->info.device);

	if (err)
		return err;
	err = region->info.flags & SHIM_MEM_VMM ? vmm_alloc(backend, region) :
						  plain_alloc(cuda, region);
	cuda_leave(cuda);
	return err;
}

static void cuda_release(struct hmem_backend *backend,
			 struct hmem_region *region)
{
	CUdeviceptr base = region->range.start;
	struct cuda *cuda = backend->state;

	if (cuda_enter(cuda, region->info.device))
		return;
	if (region->info.flags & SHIM_MEM_VMM) {
		cuda->cuMemUnmap(base, region->range.len);
		cuda->cuMemAddressFree(base, region->range.len);
	} else if (region->imported) {
		cuda->cuIpcCloseMemHandle(base);
	} else {
		cuda->cuMemFree(base);
	}
	cuda_leave(cuda);
}

/* The program may have made the memory in a context of its own. */
static int enter_owner(struct cuda *cuda, const struct hmem_span *span)
{
	CUpointer_attribute name = CU_POINTER_ATTRIBUTE_CONTEXT;
	CUcontext owner = NULL;
	void *value = &owner;

	cuda->cuPointerGetAttributes(1, &name, &value, cuda_address(span->ptr));
	return owner ? cuda_call(cuda, cuCtxPushCurrent, owner) :
		       cuda_enter(cuda, span->info.device);
}

/* Swaps a descriptor that the driver made for a tracked, close-on-exec one. */
static int take_fd(int fd)
{
	int copy = hmem_dup(fd);

	close(fd);
	return copy;
}

static int vmm_export(struct cuda *cuda, const struct hmem_span *span,
		      struct hmem_backing *backing)
{
	uint64_t size = span->region ? span->region->range.len :
				       span->info.size;
	CUmemGenericAllocationHandle handle;
	int err, fd;

	err = cuda_call(cuda, cuMemRetainAllocationHandle, &handle,
			span->info.base);
	if (err)
		return err;
	err = cuda_call(cuda, cuMemExportToShareableHandle, &fd, handle,
			VMM_HANDLE_TYPE, 0);
	cuda->cuMemRelease(handle);
	fd = err ?: take_fd(fd);
	if (fd < 0)
		return fd;
	backing->fd = fd;
	memcpy(backing->wire.blob, &size, sizeof(size));
	backing->wire.blob_len = sizeof(size);
	return 0;
}

static int legacy_export(struct cuda *cuda, const struct hmem_span *span,
			 struct hmem_backing *backing)
{
	CUipcMemHandle handle = { { 0 } };
	int err = cuda_call(cuda, cuIpcGetMemHandle, &handle,
			    cuda_address(span->info.base));

	memcpy(backing->wire.blob, &handle, sizeof(handle));
	return err;
}

static int cuda_get_backing(struct hmem_backend *backend,
			    const struct hmem_span *span,
			    struct hmem_backing *backing)
{
	struct cuda *cuda = backend->state;
	int err = enter_owner(cuda, span);

	if (err)
		return err;
	err = span->info.flags & SHIM_MEM_VMM ?
		      vmm_export(cuda, span, backing) :
		      legacy_export(cuda, span, backing);
	cuda_leave(cuda);
	return err;
}

static int vmm_import(struct hmem_backend *backend,
		      const struct hmem_backing *backing,
		      struct hmem_region *region)
{
	struct cuda *cuda = backend->state;
	CUmemGenericAllocationHandle handle;
	uint64_t size;

	if (backing->fd < 0)
		return fail(EBADF,
			    "CUDA VMM memory came without its descriptor");
	/* The driver refuses to map more than there is. */
	memcpy(&size, backing->wire.blob, sizeof(size));
	return cuda_call(cuda, cuMemImportFromShareableHandle, &handle,
			 (void *)(intptr_t)backing->fd, VMM_HANDLE_TYPE) ?:
		       vmm_map(backend, handle, size, region);
}

static int legacy_import(struct cuda *cuda, const struct hmem_backing *backing,
			 struct hmem_region *region)
{
	CUdeviceptr opened, base;
	CUipcMemHandle handle;
	size_t size;
	int err;

	memcpy(&handle, backing->wire.blob, sizeof(handle));
	err = cuda_call(cuda, cuIpcOpenMemHandle, &opened, handle,
			CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
	if (err == -EINVAL)
		return fail(
			ESTALE,
			"%s: the memory was freed, or its exporter is gone or in another container; SHIM_MEM_VMM memory outlives both",
			shim_last_error());
	if (err == -EADDRINUSE)
		return fail(
			EADDRINUSE,
			"an import of freed CUDA memory is in the way of its successor; release it");
	if (err)
		return err;
	err = cuda_call(cuda, cuMemGetAddressRange, &base, &size, opened);
	if (err) {
		cuda->cuIpcCloseMemHandle(opened);
		return err;
	}
	region->info.flags |= SHIM_MEM_LEGACY_IPC;
	hmem_region_place(region, cuda_pointer(opened), base + size - opened);
	return 0;
}

static int cuda_attach(struct hmem_backend *backend,
		       const struct hmem_backing *backing,
		       struct hmem_region *region)
{
	struct cuda *cuda = backend->state;
	int err = cuda_enter(cuda, region->info.device);

	if (err)
		return err;
	err = backing->wire.blob_len == sizeof(uint64_t) ?
		      vmm_import(backend, backing, region) :
		      legacy_import(cuda, backing, region);
	cuda_leave(cuda);
	return err;
}

static int cuda_get_dmabuf(struct hmem_backend *backend,
			   const struct hmem_span *span, uint64_t *offset)
{
	struct cuda *cuda = backend->state;
	int err, fd;

	if (!cuda->cuMemGetHandleForAddressRange ||
	    !cuda_has(cuda, span->info.device,
		      CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
		return fail(
			EOPNOTSUPP,
			"CUDA device %u exports no dma-bufs; that takes CUDA 11.7, NVIDIA's open kernel modules and a GPU with GPUDirect RDMA",
			span->info.device);
	err = enter_owner(cuda, span);
	if (err)
		return err;
	*offset = (uintptr_t)span->ptr % hmem_page_size();
	err = cuda_call(cuda, cuMemGetHandleForAddressRange, &fd,
			cuda_address(span->ptr) - *offset,
			hmem_padded(*offset + span->len),
			CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	cuda_leave(cuda);
	return err ?: take_fd(fd);
}

const struct hmem_ops hmem_cuda_ops = {
	.alloc_flags = SHIM_MEM_VMM | SHIM_MEM_MANAGED,
	.describe = hmem_vendor_describe,
	.alloc = cuda_alloc,
	.release = cuda_release,
	.get_backing = cuda_get_backing,
	.attach = cuda_attach,
	.get_dmabuf = cuda_get_dmabuf,
	.vendor = &cuda_vendor_ops,
};
