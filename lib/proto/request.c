// SPDX-License-Identifier: MIT
#include "proto/bulk.h"
#include "share/lend.h"

struct request *request_new(struct proto *proto, struct connection *conn,
			    const struct request_type *type)
{
	struct request *req = pool_get(&proto->request_pool);

	if (!req)
		return NULL;
	*req = (struct request){
		.type = type,
		.proto = proto,
		.conn = conn,
	};
	list_init(&req->by_conn);
	list_init(&req->sending);
	list_init(&req->busy);
	list_init(&req->chunks);
	list_init(&req->by_region);
	list_init(&req->by_user_data);
	if (conn)
		list_add_tail(&req->by_conn, &conn->requests);
	return req;
}

static uint64_t hash_of(const struct connection *conn, uint64_t number,
			bool initiator)
{
	return hash_mix(number * 2 + initiator, conn->id);
}

void request_publish(struct request *req, uint64_t number)
{
	req->number = number;
	req->findable = true;
	req->conn->their_requests += !req->initiator;
	hash_insert(&req->proto->requests, &req->by_number,
		    hash_of(req->conn, number, req->initiator));
}

struct request *request_find(struct connection *conn, const struct frame *frame)
{
	const bool initiator = !(frame->flags & WIRE_FROM_INITIATOR);
	const uint64_t hash = hash_of(conn, frame->arg[0], initiator);

