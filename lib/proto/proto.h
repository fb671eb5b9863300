/* SPDX-License-Identifier: MIT */
/*
 * The protocols, written once for all paths, as an endpoint sees them. They
 * feed its receive queue through <shim/owner.h>, and report all else through
 * struct proto_upcalls.
 */
#ifndef SHIM_PROTO_PROTO_H
#define SHIM_PROTO_PROTO_H

#include <shim/owner.h>

#include "base/copier.h"
#include "base/hash.h"
#include "base/multimap.h"
#include "base/pool.h"
#include "proto/buffer.h"
#include "conn/wire.h"

#define PATHS_MAX 3
#define PEERS_MAX (1u << 20)
/* Messages that may wait for their receive, whatever their size. */
#define UNEXPECTED_MAX 1100000
/* Requests that one peer may have open here; more than it can post. */
#define THEIR_REQUESTS_MAX (4u << 20)

/* What the cookie of a queued message's envelope is. */
enum cookie_type {
	/* The message itself. */
	COOKIE_BYTES,
	/* A pointer from held_alloc(). */
	COOKIE_HELD,
	/* The number of a struct announcement. */
	COOKIE_NUMBER,
	COOKIE_REQUEST,
	/* A request whose receive was cancelled, and that may not be the newest. */
	COOKIE_RETURNED,
};

struct proto;

struct proto_upcalls {
	/* Ends an operation that one of the calls below accepted. */
	void (*complete)(struct proto *proto,
			 const struct shim_completion *completion);
	/* Reports what a peer did. Fails if there is no room to. */
	int (*notify)(struct proto *proto, const struct shim_completion *event);
	/* Whether a burst has left memory behind, and giving that back. */
	bool (*has_spare)(struct proto *proto);
	void (*trim)(struct proto *proto);
};

/* A path that this library has, whether the endpoint uses it or not. */
struct path_choice {
	const struct path_ops *ops;
	/* NULL if it is not open. */
	struct path *path;
	char *why_not;
};

struct proto {
	/* Indexed by the low half of a peer's id; 0 is never used. */
	struct peer_slot *peers;
	uint32_t peer_slots;
	/* Those that are open, and then NULL. */
	struct path *paths[PATHS_MAX + 1];
	struct shim_feeder *feeder;
	const struct proto_upcalls *up;
	struct memory_policy memory;

	/* Connections that have something to send, or have failed. */
	struct list backlog;
	/* Requests that have local work, or wait for a device or a fence. */
	struct list busy;
	/* Connections with no link yet, by deadline. */
	struct list connecting;
	/* The last progress left something waiting that no event announces. */
	bool waits_on_memory;
	bool waits_on_link;
	bool worked_since_tick;
	bool may_have_slept;
	int polls_to_clock;
	uint64_t last_tick;
	uint64_t last_trim;
	uint64_t nap_ns;

	struct hash_table requests;
	/* Those that shim_cancel() may name, by user data. */
	struct multimap cancelable;
	struct pool request_pool;
	struct pool announcement_pool;
	struct pool control_pool;
	struct pool tiny_pool;
	/* Staging chunks at rest, and the number of all that exist. */
	struct list idle_chunks;
	unsigned int idle_chunk_count;
	unsigned int chunk_count;
	struct hash_table regions;
	/* Fill receive buffers: those that fit the caches, and the others. */
	struct copier copiers[2];

	/* See credit.c. */
	uint64_t budget;
	uint64_t budget_used;
	/* Connections, by the time of their last refill. */
	struct list creditors;
	uint32_t connected;
	/* Messages in the owner's queue. */
	uint32_t queued;
	/* See headers.c. The list has connections that get less than they could. */
	uint32_t headers_lent;
	struct list throttled;

	uint32_t free_slot;
	struct hash_table peers_by_address;
	/* Lost peers that were never added, oldest first. */
	struct list departed;
	unsigned int departed_count;

