// SPDX-License-Identifier: MIT
/*
 * CUDA: allocating and sharing. Memory from cuMemAlloc() travels as a legacy
 * IPC handle, and that of a stream-ordered pool as the pool's descriptor with a
 * handle of its place there. For the rest, see vmm.c.
 */
#include <string.h>

#include "hmem/backend/cuda/driver.h"

_Static_assert(sizeof(struct cuda_blob) <= HMEM_VENDOR_BLOB_MAX,
	       "the IPC handle does not fit");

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
		cuda_place(cuda, region, base, size);
	return err;
}

static int cuda_alloc(struct hmem_backend *backend, struct hmem_region *region)
{
	struct cuda *cuda = backend->state;
	struct cuda_scope scope;
	int err = cuda_enter(backend, region->info.device, &scope);

	if (err)
		return err;
	stdio_reserve();
	err = region->info.flags & SHIM_MEM_VMM ?
		      cuda_vmm_alloc(backend, region) :
		      plain_alloc(cuda, region);
	stdio_release();
	cuda_leave(cuda, &scope);
	return err;
}

static void pool_release(struct cuda *cuda, CUdeviceptr base)
{
	CUmemoryPool pool = cuda_pool_of(cuda, cuda_pointer(base));

	cuda->cuMemFree(base);
	cuda->cuMemPoolDestroy(pool);
}

static void cuda_release(struct hmem_backend *backend,
			 struct hmem_region *region)
{
	CUdeviceptr base = region->range.start;
	struct cuda *cuda = backend->state;
	struct cuda_scope scope;

	/* After a reset, the address may be that of other memory. */
	if (cuda_check_region(backend, region, false) ||
	    cuda_enter(backend, region->info.device, &scope))
		return;
	if (region->info.flags & SHIM_MEM_VMM)
		cuda_vmm_release(cuda, region);
	else if (region->info.flags & SHIM_MEM_POOL)
		pool_release(cuda, base);
	else if (region->imported)
		cuda->cuIpcCloseMemHandle(base);
	else
		cuda->cuMemFree(base);
	cuda_leave(cuda, &scope);
}

static int pool_export(struct cuda *cuda, const void *base,
		       struct cuda_blob *blob, struct hmem_backing *backing)
{
	int fd, err = cuda_call(cuda, cuMemPoolExportToShareableHandle, &fd,
				cuda_pool_of(cuda, base), CUDA_FD_TYPE, 0);

	fd = err ?: cuda_take_fd(fd);
	if (fd < 0)
		return fd;
	backing->fd = fd;
	blob->form = CUDA_POOLED;
	return cuda_call(cuda, cuMemPoolExportPointer, &blob->pooled,
			 cuda_address(base));
}

static int export(struct cuda *cuda, const struct hmem_span *span,
		  struct hmem_backing *backing)
{
	struct cuda_blob blob;
	int err;

	if (span->info.flags & SHIM_MEM_VMM)
		return cuda_vmm_export(cuda, span, backing);
	memset(&blob, 0, sizeof(blob));
	if (span->info.flags & SHIM_MEM_POOL)
		err = pool_export(cuda, span->info.base, &blob, backing);
	else
		err = cuda_call(cuda, cuIpcGetMemHandle, &blob.legacy,
				cuda_address(span->info.base));
	memcpy(backing->wire.blob, &blob, sizeof(blob));
	return err;
}

static int cuda_get_backing(struct hmem_backend *backend,
			    const struct hmem_span *span,
			    struct hmem_backing *backing)
{
	struct cuda_scope scope;
	int err = cuda_enter_owner(backend, span->info.device, span->ptr,
				   &scope);

	if (err)
		return err;
	stdio_reserve();
	err = export(backend->state, span, backing);
	stdio_release();
	cuda_leave(backend->state, &scope);
	return err;
}

/* A driver may report the whole block that a small allocation was cut from. */
static int place_import(struct cuda *cuda, CUdeviceptr opened,
			struct hmem_region *region)
{
	CUdeviceptr base;
	size_t size;
	int err = cuda_call(cuda, cuMemGetAddressRange, &base, &size, opened);

	if (err)
		return err;
	region->info.flags |= SHIM_MEM_LEGACY_IPC;
	cuda_place(cuda, region, opened,
		   min_u64(base + size - opened, region->info.size ?: 1));
	return 0;
}

static int fail_stale(void)
{
	return fail(
		ESTALE,
		"%s: the memory was freed, or its exporter is gone or in another container; SHIM_MEM_VMM memory outlives both",
		shim_last_error());
}

static int legacy_import(struct cuda *cuda, const struct cuda_blob *blob,
			 struct hmem_region *region)
{
	CUdeviceptr opened;
	int err = cuda_call(cuda, cuIpcOpenMemHandle, &opened, blob->legacy,
			    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);

