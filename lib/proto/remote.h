/* SPDX-License-Identifier: MIT */
/*
 * What an initiator knows of a peer's regions, so that it can reach them with no
 * help from their owner. offer.h is the owner's side.
 *
 * The first operation on a key sends FRAME_LOOKUP, which names a slot of this
 * cache. The owner answers with FRAME_REGION, and remembers the slot until it is
 * used again. When the region closes, it sends FRAME_CLOSED. With shared memory,
 * it first marks the slot's word, so that a reader need not have polled to know.
 */
#ifndef SHIM_PROTO_REMOTE_H
#define SHIM_PROTO_REMOTE_H

#include "proto/rma.h"

enum remote_state {
	REMOTE_ASKED,
	/* Its descriptors have yet to be imported. */
	REMOTE_ANSWERED,
	REMOTE_READY,
	/* The owner has closed it. */
	REMOTE_CLOSED,
	/* It says nothing about the key any more, and is out of the cache. */
	REMOTE_DROPPED,
};

struct remote_region {
	struct hash_node by_key;
	uint64_t key;
	/* Numbers the lookup. It never repeats on a connection. */
	uint64_t serial;
	enum remote_state state;
	uint32_t slot;
	/* The owner had no such region. */
	bool unknown;
	/* Requests that hold it, and the last pass over a list that met it. */
	unsigned int holders;
	uint64_t pass;
	/* In the cache's list for its state, least recently used first. */
	struct list lru;
	/* Requests that await the answer. */
	struct list waiters;
	/* When to ask again for a way that was lacking only for now, or 0. */
	uint64_t retry_at;

	/* WAY_MAPPING: the region's first byte. */
	const char *mapped;
	struct shim_mem_info mem;
	struct shim_import *import;
	struct entry *importing;
	/* WAY_GRANT: the module's id. */
	uint64_t grant;
	/* A way that cannot be imported is taken out of it. */
	struct wire_region answer;
};

/* A connection has one from its first lookup on. */
struct remote_cache {
	struct hash_table by_key;
	struct list open;
	struct list closed;
	unsigned int closed_count;
	/* Staging chunks in use by rma_ipc.c. */
	unsigned int chunks;
	uint64_t last_serial;
	uint64_t last_pass;
	/* For rma_rdma.c: its batches, and the requests that wait to have one. */
	unsigned int batches;
	struct list batch_queue;
	uint64_t slots_used[LINK_REGIONS / 64];
};

static inline struct remote_region *remote_find(const struct connection *conn,
						uint64_t key)
{
	hash_for_each_possible(pos, &conn->remote->by_key, hash_mix(key, 0)) {
		struct remote_region *region =
			container_of(pos, struct remote_region, by_key);

		if (region->key == key)
			return region;
	}
	return NULL;
}

/* remote.c */
/*
 * The region's state, with what the owner has marked but not yet told. It is read
 * after all earlier reads of the region's bytes.
 */
enum remote_state remote_check(const struct connection *conn,
			       const struct remote_region *region);
/* Whether the owner must be asked about the key again. */
bool remote_is_stale(const struct connection *conn,
		     const struct remote_region *region);
int remote_cache_open(struct connection *conn);
void remote_cache_close(struct connection *conn);
/* Adds an entry for a key that has none, and asks the owner. */
int remote_ask(struct connection *conn, uint64_t key,
	       struct remote_region **region);
/* A step that takes a held region from REMOTE_ANSWERED to REMOTE_READY. */
int remote_import(struct proto *proto, struct remote_region *region);
/* Has the next use of the key ask again. May free @region unless it is held. */
void remote_drop(struct connection *conn, struct remote_region *region);
/* The same for all that overlap these places, or whose answer has yet to come. */
void remote_drop_between(struct connection *conn, int64_t start, int64_t end);
/* A held region keeps its mapping and its memory, whatever its state. */
void remote_hold(struct connection *conn, struct remote_region *region);
void remote_put(struct proto *proto, struct remote_region *region);
/* Takes FRAME_REGION and FRAME_CLOSED. */
int remote_on_frame(struct connection *conn, const struct frame *frame,
		    const void *payload);

struct held_region {
	struct remote_region *region;
	/* The first of the request's ranges that names it. */
	uint32_t index;
};

static inline struct held_region held_at(const struct request *req, uint32_t i)
{
	return i ? req->held.more[i - 1] :
		   (struct held_region){ req->held.first, 0 };
}

/*
 * rma_lookup.c. A protocol that needs no owner starts once @req->held has every
 * region that the request names, each with a way, and all rights and ranges are
 * checked. It runs from the busy list, and has sent no RTS.
 */

/* The held region of a key; NULL if it has been closed or dropped since. */
static inline struct remote_region *rma_region(const struct request *req,
					       uint64_t key)
{
	struct remote_region *region = remote_find(req->conn, key);

	return region && region->state == REMOTE_READY &&
			       region->serial <= req->held.last_serial ?
		       region :
		       NULL;
}

/* Whether a single read or write may go to the owner with no survey. */
bool rma_known_to_need_owner(const struct request *req, uint64_t key,
			     uint64_t offset);
/*
 * A step for a protocol that has lost its way, and has no copy in flight. Gives
 * -ENOKEY if a held region is closed. Otherwise the request starts over, in the
 * end through the owner. The protocol's release() is called first.
 */
int rma_start_over(struct request *req);
/* The same, straight through the owner. shim_last_error() says why. */
int rma_leave_to_owner(struct request *req);
/* Call at the end of each of the user's operations, before its completion. */
void rma_lookup_end(struct request *req);

/* rma_count.c. Has the owner count a request that ends without it. */
void rma_count_at_owner(struct request *req, int err);
int rma_count_on_frame(struct connection *conn, const struct frame *frame);
/* Takes what the peer has counted in shared memory. */
void rma_count_collect(struct connection *conn);

#endif
