// SPDX-License-Identifier: MIT
/* Starting the user's operations. */
#include "base/sized.h"
#include "proto/atomic.h"
#include "proto/remote.h"

static int complete_operation(struct request *req)
{
	const bool fetch = req->rts.op == SHIM_OP_ATOMIC && req->envelope.len;
	const struct shim_completion completion = {
		.user_data = req->user_data,
		.op = fetch ? SHIM_OP_FETCH : req->rts.op,
		.error = req->error == -ECANCELED && req->may_arrive ?
				 EINPROGRESS :
				 -req->error,
		.flags = req->envelope.flags,
		.len = req->error ? 0 : req->envelope.len,
		.msg_len = req->envelope.len,
		.tag = req->rts.op == SHIM_OP_SEND ? req->envelope.tag :
		       req->bad_segment		   ? req->bad_segment - 1 :
						     0,
		.peer = req->envelope.peer,
		.data = req->rts.data,
		.buf = req->user_buf,
	};

	req->proto->up->complete(req->proto, &completion);
	return 0;
}

static const struct request_type notifying = {
	.source = true,
	.finish = complete_operation,
};

/* Has a new request notify the owner, and complete in the place of @req. */
static int post_notice(const struct request *req)
{
	struct request *notice;

	if (!req->conn)
		return fail(ECONNRESET,
			    "the peer was lost before it was notified");
	notice = request_new(req->proto, req->conn, &notifying);
	if (!notice)
		return fail_no_memory();
	notice->initiator = true;
	notice->envelope = req->envelope;
	notice->rts = req->rts;
	notice->rts.flags |= RTS_NOTICE;
	notice->user_buf = req->user_buf;
	request_name(notice, req->user_data);
	fence_count(notice);
	proto_post(notice);
	return 0;
}

static int finish_operation(struct request *req)
{
	/* An owner that takes a write's bytes itself knows when they have landed. */
	const bool owes_notice = req->rts.op == SHIM_OP_READ ||
				 (req->rts.op == SHIM_OP_WRITE && !req->number);

	if (req->rts.op != SHIM_OP_SEND)
		rma_lookup_end(req);
	/* The peer has answered, so it has read all that came before. */
	if (req->conn && req->number && req->awaits_fin && !req->error)
		req->conn->sends_before_fence = false;
	if (owes_notice && req->envelope.flags & SHIM_MSG_DATA && !req->error) {
		req->error = post_notice(req);
		if (!req->error)
			return 0;
	}
	return complete_operation(req);
}

static const struct request_type outgoing = {
	.source = true,
	.finish = finish_operation,
};

static const struct request_type fetching = {
	.finish = finish_operation,
};

static int inject_check(const struct shim_msg *msg, size_t *len)
{
	int err = iov_check(msg->iov, msg->iov_count, len);

	if (msg->flags & SHIM_MSG_STREAM)
		return fail(
			EINVAL,
			"an injection reads its buffer during the call, so it cannot wait for a stream");
	if (!err && *len > SHIM_INJECT_MAX)
		return fail(EMSGSIZE,
			    "cannot inject %zu bytes: the limit is %d", *len,
			    SHIM_INJECT_MAX);
	return err;
}

/* An injection cannot queue, so it asks those ahead of it to make way. */
static int inject_may_start(struct connection *conn)
{
	conn->pressed = !list_empty(&conn->unstarted);
	return conn->clear ? 0 : -EAGAIN;
}

/* An injected operation that outlives its call sends from a copy. */
static int copy_injected(struct request *req, const struct shim_msg *msg)
{
	size_t len;
	int err = inject_check(msg, &len);

	if (!err)
		err = inject_may_start(req->conn) ?:
						    request_alloc_extra(req, len);
	if (err)
		return err;
	buffer_init_host(&req->buf, req->extra, len);
	return iov_load(&req->proto->memory, msg->iov, msg->iov_count,
			msg->kind, req->extra);
}

/* Makes the initiator's end of the user's operation @op, with no buffer yet. */
static int initiator_new(struct proto *proto, enum shim_op op,
			 const struct shim_msg *msg, struct request **out)
{
	const bool source = op == SHIM_OP_SEND || op == SHIM_OP_WRITE;
	struct connection *conn;
	struct request *req;
	int err = conn_contact(&proto->conns, msg->peer, &conn);

	if (err)
		return err;
	req = request_new(proto, conn, source ? &outgoing : &fetching);
	if (!req)
		return fail_no_memory();
	req->initiator = true;
	req->awaits_fin = op != SHIM_OP_SEND || msg->flags & SHIM_MSG_CONFIRM;
	req->envelope.peer = msg->peer;
	req->envelope.flags = msg->flags;
	req->envelope.tag = msg->flags & SHIM_MSG_TAGGED ? msg->tag : 0;
	req->rts.op = op;
	req->rts.data = msg->flags & SHIM_MSG_DATA ? msg->data : 0;
	request_name(req, msg->user_data);
	*out = req;
	return 0;
}

static uint32_t local_access(const struct request *req)
{
	return req->type->source ? SHIM_ACCESS_READ : SHIM_ACCESS_WRITE;
}

static int follow_stream(struct request *req, const struct shim_msg *msg)
{
	struct hmem_point *point = NULL;
	int err = 0;

	if (msg->flags & SHIM_MSG_STREAM)
		err = buffer_record_point(&req->buf, &req->proto->memory, msg,
					  &point);
	if (!err)
		request_order_after(req, point);
	return err;
}

