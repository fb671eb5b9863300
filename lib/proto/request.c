// SPDX-License-Identifier: MIT
/* A request's life. */
#include <stdio.h>

#include "proto/bounce.h"

struct request *request_new(struct proto *proto, struct connection *conn,
			    const struct request_type *type)
{
	struct request *req = pool_get(&proto->request_pool);

	if (!req)
		return NULL;
	memset(req, 0, offsetof(struct request, state));
	req->type = type;
	req->proto = proto;
	req->conn = conn;
	list_init(&req->by_conn);
	list_init(&req->sending);
	list_init(&req->busy);
	list_init(&req->by_region);
	list_init(&req->by_user_data);
	if (conn)
		list_add_tail(&req->by_conn, &conn->requests);
	return req;
}

int request_alloc_extra(struct request *req, size_t len)
{
	req->extra = payload_alloc(req->proto, len);
	req->extra_len = len;
	return req->extra ? 0 : fail_no_memory();
}

static uint64_t hash_of(const struct connection *conn, uint64_t number,
			bool initiator)
{
	return hash_mix(number * 2 + initiator, conn->id);
}

static uint32_t open_segments(const struct request *req)
{
	return req->rts.flags & RTS_LIST ? req->rts.count : 0;
}

void request_publish(struct request *req, uint64_t number)
{
	req->number = number;
	req->findable = true;
	req->conn->their_requests += !req->initiator;
	req->conn->open_segments[req->initiator] += open_segments(req);
	hash_insert(&req->proto->requests, &req->by_number,
		    hash_of(req->conn, number, req->initiator));
}

struct request *request_find(struct connection *conn, const struct frame *frame)
{
	const bool initiator = !(frame->flags & WIRE_FROM_INITIATOR);
	const uint64_t hash = hash_of(conn, frame->arg[0], initiator);

	hash_for_each_possible(pos, &proto_of(conn)->requests, hash) {
		struct request *req = container_of(pos, struct request,
						   by_number);

		if (req->number == frame->arg[0] && req->conn == conn &&
		    req->initiator == initiator)
			return req;
	}
	return NULL;
}

static void unpublish(struct request *req)
{
	if (!req->conn)
		return;
	if (!list_empty(&req->sending)) {
		list_del_init(&req->sending);
		/* The connection may be clear now. */
		conn_schedule(req->conn);
	}
	if (!req->findable)
		return;
	req->findable = false;
	req->conn->their_requests -= !req->initiator;
	req->conn->open_segments[req->initiator] -= open_segments(req);
	hash_remove(&req->proto->requests, &req->by_number);
}

void request_detach(struct request *req)
{
	unpublish(req);
	if (req->conn)
		req->conn->operations -= req->holds_fence;
	list_del_init(&req->by_conn);
	req->conn = NULL;
}

void request_name(struct request *req, void *user_data)
{
	req->user_data = user_data;
	multimap_add(&req->proto->cancelable, &req->by_user_data);
}

void request_unname(struct request *req)
{
	if (!list_empty(&req->by_user_data))
		multimap_remove(&req->proto->cancelable, &req->by_user_data);
}

const void *request_user_data(struct list *link)
{
	return container_of(link, struct request, by_user_data)->user_data;
}

void request_free(struct request *req)
{
	struct proto *proto = req->proto;

	request_unname(req);
	request_detach(req);
	list_del(&req->busy);
	list_del(&req->by_region);
	if (req->late_write)
		proto->late_writes--;
	buffer_release(&req->buf, proto->memory.ctx);
	if (req->after && req->initiator)
		hmem_point_put(req->after);
	if (req->extra)
		payload_free(proto, req->extra, req->extra_len);
	pool_put(&proto->request_pool, req);
}

int request_begin_access(struct request *req)
{
	int err;

	/* A write that was given up must not land on top of this access. */
	if (req->region && req->proto->late_writes)
		return STEP_WAIT;
	err = req->after ? hmem_point_poll(req->after) : 0;
	err = err ?: buffer_begin_access(&req->buf, req->proto->memory.ctx);
	return err == -EAGAIN ? STEP_WAIT : err;
}

