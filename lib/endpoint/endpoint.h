/* SPDX-License-Identifier: MIT */
/* An endpoint: the owner of one receive queue and one completion queue. */
#ifndef SHIM_ENDPOINT_ENDPOINT_H
#define SHIM_ENDPOINT_ENDPOINT_H

#include "base/clock.h"
#include "endpoint/cq.h"
#include "endpoint/match.h"
#include "proto/proto.h"

/* Long enough for a peer that sleeps to wake and answer. */
#define SPIN_MAX_NS (100 * NS_PER_US)

struct shim_endpoint {
	/* See fork_check(). */
	unsigned int epoch;
	uint32_t flags;
	/* See progress.c. */
	int polls_to_clock;
	bool worked_since_tick;
	bool may_have_slept;
	struct cq cq;
	struct proto proto;

	/* Untagged, then tagged. */
	struct posted_queue posted[2];
	struct unexpected_queue unexpected[2];
	/* Posted receives that name no peer. A connection lists those that name it. */
	struct list wildcards;
	struct pool receive_pool;
	struct pool message_pool;
	/* Messages that shim_peek() took off the queue. */
	struct list claims;
	/* Multi-receives that take no more, and wait for their last message. */
	struct list closing;
	/* Used unless another library owns the receive queue. */
	struct shim_feeder feeder;
	/* Shut down, or fed to another library. */
	bool refuses_receives;

	uint64_t last_trim;
	uint64_t nap_ns;
	/* See wait.c. */
	uint64_t spin_ns;
	unsigned int sleeps;
	struct shim_address address;
};

static inline struct conn_set *conns_of(struct shim_endpoint *ep)
{
	return &ep->proto.conns;
}

/* progress.c */
bool progress_look_at_clock(struct shim_endpoint *ep);
bool progress_rest(struct shim_endpoint *ep);
/* Gets ready to sleep. Gives -EAGAIN if it made progress instead. */
int progress_arm(struct shim_endpoint *ep);
/* Takes the events that end a sleep, waiting up to @timeout_ms for one. */
int progress_sleep(struct shim_endpoint *ep, int timeout_ms);

/* Returns whether anything happened. */
static inline bool progress(struct shim_endpoint *ep)
{
	struct conn_set *conns = conns_of(ep);
	bool worked = false;

	conns_flush(conns);
	for (struct path **path = conns->paths; *path; path++)
		if (!(*path)->idle)
			worked |= (*path)->ops->poll(*path);
	ep->worked_since_tick |= worked;

	/* Two idle polls, or three that work, lead to a look at the clock. */
	if (unlikely(--ep->polls_to_clock <= !worked))
		worked |= progress_look_at_clock(ep);
	if (unlikely(conns->host.unflushed || !list_empty(&conns->backlog) ||
		     !list_empty(&ep->proto.busy)))
		worked |= progress_rest(ep);
	return worked;
}

/* The check at the start of every call. */
static inline int endpoint_check(const struct shim_endpoint *ep)
{
	if (unlikely(!ep))
		return fail(EINVAL, "the endpoint is NULL");
	return fork_check(ep->epoch);
}

int msg_read_slow(const struct shim_msg **msg, struct shim_msg *copy,
		  uint32_t known_flags);

static inline bool msg_is_usual(const struct shim_msg *msg, uint32_t flags)
{
	return msg && msg->struct_size == sizeof(*msg) &&
	       !(msg->flags & ~flags);
}

/* Checks *@msg, and points it at @copy if the caller's has another size. */
static inline int msg_read(const struct shim_msg **msg, struct shim_msg *copy,
			   uint32_t known_flags)
{
	if (likely(msg_is_usual(*msg, known_flags)))
		return 0;
	return msg_read_slow(msg, copy, known_flags);
}

/*
 * Whether an operation is of the usual sort, which is started with no check that
 * could fail: one piece of host memory, on a sound endpoint that has room for it.
 */
static __always_inline bool may_start_at_once(const struct shim_endpoint *ep,
					      const struct shim_msg *msg,
					      uint32_t flags)
{
	return ep && ep->epoch == fork_epoch && msg_is_usual(msg, flags) &&
	       msg->iov_count == 1 && msg->iov &&
	       (msg->iov->iov_base || !msg->iov->iov_len) &&
	       memory_is_plain(&ep->proto.memory, msg->kind) &&
	       cq_has_room(&ep->cq);
}

/* receive.c */
void receives_init(struct shim_endpoint *ep);
/* Ends the posted receives that name @peer, which may be SHIM_PEER_ANY. */
void receives_fail(struct shim_endpoint *ep, shim_peer_t peer, int error);
/* Returns whether it found a receive. */
bool receives_cancel(struct shim_endpoint *ep, void *user_data);
/* Gives the error that the receive calls give on this endpoint, if any. */
int receives_check(const struct shim_endpoint *ep);

/* unexpected.c */
void *message_queue(struct shim_feeder *feeder,
		    const struct shim_envelope *envelope);
void message_withdraw(struct shim_feeder *feeder, void *queued, int error);
/* The oldest message that a receive with these @flags would get, or NULL. */
struct shim_claim *message_find(struct shim_endpoint *ep, uint32_t flags,
				const struct filter *filter);
/* Takes a message out of the endpoint, and frees it. */
struct shim_envelope message_take(struct shim_endpoint *ep,
				  struct shim_claim *message);
int claim_check(const struct shim_endpoint *ep, const struct shim_claim *claim);
/* Discards the messages of @peer; for SHIM_PEER_ANY all, and the claims. */
void messages_discard(struct shim_endpoint *ep, shim_peer_t peer);

static inline struct shim_endpoint *endpoint_of(struct shim_feeder *feeder)
{
	return container_of(feeder, struct shim_endpoint, feeder);
}

static inline struct filter filter_of(const struct shim_msg *msg)
{
	if (!(msg->flags & SHIM_MSG_TAGGED))
		return (struct filter){ .peer = msg->peer };
	return (struct filter){ msg->peer, msg->tag, msg->ignore };
}

#endif
