// SPDX-License-Identifier: MIT
/* The module route: present the token to the kernel. */
#include <string.h>

#include "base/module.h"
#include "share/route/route.h"

static int first_contact(struct entry *entry)
{
	struct hmem_shim_import table = {
		.size = sizeof(table),
		.flags = HMEM_SHIM_IMPORT_FD_ONLY,
	};
	struct shim_context *ctx = entry->share->ctx;
	int err = event_watch_module(entry->share);

	if (err || entry->exporter->table)
		return err;
	memcpy(table.token, entry->handle.table_token, SECRET_SIZE);
	err = module_call_fd(ctx, HMEM_SHIM_IMPORT, &table, &table.out_fd);
	if (err)
		return err == -ESTALE ? fail_gone() :
					module_fail(ctx, err, "import");
	return exporter_set_table(entry->exporter, table.out_fd);
}

static int fetch(struct entry *entry, struct fetched *fetched)
{
	struct hmem_shim_import import = {
		.size = sizeof(import),
		.flags = HMEM_SHIM_IMPORT_NOTIFY,
		.cookie = (uintptr_t)entry,
		.metadata = (uintptr_t)&fetched->desc,
		.metadata_size = sizeof(fetched->desc),
	};
	struct share *share = entry->share;
	int err = module_fd(share->ctx);

	if (err < 0)
		return err;
	share_lock(share);
	err = first_contact(entry);
	share_unlock(share);
	if (err)
		return err;

	if (form_has_file(entry->handle.form))
		import.flags |= HMEM_SHIM_IMPORT_FD;
	if (entry->counted)
		import.flags |= HMEM_SHIM_IMPORT_PASSIVE;
	memcpy(import.token, entry->key.token, SECRET_SIZE);
	err = module_call_fd(share->ctx, HMEM_SHIM_IMPORT, &import,
			     &import.out_fd);
	if (err)
		return module_fail(share->ctx, err, "import");

	entry->module_id = import.out_id;
	fetched->fd = import.out_fd;
	if (import.out_metadata_size < sizeof(struct description) ||
	    import.out_metadata_size !=
		    buffer_desc_size(&fetched->desc.description))
		return fail(EINVAL,
			    "the handle's token is not that of an export");
	/* A mapping that ran past the window would give SIGBUS. */
	if (entry->handle.form == FORM_WINDOW &&
	    (import.out_kind != HMEM_SHIM_KIND_PAGES ||
	     !range_fits(entry->handle.offset, entry->handle.len,
			 import.out_length)))
		return fail(EINVAL, "the handle does not match its grant");
	return 0;
}

int module_route_count(struct shim_import *imp)
{
	struct hmem_shim_import import = { .size = sizeof(import) };
	struct shim_context *ctx = imp->entry->share->ctx;
	int err;

	memcpy(import.token, imp->entry->key.token, SECRET_SIZE);
	err = module_call(ctx, HMEM_SHIM_IMPORT, &import);
	if (err)
		return module_fail(ctx, err, "import");
	import_cold(imp)->use_id = import.out_id;
	return 0;
}

int module_route_abandon(struct shim_context *ctx, uint64_t *id)
{
	struct hmem_shim_release release = {
		.size = sizeof(release),
		.flags = HMEM_SHIM_RELEASE_ABANDON,
		.id = *id,
	};
	const int err = module_call(ctx, HMEM_SHIM_RELEASE, &release);

	if (err)
		return module_fail(ctx, err, "abandon an import");
	*id = 0;
	return 0;
}

const struct route module_route = {
	.id = SHIM_ROUTE_MODULE,
	.fetch = fetch,
	.support = module_support,
};
