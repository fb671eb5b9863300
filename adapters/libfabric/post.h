/* SPDX-License-Identifier: MIT */
/*
 * The steps that every data transfer call shares. They are inlined, so that
 * each call compiles to little more than filling in a struct shim_msg.
 */
#ifndef SHIM_PROVIDER_POST_H
#define SHIM_PROVIDER_POST_H

#include "mr.h"

/* Flags that promise what libshim does not. Other unknown ones are hints. */
#define REFUSED_FLAGS (FI_TRIGGER | FI_COMMIT_COMPLETE | FI_MULTICAST)
/* These are tested along with those, so that the usual call pays nothing. */
#define WAITING_FLAGS (FI_FENCE | FI_MATCH_COMPLETE)

/* Ours: the operation makes no completion even where all others do. */
#define SILENT (1ULL << 60)
#define INJECT_FLAGS (FI_INJECT | SILENT)

/* An operation as libfabric gives it. */
struct post {
	const struct iovec *iov;
	void **descs;
	size_t count;
	fi_addr_t addr;
	void *context;
	uint64_t data;
	uint64_t flags;
};

/* The same for a call that takes one buffer. */
#define POST_ONE(buf, len, desc, ...)                                 \
	((struct post){ .iov = &(struct iovec){ (void *)(buf), len }, \
			.descs = desc,                                \
			.count = 1,                                   \
			__VA_ARGS__ })

/* The same for a struct fi_msg, fi_msg_tagged or fi_msg_rma. */
#define POST_MSG(msg, given_flags)                                     \
	((struct post){ (msg)->msg_iov, (msg)->desc, (msg)->iov_count, \
			(msg)->addr, (msg)->context, (msg)->data,      \
			(given_flags) & ~SILENT })

static inline uint64_t tx_flags(struct fid_ep *fid)
{
	return view_of(fid)->op_flags[TX];
}

static inline uint64_t rx_flags(struct fid_ep *fid)
{
	return view_of(fid)->op_flags[RX];
}

/* Says why post_prepare() cannot go on. */
__noinline int post_refuse(const struct ep *ep, uint64_t flags, size_t count);
/* Gives the error of a call that libshim did not accept. */
__noinline int post_failure(struct ep *ep, int err);
__noinline int post_send_failure(struct ep *ep, shim_peer_t peer, int err);

/* What is posted, as far as post_prepare() tells them apart. */
enum post_kind {
	POST_SEND,
	POST_RECV,
	POST_RMA
};

/* A one-sided operation has no match to wait for. */
static inline uint32_t post_waiting_flags(enum post_kind kind, uint64_t flags)
{
	return (kind != POST_RECV && flags & FI_FENCE ? SHIM_MSG_FENCE : 0) |
	       (kind == POST_SEND && flags & FI_MATCH_COMPLETE ? SHIM_MSG_SYNC :
								 0);
}

/*
 * Fills in all of @msg that does not depend on the kind of operation. @room
 * has SHIM_IOV_MAX elements.
 */
static __always_inline int post_prepare(const struct ep *ep,
					enum post_kind kind,
					const struct post *post,
					struct shim_msg *msg,
					struct iovec *room)
{
	const enum direction direction = kind == POST_RECV ? RX : TX;
	const uint64_t flags = post->flags | ep->forced_flags[direction];
	const bool from_any = direction == RX &&
			      (post->addr == FI_ADDR_UNSPEC ||
			       !(ep->caps & FI_DIRECTED_RECV));

	*msg = (struct shim_msg){
		.struct_size = sizeof(*msg),
		.flags = flags & FI_COMPLETION && !(post->flags & SILENT) ?
				 0 :
				 SHIM_MSG_QUIET,
		.iov = post->iov,
		.iov_count = post->count,
		.kind = ep->kind,
		.peer = from_any ? SHIM_PEER_ANY :
				   peers_id(&ep->peers, post->addr),
		.data = post->data,
		.user_data = post->context,
	};
	if (unlikely((from_any ? !ep->enabled : !msg->peer) ||
		     post->count > SHIM_IOV_MAX))
		return post_refuse(ep, post->flags, post->count);
	if (unlikely(post->flags & (REFUSED_FLAGS | WAITING_FLAGS))) {
		if (post->flags & REFUSED_FLAGS)
			return post_refuse(ep, post->flags, post->count);
		msg->flags |= post_waiting_flags(kind, post->flags);
	}
	if (unlikely(ep->domain->mapped_mrs) && post->descs && post->iov)
		return mr_translate(msg, post->descs, room);
	return 0;
}

/* The flags that sends and writes share. */
static inline uint32_t post_source_flags(uint64_t flags)
{
	return (flags & FI_REMOTE_CQ_DATA ? SHIM_MSG_DATA : 0) |
	       (flags & FI_INJECT ? SHIM_MSG_INJECT : 0);
}

static inline int post_result(struct ep *ep, int err)
{
	return unlikely(err) ? post_failure(ep, err) : 0;
}

static inline int post_send_result(struct ep *ep, shim_peer_t peer, int err)
{
	if (unlikely(err))
		return post_send_failure(ep, peer, err);
	if (ep->refused_peer == peer)
		ep->refused_peer = 0;
	return 0;
}

#endif
