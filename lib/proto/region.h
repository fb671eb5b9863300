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

/*
 * Checks the peer's request in @req for @len bytes, and makes them req->buf. The
 * request ends before the region closes.
 */
int region_enter(struct request *req, uint64_t len, uint32_t access);

#endif
