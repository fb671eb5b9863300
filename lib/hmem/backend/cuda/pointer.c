// SPDX-License-Identifier: MIT
/*
 * CUDA: what a pointer is, and making it safe to use.
 *
 * cudaMemcpy() and cudaMemset() may return before their bytes land, and neither
 * our streams, nor a NIC, nor another process waits for them. SYNC_MEMOPS makes
 * them wait, so memory gets it before its first use.
 */
#include "hmem/backend/cuda/driver.h"

uint64_t cuda_attribute(struct cuda *cuda, const void *ptr,
			CUpointer_attribute name)
{
	/* This fits any attribute, since CUDA's machines are little-endian. */
	uint64_t value = 0;
	void *place = &value;

	cuda->cuPointerGetAttributes(1, &name, &place, cuda_address(ptr));
	return value;
}

/* VMM and pool memory belong to no context, and cannot take the attribute. */
static bool set_sync_memops(struct cuda *cuda, const struct shim_mem_info *info)
{
	const unsigned int on = 1;

	return !(info->flags & (SHIM_MEM_VMM | SHIM_MEM_POOL)) &&
	       !cuda->cuPointerSetAttribute(&on,
					    CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
					    cuda_address(info->base));
}

void cuda_place(struct cuda *cuda, struct hmem_region *region, CUdeviceptr base,
		size_t len)
{
	hmem_region_place(region, cuda_pointer(base), len);
	region->driver_id = cuda_buffer_id(cuda, region->info.base);
	set_sync_memops(cuda, &region->info);
}