/* The same with the buffer of @msg. */
static int operation_new(struct proto *proto, enum shim_op op,
			 const struct shim_msg *msg, struct request **out)
{
	const struct memory_policy policy =
		policy_for(&proto->memory, msg->flags & SHIM_MSG_STREAM);
	struct request *req;
	int err = initiator_new(proto, op, msg, &req);

	if (err)
		return err;
	if (msg->flags & SHIM_MSG_INJECT)
		err = copy_injected(req, msg);
	else
		err = buffer_init(&req->buf, &policy, msg->iov, msg->iov_count,
				  msg->kind, local_access(req));
	err = err ?: follow_stream(req, msg);
	if (err) {
		request_free(req);
		return err;
	}
	req->want = req->buf.len;
	req->envelope.len = req->buf.len;
	req->user_buf = msg->iov_count ? msg->iov[0].iov_base : NULL;
	*out = req;
	return 0;
}

int proto_send(struct proto *proto, const struct shim_msg *msg)
{
	struct request *req;
	int err = operation_new(proto, SHIM_OP_SEND, msg, &req);

	if (!err)
		fence_post(req);
	return err;
}

int proto_inject(struct proto *proto, const struct shim_msg *msg, size_t *len)
{
	char bytes[SHIM_INJECT_MAX];
	struct connection *conn;
	int err = inject_check(msg, len) ?:
			  conn_contact(&proto->conns, msg->peer, &conn);

	err = err ?: inject_may_start(conn);
	if (err)
		return err;
	err = iov_load(&proto->memory, msg->iov, msg->iov_count, msg->kind, bytes) ?:
		      conn_send_message(conn, msg->flags, msg->tag, msg->data,
					bytes, *len, true);
	/* Announcing it would need this process until it is received. */
	return err == -EMSGSIZE ? -EAGAIN : err;
}

static int post_or_free(struct request *req, uint64_t key, uint64_t offset,
			int err)
{
	req->envelope.tag = key;
	req->rts.region_offset = offset;
	if (err)
		request_free(req);
	else
		fence_post(req);
	return err;
}

int proto_rma(struct proto *proto, enum shim_op op, const struct shim_msg *msg,
	      uint64_t key, uint64_t offset)
{
	struct request *req;
	int err = operation_new(proto, op, msg, &req);

	if (err)
		return err;
	req->through_owner = rma_known_to_need_owner(req, key, offset);
	return post_or_free(req, key, offset, 0);
}

static int describe_list(struct request *req,
			 const struct shim_rma_segment *segments, size_t count,
			 const struct shim_msg *msg)
{
	const struct memory_policy policy =
		policy_for(&req->proto->memory, msg->flags & SHIM_MSG_STREAM);
	struct wire_range *ranges;
	int err =
		buffer_reserve(&req->buf, &policy, count, local_access(req)) ?:
			request_alloc_extra(req, count * sizeof(*ranges));

	if (err)
		return err;
	req->rts.flags = RTS_LIST;
	req->rts.count = count;
	ranges = req->extra;
	for (size_t i = 0; i < count; i++) {
		const struct shim_rma_segment *segment = &segments[i];

		ranges[i] = (struct wire_range){ segment->key, segment->offset,
						 segment->len };
		err = buffer_append(&req->buf, &policy, segment->buf,
				    min_u64(segment->len, SIZE_MAX), msg->kind);
		if (unlikely(err))
			return request_blame_segment(req, i, err);
	}
	req->want = req->buf.len;
	req->envelope.len = req->buf.len;
	req->user_buf = count ? segments->buf : NULL;
	return follow_stream(req, msg);
}

int proto_rma_list(struct proto *proto, enum shim_op op,
		   const struct shim_msg *msg,
		   const struct shim_rma_segment *segments, size_t count)
{
	struct request *req;
	int err;

	if (count > SHIM_LIST_MAX)
		return fail(EMSGSIZE,
			    "%zu segments are more than the limit of %u", count,
			    SHIM_LIST_MAX);
	if (count && !segments)
		return fail(EINVAL, "the segments are NULL");
	if (msg->iov_count)
		return fail(
			EINVAL,
			"a list's buffers are in its segments, so iov_count must be 0");
	err = kind_check(msg->kind) ?: initiator_new(proto, op, msg, &req);
	if (err)
		return err;
	return post_or_free(req, count ? segments->key : 0,
			    count ? segments->offset : 0,
			    describe_list(req, segments, count, msg));
}

static int describe_atomic(struct request *req,
			   const struct shim_atomic_args *atomic,
			   const struct atomic_shape *shape)
{
	const struct iovec arrays[] = {
		{ (void *)atomic->operand, shape->len },
		{ (void *)atomic->compare, shape->len },
	};

	if (req->buf.len && req->buf.len != shape->len)
		return fail(
			EINVAL,
			"the old values take %zu bytes, but their buffer has %zu",
			shape->len, req->buf.len);
	req->rts.atomic_op = atomic->op;
	req->rts.atomic_type = atomic->type;
	req->rts.count = atomic->count;
	if (!shape->arrays)
		return 0;
	return request_alloc_extra(req, shape->arrays * shape->len) ?:
		       iov_load(&req->proto->memory, arrays, shape->arrays,
				SHIM_MEM_AUTO, req->extra);
}

int proto_atomic(struct proto *proto, const struct shim_msg *msg, uint64_t key,
		 uint64_t offset, const struct shim_atomic_args *given)
{
	struct atomic_shape shape;
	struct shim_atomic_args atomic;
	struct request *req;
	int err = sized_read(&atomic, sizeof(atomic), given);

	if (!err)
		err = atomic_check(atomic.op, atomic.type, atomic.count,
				   &shape);
	if (!err)
		err = operation_new(proto, SHIM_OP_ATOMIC, msg, &req);
	if (err)
		return err;
	return post_or_free(req, key, offset,
			    describe_atomic(req, &atomic, &shape));
}
