// SPDX-License-Identifier: MIT
/* Receives, from their posting to their completion. */
#include "endpoint/endpoint.h"

#define RECV_FLAGS \
	(SHIM_MSG_TAGGED | SHIM_MSG_QUIET | SHIM_MSG_MULTI | SHIM_MSG_STREAM)
#define MULTI_ALIGN 8

_Static_assert(SHIM_IOV_MAX * sizeof(struct iovec) <= TINY_MAX,
	       "a vector fits the pool of tiny payloads");

struct receive {
	struct posting posting;
	struct shim_target target;
	/* The vector, unless it has more segments. */
	struct iovec only;
	uint32_t flags;
	/* The multi-receive that this is one message of, or NULL. */
	struct receive *whole;
	struct {
		size_t used;
		size_t min_free;
		/* Messages that have a place in it, and are still coming. */
		size_t parts;
		bool closed;
		int error;
	} multi;
	/* With SHIM_MSG_STREAM. The messages of a multi-receive borrow the point. */
	struct hmem_point *after;
	/* Stands in for @only, so that one test finds all that needs freeing. */
	struct iovec only_ordered;
};

static struct receive *receive_at(struct list *order)
{
	return container_of(order, struct receive, posting.order);
}

static const void *user_data_at(struct list *link)
{
	return container_of(link, struct receive, posting.by_user_data)
		->target.user_data;
}

static struct posted_queue *queue_of(struct shim_endpoint *ep, uint32_t flags)
{
	return &ep->posted[flags & SHIM_MSG_TAGGED];
}

static __noinline void free_extras(struct shim_endpoint *ep,
				   struct receive *receive)
{
	if (receive->flags & SHIM_MSG_STREAM)
		hmem_point_put(receive->after);
	if (receive->target.iov != &receive->only_ordered)
		pool_put(&ep->proto.tiny_pool, (void *)receive->target.iov);
}

static inline void receive_free(struct shim_endpoint *ep,
				struct receive *receive)
{
	if (unlikely(receive->target.iov != &receive->only))
		free_extras(ep, receive);
	pool_put(&ep->receive_pool, receive);
}

struct hmem_point *receive_stream_point(struct proto *proto,
					struct shim_target *target)
{
	struct shim_endpoint *ep = container_of(proto, struct shim_endpoint,
						proto);
	struct receive *receive;

	if (proto->feeder != &ep->feeder)
		return NULL;
	receive = container_of(target, struct receive, target);
	return receive->flags & SHIM_MSG_STREAM ? receive->after : NULL;
}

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

static __noinline void complete_multi_if_over(struct shim_endpoint *ep,
					      struct receive *whole)
{
	if (!whole->multi.closed || whole->multi.parts)
		return;
	list_del(&whole->posting.order);
	cq_complete(&ep->cq, &(struct shim_completion){
				     .user_data = whole->target.user_data,
				     .op = SHIM_OP_MULTI_RECV,
				     .error = whole->multi.error,
				     .flags = whole->flags & ~SHIM_MSG_QUIET,
				     .len = whole->multi.used,
				     .peer = whole->posting.filter.peer,
				     .buf = whole->only.iov_base,
			     });
	receive_free(ep, whole);
}

static void close_multi(struct shim_endpoint *ep, struct receive *whole,
			int error)
{
	posted_remove(queue_of(ep, whole->flags), &whole->posting);
	list_add_tail(&whole->posting.order, &ep->closing);
	whole->multi.closed = true;
	whole->multi.error = error;
	complete_multi_if_over(ep, whole);
}

/* Gives a message its place in a multi-receive, or closes that and gives NULL. */
static __noinline struct receive *take_part(struct shim_endpoint *ep,
					    struct receive *whole, uint64_t len)
{
	const size_t size = whole->only.iov_len, used = whole->multi.used;
	struct receive *part = NULL;
	int err = 0;

	if (!used || len <= size - used) {
		err = cq_reserve(&ep->cq, true);
		part = err ? NULL : pool_get(&ep->receive_pool);
		if (!err && !part) {
			cq_unreserve(&ep->cq);
			err = -ENOMEM;
		}
	}
	if (!part) {
		close_multi(ep, whole, -err);
		return NULL;
	}

