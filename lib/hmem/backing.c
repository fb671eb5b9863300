// SPDX-License-Identifier: MIT
/* Describing an allocation to another process, and attaching it there. */
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "base/secret.h"
#include "hmem/file.h"

/*
 * A driver will not open a process's own IPC handle, so a blob that holds one
 * ends with the allocation's address and id. The MAC is valid only in the
 * process that made it.
 */
struct origin {
	uint64_t base;
	uint64_t id;
	uint8_t mac[SECRET_SIZE];
};

#define ORIGIN_AT HMEM_VENDOR_BLOB_MAX

_Static_assert(ORIGIN_AT + sizeof(struct origin) == HMEM_BLOB_MAX,
	       "the origin ends the blob");

static uint8_t process_key[SECRET_SIZE];
static int process_key_error;

static void make_process_key(void)
{
	process_key_error = random_fill(process_key, sizeof(process_key));
}

static int origin_mac(const struct origin *origin, uint8_t mac[SECRET_SIZE])
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	/* A forked child has the same key. */
	const uint64_t words[] = { origin->base, origin->id, getpid(),
				   fork_epoch };

	pthread_once(&once, make_process_key);
	if (process_key_error)
		return fail(-process_key_error,
			    "no random numbers are available");
	secret_mac(process_key, words, sizeof(words), mac);
	return 0;
}

/* The library's own ids mean nothing to other contexts, so ask the driver. */
static int driver_id(struct hmem_backend *backend, const void *base,
		     struct shim_mem_info *info)
{
	int err = hmem_vendor_identify(backend->hmem, backend->kind, base, 0,
				       false, info);

	if (err == -ENOENT || (!err && info->base != base))
		return fail(ESTALE, "the %s allocation was freed",
			    shim_mem_kind_name(backend->kind));
	return err;
}

static int add_origin(struct hmem_backend *backend, const void *base,
		      struct hmem_backing *backing)
{
	struct origin origin = { .base = (uintptr_t)base };
	struct shim_mem_info info;
	int err = driver_id(backend, base, &info);

	if (err)
		return err;
	origin.id = info.id;
	err = origin_mac(&origin, origin.mac);
	memcpy(backing->wire.blob + ORIGIN_AT, &origin, sizeof(origin));
	backing->wire.blob_len = HMEM_BLOB_MAX;
	return err;
}

static bool is_own(const struct hmem_backing *backing, struct origin *origin)
{
	uint8_t mac[SECRET_SIZE];

	memcpy(origin, backing->wire.blob + ORIGIN_AT, sizeof(*origin));
	return backing->wire.blob_len == HMEM_BLOB_MAX &&
	       !origin_mac(origin, mac) && secret_equal(mac, origin->mac);
}

static int unshareable(const struct hmem_span *span)
{
	const char *name = shim_mem_kind_name(span->info.kind);

	if (span->region && span->region->imported)
		return fail(
			EOPNOTSUPP,
			"an import cannot be exported again; pass its handle on");
	if (span->info.flags & SHIM_MEM_MANAGED)
		return fail(
			EOPNOTSUPP,
			"managed %s memory cannot be exported; send it, or use device memory",
			name);
	if (span->info.flags & SHIM_MEM_POOL)
		return fail(
			EOPNOTSUPP,
			"this stream-ordered pool (cudaMallocAsync, as in PyTorch's backend:cudaMallocAsync, CuPy's MemoryAsyncPool or JAX's cuda_async) is not exportable; create it with cudaMemHandleTypePosixFileDescriptor, use the default allocator, or send the memory");
	if (span->info.flags & SHIM_MEM_VMM && span->info.kind != SHIM_MEM_CUDA)
		return fail(
			EOPNOTSUPP,
			"the driver cannot share this range of %s virtual memory (as in PyTorch's expandable_segments); turn that setting off, use shim_mem_alloc(), or send the memory",
			name);
	if (span->info.flags & SHIM_MEM_VMM)
		return fail(
			EOPNOTSUPP,
			"this %s virtual memory (as in PyTorch's expandable_segments) is not all on one device and exportable; create it with the POSIX descriptor handle type, use another allocator, or send the memory",
			name);
	return fail(
		EOPNOTSUPP,
		"this %s range is not within one allocation that was made for sharing; use shim_mem_alloc()",
		name);
}

