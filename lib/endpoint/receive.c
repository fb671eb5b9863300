// SPDX-License-Identifier: MIT
/* The calls that post a receive. */
#include "endpoint/receive.h"

#define RECV_FLAGS \
	(SHIM_MSG_TAGGED | SHIM_MSG_QUIET | SHIM_MSG_MULTI | SHIM_MSG_STREAM)

_Static_assert(SHIM_IOV_MAX * sizeof(struct iovec) <= TINY_MAX,
	       "a vector fits the pool of tiny payloads");

static int follow_stream(struct shim_endpoint *ep, struct receive *receive,
			 const struct shim_msg *msg, const struct buffer *buf)
{
	const int err = buffer_record_point(buf, &ep->proto.memory, msg,
					    &receive->after);

	if (err)
		return err;
	receive->only_ordered = receive->only;
	receive->target.iov = &receive->only_ordered;
	/* SHIM_MEM_HOST would have it filled at once. */
	receive->target.kind = msg->kind == SHIM_MEM_HOST ? SHIM_MEM_AUTO :
							    msg->kind;
	return 0;
}

/* Takes any vector of any kind, and refuses what could never be written. */
static __noinline int describe_buffer(struct shim_endpoint *ep,
				      struct receive *receive,
				      const struct shim_msg *msg)
{
	const size_t vector_size = msg->iov_count * sizeof(*msg->iov);
	const struct memory_policy policy =
		policy_for(&ep->proto.memory, msg->flags & SHIM_MSG_STREAM);
	struct buffer buf;
	struct iovec *vector;
	int err = buffer_init(&buf, &policy, msg->iov, msg->iov_count,
			      msg->kind, SHIM_ACCESS_WRITE);

	if (err)
		return err;
	if (buf.staged || buf.needs_sync)
		receive->target.kind = msg->kind;
	receive->only = msg->iov_count ? *msg->iov : (struct iovec){};
	if (msg->flags & SHIM_MSG_STREAM)
		err = follow_stream(ep, receive, msg, &buf);
	buffer_release(&buf, ep->proto.memory.ctx);

	if (err || msg->iov_count <= 1)
		return err;
	if (msg->flags & SHIM_MSG_MULTI)
		return fail(EINVAL, "a multi-receive takes one segment");
	vector = pool_get(&ep->proto.tiny_pool);
	if (!vector)
		return fail_no_memory();
	receive->target.iov = memcpy(vector, msg->iov, vector_size);
	receive->target.iov_count = msg->iov_count;
	return 0;
}

static __always_inline void receive_init(struct receive *receive,
					 const struct shim_msg *msg)
{
	receive->posting.filter = filter_of(msg);
	receive->target = (struct shim_target){ &receive->only, 1,
						SHIM_MEM_HOST, msg->user_data };
	receive->flags = msg->flags;
	receive->whole = NULL;
}

/* Makes a receive, with its entry in the completion queue reserved. */
static __always_inline int receive_new(struct shim_endpoint *ep,
				       const struct shim_msg *msg,
				       struct receive **out)
{
	struct receive *receive;
	int err = cq_reserve(&ep->cq, false);

	if (unlikely(err))
		return err;
	receive = pool_get(&ep->receive_pool);
	if (unlikely(!receive)) {
		cq_unreserve(&ep->cq);
		/* This deep, the static analyser loses track of fail(). */
		error_set("out of memory");
		return -ENOMEM;
	}
	receive_init(receive, msg);

	if (likely(msg->iov_count == 1 && msg->iov && msg->iov->iov_base &&
		   msg->iov->iov_len < IDENTIFY_MIN &&
		   !(msg->flags & SHIM_MSG_STREAM) &&
		   memory_is_plain_target(&ep->proto.memory, msg->kind)))
		receive->only = *msg->iov;
	else
		err = describe_buffer(ep, receive, msg);

	if (unlikely(err)) {
		receive_free(ep, receive);
		cq_unreserve(&ep->cq);
		return err;
	}
	*out = receive;
	return 0;
}

static void start_message(struct shim_endpoint *ep, struct shim_claim *message,
			  struct receive *receive)
{
	const struct shim_feeder_ops *ops = ep->feeder.ops;
	const bool withdrawn = message->withdrawn;
	const struct shim_envelope envelope = message_take(ep, message);