/* Synchronous copies run on the legacy stream, or on one that it waits for. */
static int await_legacy_stream(struct cuda *cuda)
{
	CUstreamCaptureStatus status;

	/* Using it would break a blocking stream's capture. */
	if (cuda->cuStreamIsCapturing(CU_STREAM_LEGACY, &status) ==
	    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
		return 0;
	return cuda_call(cuda, cuStreamSynchronize, CU_STREAM_LEGACY);
}

/*
 * Sets SYNC_MEMOPS on the current context. An old driver needs a wait each time.
 */
static int sync_context(struct cuda *cuda)
{
	/* No thread may see the flag until the wait that follows it is over. */
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	unsigned int flags;
	int err = 0;

	pthread_mutex_lock(&lock);
	/* The program's context may be one that a reset has ended. */
	if (!cuda->cuCtxGetFlags(&flags) && !(flags & CU_CTX_SYNC_MEMOPS)) {
		if (cuda->cuCtxSetFlags)
			cuda->cuCtxSetFlags(flags | CU_CTX_SYNC_MEMOPS);
		err = await_legacy_stream(cuda);
	}
	pthread_mutex_unlock(&lock);
	return err;
}

static int sync_with_program(struct hmem_backend *backend,
			     const struct shim_mem_info *info)
{
	struct cuda *cuda = backend->state;
	CUcontext callers = NULL, owner = NULL;
	struct cuda_scope scope;
	bool set;
	int err;

	cuda->cuCtxGetCurrent(&callers);
	err = cuda_enter_owner(backend, info->device, info->base, &scope);
	if (err)
		return err;
	cuda->cuCtxGetCurrent(&owner);
	set = set_sync_memops(cuda, info);
	err = set ? await_legacy_stream(cuda) : sync_context(cuda);
	cuda_leave(cuda, &scope);
	if (err || !callers || callers == owner)
		return err;

	/* The program may have copied from another device's context. */
	cuda_relax(cuda, &scope);
	if (!set)
		err = sync_context(cuda);
	else
		await_legacy_stream(cuda);
	cuda_leave(cuda, &scope);
	return err;
}

/* cuda.h does not give the width of some of these. */
struct attributes {
	uint64_t type, managed, ordinal, id, base, size, legacy, handle_types,
		pool, sync_memops, context;
};

static CUresult get_attributes(struct cuda *cuda, CUdeviceptr address,
			       struct attributes *is)
{
	CUpointer_attribute names[] = {
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
		CU_POINTER_ATTRIBUTE_IS_MANAGED,
		CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
		CU_POINTER_ATTRIBUTE_BUFFER_ID,
		CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
		CU_POINTER_ATTRIBUTE_RANGE_SIZE,
		CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
		CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES,
		CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
		CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
		CU_POINTER_ATTRIBUTE_CONTEXT,
	};
	void *values[] = { &is->type,	     &is->managed,	&is->ordinal,
			   &is->id,	     &is->base,		&is->size,
			   &is->legacy,	     &is->handle_types, &is->pool,
			   &is->sync_memops, &is->context };

	*is = (struct attributes){ 0 };
	return cuda->cuPointerGetAttributes(ARRAY_SIZE(names), names, values,
					    address);
}

static void join(struct cuda *cuda, struct shim_mem_info *info,
		 CUdeviceptr mapping, size_t size)
{
	struct attributes is;

	if (get_attributes(cuda, mapping, &is) || is.ordinal != info->device ||
	    !(is.handle_types & CUDA_FD_TYPE))
		info->flags &= ~SHIM_MEM_SHAREABLE;
	info->id = hmem_joined_id(info->id, is.id);
	info->size += size;
}

/* Narrows @info from a reservation of addresses to the range's mappings. */
static int find_mappings(struct hmem_backend *backend, const void *ptr,
			 size_t len, struct shim_mem_info *info)
{
	const CUdeviceptr limit = cuda_address(info->base) + info->size;
	struct cuda *cuda = backend->state;
	struct cuda_scope scope;
	CUdeviceptr base, end;
	size_t size;
	int err = cuda_enter(backend, info->device, &scope);

	if (err)
		return err;
	err = cuda_call(cuda, cuMemGetAddressRange, &base, &size,
			cuda_address(ptr));
	if (!err) {
		info->base = cuda_pointer(base);
		info->size = size;
		for (end = base + size;
		     end - cuda_address(ptr) < len && end < limit &&
		     !cuda->cuMemGetAddressRange(&base, &size, end);
		     end += size)
			join(cuda, info, end, size);
	}
	cuda_leave(cuda, &scope);
	return err;
}

static uint32_t flags_of(const struct attributes *is)
{
	const bool by_fd = is->handle_types & CUDA_FD_TYPE;

	if (is->managed)
		return SHIM_MEM_MANAGED;
	if (is->pool)
		return SHIM_MEM_POOL |
		       (by_fd ? SHIM_MEM_LEGACY_IPC | SHIM_MEM_SHAREABLE : 0);
	if (is->legacy)
		return SHIM_MEM_LEGACY_IPC | SHIM_MEM_SHAREABLE;
	/* Such as a module's variable, or an IPC handle that the program opened. */
	if (is->context && !by_fd)
		return 0;
	return SHIM_MEM_VMM | (by_fd ? SHIM_MEM_SHAREABLE : 0);
}

int cuda_identify(struct hmem_backend *backend, const void *ptr, size_t len,
		  bool wait, struct shim_mem_info *info)
{
	struct cuda *cuda = backend->state;
	struct attributes is;
	CUresult result = get_attributes(cuda, cuda_address(ptr), &is);
	int err;

	switch (result) {
	case CUDA_SUCCESS:
		break;
	case CUDA_ERROR_NOT_INITIALIZED:
	case CUDA_ERROR_DEINITIALIZED:
	case CUDA_ERROR_STUB_LIBRARY:
	case CUDA_ERROR_NO_DEVICE:
	case CUDA_ERROR_INVALID_CONTEXT:
	case CUDA_ERROR_INVALID_VALUE:
		return -ENOENT;
	default:
		/* A driver that never started owns nothing. */
		return backend->started ? cuda_check(cuda, result,
						     "cuPointerGetAttributes") :
					  -ENOENT;
	}
	if (is.type != CU_MEMORYTYPE_DEVICE && !is.managed)
		return -ENOENT;

	info->base = cuda_pointer(is.base);
	info->size = is.size;
	info->id = is.id;
	info->flags = flags_of(&is);
	/* Managed memory may be on no device in particular. */
	info->device = is.managed && (int)is.ordinal < 0 ? 0 : is.ordinal;

	err = hmem_vendor_start(backend);
	if (err || info->device >= backend->device_count)
		return err;
	if (info->flags & (SHIM_MEM_VMM | SHIM_MEM_POOL))
		err = find_mappings(backend, ptr, len, info);
	if (!err && wait && !is.sync_memops)
		err = sync_with_program(backend, info);
	return err;
}

int cuda_check_region(struct hmem_backend *backend,
		      const struct hmem_region *region, bool wait)
{
	CUpointer_attribute names[] = { CU_POINTER_ATTRIBUTE_BUFFER_ID,
					CU_POINTER_ATTRIBUTE_SYNC_MEMOPS };
	struct cuda *cuda = backend->state;
	uint64_t id = 0, sync_memops = 0;
	void *values[] = { &id, &sync_memops };

	cuda->cuPointerGetAttributes(ARRAY_SIZE(names), names, values,
				     region->range.start);
	if (id != region->driver_id)
		return -ESTALE;
	/* The program cannot copy to memory whose address it does not know. */
	if (!wait || sync_memops || region->internal)
		return 0;
	return sync_with_program(backend, &region->info);
}
