// SPDX-License-Identifier: MIT
/* Querying, revoking and releasing an export. */
#include "share/export/export.h"

#include <stdlib.h>

#include "base/module.h"
#include "base/sized.h"

static void put_memory(struct shim_export *exp)
{
	file_put(exp->share, exp->file);
	exp->file = NULL;
	allocation_put(exp->share, exp->allocation);
	exp->allocation = NULL;
}

int export_revoke_grant(struct shim_export *exp)
{
	struct hmem_shim_revoke args = { .size = sizeof(args),
					 .id = exp->grant };
	struct shim_context *ctx = exp->share->ctx;
	int err;

	/*
	 * An export that has ended may still have a grant; see end_exports().
	 */
	if (!exp->grant)
		return 0;
	/* The module never refuses, but a sandbox may keep the call from it. */
	err = module_call(ctx, HMEM_SHIM_REVOKE, &args);
	return err ? module_fail(ctx, err, "revoke") : 0;
}

void export_end(struct shim_export *exp, bool revoke)
{
	struct share *share = exp->share;

	if (!exp->live)
		return;
	/* Importers must see the end before the descriptor's number is free. */
	table_end(&share->table, exp->description.generation, revoke);
	exp->live = false;
	if (exp->routes & FD_ROUTES)
		table_wake_importers(&share->table);

	if (!revoke) {
		module_release(share->ctx, exp->grant);
		exp->grant = 0;
	}

	pin_remove(exp);
	if (exp->allocation) {
		list_del(&exp->allocation_link);
		exp->allocation->writers -= export_grants_writing(exp);
		if (exp->allocation->cached == exp)
			exp->allocation->cached = NULL;
	}
	put_memory(exp);
}

void export_destroy(struct shim_export *exp)
{
	struct share *share = exp->share;

	export_end(exp, false);
	/* These remain if it was revoked, or never published. */
	module_release(share->ctx, exp->grant);
	put_memory(exp);

	points_release(exp);
	event_discard(share, &exp->event);
	if (exp->description.generation)
		table_free(&share->table, exp->description.generation);
	if (!list_empty(&exp->cache_link)) {
		list_del(&exp->cache_link);
		share->cached_export_count--;
	}
	free(exp);
}

const struct shim_handle *shim_export_handle(const struct shim_export *exp)
{
	return exp ? &exp->handle : NULL;
}

int shim_export_query(const struct shim_export *exp,
		      struct shim_export_info *out)
{
	struct shim_export_info info = {};
	struct counts counts;
	int err = export_check(exp);

	if (err)
		return err;
	share_lock(exp->share);
	info.routes = exp->live ? exp->routes : 0;
	err = export_count(exp, &counts);
	share_unlock(exp->share);
	if (err)
		return err;

	info.kind = exp->description.wire.kind;
	info.access = exp->exposed_access;
	info.len = exp->description.len;
	info.exposed_len = info.len;
	if (exp->description.form != FORM_COPY) {
		info.exposed_offset = exp->description.offset;
		info.exposed_len = exp->exposed_len;
	}
	info.done = counts.done;
	info.died = counts.died;
	info.holders = min_u64(counts.holders, UINT32_MAX);
	info.adopters = counts.adopters;
	return sized_write(out, &info, sizeof(info));
}

int shim_export_revoke(struct shim_export *exp)
{
	int err = export_check(exp);

	if (err)
		return err;
	share_lock(exp->share);
	err = export_revoke_grant(exp);
	if (!err)
		export_end(exp, true);
	share_unlock(exp->share);
	return err;
}

int shim_export_release(struct shim_export *exp)
{
	struct share *share;
	int err;

	if (!exp)
		return 0;
	err = export_check(exp);
	if (err)
		return err;
	share = exp->share;
	share_lock(share);
	export_destroy(exp);
	share->held--;
	share_unlock(share);
	return 0;
}
