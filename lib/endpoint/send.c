// SPDX-License-Identifier: MIT
/* The calls that start an operation on a peer. */
#include "endpoint/endpoint.h"
#include "proto/region.h"

#define SEND_FLAGS                                                            \
	(SHIM_MSG_TAGGED | SHIM_MSG_DATA | SHIM_MSG_QUIET | SHIM_MSG_INJECT | \
	 SHIM_MSG_CONFIRM | SHIM_MSG_CANCELABLE)
#define WRITE_FLAGS \
	(SHIM_MSG_DATA | SHIM_MSG_QUIET | SHIM_MSG_INJECT | SHIM_MSG_CANCELABLE)

static __always_inline void complete_send(struct shim_endpoint *ep,
					  const struct shim_msg *msg, void *buf,
					  size_t len)
{
	struct shim_completion *entry = cq_end(&ep->cq, SHIM_OP_SEND,
					       msg->flags, 0);

	if (entry) {
		entry->user_data = msg->user_data;
		entry->op = SHIM_OP_SEND;
		entry->error = 0;
		entry->flags = msg->flags;
		entry->len = len;
		entry->msg_len = len;
		entry->tag = msg->flags & SHIM_MSG_TAGGED ? msg->tag : 0;
		entry->peer = msg->peer;
		entry->data = msg->flags & SHIM_MSG_DATA ? msg->data : 0;
		entry->buf = buf;
	}
	/* The user may make no further call, and expects it to arrive. */
	if (msg->flags & SHIM_MSG_INJECT)
		conns_hand_over(conns_of(ep));
}

/* The usual case, in one frame. Whatever stops it, send_slowly() starts over. */
static __always_inline bool send_at_once(struct shim_endpoint *ep,
					 const struct shim_msg *given)
{
	struct connection *conn;
	struct shim_msg msg;
	struct iovec only;

	if (unlikely(!may_start_at_once(ep, given,
					SEND_FLAGS & ~SHIM_MSG_CONFIRM)))
		return false;
	/* What the compiler knows of a copy outlasts the call to the path. */
	msg = *given;
	only = *msg.iov;
	conn = conn_find(conns_of(ep), msg.peer);
	if (unlikely(!conn || !conn->clear ||
		     (only.iov_len > SHIM_INJECT_MAX &&
		      msg.flags & SHIM_MSG_INJECT) ||
		     conn_send_message(conn, msg.flags, msg.tag, msg.data,
				       only.iov_base, only.iov_len, true)))
		return false;
	cq_take_room(&ep->cq);
	complete_send(ep, &msg, only.iov_base, only.iov_len);
	return true;
}

/* Follows the posting of an operation that completes later. */
static int posted(struct shim_endpoint *ep, const struct shim_msg *msg, int err)
{
	if (err)
		cq_unreserve(&ep->cq);
	else if (msg->flags & SHIM_MSG_INJECT)
		conns_hand_over(conns_of(ep));
	return err;
}

static __noinline int send_slowly(struct shim_endpoint *ep,
				  const struct shim_msg *msg)
{
	struct shim_msg copy;
	size_t len;
	int err = endpoint_check(ep) ?: msg_read(&msg, &copy, SEND_FLAGS);

	if (!err)
		err = cq_reserve(&ep->cq, false);
	if (err)
		return err;
	if (!(msg->flags & SHIM_MSG_INJECT) || msg->flags & SHIM_MSG_CONFIRM)
		return posted(ep, msg, proto_send(&ep->proto, msg));
	err = proto_inject(&ep->proto, msg, &len);
	if (err)
		cq_unreserve(&ep->cq);
	else
		complete_send(ep, msg,
			      msg->iov_count ? msg->iov->iov_base : NULL, len);
	return err;
}

int shim_sendmsg(struct shim_endpoint *ep, const struct shim_msg *msg)
{
	return send_at_once(ep, msg) ? 0 : send_slowly(ep, msg);
}