static int vendor_backing(struct hmem *hmem, const struct hmem_span *span,
			  struct hmem_backing *backing)
{
	struct hmem_backend *backend;
	int err = hmem_backend(hmem, span->info.kind, &backend);

	if (err)
		return err;
	memcpy(backing->wire.uuid, backend->uuids[span->info.device],
	       HMEM_UUID_SIZE);
	err = backend->ops->get_backing(backend, span, backing);
	if (!err && (backing->fd < 0 || span->info.flags & SHIM_MEM_POOL))
		err = add_origin(backend, span->info.base, backing);
	backing->watched = !span->region;
	if (!err && backing->watched)
		err = hmem_watch(hmem, &span->info);
	if (err)
		hmem_put_backing(hmem->ctx, backing);
	return err;
}

int hmem_get_backing(struct shim_context *ctx, const struct shim_mem_info *info,
		     struct hmem_backing *backing)
{
	const struct hmem_span span = {
		.info = *info,
		.region = hmem_region_of(ctx->hmem, info),
		.ptr = info->base,
		.len = info->size,
	};

	memset(backing, 0, sizeof(*backing));
	backing->fd = -1;
	backing->wire.kind = info->kind;
	backing->wire.size = info->size;
	backing->own = span.region && span.region->own;
	if (!info->base)
		return fail(
			ENOENT,
			"ordinary memory has no file; allocate it with shim_mem_alloc()");
	if (!(info->flags & SHIM_MEM_SHAREABLE))
		return unshareable(&span);
	if (hmem_is_vendor(info->kind))
		return vendor_backing(ctx->hmem, &span, backing);
	if (!span.region)
		return fail(ESTALE, "the allocation at %p was freed",
			    info->base);

	span.region->refs++;
	backing->region = span.region;
	backing->fd = span.region->fd;
	backing->module_ok = true;
	return 0;
}

void hmem_put_backing(struct shim_context *ctx, struct hmem_backing *backing)
{
	(void)ctx;
	if (backing->region)
		hmem_region_put(backing->region);
	else
		fd_close(backing->fd);
	backing->region = NULL;
	backing->fd = -1;
}

int hmem_backing_of_fd(int fd, struct hmem_backing *backing)
{
	enum shim_mem_kind kind;
	int err;

	memset(backing, 0, sizeof(*backing));
	err = hmem_file_inspect(fd, true, &kind, &backing->wire.size);
	if (err)
		return err;
	backing->fd = fd;
	backing->module_ok = true;
	backing->wire.kind = kind;
	return 0;
}

/* Points @ptr into @size bytes at @base, of which the first is at @start. */
static int locate(void *base, uint64_t size, uint64_t start, uint64_t offset,
		  uint64_t len, void **ptr)
{
	if (offset < start || !range_fits(offset - start, len, size))
		return fail(EPROTO,
			    "the exporter's allocation has %" PRIu64
			    " bytes, too few for %" PRIu64
			    " at offset %" PRIu64,
			    size, len, offset);
	/* An empty range at the very end would name the next allocation. */
	*ptr = (char *)base + (offset - start < size ? offset - start : 0);
	return 0;
}

/*
 * Attaches memory of this same process. An allocation of this context is held
 * until the detach. Any other is recorded only as an alias, since a region would
 * go on claiming its address after the driver had reused it.
 */