	hash_for_each_possible(pos, &conn->proto->requests, hash) {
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
	if (!list_empty(&req->sending)) {
		list_del_init(&req->sending);
		/* The connection may be clear now. */
		conn_schedule(req->conn);
	}
	if (!req->findable)
		return;
	req->findable = false;
	req->conn->their_requests -= !req->initiator;
	hash_remove(&req->proto->requests, &req->by_number);
}

void request_detach(struct request *req)
{
	unpublish(req);
	list_for_each(pos, &req->chunks) {
		struct chunk *chunk = container_of(pos, struct chunk, node);

		if (chunk->share)
			--*chunk->share;
		chunk->share = NULL;
	}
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

void request_abandon(struct request *req)
{
	struct proto *proto = req->proto;

	request_unname(req);
	request_detach(req);
	list_del(&req->busy);
	list_del(&req->by_region);
	buffer_release(&req->buf, proto->memory.ctx);
	if (req->held)
		held_free(proto, req->envelope.peer, req->held,
			  req->envelope.len);
	if (req->extra)
		extra_free(proto, req->extra, req->extra_len);
	if (req->bulk)
		free(req->bulk);
	pool_put(&proto->request_pool, req);
}

void request_control(struct request *req, enum frame_type type, uint64_t arg1,
		     uint64_t arg2)
{
	const struct frame frame = {
		.type = type,
		.flags = request_flags(req),
		.arg = { req->number, arg1, arg2 },
	};

	conn_control(req->conn, &frame);
}

/* A completion has only an errno, so the peer's reason gets the text. */
static void explain(struct request *req, int err)
{
	if (err < 0 && err != -ECANCELED && req->conn)
		conn_explain(req->conn, "transfer");
}

/* Returns whether a device or a NIC still has some of the request's memory. */
static bool copies_in_flight(struct request *req)
{
	int result;

	if (req->bulk && !bulk_release(req))
		return true;
	result = copy_poll(&req->copy);
	for (struct chunk *chunk; result != STEP_WAIT;) {
		explain(req, result);
		req->error = req->error ?: result;
		chunk = chunk_first(req);
		if (!chunk)
			return false;
		result = copy_poll(&chunk->copy);
		if (result != STEP_WAIT)
			chunk_put(req, chunk);
	}
	return true;
}

void request_count(struct request *req, int err)
{
	uint64_t *counts = req->type->source ? req->conn->sent :
					       req->conn->received;

	counts[req->protocol] += err ? req->moved : req->want;
}

static void finish(struct request *req)
{
	struct connection *conn = req->conn;
	int err;

	if (req->importing)
		share_borrow_cancel(req->importing);
	if (req->import)
		shim_import_release(req->import);
	buffer_release(&req->buf, req->proto->memory.ctx);
	err = req->type->finish(req) ?: req->error;

	if (conn)
		request_count(req, err);
	if (conn && req->number && req->owes_fin)
		request_control(req, FRAME_FIN, -err, 0);
	request_abandon(req);
}

static int finish_when_idle(struct request *req)
{
	if (copies_in_flight(req))
		return STEP_WAIT;
	finish(req);
	return 0;
}

static void end(struct request *req, int err)
{
	req->ending = true;
	req->error = err;
	if (req->type->source && req->lease &&
	    lease_close(req, true) == LEASE_WAS_READ)
		req->error = 0;
	unpublish(req);
	request_unname(req);

	if (copies_in_flight(req))
		request_schedule(req, finish_when_idle);
	else
		finish(req);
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
	if (req->ending)
		return;
	req->owes_fin = false;
	end(req, err);
}

void request_note_reach(struct request *req)
{
	if (req->ending || !req->initiator || req->rts.op == SHIM_OP_READ)
		return;
	if (req->rts.op == SHIM_OP_SEND)
		req->may_arrive = req->safe_at ||
				  (req->number && req->moved == req->want);
	else
		req->may_arrive = req->number;
}

bool request_try_cancel(struct request *req, int err)
{
	request_note_reach(req);
	if (req->type->source && req->lease) {
		enum lease_outcome outcome = lease_close(req, false);

		if (outcome == LEASE_BEING_READ) {
			/* For if the reader gives up, and pulls instead. */
			req->error = err;
			return false;
		}
		if (outcome == LEASE_WAS_READ)
			err = 0;
	}
	request_end(req, err);
	return true;
}

int request_on_end(struct connection *conn, const struct frame *frame)
{
	struct request *req = request_find(conn, frame);
	const uint64_t error = frame->arg[1];

	if (error > ERRNO_MAX ||
	    (req && !error && !req->type->source &&
	     (!req->awaits_fin || req->moved != req->want)))
		return fail(EPROTO, "the peer ended a transfer out of turn");
	if (!req) {
		void *queued = error && frame->flags & WIRE_FROM_INITIATOR ?
				       announcement_take(conn, frame->arg[0]) :
				       NULL;

		if (queued)
			queue_withdraw(conn->proto, conn->id, queued,
				       -(int)error);
		return 0;
	}
	if (error)
		explain(req, fail((int)error, "it failed at the peer: %s",
				  error_name((int)error)));
	request_end_silently(req, -(int)error);
	return 0;
}

void request_schedule(struct request *req, int (*step)(struct request *req))
{
	req->step = step;
	if (list_empty(&req->busy))
		list_add_tail(&req->busy, &req->proto->busy);
}

bool requests_step(struct proto *proto)
{
	struct list due;
	bool worked = false;

	/* A step may end other requests, so no list is walked under it. */
	list_init(&due);
	list_add(&due, &proto->busy);
	list_del_init(&proto->busy);

	while (!list_empty(&due)) {
		struct request *req = list_first_entry(&due, struct request,
						       busy);
		int result;

		list_del_init(&req->busy);
		result = req->step(req);
		if (result < 0)
			request_end(req, result);
		else if (result)
			request_schedule(req, req->step);
		worked |= result != STEP_WAIT;
		proto->waits_on_memory |= result == STEP_WAIT;
	}
	return worked;
}

bool proto_cancel(struct proto *proto, void *user_data, bool receives_only)
{
	struct list *named = multimap_lookup(&proto->cancelable, user_data);

	list_for_each(pos, named) {
		struct request *req = container_of(pos, struct request,
						   by_user_data);

		if (req->user_data != user_data ||
		    (receives_only && !req->target))
			continue;
		/* One that goes on to finish must not take the next cancel too. */
		list_move_tail(pos, named);
		if (req->target)
			receive_cancel(req);
		else
			request_try_cancel(req, -ECANCELED);
		return true;
	}
	return false;
}