	*part = *whole;
	part->whole = whole;
	part->target.iov = &part->only;
	part->only.iov_base = (char *)whole->only.iov_base + used;
	part->only.iov_len = min_u64(len, size - used);

	whole->multi.parts++;
	whole->multi.used =
		min_u64(align_up(used + part->only.iov_len, MULTI_ALIGN), size);
	if (size - whole->multi.used < max_u64(whole->multi.min_free, 1))
		close_multi(ep, whole, 0);
	return part;
}

static void on_received(struct shim_feeder *feeder, struct shim_target *target,
			const struct shim_envelope *envelope, size_t len,
			int error)
{
	struct receive *receive = container_of(target, struct receive, target);
	struct shim_endpoint *ep = endpoint_of(feeder);
	struct receive *whole = receive->whole;
	struct shim_completion *entry = cq_end(&ep->cq, SHIM_OP_RECV,
					       receive->flags, error);

	if (entry) {
		entry->user_data = target->user_data;
		entry->op = SHIM_OP_RECV;
		entry->error = error;
		entry->flags = receive->flags | envelope->flags;
		entry->len = len;
		entry->msg_len = envelope->len;
		entry->tag = envelope->tag;
		entry->peer = envelope->peer;
		entry->data = envelope->data;
		entry->buf = receive->only.iov_base;
	}
	receive_free(ep, receive);
	if (unlikely(whole)) {
		whole->multi.parts--;
		complete_multi_if_over(ep, whole);
	}
}

/* Returns whether it claims its message, which has @len bytes. */
static bool settle_claim(struct receive *receive, uint64_t len)
{
	if (receive->only.iov_base && len <= receive->only.iov_len)
		receive->flags &= ~SHIM_MSG_CLAIM;
	return receive->flags & SHIM_MSG_CLAIM;
}

static __noinline struct shim_target *search_for_match(
	struct shim_feeder *feeder, const struct shim_envelope *envelope)
{
	struct shim_endpoint *ep = endpoint_of(feeder);
	struct posted_queue *queue = queue_of(ep, envelope->flags);
	struct posting *posting;

	while ((posting = posted_find(queue, envelope->peer, envelope->tag))) {
		struct receive *receive = receive_at(&posting->order);

		ep->claim_due = settle_claim(receive, envelope->len);
		if (unlikely(ep->claim_due))
			return NULL;
		if (likely(!(receive->flags & SHIM_MSG_MULTI)))
			posted_remove(queue, posting);
		else
			receive = take_part(ep, receive, envelope->len);
		if (receive)
			return &receive->target;
	}
	return NULL;
}

static struct shim_target *on_match(struct shim_feeder *feeder,
				    const struct shim_envelope *envelope)
{
	struct posted_queue *queue = queue_of(endpoint_of(feeder),
					      envelope->flags);
	struct receive *oldest = receive_at(queue->fresh.next);

	/* The usual case, kept free of calls. */
	if (unlikely(queue->indexed_count || list_empty(&queue->fresh) ||
		     !filter_accepts(&oldest->posting.filter, envelope->peer,
				     envelope->tag) ||
		     oldest->flags & (SHIM_MSG_MULTI | SHIM_MSG_CLAIM)))
		return search_for_match(feeder, envelope);
	list_del(&oldest->posting.order);
	list_del(&oldest->posting.by_peer);
	return &oldest->target;
}

static void complete_claim(struct shim_endpoint *ep, struct receive *receive,
			   struct shim_claim *message)
{
	message_claim(ep, message);
	cq_complete(&ep->cq, &(struct shim_completion){
				     .user_data = receive->target.user_data,
				     .op = SHIM_OP_RECV,
				     .flags = receive->flags | message->flags,
				     .msg_len = message->len,
				     .tag = message->tag,
				     .peer = message->peer,
				     .data = message->data,
				     .buf = message,
			     });
	ep->cq.counters[SHIM_OP_RECV][0]--;
	receive_free(ep, receive);
}

