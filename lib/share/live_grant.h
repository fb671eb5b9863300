/* SPDX-License-Identifier: MIT */
/*
 * The module's grants through which peers copy to and from a region of host
 * memory. They have no handle and no mapping; see HMEM_SHIM_EXPORT_LIVE.
 */
#ifndef SHIM_SHARE_LIVE_GRANT_H
#define SHIM_SHARE_LIVE_GRANT_H

#include "base/module.h"

/* A zeroed one is closed. */
struct live_grant {
	uint64_t id;
	uint8_t token[HMEM_SHIM_TOKEN_SIZE];
	/* In ctx->live_grants. */
	struct list link;
};

/*
 * Pins the range, unless @grant is open and still stands for it. Gives -ENOBUFS
 * or -ENOMEM for a refusal that may not last.
 */
int live_grant_open(struct shim_context *ctx, struct live_grant *grant,
		    void *addr, size_t len, uint32_t access);
/* No copy succeeds once this returns. */
void live_grant_close(struct shim_context *ctx, struct live_grant *grant);
/* Unpins them all, to make room under the memlock limit. */
void live_grants_revoke(struct shim_context *ctx);

/* Gives an @id for HMEM_SHIM_COPY, which ends with module_release(). */
int live_grant_import(struct shim_context *ctx, const uint8_t *token,
		      uint64_t *id);

#endif
