// SPDX-License-Identifier: MIT
/*
 * The export cache keeps the exports that messaging makes of send buffers, so
 * that sending one again needs no system call.
 */
#include "base/module.h"
#include "share/export/export.h"

static struct shim_export *cached_at(struct list *link)
{
	return container_of(link, struct shim_export, cache_link);
}

void export_cache_shrink(struct share *share, size_t count)
{
	while (share->cached_export_count > count)
		export_destroy(cached_at(share->cached_exports.next));
}

void export_cache_drop_pins(struct share *share)
{
	list_for_each_safe(link, &share->cached_exports)
		if (cached_at(link)->pin.len)
			export_destroy(cached_at(link));
}

void export_cache_add(struct shim_export *exp, struct cache_miss *miss)
{
	struct share *share = exp->share;

	export_cache_shrink(share, share->cached_exports_max - 1);
	list_add_tail(&exp->cache_link, &share->cached_exports);
	share->cached_export_count++;
	if (exp->allocation)
		exp->allocation->cached = exp;
	exp->pin.epoch = miss->pin_epoch;
	*miss->handle = exp->handle;
}

static struct shim_export *find_allocation(struct share *share,
					   const struct shim_mem_info *info)
{
	struct allocation *allocation = allocation_find(share, info);

	return allocation ? allocation->cached : NULL;
}

/* The epoch also changes when these pages are unaffected, so ask the module. */
static struct shim_export *find_pages(struct share *share,
				      const struct shim_mem_info *info,
				      uint64_t epoch)
{
	struct shim_export *exp = pin_find(share, (uintptr_t)info->base,
					   info->size, SHIM_ACCESS_READ, true);
	struct hmem_shim_revalidate check = { .size = sizeof(check) };

	if (!exp || exp->pin.epoch == epoch)
		return exp;
	check.id = exp->grant;
	if (module_call(share->ctx, HMEM_SHIM_REVALIDATE, &check)) {
		export_destroy(exp);
		return NULL;
	}
	exp->pin.epoch = epoch;
	return exp;
}

bool export_cache_find(struct share *share, const struct shim_mem_info *info,
		       uint64_t pin_epoch, struct shim_handle *handle)
{
	struct shim_export *exp;

	share_lock(share);
	exp = info->id ? find_allocation(share, info) :
			 find_pages(share, info, pin_epoch);
	if (exp) {
		list_move_tail(&exp->cache_link, &share->cached_exports);
		*handle = exp->handle;
	}
	share_unlock(share);
	return exp;
}