static int attach_own(struct hmem_backend *backend, const struct origin *origin,
		      uint64_t offset, uint64_t len, void **ptr)
{
	struct hmem *hmem = backend->hmem;
	struct shim_mem_info info;
	struct range *range;
	int err;

	err = driver_id(backend, (void *)(uintptr_t)origin->base, &info);
	if (!err && info.id != origin->id)
		err = fail(ESTALE, "the exported allocation was freed");
	if (!err)
		err = locate(info.base, info.size, 0, offset, len, ptr);
	if (err)
		return err;

	pthread_rwlock_wrlock(&hmem->registry_lock);
	range = range_find(&hmem->regions, (uintptr_t)*ptr, 1);
	if (range)
		container_of(range, struct hmem_region, range)->attachments++;
	pthread_rwlock_unlock(&hmem->registry_lock);
	return range ? 0 :
		       hmem_issued_add(hmem, HMEM_ISSUED_ALIAS,
				       (uintptr_t)*ptr);
}

static int attach_other(struct hmem_region *region,
			const struct hmem_backing *backing, uint64_t offset,
			uint64_t len, void **ptr)
{
	struct hmem_backend *backend = region->backend;
	int err = 0;

	if (backend->ops->vendor)
		err = hmem_device_of_uuid(backend, backing->wire.uuid,
					  &region->info.device);
	if (!err)
		err = backend->ops->attach(backend, backing, region);
	if (!err) {
		err = locate(region->info.base, region->info.size,
			     region->file_offset, offset, len, ptr);
		if (!err)
			return hmem_region_add(region);
		backend->ops->release(backend, region);
	}
	hmem_region_put(region);
	return err;
}

static struct hmem_region *import_region_new(struct hmem_backend *backend,
					     uint32_t access)
{
	struct hmem_region *region = hmem_region_new(backend);

	if (!region)
		return NULL;
	region->imported = true;
	region->internal = access & HMEM_INTERNAL;
	region->attachments = 1;
	if (!(access & SHIM_ACCESS_WRITE))
		region->info.flags = SHIM_MEM_READ_ONLY;
	return region;
}

int hmem_attach(struct shim_context *ctx, const struct hmem_backing *backing,
		uint64_t offset, uint64_t len, uint32_t access,
		struct hmem_fd_source *source, void **ptr)
{
	struct hmem_backend *backend;
	struct hmem_region *region;
	struct origin origin;
	int err;

	if (!shim_mem_kind_name(backing->wire.kind) ||
	    backing->wire.blob_len > HMEM_BLOB_MAX)
		return fail(
			EPROTO,
			"the exporter's description of the memory is malformed");
	err = hmem_backend(ctx->hmem, backing->wire.kind, &backend);
	if (err)
		return err;
	if (backend->ops->vendor && is_own(backing, &origin))
		return attach_own(backend, &origin, offset, len, ptr);

	region = import_region_new(backend, access);
	if (!region)
		return fail_no_memory();
	if (backend->ops->vendor) {
		region->info.size = min_u64(backing->wire.size, SIZE_MAX);
	} else {
		region->info.size = min_u64(len, SIZE_MAX);
		region->file_offset = offset;
		region->source = source;
	}
	return attach_other(region, backing, offset, len, ptr);
}

int hmem_attach_mapping(struct shim_context *ctx, void *mapping,
			size_t mapping_len, void *ptr, size_t len,
			uint32_t access)
{
	struct hmem_region *region =
		import_region_new(&ctx->hmem->backends[SHIM_MEM_HOST], access);

	if (!region) {
		munmap(mapping, mapping_len);
		return fail_no_memory();
	}
	region->range = (struct range){ (uintptr_t)mapping, mapping_len };
	region->info.flags |= SHIM_MEM_CPU_ACCESS;
	region->info.base = ptr;
	region->info.size = len;
	return hmem_region_add(region);
}

void hmem_detach(struct shim_context *ctx, void *ptr)
{
	struct hmem_region *region;

	/*
	 * If an alias and a region have the same address, detach the alias
	 * first.
	 */
	if (hmem_issued_remove(ctx->hmem, HMEM_ISSUED_ALIAS, (uintptr_t)ptr))
		return;
	region = hmem_region_find(ctx->hmem, ptr);
	if (region)
		hmem_region_drop(region, true);
}
