// SPDX-License-Identifier: MIT
/* Starting the user's operations, and choosing how their bytes move. */
#include <inttypes.h>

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

int operation_set_extra(struct request *req, size_t len)
{
	req->extra = extra_alloc(req->proto, len);
	req->extra_len = len;
	return req->extra ? 0 : fail_no_memory();
}

/* An injected operation that outlives its call sends from a copy. */
static int copy_injected(struct request *req, const struct shim_msg *msg)
{
	size_t len;
	int err = inject_check(msg, &len);

	if (!err)
		err = req->conn->clear ? operation_set_extra(req, len) :
					 -EAGAIN;
	if (err)
		return err;
	buffer_init_host(&req->buf, req->extra, len);
	return iov_load(&req->proto->memory, msg->iov, msg->iov_count,
			msg->kind, req->extra);
}

int operation_new(struct proto *proto, enum shim_op op,
		  const struct shim_msg *msg, struct request **out)
{
	const bool source = op == SHIM_OP_SEND || op == SHIM_OP_WRITE;
	struct connection *conn;
	struct request *req;
	int err = conn_contact(proto, msg->peer, &conn);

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
		request_abandon(req);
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

void operation_post(struct request *req)
{
	struct connection *conn = req->conn;

	list_add_tail(&req->sending, &conn->unstarted);
	if (conn->clear && !operation_start(req))
		return;
	conn->clear = false;
	conn_schedule(conn);
}

/* Whether the bytes can be read now, and the peer has promised to take them. */
static bool may_send_eagerly(struct request *req)
{
	const size_t len = req->buf.len;
	size_t most = min_u64(req->conn->credit, EAGER_MAX);

	if (len <= TINY_MAX)
		most = req->rts.op == SHIM_OP_SEND ? req->conn->tiny_max :
						     TINY_MAX;
	return len <= most && !req->buf.staged &&
	       !buffer_acquire(&req->buf, req->proto->memory.ctx);
}

static int send_whole(struct request *req)
{
	char gathered[LINK_FRAME_MIN];
	const void *bytes = req->buf.only.addr;
	int err;

	if (req->buf.count > 1) {
		if (req->buf.len > sizeof(gathered))
			return -EMSGSIZE;
		buffer_load_all(&req->buf, req->proto->memory.ctx, gathered);
		bytes = gathered;
	}
	err = conn_send_message(req->conn, req->envelope.flags,
				req->envelope.tag, req->rts.data, bytes,
				req->buf.len, false);
	if (err)
		return err;
	/* Its bytes are counted already. */
	req->want = 0;
	source_end_when_safe(req);
	return 0;
}

static int send_start(struct request *req, uint8_t flags, const void *extra,
		      size_t extra_len)
{
	char payload[WIRE_RTS_MAX];
	const struct frame frame = {
		.type = FRAME_RTS,
		.flags = flags | (req->envelope.flags & WIRE_ENVELOPE_FLAGS) |
			 (req->awaits_fin ? WIRE_CONFIRM : 0),
		.more = flags & WIRE_EAGER && req->want,
		.len = sizeof(req->rts) + extra_len,
		.arg = { req->number, req->envelope.len, req->envelope.tag },
	};

	memcpy(payload, &req->rts, sizeof(req->rts));
	if (extra_len)
		memcpy(payload + sizeof(req->rts), extra, extra_len);
	if (conn_send(req->conn, &frame, payload)) {
		if (req->lease)
			lease_close(req, true);
		req->number = 0;
		return STEP_FULL;
	}
	list_del_init(&req->sending);
	request_publish(req, ++req->conn->last_number);
	req->conn->headers -= req->rts.op == SHIM_OP_SEND;
	/* The receive may yet be cancelled, and then the send must fail. */
	req->awaits_fin |= !(flags & WIRE_EAGER);
	return 0;
}

static int start_fetch(struct request *req)
{
	if (send_start(req, 0, req->extra, req->extra_len))
		return STEP_FULL;
	if (req->want)
		sink_start(req);
	return 0;
}

static int start_offer(struct request *req, const struct shim_handle *handle)
{
	if (send_start(req, req->lease, handle, sizeof(*handle)))
		return STEP_FULL;
	req->protocol = SHIM_PROTOCOL_DIRECT;
	return 0;
}

static int start_eager(struct request *req)
{
	struct connection *conn = req->conn;

	if (send_start(req, WIRE_EAGER, NULL, 0))
		return STEP_FULL;
	if (req->want > TINY_MAX)
		conn->credit -= req->want;
	list_add(&req->sending, &conn->streams);
	source_grant(req, req->want);
	if (source_push(req))
		conn->clear = false;
	return 0;
}

int operation_start(struct request *req)
{
	struct shim_handle handle;
	bool direct, eager;

	if (req->rts.op == SHIM_OP_SEND && !req->conn->headers)
		return STEP_FULL;
	direct = req->type->source && direct_prepare(req, &handle);
	eager = req->type->source && may_send_eagerly(req);
	if (eager && !direct && !req->awaits_fin) {
		int err = send_whole(req);

		if (err != -EMSGSIZE)
			return err ? STEP_FULL : 0;
	}

	req->number = req->conn->last_number + 1;
	if (!req->type->source)
		return start_fetch(req);
	req->lease = direct ? lease_open(req) : 0;
	log_line(&req->proto->memory.ctx->settings, LOG_DEBUG,
		 "peer %#" PRIx64 ": %zu bytes go %s, with %" PRIu64
		 " of credit",
		 req->conn->id, req->buf.len,
		 req->lease ? "direct" :
		 eager	    ? "eager" :
			      "by pipeline",
		 req->conn->credit);
	if (req->lease)
		return start_offer(req, &handle);
	return eager ? start_eager(req) : send_start(req, 0, NULL, 0);
}

int proto_send(struct proto *proto, const struct shim_msg *msg)
{
	struct request *req;
	int err = operation_new(proto, SHIM_OP_SEND, msg, &req);

	if (!err)
		operation_post(req);
	return err;
}

int proto_inject(struct proto *proto, const struct shim_msg *msg, size_t *len)
{
	char bytes[SHIM_INJECT_MAX];
	struct connection *conn;
	int err = inject_check(msg, len) ?:
					   conn_contact(proto, msg->peer, &conn);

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
