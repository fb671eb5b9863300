// SPDX-License-Identifier: MIT
/* The export cache, from which messaging lends a sender's memory to peers. */
#include "share/internal.h"

#include "base/module.h"
#include "share/export/export.h"

static struct shim_export *lent_at(struct list *link)
{
	return container_of(link, struct shim_export, lent_link);
}

void lend_shrink(struct share *share, size_t count)
{
	while (share->lent_count > count)
		export_destroy(lent_at(share->lent.next));
}

void lend_drop_pins(struct share *share)
{
	list_for_each_safe(link, &share->lent)
		if (lent_at(link)->pin.len)
			export_destroy(lent_at(link));
}

void lend_add(struct shim_export *exp, struct loan *loan)
{
	struct share *share = exp->share;

	lend_shrink(share, share->lent_max - 1);
	list_add_tail(&exp->lent_link, &share->lent);
	share->lent_count++;
	if (exp->allocation)
		exp->allocation->lent = exp;
	exp->pin.epoch = loan->pin_epoch;
	*loan->handle = exp->handle;
}

static struct shim_export *find_allocation(struct share *share,
					   const struct shim_mem_info *info)
{
	struct allocation *allocation = allocation_find(share, info);

	return allocation ? allocation->lent : NULL;
}

/* The epoch also moves when no harm is done, so the module has the last word. */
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

static int lend_afresh(struct share *share, const struct shim_mem_info *info,
		       struct loan *loan)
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
		.loan = loan,
	};

	if (!info->base || !info->size)
		return fail(EINVAL, "there is no memory to lend");
	return export_create(share, &source, &opts, NULL);
}

int share_lend(struct shim_context *ctx, const struct shim_mem_info *info,
	       struct shim_handle *handle)
{
	struct loan loan = { .handle = handle };
	struct share *share = ctx->share;
	struct shim_export *exp;
	int err = fork_check(ctx->epoch);

	if (!err && !info->id)
		err = module_pin_epoch(ctx, &loan.pin_epoch);
	if (err)
		return err;

	share_lock(share);
	exp = info->id ? find_allocation(share, info) :
			 find_pages(share, info, loan.pin_epoch);
	if (exp) {
		list_move_tail(&exp->lent_link, &share->lent);
		*handle = exp->handle;
	}
	share_unlock(share);
	return exp ? 0 : lend_afresh(share, info, &loan);
}
