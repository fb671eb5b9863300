// SPDX-License-Identifier: MIT
/*
 * The export cache keeps the exports that messaging makes of send buffers, so
 * that sending one again needs no system call.
 */
#include "share/internal.h"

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

static int export_for_cache(struct share *share,
			    const struct shim_mem_info *info,
			    struct cache_miss *miss)
{
	/* Sealing would keep the user from exporting it for writing. */
	const struct shim_export_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_EXPORT_WIDEN_ACCESS,
		.access = SHIM_ACCESS_READ,
	};
	const struct source source = {
		.ptr = info->base,
		.len = info->size,
		.info = *info,
		.fd = -1,
		.miss = miss,
	};

	if (!info->base || !info->size)
		return fail(EINVAL, "there is no memory to export");
	return export_create(share, &source, &opts, NULL);
}

int share_export_cached(struct shim_context *ctx,
			const struct shim_mem_info *info,
			struct shim_handle *handle)
{
	struct cache_miss miss = { .handle = handle };
	struct share *share = ctx->share;
	struct shim_export *exp;
	int err = fork_check(ctx->epoch);

	if (!err && !info->id)
		err = module_pin_epoch(ctx, &miss.pin_epoch);
	if (err)
		return err;

	share_lock(share);
	exp = info->id ? find_allocation(share, info) :
			 find_pages(share, info, miss.pin_epoch);
	if (exp) {
		list_move_tail(&exp->cache_link, &share->cached_exports);
		*handle = exp->handle;
	}
	share_unlock(share);
	return exp ? 0 : export_for_cache(share, info, &miss);
}
