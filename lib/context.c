// SPDX-License-Identifier: MIT
/* A context opens the module, hmem and share, and closes them in reverse. */
#include <inttypes.h>
#include <shim/context.h>
#include <stdlib.h>

#include "base/module.h"
#include "base/sized.h"
#include "hmem/hmem.h"
#include "share/share.h"

#define CONTEXT_FLAGS \
	(SHIM_CONTEXT_NO_IMPORT_CACHE | SHIM_CONTEXT_NO_VENDOR_CALLS)

static int read_settings(struct settings *settings,
			 const struct shim_context_opts *opts)
{
	int err = flags_check(opts->flags, CONTEXT_FLAGS,
			      "the context's flags");

	err = err ?: flags_check(opts->routes, ALL_ROUTES, "the routes");
	err = err ?: settings_read(settings);
	if (err)
		return err;
	settings->routes &= opts->routes ?: ALL_ROUTES;
	if (!settings->routes)
		return fail(
			EINVAL,
			"SHIM_ROUTE leaves out every route that the program allows; unset it");
	return 0;
}

int shim_context_open(const struct shim_context_opts *user_opts,
		      struct shim_context **out)
{
	struct shim_context_opts opts;
	struct shim_context *ctx;
	int err;

	if (!out)
		return fail(EINVAL, "the place for the context is NULL");
	err = sized_read(&opts, sizeof(opts), user_opts) ?: fork_watch();
	if (err)
		return err;
	ctx = calloc(1, sizeof(*ctx));
	if (!ctx)
		return fail_no_memory();
	ctx->epoch = fork_epoch;
	pthread_mutex_init(&ctx->regions_lock, NULL);
	list_init(&ctx->live_grants);
	list_init(&ctx->key_watchers);

	err = read_settings(&ctx->settings, &opts) ?:
		      hash_init(&ctx->regions)	   ?:
						     module_open(ctx);
	if (err)
		goto free_context;
	err = hmem_open(ctx, !(opts.flags & SHIM_CONTEXT_NO_VENDOR_CALLS));
	if (err)
		goto close_module;
	err = share_open(ctx, &opts);
	if (err)
		goto close_hmem;
	log_line(&ctx->settings, LOG_DEBUG,
		 "opened a context of libshim " SHIM_VERSION
		 ": flags %#x; it caches up to %zu imports of %" PRIu64
		 " bytes in all",
		 opts.flags, (size_t)ctx->share->idle_entries_max,
		 ctx->share->idle_bytes_max);
	*out = ctx;
	return 0;

close_hmem:
	hmem_close(ctx);
close_module:
	module_close(ctx);
free_context:
	hash_destroy(&ctx->regions);
	free(ctx);
	return err;
}

static int check_unused(struct shim_context *ctx)
{
	const size_t held = share_in_use(ctx);

	if (ctx->users)
		return fail(EBUSY,
			    "the context has an endpoint; close it first");
	if (ctx->regions.count)
		return fail(EBUSY,
			    "the context has %zu regions; close them first",
			    ctx->regions.count);
	if (held)
		return fail(
			EBUSY,
			"the context has exports or imports (%zu); release them first",
			held);
	if (hmem_in_use(ctx))
		return fail(
			EBUSY,
			"the context has allocations or dma-buf descriptors; hand them back first");
	return 0;
}

int shim_context_close(struct shim_context *ctx)
{
	int err;

	if (!ctx)
		return 0;
	err = context_check(ctx) ?: check_unused(ctx);
	if (err)
		return err;

	log_line(&ctx->settings, LOG_DEBUG, "closing a context");
	share_close(ctx);
	hmem_close(ctx);
	module_close(ctx);
	hash_destroy(&ctx->regions);
	free(ctx);
	return 0;
}
