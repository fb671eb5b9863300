// SPDX-License-Identifier: MIT
/* The exporter's side of the module route. */
#include <string.h>

#include "base/cgroup.h"
#include "base/module.h"
#include "share/export/export.h"
#include "share/live_grant.h"

_Static_assert(SHIM_ACCESS_READ == HMEM_SHIM_READ &&
		       SHIM_ACCESS_WRITE == HMEM_SHIM_WRITE,
	       "rights go to the module as they are");

/*
 * The module first checks that the other export's pages are still mapped here.
 */
static bool share_pins(struct shim_export *exp, struct hmem_shim_export *grant)
{
	struct shim_export *other;

	share_lock(exp->share);
	other = pin_find_same(exp);
	grant->source = other ? other->grant : 0;
	share_unlock(exp->share);

	grant->source_type = HMEM_SHIM_SOURCE_GRANT;
	return grant->source &&
	       !module_call(exp->share->ctx, HMEM_SHIM_EXPORT, grant);
}

static int grant_pages(struct shim_export *exp, bool any_access,
		       struct hmem_shim_export *grant, bool *shared)
{
	struct share *share = exp->share;
	int err;

	grant->length = exp->pin.len;
	*shared = share_pins(exp, grant);
	if (*shared)
		return 0;
	err = cgroup_check_pin((void *)(uintptr_t)exp->pin.address,
			       exp->pin.len);
	if (err)
		return err;

	grant->source_type = HMEM_SHIM_SOURCE_MEMORY;
	grant->source = exp->pin.address;
	err = module_call(share->ctx, HMEM_SHIM_EXPORT, grant);
	if (err == -EFAULT && any_access) {
		exp->description.access = SHIM_ACCESS_READ;
		exp->exposed_access = SHIM_ACCESS_READ;
		grant->rights = HMEM_SHIM_READ;
		err = module_call(share->ctx, HMEM_SHIM_EXPORT, grant);
	}
	/* Regions can do without their pins, and an export cannot. */
	if (err == -ENOBUFS) {
		live_grants_revoke(share->ctx);
		err = module_call(share->ctx, HMEM_SHIM_EXPORT, grant);
	}
	return err ? module_fail_pin(share->ctx, err, exp->pin.len) : 0;
}

static int grant_file(struct shim_export *exp, struct hmem_shim_export *grant)
{
	int err;

	grant->source_type = HMEM_SHIM_SOURCE_FD;
	if (exp->description.form == FORM_BLOB) {
		/* The grant only carries the buffer descriptor, so any file will do. */
		grant->source = exp->share->table.fd;
		grant->rights = HMEM_SHIM_READ;
	} else {
		grant->source = exp->file->backing.fd;
		grant->offset = exp->description.offset;
		grant->length = exp->description.len;
	}
	err = module_call(exp->share->ctx, HMEM_SHIM_EXPORT, grant);
	if (err == -EMEDIUMTYPE && (grant->flags & HMEM_SHIM_EXPORT_ENFORCED))
		return fail(
			EMEDIUMTYPE,
			"the kernel cannot copy from this buffer, so revoking it cannot be enforced; export it without SHIM_EXPORT_ENFORCED");
	return err ? module_fail(exp->share->ctx, err, "export") : 0;
}

static uint32_t grant_flags(uint32_t flags)
{
	return (flags & SHIM_EXPORT_ENFORCED ? HMEM_SHIM_EXPORT_ENFORCED : 0) |
	       (flags & SHIM_EXPORT_SINGLE_USE ? HMEM_SHIM_EXPORT_SINGLE_USE :
						 0) |
	       (flags & SHIM_EXPORT_ONE_UID ? HMEM_SHIM_EXPORT_UID : 0) |
	       (flags & SHIM_EXPORT_NOTIFY_IDLE ? HMEM_SHIM_EXPORT_NOTIFY : 0) |
	       (flags & SHIM_EXPORT_AUTO_REVOKE ? HMEM_SHIM_EXPORT_AUTO_REVOKE :
						  0);
}

int grant_create(struct shim_export *exp, const struct shim_export_opts *opts,
		 bool *shared_pin)
{
	struct hmem_shim_export grant = {
		.size = sizeof(grant),
		.flags = grant_flags(opts->flags),
		.rights = exp->exposed_access,
		.cookie = (uintptr_t)exp,
		.metadata = (uintptr_t)&exp->description,
		.metadata_size = buffer_desc_size(&exp->description),
		.uid = opts->uid,
	};
	struct share *share = exp->share;
	int err;

	/* An enforced grant hands out no file, so it needs no seal. */
	if (grant_awaits_seals(exp))
		grant.flags |= HMEM_SHIM_EXPORT_ENFORCED;

	share_lock(share);
	err = table_open_grant(&share->table, share->ctx);
	if (!err && (opts->flags & SHIM_EXPORT_NOTIFY_IDLE))
		err = event_watch_module(share);
	share_unlock(share);
	if (err)
		return err;

	err = exp->pin.len ?
		      grant_pages(exp, !opts->access, &grant, shared_pin) :
		      grant_file(exp, &grant);
	if (err)
		return err;
	exp->grant = grant.out_id;
	memcpy(exp->token, grant.out_token, SECRET_SIZE);
	return 0;
}
