// SPDX-License-Identifier: MIT
/* The registry of allocations and imports, and telling what a pointer is. */
#include <stdlib.h>

#include "base/sized.h"
#include "hmem/ops.h"

/* Keeps the library's ids apart from the drivers'. */
#define OWN_ID (UINT64_C(1) << 63)

static struct hmem_region *to_region(struct range *range)
{
	return range ? container_of(range, struct hmem_region, range) : NULL;
}

struct hmem_region *hmem_region_new(struct hmem_backend *backend)
{
	struct hmem_region *region = calloc(1, sizeof(*region));

	if (!region)
		return NULL;
	region->info.struct_size = sizeof(region->info);
	region->info.kind = backend->kind;
	region->info.id = OWN_ID | ++backend->hmem->last_id;
	region->backend = backend;
	region->refs = 1;
	region->fd = -1;
	return region;
}

void hmem_region_put(struct hmem_region *region)
{
	if (--region->refs)
		return;
	fd_close(region->fd);
	free(region);
}

static void release(struct hmem_region *region)
{
	region->backend->ops->release(region->backend, region);
	hmem_region_put(region);
}

/* Memory that is not plain host memory, even with no vendor in use. */
static bool is_special(const struct hmem_region *region)
{
	return region->info.kind != SHIM_MEM_HOST;
}

static void count_special(const struct hmem_region *region, int change)
{
	struct shim_context *ctx = region->backend->hmem->ctx;

	if (is_special(region))
		ctx->special_memory += change;
	if (is_special(region) ||
	    (region->info.flags & SHIM_MEM_READ_ONLY && !region->internal))
		ctx->special_targets += change;
}

int hmem_region_add(struct hmem_region *region)
{
	struct hmem *hmem = region->backend->hmem;
	struct hmem_region *found;
	int err = 0;

	pthread_rwlock_wrlock(&hmem->registry_lock);
	found = to_region(range_insert(&hmem->regions, &region->range));
	if (found == region)
		count_special(region, 1);
	else if (!found)
		err = fail_no_memory();
	/* A driver that opens one handle twice returns the same address. */
	else if (region->imported && found->imported && is_special(region) &&
		 found->backend == region->backend &&
		 found->range.start == region->range.start &&
		 found->driver_id == region->driver_id)
		found->attachments++;
	else
		err = fail(
			EEXIST,
			"memory at %p was freed behind the library's back, or its device was reset; free it with the call that pairs with its allocation",
			found->info.base);
	pthread_rwlock_unlock(&hmem->registry_lock);

	if (found != region)
		release(region);
	return err;
}

void hmem_region_drop(struct hmem_region *region, bool attachment)
{
	struct hmem *hmem = region->backend->hmem;
	bool last;

	pthread_rwlock_wrlock(&hmem->registry_lock);
	if (attachment)
		region->attachments--;
	else
		region->allocated = false;
	last = !region->allocated && !region->attachments;
	if (last) {
		range_remove(&hmem->regions, &region->range);
		count_special(region, -1);
	}
	pthread_rwlock_unlock(&hmem->registry_lock);

	if (last)
		release(region);
}

struct hmem_region *hmem_region_find(struct hmem *hmem, const void *ptr)
{
	struct range *range;

	if (!range_count(&hmem->regions))
		return NULL;
	pthread_rwlock_rdlock(&hmem->registry_lock);
	range = range_find(&hmem->regions, (uintptr_t)ptr, 1);
	pthread_rwlock_unlock(&hmem->registry_lock);
	return to_region(range);
}

struct hmem_region *hmem_region_of(struct hmem *hmem,
				   const struct shim_mem_info *info)
{
	struct hmem_region *region = hmem_region_find(hmem, info->base);

	return region && region->info.id == info->id ? region : NULL;
}

struct iovec hmem_mapping_of(struct shim_context *ctx, const void *ptr)
{
	const struct hmem_region *region = hmem_region_find(ctx->hmem, ptr);

	if (!region || hmem_is_vendor(region->info.kind))
		return (struct iovec){};
	return (struct iovec){ (void *)region->range.start, region->range.len };
}

static int bounds_check(const struct shim_mem_info *info, const void *ptr,
			size_t len)
{
	uintptr_t offset = (uintptr_t)ptr - (uintptr_t)info->base;

	if (likely(range_fits(offset, len, info->size)))
		return 0;
	return fail(
		EINVAL,
		"%zu bytes at offset %td run out of a %s allocation of %zu bytes",
		len, (ptrdiff_t)offset, shim_mem_kind_name(info->kind),
		info->size);
}

static int vendor_calls_off(uint32_t kind)
{
	return fail(
		EPERM,
		"%s memory needs vendor calls, which are off; permit them, or pass host memory",
		shim_mem_kind_name(kind));
}

