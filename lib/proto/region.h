/* SPDX-License-Identifier: MIT */
/*
 * Memory that peers may reach by its key.
 *
 * A region belongs to an endpoint or to a context. The first time that a peer
 * names a context's region, its endpoint makes a view: a copy in the endpoint's
 * own table. Requests only ever reach a region in that table, so they need no
 * lock, and closing a view is closing an endpoint's region.
 */
#ifndef SHIM_PROTO_REGION_H
#define SHIM_PROTO_REGION_H

#include "proto/request.h"

struct shim_region {
	struct shim_context *ctx;
	/* NULL for a region of the context. */
	struct proto *proto;
	struct hash_node by_key;
	uint64_t key;
	char *addr;
	size_t len;
	uint64_t first_offset;
	uint32_t access;
	uint32_t kind;
	void *user_data;
	/* The peers' requests that reach into it, oldest first. */
	struct list requests;
	/* Failed writes among them, whose last bytes a device may yet store. */
	unsigned int late_writes;
	/* Links a context's region and its views, under ctx->regions_lock. */
	struct list views;
};

/* @proto is NULL for a region of the context. */
int region_open(struct shim_context *ctx, struct proto *proto, void *buf,
		size_t len, const struct shim_region_opts *opts,
		struct shim_region **region);
void region_close(struct shim_region *region);
/* For an endpoint that has no request and no region of its own left. */
void regions_destroy(struct proto *proto);

/*
 * Checks the peer's request in @req for @len bytes, and makes them req->buf. The
 * request ends before the region closes.
 */
int region_enter(struct request *req, uint64_t len, uint32_t access);

#endif