	if (unlikely(withdrawn))
		ep->feeder.owner_ops->received(&ep->feeder, &receive->target,
					       &envelope, 0,
					       (int)envelope.cookie);
	else if (envelope.flags & SHIM_MSG_TAGGED)
		ops->start_tag(&ep->feeder, &envelope, &receive->target);
	else
		ops->start_msg(&ep->feeder, &envelope, &receive->target);
}

/* The list for a receive from @peer, or NULL if that needs a closer look. */
static inline struct list *receives_if_watched(struct shim_endpoint *ep,
					       shim_peer_t peer)
{
	struct connection *conn = conn_find(conns_of(ep), peer);

	if (likely(conn && conn->clear))
		return &conn->receives;
	return peer == SHIM_PEER_ANY ? &ep->wildcards : NULL;
}

/* A receive that names a peer connects to it, so as to learn of its death. */
static int watch_peer(struct shim_endpoint *ep, shim_peer_t peer)
{
	struct connection *conn;

	if (receives_if_watched(ep, peer))
		return 0;
	return conn_contact(conns_of(ep), peer, &conn);
}

static void post(struct shim_endpoint *ep, struct receive *receive)
{
	struct connection *conn = conn_find(conns_of(ep),
					    receive->posting.filter.peer);

	posted_add(posted_queue_of(ep, receive->flags), &receive->posting,
		   conn ? &conn->receives : &ep->wildcards);
}

static __noinline void post_multi(struct shim_endpoint *ep,
				  struct receive *whole, size_t min_free)
{
	const struct filter *filter = &whole->posting.filter;
	struct shim_claim *message;
	int err;

	/* This one part keeps it from completing under the loop. */
	whole->multi = (typeof(whole->multi)){ .min_free = min_free,
					       .parts = 1 };
	post(ep, whole);

	while (!whole->multi.closed &&
	       (message = message_find(ep, whole->flags, filter))) {
		struct receive *part = multi_take_part(ep, whole, message->len);

		if (part)
			start_message(ep, message, part);
	}
	err = whole->multi.closed ? 0 : watch_peer(ep, filter->peer);
	if (err)
		multi_close(ep, whole, -err);
	whole->multi.parts--;
	multi_complete_if_over(ep, whole);
}

int receives_check(const struct shim_endpoint *ep)
{
	if (ep->proto.feeder != &ep->feeder)
		return fail(
			EOPNOTSUPP,
			"another library owns this endpoint's receive queue");
	if (ep->proto.conns.shut_down)
		return fail(ESHUTDOWN, "the endpoint is shut down");
	return 0;
}

/* The usual case, where no message is waiting. It calls nothing. */
static __always_inline bool post_at_once(struct shim_endpoint *ep,
					 const struct shim_msg *msg)
{
	struct receive *receive;
	struct list *of_peer;

	if (unlikely(
		    !may_start_at_once(ep, msg, RECV_FLAGS & ~SHIM_MSG_MULTI) ||
		    msg->iov->iov_len >= IDENTIFY_MIN || ep->refuses_receives ||
		    ep->unexpected[msg->flags & SHIM_MSG_TAGGED].count))
		return false;
	of_peer = receives_if_watched(ep, msg->peer);
	receive = likely(of_peer) ? pool_try_get(&ep->receive_pool) : NULL;
	if (unlikely(!receive))
		return false;
	cq_take_room(&ep->cq);
	receive_init(receive, msg);
	receive->only = *msg->iov;
	posted_add(posted_queue_of(ep, msg->flags), &receive->posting, of_peer);
	return true;
}

