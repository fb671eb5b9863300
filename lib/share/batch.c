// SPDX-License-Identifier: MIT
/* Many exports, imports or releases in one call. */
#include "share/import/import.h"

/* A core can have about this many cache misses outstanding. */
#define PREFETCH_ITEMS 16

static int check_batch(const void *items, const void *results, size_t count)
{
	if (count > SHIM_BATCH_MAX)
		return fail(EMSGSIZE, "%zu items are more than the limit of %d",
			    count, SHIM_BATCH_MAX);
	if (count && (!items || !results))
		return fail(EINVAL, "an array of the batch is NULL");
	return 0;
}

static int fail_item(int err, size_t index)
{
	return fail(-err, "item %zu: %s", index, shim_last_error());
}

static int export_item(struct shim_context *ctx,
		       const struct shim_export_item *item,
		       struct shim_export **exp)
{
	if (item->reserved)
		return fail(E2BIG, "its reserved field is not zero");
	if (!item->ptr)
		return shim_export_fd(ctx, item->fd, item->offset, item->len,
				      item->opts, exp);
	if (item->offset || item->len > SIZE_MAX)
		return fail(
			EINVAL,
			"a pointer takes no offset, and a length that fits size_t");
	return shim_export_mem(ctx, item->ptr, item->len, item->opts, exp);
}

int shim_export_batch(struct shim_context *ctx,
		      const struct shim_export_item *items, size_t count,
		      struct shim_export **exps, size_t *done)
{
	int err = check_batch(items, exps, count);
	size_t made = 0;

	for (size_t i = 0; i < count && !err; i++)
		exps[i] = NULL;
	while (made < count && !err) {
		err = export_item(ctx, &items[made], &exps[made]);
		if (err)
			err = fail_item(err, made);
		else
			made++;
	}
	if (done)
		*done = made;
	return err;
}

int shim_import_batch(struct shim_context *ctx,
		      const struct shim_import_item *items, size_t count,
		      struct shim_import **imps, size_t *done)
{
	int err = check_batch(items, imps, count);
	size_t made = 0;

	for (size_t i = 0; i < count && !err; i++)
		imps[i] = NULL;
	while (made < count && !err) {
		if (made % PREFETCH_ITEMS == 0 && !context_check(ctx))
			import_prefetch(ctx->share, &items[made],
					min_u64(count - made, PREFETCH_ITEMS));
		err = shim_import_open(ctx, items[made].handle,
				       items[made].opts, &imps[made]);
		if (err)
			err = fail_item(err, made);
		else
			made++;
	}
	if (done)
		*done = made;
	return err;
}

int shim_export_release_batch(struct shim_export **exps, size_t count)
{
	int err = check_batch(exps, exps, count);

	for (size_t i = 0; i < count && !err; i++) {
		err = shim_export_release(exps[i]);
		if (!err)
			exps[i] = NULL;
	}
	return err;
}

int shim_import_release_batch(struct shim_import **imps, size_t count)
{
	int err = check_batch(imps, imps, count);

	for (size_t i = 0; i < count && !err; i++) {
		err = shim_import_release(imps[i]);
		if (!err)
			imps[i] = NULL;
	}
	return err;
}
