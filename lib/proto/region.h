/* SPDX-License-Identifier: MIT */
/* Memory that peers may reach by its key. */
#ifndef SHIM_PROTO_REGION_H
#define SHIM_PROTO_REGION_H

#include "proto/request.h"

struct shim_region {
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
};

int region_open(struct proto *proto, void *buf, size_t len,
		const struct shim_region_opts *opts,
		struct shim_region **region);
void region_close(struct shim_region *region);

/*
 * Checks the peer's request in @req for @len bytes, and makes them req->buf. The
 * request ends before the region closes.
 */
int region_enter(struct request *req, uint64_t len, uint32_t access);

#endif