static int start_receive(struct shim_endpoint *ep, const struct shim_msg *msg)
{
	struct shim_claim *message;
	struct receive *receive;
	struct filter filter;
	struct shim_msg copy;
	int err = msg_read(&msg, &copy, RECV_FLAGS | SHIM_MSG_CLAIM);

	if (unlikely(err))
		return err;
	if (unlikely(ep->refuses_receives))
		return receives_check(ep);
	if (unlikely(msg->flags & SHIM_MSG_CLAIM) &&
	    (msg->iov_count > 1 ||
	     msg->flags & ~(SHIM_MSG_CLAIM | SHIM_MSG_TAGGED)))
		return fail(
			EINVAL,
			"SHIM_MSG_CLAIM takes at most one segment, and no other flag but SHIM_MSG_TAGGED");
	filter = filter_of(msg);
	message = message_find(ep, msg->flags, &filter);
	err = message ? 0 : watch_peer(ep, msg->peer);
	if (likely(!err))
		err = receive_new(ep, msg, &receive);
	if (unlikely(err))
		return err;

	if (unlikely(msg->flags & SHIM_MSG_MULTI))
		post_multi(ep, receive, min_u64(msg->min_free, SIZE_MAX));
	else if (message && unlikely(msg->flags & SHIM_MSG_CLAIM) &&
		 settle_claim(receive, message->len))
		receive_complete_claim(ep, receive, message);
	else if (message)
		start_message(ep, message, receive);
	else
		post(ep, receive);
	return 0;
}

static __noinline int post_locked(struct shim_endpoint *ep,
				  const struct shim_msg *msg)
{
	int err = endpoint_lock(ep);

	if (err)
		return err;
	/* A receive that is only put in the queue gives a sleeper nothing to do. */
	if (post_at_once(ep, msg))
		return endpoint_unlock(ep, false, 0);
	return endpoint_unlock(ep, true, start_receive(ep, msg));
}

static __noinline int post_slowly(struct shim_endpoint *ep,
				  const struct shim_msg *msg)
{
	return endpoint_is_plain(ep) ? start_receive(ep, msg) :
				       post_locked(ep, msg);
}

int shim_recvmsg(struct shim_endpoint *ep, const struct shim_msg *msg)
{
	if (endpoint_is_plain(ep) && post_at_once(ep, msg))
		return 0;
	return post_slowly(ep, msg);
}

static __always_inline int post_one(struct shim_endpoint *ep,
				    struct filter filter, void *buf, size_t len,
				    uint32_t flags, void *user_data)
{
	const struct iovec iov = { buf, len };
	const struct shim_msg msg = {
		.struct_size = sizeof(msg),
		.flags = flags,
		.iov = &iov,
		.iov_count = 1,
		.peer = filter.peer,
		.tag = filter.tag,
		.ignore = filter.ignore,
		.user_data = user_data,
	};

	if (endpoint_is_plain(ep) && post_at_once(ep, &msg))
		return 0;
	/* Passing copies keeps the originals in registers. */
	return post_slowly(ep, &(struct shim_msg){
				       .struct_size = sizeof(msg),
				       .flags = flags,
				       .iov = &(struct iovec){ buf, len },
				       .iov_count = 1,
				       .peer = filter.peer,
				       .tag = filter.tag,
				       .ignore = filter.ignore,
				       .user_data = user_data });
}

int shim_recv(struct shim_endpoint *ep, shim_peer_t peer, void *buf, size_t len,
	      void *user_data)
{
	return post_one(ep, (struct filter){ .peer = peer }, buf, len, 0,
			user_data);
}

int shim_trecv(struct shim_endpoint *ep, shim_peer_t peer, void *buf,
	       size_t len, uint64_t tag, uint64_t ignore, void *user_data)
{
	return post_one(ep, (struct filter){ peer, tag, ignore }, buf, len,
			SHIM_MSG_TAGGED, user_data);
}

static int receive_claim(struct shim_endpoint *ep, struct shim_claim *claim,
			 const struct shim_msg *msg)
{
	struct receive *receive;
	struct shim_msg copy;
	int err = claim_check(claim) ?:
			  msg_read(&msg, &copy, RECV_FLAGS & ~SHIM_MSG_MULTI);

	if (!err)
		err = receives_check(ep) ?: receive_new(ep, msg, &receive);
	if (err)
		return err;
	receive->flags &= ~SHIM_MSG_TAGGED;
	start_message(ep, claim, receive);
	return 0;
}

int shim_claim_recv(struct shim_endpoint *ep, struct shim_claim *claim,
		    const struct shim_msg *msg)
{
	return endpoint_call(ep, receive_claim(ep, claim, msg));
}
