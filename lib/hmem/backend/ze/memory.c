// SPDX-License-Identifier: MIT
/*
 * Level Zero's memory. An allocation travels as its dma-buf. The driver owns that
 * descriptor and closes it at the free, so only copies of it leave this file.
 */
#include <sys/stat.h>

#include "hmem/backend/ze/ze.h"

/* Intel's driver pools nothing larger. */
#define POOLED_MAX (2 * MIB)

static const ze_relaxed_allocation_limits_exp_desc_t any_size = {
	.stype = ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
	.flags = ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
};

/* A dma-buf does not tell its importer that its bytes are compressed. */
static const ze_memory_compression_hints_ext_desc_t uncompressed = {
	.stype = ZE_STRUCTURE_TYPE_MEMORY_COMPRESSION_HINTS_EXT_DESC,
	.pNext = &any_size,
	.flags = ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED,
};

/* This also keeps the allocation out of the driver's pools. */
static const ze_external_memory_export_desc_t exportable = {
	.stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC,
	.pNext = &uncompressed,
	.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
};

/*
 * All contexts' exportable allocations. The driver cannot be asked which they
 * are.
 */
static pthread_mutex_t exportables_lock = PTHREAD_MUTEX_INITIALIZER;
static struct range_tree exportables;

static int alloc_device(const struct ze *ze, uint32_t device, size_t size,
			const void *extension, void **base)
{
	const ze_device_mem_alloc_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
		.pNext = extension,
	};

	return ze_call(ze, zeMemAllocDevice, ze->context, &desc, size, 0,
		       ze->devices[device].handle, base);
}

static int alloc_shared(const struct ze *ze, uint32_t device, size_t size,
			void **base)
{
	const ze_device_mem_alloc_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
		.pNext = &any_size,
	};
	const ze_host_mem_alloc_desc_t host_desc = {
		.stype = ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
	};

	return ze_call(ze, zeMemAllocShared, ze->context, &desc, &host_desc,
		       size, 0, ze->devices[device].handle, base);
}

int ze_alloc(struct hmem_backend *backend, struct hmem_region *region)
{
	const size_t size = region->info.size ?: 1;
	const uint32_t device = region->info.device;
	struct ze *ze = backend->state;
	bool listed;
	void *base;
	int err;

	err = region->info.flags & SHIM_MEM_MANAGED ?
		      alloc_shared(ze, device, size, &base) :
		      alloc_device(ze, device, size, &exportable, &base);
	if (err)
		return err;
	hmem_region_place(region, base, size);

	pthread_mutex_lock(&exportables_lock);
	listed = range_insert(&exportables, &region->range);
	pthread_mutex_unlock(&exportables_lock);
	if (listed)
		return 0;
	ze->zeMemFree(ze->context, base);
	return fail_no_memory();
}

void ze_release(struct hmem_backend *backend, struct hmem_region *region)
{
	struct ze *ze = backend->state;

	pthread_mutex_lock(&exportables_lock);
	if (range_find(&exportables, region->range.start, 1) == &region->range)
		range_remove(&exportables, &region->range);
	pthread_mutex_unlock(&exportables_lock);
	ze->zeMemFree(ze->context, region->info.base);
}

static bool is_exportable(const void *base)
{
	bool found;

	pthread_mutex_lock(&exportables_lock);
	found = range_find(&exportables, (uintptr_t)base, 1);
	pthread_mutex_unlock(&exportables_lock);
	return found;
}

/* The driver's descriptor, and what it says of the buffer behind it. */
static int driver_fd(const struct ze *ze, const void *base,
		     ze_memory_allocation_properties_t *properties)
{
	ze_external_memory_export_fd_t exported = {
		.stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD,
		.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
		.fd = -1,
	};
	int err;

	*properties = (ze_memory_allocation_properties_t){
		.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES,
		.pNext = &exported,
	};
	stdio_reserve();
	err = ze_call(ze, zeMemGetAllocProperties, ze->context, base,
		      properties, NULL);
	stdio_release();
	properties->pNext = NULL;
	if (!err && exported.fd < 0)
		return fail(EOPNOTSUPP,
			    "this Level Zero driver exports no dma-bufs");
	return err ?: exported.fd;
}

static bool has_id(const struct ze *ze, uintptr_t address, uint64_t id)
{
	ze_memory_allocation_properties_t properties = {
		.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES,
	};

	return address &&
	       !ze->zeMemGetAllocProperties(ze->context, (void *)address,
					    &properties, NULL) &&
	       properties.type != ZE_MEMORY_TYPE_UNKNOWN && properties.id == id;
}

/* A pool has one id throughout, so it starts where that id does. */
static uintptr_t buffer_start(const struct ze *ze, uintptr_t base, uint64_t id,
			      uint64_t size)
{
	uintptr_t outside = base - min_u64(base, size + 1);

	if (!has_id(ze, base - 1, id))
		return base;
	while (base - outside > 1) {
		uintptr_t middle = outside + (base - outside) / 2;

		if (has_id(ze, middle, id))
			base = middle;
		else
			outside = middle;
	}
	return base;
}