static __always_inline int send_one(struct shim_endpoint *ep, shim_peer_t peer,
				    const void *buf, size_t len, uint32_t flags,
				    uint64_t tag, void *user_data)
{
	const struct iovec iov = { (void *)buf, len };
	const struct shim_msg msg = {
		.struct_size = sizeof(msg),
		.flags = flags,
		.iov = &iov,
		.iov_count = 1,
		.peer = peer,
		.tag = tag,
		.user_data = user_data,
	};

	if (send_at_once(ep, &msg))
		return 0;
	/* Passing copies keeps the originals in registers. */
	return send_slowly(ep,
			   &(struct shim_msg){
				   .struct_size = sizeof(msg),
				   .flags = flags,
				   .iov = &(struct iovec){ (void *)buf, len },
				   .iov_count = 1,
				   .peer = peer,
				   .tag = tag,
				   .user_data = user_data });
}

int shim_send(struct shim_endpoint *ep, shim_peer_t peer, const void *buf,
	      size_t len, void *user_data)
{
	return send_one(ep, peer, buf, len, 0, 0, user_data);
}

int shim_tsend(struct shim_endpoint *ep, shim_peer_t peer, const void *buf,
	       size_t len, uint64_t tag, void *user_data)
{
	return send_one(ep, peer, buf, len, SHIM_MSG_TAGGED, tag, user_data);
}

static int start_rma(struct shim_endpoint *ep, enum shim_op op,
		     const struct shim_msg *msg, uint32_t known_flags,
		     uint64_t key, uint64_t offset,
		     const struct shim_atomic_args *atomic)
{
	struct shim_msg copy;
	int err = endpoint_check(ep) ?: msg_read(&msg, &copy, known_flags);

	if (!err)
		err = cq_reserve(&ep->cq, false);
	if (err)
		return err;
	if (op == SHIM_OP_ATOMIC)
		err = proto_atomic(&ep->proto, msg, key, offset, atomic);
	else
		err = proto_rma(&ep->proto, op, msg, key, offset);
	return posted(ep, msg, err);
}

int shim_write(struct shim_endpoint *ep, const struct shim_msg *msg,
	       uint64_t key, uint64_t offset)
{
	return start_rma(ep, SHIM_OP_WRITE, msg, WRITE_FLAGS, key, offset,
			 NULL);
}

int shim_read(struct shim_endpoint *ep, const struct shim_msg *msg,
	      uint64_t key, uint64_t offset)
{
	return start_rma(ep, SHIM_OP_READ, msg, SHIM_MSG_QUIET, key, offset,
			 NULL);
}

int shim_atomic(struct shim_endpoint *ep, const struct shim_msg *msg,
		uint64_t key, uint64_t offset,
		const struct shim_atomic_args *atomic)
{
	return start_rma(ep, SHIM_OP_ATOMIC, msg,
			 SHIM_MSG_QUIET | SHIM_MSG_DATA, key, offset, atomic);
}

int shim_region_open(struct shim_endpoint *ep, void *buf, size_t len,
		     const struct shim_region_opts *opts,
		     struct shim_region **region)
{
	if (!region)
		return fail(EINVAL, "the result pointer is NULL");
	return endpoint_check(ep) ?:
		       region_open(ep->proto.memory.ctx, &ep->proto, buf, len,
				   opts, region);
}

int shim_context_region_open(struct shim_context *ctx, void *buf, size_t len,
			     const struct shim_region_opts *opts,
			     struct shim_region **region)
{
	if (!ctx || !region)
		return fail(EINVAL,
			    "the context or the result pointer is NULL");
	return fork_check(ctx->epoch) ?:
		       region_open(ctx, NULL, buf, len, opts, region);
}

uint64_t shim_region_key(const struct shim_region *region)
{
	return region ? region->key : 0;
}

int shim_region_close(struct shim_region *region)
{
	const int err = region ? fork_check(region->ctx->epoch) : 0;

	if (region && !err)
		region_close(region);
	return err;
}

int shim_cancel(struct shim_endpoint *ep, void *user_data)
{
	int err = endpoint_check(ep);

	if (err || receives_cancel(ep, user_data) ||
	    proto_cancel(&ep->proto, user_data, false))
		return err;
	return fail(ENOENT, "no pending operation has this user data");
}
