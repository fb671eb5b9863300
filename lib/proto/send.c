// SPDX-License-Identifier: MIT
/* Starting the user's operations. */
#include "base/sized.h"
#include "proto/atomic.h"
#include "proto/request.h"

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
		.tag = req->rts.op == SHIM_OP_SEND ? req->envelope.tag : 0,
		.peer = req->envelope.peer,
		.data = req->rts.data,
		.buf = req->user_buf,
	};

	req->proto->up->complete(req->proto, &completion);
	return 0;
}

static const struct request_type outgoing = {
	.source = true,
	.finish = complete_operation,
};

static const struct request_type fetching = {
	.finish = complete_operation,
};

static int inject_check(const struct shim_msg *msg, size_t *len)
{
	int err = iov_check(msg->iov, msg->iov_count, len);

	if (!err && *len > SHIM_INJECT_MAX)
		return fail(EMSGSIZE,
			    "cannot inject %zu bytes: the limit is %d", *len,
			    SHIM_INJECT_MAX);
	return err;
}

/* An injected operation that outlives its call sends from a copy. */
static int copy_injected(struct request *req, const struct shim_msg *msg)
{
	size_t len;
	int err = inject_check(msg, &len);

	if (!err)
		err = req->conn->clear ? request_alloc_extra(req, len) :
					 -EAGAIN;
	if (err)
		return err;
	buffer_init_host(&req->buf, req->extra, len);
	return iov_load(&req->proto->memory, msg->iov, msg->iov_count,
			msg->kind, req->extra);
}

/* Makes the initiator's end of the user's operation @op. */
static int operation_new(struct proto *proto, enum shim_op op,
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
	if (msg->flags & SHIM_MSG_INJECT)
		err = copy_injected(req, msg);
	else
		err = buffer_init(&req->buf, &proto->memory, msg->iov,
				  msg->iov_count, msg->kind,
				  source ? SHIM_ACCESS_READ :
					   SHIM_ACCESS_WRITE);
	if (err) {
		request_free(req);
		return err;
	}

	req->initiator = true;
	req->awaits_fin = op != SHIM_OP_SEND || msg->flags & SHIM_MSG_CONFIRM;
	req->want = req->buf.len;
	req->envelope.peer = msg->peer;
	req->envelope.flags = msg->flags;
	req->envelope.len = req->buf.len;
	req->envelope.tag = msg->flags & SHIM_MSG_TAGGED ? msg->tag : 0;
	req->rts.op = op;
	req->rts.data = msg->flags & SHIM_MSG_DATA ? msg->data : 0;
	request_name(req, msg->user_data);
	req->user_buf = msg->iov_count ? msg->iov[0].iov_base : NULL;
	*out = req;
	return 0;
}

int proto_send(struct proto *proto, const struct shim_msg *msg)
{
	struct request *req;
	int err = operation_new(proto, SHIM_OP_SEND, msg, &req);

	if (!err)
		proto_post(req);
	return err;
}

int proto_inject(struct proto *proto, const struct shim_msg *msg, size_t *len)
{
	char bytes[SHIM_INJECT_MAX];
	struct connection *conn;
	int err = inject_check(msg, len) ?:
			  conn_contact(&proto->conns, msg->peer, &conn);

	if (err)
		return err;
	if (!conn->clear)
		return -EAGAIN;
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
		proto_post(req);
	return err;
}

int proto_rma(struct proto *proto, enum shim_op op, const struct shim_msg *msg,
	      uint64_t key, uint64_t offset)
{
	struct request *req;
	int err = operation_new(proto, op, msg, &req);

	return err ?: post_or_free(req, key, offset, 0);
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
	req->rts.atomic_count = atomic->count;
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