int request_send_rts(struct request *req, uint8_t flags, const void *extra,
		     size_t extra_len)
{
	struct connection *conn = req->conn;
	char payload[WIRE_RTS_MAX];
	const struct frame frame = {
		.type = FRAME_RTS,
		.flags = flags | (req->envelope.flags & WIRE_ENVELOPE_FLAGS) |
			 (req->awaits_fin ? WIRE_CONFIRM : 0) |
			 (req->buf.staged && req->type->source ? WIRE_DEVICE :
								 0),
		.more = flags & WIRE_EAGER && req->want,
		.len = sizeof(req->rts) + extra_len,
		.arg = { conn->last_number + 1, req->envelope.len,
			 req->envelope.tag },
	};

	memcpy(payload, &req->rts, sizeof(req->rts));
	if (extra_len)
		memcpy(payload + sizeof(req->rts), extra, extra_len);
	if (conn_send(conn, &frame, payload))
		return STEP_FULL;
	list_del_init(&req->sending);
	request_publish(req, ++conn->last_number);
	conn->headers -= req->rts.op == SHIM_OP_SEND;
	req->rts_flags = frame.flags;
	/* The receive may yet be cancelled, and then the send must fail. */
	req->awaits_fin |= !(flags & WIRE_EAGER);
	return 0;
}

void request_control(struct request *req, enum frame_type type, uint64_t arg1,
		     uint64_t arg2)
{
	const struct frame frame = {
		.type = type,
		.flags = request_frame_flags(req),
		.arg = { req->number, arg1, arg2 },
	};

	conn_control(req->conn, &frame);
}

/* A completion has only an errno, so the peer's reason gets the text. */
static void explain(struct request *req, int err)
{
	struct connection *conn;

	if (err >= 0 || err == -ECANCELED)
		return;
	/* A message that has arrived whole is detached from its connection. */
	conn = req->conn ?: conn_find(&req->proto->conns, req->envelope.peer);
	if (conn)
		conn_explain(conn, "request");
}

int request_blame_segment(struct request *req, uint32_t index, int err)
{
	char cause[SHIM_ERROR_TEXT_MAX];

	if (!(req->rts.flags & RTS_LIST))
		return err;
	req->bad_segment = index + 1;
	snprintf(cause, sizeof(cause), "%s", shim_last_error());
	return fail(-err, "segment %u: %s", index, cause);
}

void request_count(struct request *req, int err)
{
	uint64_t *counts = req->type->source ? req->conn->sent :
					       req->conn->received;

	if (!req->piece)
		counts[req->counted_as] += err ? req->moved : req->want;
}

static int release(struct request *req)
{
	const int result = req->bounce ? bounce_release(req) : 0;

	if (result || !req->protocol || !req->protocol->release)
		return result;
	return req->protocol->release(req);
}

/* A step that gives 0 once it has handed the buffer back and freed @req. */
static int finish(struct request *req)
{
	int result;

	while ((result = release(req))) {
		if (result == STEP_WAIT)
			return result;
		explain(req, result);
		req->error = req->error ?: result;
	}
	buffer_release(&req->buf, req->proto->memory.ctx);
	result = req->type->finish(req) ?: req->error;

	if (req->conn)
		request_count(req, result);
	if (req->conn && req->number && req->owes_fin)
		request_control(req, FRAME_FIN, -result, req->bad_segment);
	request_free(req);
	return 0;
}

/* Call for a request that is ending, if its initiator takes it for failed. */
static void note_late_write(struct request *req)
{
	if (!req->region || req->type->source || req->late_write)
		return;
	req->late_write = true;
	req->proto->late_writes++;
}

static void end(struct request *req, int err)
{
	req->ending = true;
	req->error = request_abort(req, CAUSE_END) == ABORT_TOO_LATE ? 0 : err;
	unpublish(req);
	request_unname(req);
	if (!finish(req))
		return;
	request_schedule(req);
	if (req->error)
		note_late_write(req);
}

void request_end(struct request *req, int err)
{
	if (req->ending)
		return;
	explain(req, err);
	req->owes_fin |= err < 0;
	end(req, err);
}

void request_end_silently(struct request *req, int err)
{
	if (req->ending) {
		note_late_write(req);
		return;
	}
	req->owes_fin = false;
	end(req, err);
}

bool proto_step_requests(struct proto *proto)
{
	struct list due;
	bool worked = false;

	/* A step may end other requests, so no list is walked under it. */
	list_init(&due);
	list_splice_init(&proto->busy, &due);

	while (!list_empty(&due)) {
		struct request *req = container_of(list_pop(&due),
						   struct request, busy);
		const int result = req->ending ? finish(req) :
						 req->protocol->progress(req);

		if (result < 0)
			request_end(req, result);
		else if (result)
			request_schedule(req);
		worked |= result != STEP_WAIT;
		proto->waits_on_memory |= result == STEP_WAIT;
	}
	return worked;
}
