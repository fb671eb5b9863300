// SPDX-License-Identifier: MIT
/*
 * The export cache keeps the exports that messaging makes of send buffers, so
 * that sending one again needs no system call.
 */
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

void export_cache_add(struct shim_export *exp, struct shim_handle *handle)
{
	struct share *share = exp->share;

	export_cache_shrink(share, share->cached_exports_max - 1);
	list_add_tail(&exp->cache_link, &share->cached_exports);
	share->cached_export_count++;
	exp->allocation->cached = exp;
	*handle = exp->handle;
}

bool export_cache_find(struct share *share, const struct shim_mem_info *info,
		       struct shim_handle *handle)
{
	const struct allocation *allocation;
	struct shim_export *exp;

	share_lock(share);
	allocation = allocation_find(share, info);
	exp = allocation ? allocation->cached : NULL;
	if (exp) {
		list_move_tail(&exp->cache_link, &share->cached_exports);
		*handle = exp->handle;
	}
	share_unlock(share);
	return exp;
}