static int identify_unregistered(struct hmem *hmem, const void *ptr, size_t len,
				 enum shim_mem_kind kind, bool vendor_calls,
				 bool wait, struct shim_mem_info *info)
{
	int err = -ENOENT;

	if (unlikely(len > UINTPTR_MAX - (uintptr_t)ptr))
		return fail(
			EINVAL,
			"%zu bytes at %p run past the end of the address space",
			len, ptr);
	if (unlikely(kind == SHIM_MEM_DMABUF))
		return fail(
			EINVAL,
			"%p is not in a dma-buf that this context mapped; map it with shim_mem_map_fd()",
			ptr);
	if (unlikely(hmem_is_vendor(kind) && !vendor_calls))
		return vendor_calls_off(kind);

	if (kind != SHIM_MEM_HOST && vendor_calls)
		err = hmem_vendor_identify(hmem, kind, ptr, len, wait, info);
	if (!err) {
		if (info->id)
			hmem_watch_check(hmem, info);
		else
			info->id = OWN_ID | ++hmem->last_id;
		return bounds_check(info, ptr, len);
	}
	if (err != -ENOENT)
		return err;
	/* Programs name a vendor for its pinned host memory too. */
	*info = (struct shim_mem_info){
		.struct_size = sizeof(*info),
		.flags = SHIM_MEM_CPU_ACCESS,
		.kind = SHIM_MEM_HOST,
	};
	return 0;
}

static int check(const struct hmem_region *region, bool wait)
{
	const struct hmem_vendor_ops *vendor = region->backend->ops->vendor;

	return vendor && vendor->check ?
		       vendor->check(region->backend, region, wait) :
		       0;
}

bool hmem_is_attached(struct shim_context *ctx, const void *ptr)
{
	const struct hmem_region *region = hmem_region_find(ctx->hmem, ptr);

	return !region || check(region, false) != -ESTALE;
}

/* The driver may have given a lost region's addresses to the program. */
static int identify_lost(struct hmem *hmem, const void *ptr, size_t len,
			 bool wait, struct shim_mem_info *info)
{
	int err = identify_unregistered(hmem, ptr, len, SHIM_MEM_AUTO, true,
					wait, info);

	if (!err && !info->id)
		return fail(
			ESTALE,
			"the memory at %p was lost in a reset of its device; free or release it",
			ptr);
	return err;
}

static int identify(struct hmem *hmem, const void *ptr, size_t len,
		    enum shim_mem_kind kind, bool vendor_calls, bool wait,
		    struct shim_mem_info *info, struct hmem_region **region)
{
	int err;

	*region = hmem_region_find(hmem, ptr);
	if (!*region)
		return identify_unregistered(hmem, ptr, len, kind, vendor_calls,
					     wait, info);
	*info = (*region)->info;
	if (unlikely(!vendor_calls && hmem_is_vendor(info->kind)))
		return vendor_calls_off(info->kind);
	err = check(*region, wait);
	if (unlikely(err == -ESTALE)) {
		*region = NULL;
		return identify_lost(hmem, ptr, len, wait, info);
	}
	return err ?: bounds_check(info, ptr, len);
}

static int identify_range(struct shim_context *ctx, const void *ptr, size_t len,
			  enum shim_mem_kind kind, bool vendor_calls, bool wait,
			  struct shim_mem_info *info)
{
	struct hmem_region *region;

	if (unlikely((uint32_t)kind >= HMEM_KINDS))
		return fail(EINVAL, "%u is not a memory kind", kind);
	/* Check the new library now, so that hmem_all_plain() can hold again. */
	if (unlikely(!hmem_knows_all_libraries(ctx)))
		hmem_notice_vendors(ctx);
	return identify(ctx->hmem, ptr, len, kind,
			vendor_calls && ctx->hmem->vendor_calls, wait, info,
			&region);
}

int hmem_identify(struct shim_context *ctx, const void *ptr, size_t len,
		  enum shim_mem_kind kind, bool vendor_calls,
		  struct shim_mem_info *info)
{
	return identify_range(ctx, ptr, len, kind, vendor_calls, len, info);
}

int hmem_identify_nowait(struct shim_context *ctx, const void *ptr, size_t len,
			 enum shim_mem_kind kind, bool vendor_calls,
			 struct shim_mem_info *info)
{
	return identify_range(ctx, ptr, len, kind, vendor_calls, false, info);
}

int hmem_span_of(struct shim_context *ctx, const void *ptr, size_t len,
		 struct hmem_span *span)
{
	int err = hmem_enter(ctx);

	if (err)
		return err;
	if (!ptr && len)
		return fail(EINVAL, "the pointer to %zu bytes is NULL", len);
	span->ptr = ptr;
	span->len = len;
	return identify(ctx->hmem, ptr, len, SHIM_MEM_AUTO,
			ctx->hmem->vendor_calls, len, &span->info,
			&span->region);
}

int shim_mem_query(struct shim_context *ctx, const void *ptr,
		   struct shim_mem_info *info)
{
	struct hmem_span span;

	return hmem_span_of(ctx, ptr, 0, &span) ?:
		       sized_write(info, &span.info, sizeof(span.info));
}