void receives_claim(struct shim_endpoint *ep, struct shim_claim *message)
{
	struct posted_queue *queue = queue_of(ep, message->flags);
	struct posting *posting = posted_find(queue, message->peer,
					      message->tag);

	ep->claim_due = false;
	/* The flag is left over if there was no memory to queue a message. */
	if (!posting)
		return;
	posted_remove(queue, posting);
	complete_claim(ep, receive_at(&posting->order), message);
}

static void fail_posted(struct shim_endpoint *ep, struct receive *receive,
			int error)
{
	const struct shim_envelope none = {
		.peer = receive->posting.filter.peer,
		.tag = receive->posting.filter.tag,
	};

	if (receive->flags & SHIM_MSG_MULTI) {
		close_multi(ep, receive, error);
		return;
	}
	posted_remove(queue_of(ep, receive->flags), &receive->posting);
	on_received(&ep->feeder, &receive->target, &none, 0, error);
}

void receives_fail(struct shim_endpoint *ep, shim_peer_t peer, int error)
{
	struct list *of_peer = peer == SHIM_PEER_ANY ?
				       &ep->wildcards :
				       &conn_find(conns_of(ep), peer)->receives;

	list_for_each_safe(pos, of_peer)
		fail_posted(ep,
			    container_of(pos, struct receive, posting.by_peer),
			    error);
}

static struct receive *find_by_user_data(struct list *list,
					 const void *user_data)
{
	list_for_each(pos, list)
		if (receive_at(pos)->target.user_data == user_data)
			return receive_at(pos);
	return NULL;
}

bool receives_cancel(struct shim_endpoint *ep, void *user_data)
{
	struct posting *posting =
		posted_find_user_data(&ep->posted[0], user_data) ?:
			posted_find_user_data(&ep->posted[1], user_data);
	struct receive *receive;
	size_t parts = 0;

	if (posting) {
		receive = receive_at(&posting->order);
		if (receive->flags & SHIM_MSG_MULTI)
			parts = receive->multi.parts;
		fail_posted(ep, receive, ECANCELED);
	} else {
		receive = find_by_user_data(&ep->closing, user_data);
		if (!receive)
			return false;
		parts = receive->multi.parts;
		receive->multi.error = ECANCELED;
	}
	/* A multi-receive ends only after its parts, which share its user data. */
	while (parts-- && proto_cancel(&ep->proto, user_data, true))
		;
	return true;
}

static void on_lost(struct shim_feeder *feeder, shim_peer_t peer, int error)
{
	receives_fail(endpoint_of(feeder), peer, error);
}

static const struct shim_owner_ops owner_ops = {
	.struct_size = sizeof(owner_ops),
	.match = on_match,
	.queue = message_queue,
	.withdraw = message_withdraw,
	.received = on_received,
	.lost = on_lost,
};

void receives_init(struct shim_endpoint *ep)
{
	for (size_t i = 0; i < ARRAY_SIZE(ep->posted); i++) {
		posted_init(&ep->posted[i], user_data_at);
		unexpected_init(&ep->unexpected[i]);
	}
	pool_init(&ep->receive_pool, sizeof(struct receive));
	pool_init(&ep->message_pool, sizeof(struct shim_claim));
	list_init(&ep->wildcards);
	list_init(&ep->claims);
	list_init(&ep->closing);
	ep->feeder.owner_ops = &owner_ops;
	proto_feed(&ep->proto, &ep->feeder);
}

static void start_message(struct shim_endpoint *ep, struct shim_claim *message,
			  struct receive *receive)
{
	const struct shim_feeder_ops *ops = ep->feeder.ops;
	const bool withdrawn = message->withdrawn;
	const struct shim_envelope envelope = message_take(ep, message);

	if (unlikely(withdrawn))
		on_received(&ep->feeder, &receive->target, &envelope, 0,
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

	posted_add(queue_of(ep, receive->flags), &receive->posting,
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
		struct receive *part = take_part(ep, whole, message->len);

		if (part)
			start_message(ep, message, part);
	}
	err = whole->multi.closed ? 0 : watch_peer(ep, filter->peer);
	if (err)
		close_multi(ep, whole, -err);
	whole->multi.parts--;
	complete_multi_if_over(ep, whole);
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
	posted_add(queue_of(ep, msg->flags), &receive->posting, of_peer);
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
		complete_claim(ep, receive, message);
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