/* Returns a copy of the dma-buf in which the allocation lies at @offset. */
static int export_file(const struct ze *ze, const struct shim_mem_info *info,
		       uint64_t *offset, uint64_t *size)
{
	/* Neither of these is pooled or compressed. */
	const bool plain = is_exportable(info->base) ||
			   ze_is_reserved(ze, info->base, 1);
	ze_memory_allocation_properties_t about;
	enum shim_mem_kind kind;
	uintptr_t start;
	int err, fd;

	if (!plain && ze->devices[info->device].compresses)
		return fail(
			EOPNOTSUPP,
			"this GPU compresses what zeMemAllocDevice(), SYCL and PyTorch allocate, which importers cannot read; send it, or use shim_mem_alloc()");
	fd = driver_fd(ze, info->base, &about);
	err = fd < 0 ? fd : hmem_file_inspect(fd, false, &kind, size);
	if (err)
		return err;

	start = buffer_start(ze, (uintptr_t)info->base, about.id, *size);
	*offset = (uintptr_t)info->base - start;
	if (has_id(ze, start + *size, about.id))
		return fail(
			EOPNOTSUPP,
			"this Level Zero allocation is spread over tiles, and has no single dma-buf; send it, or set ZE_FLAT_DEVICE_HIERARCHY=FLAT");
	/* If the id ends before the file does, the rest must be padding. */
	if (!plain && !has_id(ze, start + *size - 1, about.id) &&
	    (*offset ||
	     (info->size <= POOLED_MAX &&
	      *size > align_up(info->size,
			       max_u64(about.pageSize, hmem_page_size())))))
		return fail(
			EOPNOTSUPP,
			"this Level Zero allocation may be pooled with others, at an unknown offset; send it, or use shim_mem_alloc()");
	return hmem_dup(fd);
}

int ze_get_backing(struct hmem_backend *backend, const struct hmem_span *span,
		   struct hmem_backing *backing)
{
	uint64_t size;
	int fd = export_file(backend->state, &span->info, &backing->wire.offset,
			     &size);

	if (fd < 0)
		return fd;
	backing->fd = fd;
	backing->module_ok = true;
	if (!backing->own)
		backing->wire.size = size;
	return 0;
}

int ze_get_dmabuf(struct hmem_backend *backend, const struct hmem_span *span,
		  uint64_t *offset)
{
	uint64_t size;
	int fd;

	*offset = 0;
	if (span->region && span->region->imported)
		fd = hmem_dup(span->region->fd);
	else if (span->info.flags & SHIM_MEM_SHAREABLE)
		fd = export_file(backend->state, &span->info, offset, &size);
	else
		return fail(
			EOPNOTSUPP,
			"each mapping of Level Zero virtual memory has its own dma-buf; ask for one at a time");
	*offset += (uintptr_t)span->ptr - (uintptr_t)span->info.base;
	return fd;
}

static int import(const struct ze *ze, uint32_t device, int fd, size_t size,
		  void **base)
{
	const ze_external_memory_import_fd_t desc = {
		.stype = ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD,
		.pNext = &any_size,
		.flags = ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
		.fd = fd,
	};

	return alloc_device(ze, device, size, &desc, base);
}

/* Imports a copy of @fd, and returns its number, which the driver may have closed. */
static int import_copy(const struct ze *ze, uint32_t device, int fd,
		       size_t size, void **base)
{
	int err, copy = hmem_dup(fd);

	if (copy < 0)
		return copy;
	fd_untrack(copy);
	err = import(ze, device, copy, size, base);
	if (err)
		fd_close(copy);
	return err ?: copy;
}

static bool same_file(int a, int b)
{
	struct stat first, second;

	return !fstat(a, &first) && !fstat(b, &second) &&
	       first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/*
 * Drivers since 2026 close an import's descriptor, and older ones go on using it.
 * Another thread may take its number at once, even for the same buffer, so find
 * out with a buffer that no other thread knows.
 */
static int learn_import_style(struct ze *ze, uint32_t device)
{
	ze_memory_allocation_properties_t about;
	void *base, *imported;
	int err, fd, copy;
	bool kept;

	err = alloc_device(ze, device, 1, &exportable, &base);
	if (err)
		return err;
	fd = driver_fd(ze, base, &about);
	copy = fd < 0 ? fd : import_copy(ze, device, fd, 1, &imported);
	if (copy >= 0) {
		kept = same_file(fd, copy);
		ze->zeMemFree(ze->context, imported);
		if (kept)
			fd_close(copy);
		ze->import_style = kept ? ZE_IMPORT_KEEPS : ZE_IMPORT_CLOSES;
	}
	ze->zeMemFree(ze->context, base);
	return copy < 0 ? copy : 0;
}

int ze_attach(struct hmem_backend *backend, const struct hmem_backing *backing,
	      struct hmem_region *region)
{
	const uint32_t device = region->info.device;
	struct ze *ze = backend->state;
	enum shim_mem_kind kind;
	uint64_t size;
	void *base;
	int err;

	err = hmem_file_inspect(backing->fd, false, &kind, &size);
	if (!err && ze->import_style == ZE_IMPORT_UNKNOWN)
		err = learn_import_style(ze, device);
	if (err)
		return err;
	region->fd = hmem_dup(backing->fd);
	if (region->fd < 0)
		return region->fd;
	err = ze->import_style == ZE_IMPORT_KEEPS ?
		      import(ze, device, region->fd, size, &base) :
		      import_copy(ze, device, region->fd, size, &base);
	if (err < 0)
		return err;
	hmem_region_place(region, base, size);
	return 0;
}
