// SPDX-License-Identifier: MIT
#include "share/live_grant.h"

#include <shim/share.h>
#include <string.h>

#include "base/cgroup.h"
#include "base/pages.h"

static int check_route(struct shim_context *ctx)
{
	int fd;

	if (!(ctx->settings.routes & SHIM_ROUTE_MODULE))
		return fail(EOPNOTSUPP,
			    "SHIM_ROUTE or the context leaves the module out");
	fd = module_fd(ctx);
	return fd < 0 ? fd : 0;
}

int live_grant_open(struct shim_context *ctx, struct live_grant *grant,
		    void *addr, size_t len, uint32_t access)
{
	struct hmem_shim_revalidate check = { .size = sizeof(check),
					      .id = grant->id };
	struct hmem_shim_export args = {
		.size = sizeof(args),
		.flags = HMEM_SHIM_EXPORT_ENFORCED |
			 HMEM_SHIM_EXPORT_AUTO_REVOKE | HMEM_SHIM_EXPORT_LIVE,
		.source_type = HMEM_SHIM_SOURCE_MEMORY,
		.rights = access,
		.source = (uintptr_t)addr,
		.length = len,
	};
	int err;

	if (grant->id && !module_call(ctx, HMEM_SHIM_REVALIDATE, &check))
		return 0;
	live_grant_close(ctx, grant);
	err = check_route(ctx) ?: pages_check_density(addr, len);
	err = err ?: cgroup_check_pin(addr, len);
	if (err)
		return err;
	err = module_call(ctx, HMEM_SHIM_EXPORT, &args);
	if (err)
		return module_fail_pin(ctx, err, len);

	grant->id = args.out_id;
	memcpy(grant->token, args.out_token, sizeof(grant->token));
	pthread_mutex_lock(&ctx->regions_lock);
	list_add_tail(&grant->link, &ctx->live_grants);
	pthread_mutex_unlock(&ctx->regions_lock);
	return 0;
}

static void revoke_grant(struct shim_context *ctx,
			 const struct live_grant *grant)
{
	struct hmem_shim_revoke args = { .size = sizeof(args),
					 .id = grant->id };

	module_call(ctx, HMEM_SHIM_REVOKE, &args);
}

void live_grant_close(struct shim_context *ctx, struct live_grant *grant)
{
	if (!grant->id)
		return;
	pthread_mutex_lock(&ctx->regions_lock);
	list_del(&grant->link);
	pthread_mutex_unlock(&ctx->regions_lock);
	revoke_grant(ctx, grant);
	module_release(ctx, grant->id);
	grant->id = 0;
}

void live_grants_revoke(struct shim_context *ctx)
{
	pthread_mutex_lock(&ctx->regions_lock);
	list_for_each(pos, &ctx->live_grants)
		revoke_grant(ctx, container_of(pos, struct live_grant, link));
	pthread_mutex_unlock(&ctx->regions_lock);
}

int live_grant_import(struct shim_context *ctx, const uint8_t *token,
		      uint64_t *id)
{
	struct hmem_shim_import args = { .size = sizeof(args) };
	int err = check_route(ctx);

	if (err)
		return err;
	memcpy(args.token, token, sizeof(args.token));
	err = module_call(ctx, HMEM_SHIM_IMPORT, &args);
	if (err)
		return module_fail(ctx, err, "import the region");
	*id = args.out_id;
	/* A copy from a file could wait for a fence of the peer's choosing. */
	return args.out_kind == HMEM_SHIM_KIND_PAGES ?
		       0 :
		       fail(EPROTO, "the peer's grant is not of memory");
}