	if (err == -EINVAL)
		return fail_stale();
	if (err == -EADDRINUSE)
		return fail(
			EADDRINUSE,
			"an import of freed CUDA memory is in the way of its successor; release it");
	if (err)
		return err;
	/* Each open of a handle gives the one mapping, which is writable. */
	region->info.flags &= ~SHIM_MEM_READ_ONLY;
	err = place_import(cuda, opened, region);
	if (err)
		cuda->cuIpcCloseMemHandle(opened);
	return err;
}

/* Each import has the pool to itself, so that its addresses are its own. */
static int pool_import(struct cuda *cuda, struct cuda_blob *blob, int fd,
		       struct hmem_region *region)
{
	const CUmemAccessDesc access = {
		.location = cuda_location(cuda, region->info.device),
		.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
	};
	CUdeviceptr opened;
	CUmemoryPool pool;
	int err = cuda_call(cuda, cuMemPoolImportFromShareableHandle, &pool,
			    (void *)(intptr_t)fd, CUDA_FD_TYPE, 0);

	if (err)
		return err;
	err = cuda_call(cuda, cuMemPoolSetAccess, pool, &access, 1);
	if (err)
		goto destroy_pool;
	err = cuda_call(cuda, cuMemPoolImportPointer, &opened, pool,
			&blob->pooled);
	if (err) {
		err = err == -EINVAL ? fail_stale() : err;
		goto destroy_pool;
	}
	region->info.flags |= SHIM_MEM_POOL;
	err = place_import(cuda, opened, region);
	if (!err)
		return 0;
	cuda->cuMemFree(opened);
destroy_pool:
	cuda->cuMemPoolDestroy(pool);
	return err;
}

static int import_on(struct hmem_backend *backend, uint32_t device,
		     const struct hmem_backing *backing,
		     struct hmem_region *region)
{
	const bool one_mapping = backing->wire.blob_len == sizeof(uint64_t);
	struct cuda *cuda = backend->state;
	struct cuda_blob blob = { 0 };
	struct cuda_scope scope;
	int err;

	memcpy(&blob, backing->wire.blob,
	       min_u64(backing->wire.blob_len, sizeof(blob)));
	if (blob.form > CUDA_MAPPINGS)
		return fail(
			EPROTO,
			"the CUDA memory has a form that libshim " SHIM_VERSION
			" does not know");
	if ((one_mapping || blob.form != CUDA_LEGACY) && backing->fd < 0)
		return fail(EBADF, "CUDA memory came without its descriptor");
	err = cuda_enter(backend, device, &scope);
	if (err)
		return err;
	region->info.device = device;
	stdio_reserve();
	if (one_mapping || blob.form == CUDA_MAPPINGS)
		err = cuda_vmm_import(backend, &blob, backing->fd, region);
	else if (blob.form == CUDA_POOLED)
		err = pool_import(cuda, &blob, backing->fd, region);
	else
		err = legacy_import(cuda, &blob, region);
	stdio_release();
	cuda_leave(cuda, &scope);
	return err;
}

/*
 * An import that is opened on the program's own device is accessible to its
 * kernels, and needs no context on the exporter's device. That can fail, since a
 * device has a limited number of peers.
 */
static int cuda_attach(struct hmem_backend *backend,
		       const struct hmem_backing *backing,
		       struct hmem_region *region)
{
	const uint32_t theirs = region->info.device;
	const uint32_t ours = cuda_device_in_use(backend, theirs);

	if (ours != theirs && cuda_is_peer(backend, ours, theirs)) {
		int err = import_on(backend, ours, backing, region);

		if (err != -EIO && err != -EOPNOTSUPP)
			return err;
	}
	return import_on(backend, theirs, backing, region);
}

static int cuda_get_dmabuf(struct hmem_backend *backend,
			   const struct hmem_span *span, uint64_t *offset)
{
	struct cuda *cuda = backend->state;
	struct cuda_scope scope;
	int err, fd;

	if (!cuda->cuMemGetHandleForAddressRange ||
	    !cuda_has(cuda, span->info.device,
		      CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
		return fail(
			EOPNOTSUPP,
			"CUDA device %u exports no dma-bufs; that takes CUDA 11.7, NVIDIA's open kernel modules and a GPU with GPUDirect RDMA",
			span->info.device);
	err = cuda_enter_owner(backend, span->info.device, span->ptr, &scope);
	if (err)
		return err;
	*offset = (uintptr_t)span->ptr % hmem_page_size();
	stdio_reserve();
	err = cuda_call(cuda, cuMemGetHandleForAddressRange, &fd,
			cuda_address(span->ptr) - *offset,
			hmem_padded(*offset + span->len),
			CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	stdio_release();
	cuda_leave(cuda, &scope);
	return err ?: cuda_take_fd(fd);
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
