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
#include "share/live_grant.h"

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
	bool may_remap;
	void *user_data;
	/* The peers' requests that reach into it, oldest first. */
	struct list requests;
	/* The serial number of the last list that named it. */
	uint64_t last_list;
	/* The peers that were told of it, and their grant; see offer.h. */
	struct list offers;
	struct live_grant grant;
	/* Links a context's region and its views, under ctx->regions_lock. */
	struct list views;
};

/* @proto is NULL for a region of the context. */
int region_open(struct shim_context *ctx, struct proto *proto, void *buf,
		size_t len, const struct shim_region_opts *opts,
		struct shim_region **region);
/* Takes the lock of each endpoint that it is on, so hold none. */
void region_close(struct shim_region *region);
/*
 * For an endpoint that has no request and no region of its own left. Needs
 * ctx->views_lock, unless no peer has reached the endpoint.
 */
void regions_destroy(struct proto *proto);

/* The regions that a peer's list reaches, each with its first segment there. */
struct list_regions {
	uint64_t serial;
	uint32_t count;
	struct list_region {
		struct shim_region *region;
		uint32_t segment;
	} at[];
};

/* Finds the region that a peer names, in the endpoint's own table. */
int region_lookup(struct proto *proto, uint64_t key,
		  struct shim_region **region);

/*
 * Checks a range of the peer's request in @req, and appends it to req->buf. The
 * caller sees to it that the request ends before the region closes.
 */
int region_append(struct request *req, struct shim_region *region,
		  uint64_t offset, uint64_t len);

/* Does all that for a request that names one range, of @len bytes. */
int region_enter(struct request *req, uint64_t len, uint32_t access);

#endif