	bool keep_matched;
	bool shut_down;
	/* Best first, up to one without ops. */
	struct path_choice choices[PATHS_MAX + 1];
	struct path_host host;
};

static inline struct proto *proto_of(struct path_host *host)
{
	return container_of(host, struct proto, host);
}

/* proto.c. @opts has its defaults filled in. */
int proto_open(struct proto *proto, struct shim_context *ctx,
	       const struct shim_endpoint_opts *opts,
	       const struct proto_upcalls *up);
int proto_shutdown(struct proto *proto);
/* Call after a shutdown, with no message queued and no region open. */
void proto_close(struct proto *proto);

/* paths.c */
int paths_open(struct proto *proto, const struct shim_endpoint_opts *opts);
void paths_close(struct proto *proto);
int proto_path_support(struct shim_context *ctx, enum shim_path path,
		       struct shim_support *support);

/* progress.c */
bool proto_look_at_clock(struct proto *proto);
bool proto_progress_rest(struct proto *proto);
__noinline void proto_flush_paths(struct proto *proto, bool burst_goes_on);

/* Writes what the paths hold back. */
static inline void proto_flush(struct proto *proto)
{
	if (unlikely(proto->host.unflushed))
		proto_flush_paths(proto, false);
}

/* The same after an injected operation, which others may follow. */
static inline void proto_hand_over(struct proto *proto)
{
	if (unlikely(proto->host.unflushed))
		proto_flush_paths(proto, true);
}

/* Returns whether anything happened. */
static inline bool proto_progress(struct proto *proto)
{
	bool worked = false;

	proto_flush(proto);
	for (struct path **path = proto->paths; *path; path++)
		if (!(*path)->idle)
			worked |= (*path)->ops->poll(*path);
	proto->worked_since_tick |= worked;

	/* Two idle polls, or three that work, lead to a look at the clock. */
	if (unlikely(--proto->polls_to_clock <= !worked))
		worked |= proto_look_at_clock(proto);
	if (unlikely(proto->host.unflushed || !list_empty(&proto->backlog) ||
		     !list_empty(&proto->busy)))
		worked |= proto_progress_rest(proto);
	return worked;
}

/* Gives -EAGAIN if it made progress instead. */
int proto_arm(struct proto *proto);
/* Takes the events that end a sleep, waiting up to @timeout_ms for one. */
int proto_dispatch(struct proto *proto, int timeout_ms);

/* peer.c */
int proto_peer_add(struct proto *proto, const struct shim_address *address,
		   shim_peer_t *id);
int proto_peer_release(struct proto *proto, shim_peer_t id);
/* Removal has two steps, with the discarding of queued messages between. */
int proto_peer_disconnect(struct proto *proto, shim_peer_t id);
void proto_peer_forget(struct proto *proto, shim_peer_t id);
int proto_peer_query(struct proto *proto, shim_peer_t id,
		     struct shim_peer_info *info);

/* send.c. The caller has checked @msg's flags. */
int proto_send(struct proto *proto, const struct shim_msg *msg);
/* Sends during the call, so no completion follows. */
int proto_inject(struct proto *proto, const struct shim_msg *msg, size_t *len);

/* receive.c */
void proto_feed(struct proto *proto, struct shim_feeder *feeder);

/* request.c. Returns whether it found an operation. */
bool proto_cancel(struct proto *proto, void *user_data, bool receives_only);

/* region.c */
int proto_region_open(struct proto *proto, void *buf, size_t len,
		      const struct shim_region_opts *opts,
		      struct shim_region **region);

/* rma.c. @op is SHIM_OP_WRITE or SHIM_OP_READ. */
int proto_rma(struct proto *proto, enum shim_op op, const struct shim_msg *msg,
	      uint64_t key, uint64_t offset);
int proto_atomic(struct proto *proto, const struct shim_msg *msg, uint64_t key,
		 uint64_t offset, const struct shim_atomic_args *atomic);

#endif
