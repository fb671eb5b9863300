// SPDX-License-Identifier: MIT
/* The end of a request that the bytes leave. */
#include "proto/bulk.h"

/* Most bytes per progress, so that one large request stalls nothing else. */
#define PUSH_BATCH MIB

void source_grant(struct request *req, uint64_t limit)
{
	req->granted = limit;
	if (list_empty(&req->sending))
		list_add_tail(&req->sending, &req->conn->streams);
	conn_schedule(req->conn);
}

static void put_sent_chunks(struct request *req)
{
	struct chunk *chunk;

	while ((chunk = chunk_first(req)) &&
	       chunk->offset + chunk->len <= req->moved)
		chunk_put(req, chunk);
}

int source_stage(struct request *req, uint64_t offset, struct chunk **chunk)
{
	int result;

	put_sent_chunks(req);
	do {
		result = chunk_add(req, req->granted, chunk);
		if (*chunk)
			result = chunk_copy(req, *chunk);
	} while (*chunk && !result);
	if (result)
		return result;

	*chunk = chunk_at(req, offset);
	return *chunk ? copy_poll(&(*chunk)->copy) : STEP_WAIT;
}

static int next_staged(struct request *req, struct extent *next)
{
	struct chunk *chunk;
	int result = source_stage(req, req->moved, &chunk);

	if (result)
		return result;
	next->addr = chunk->bytes + (req->moved - chunk->offset);
	next->len = chunk->offset + chunk->len - req->moved;
	return 0;
}

static int send_frames(struct request *req, uint64_t limit)
{
	const uint64_t stop = req->moved + PUSH_BATCH;
	struct frame frame = {
		.type = FRAME_DATA,
		.flags = request_flags(req),
		.arg = { req->number },
	};

	while (req->moved < limit) {
		struct extent next = buffer_at(&req->buf, req->moved);
		int result;

		if (req->moved >= stop)
			return STEP_AGAIN;
		result = req->buf.staged ? next_staged(req, &next) : 0;
		if (result)
			return result;

		frame.arg[1] = req->moved;
		frame.len = min_u64(min_u64(next.len, limit - req->moved),
				    req->conn->link->piece_max);
		if (conn_send(req->conn, &frame, next.addr))
			return STEP_FULL;
		req->moved += frame.len;
	}
	return 0;
}

static int send_granted(struct request *req)
{
	uint64_t limit = req->granted;
	int result = buffer_acquire(&req->buf, req->proto->memory.ctx);

	if (result)
		return result == -EAGAIN ? STEP_WAIT : result;
	if (req->bulk)
		result = bulk_push(req, &limit);
	if (!result)
		result = send_frames(req, limit);
	put_sent_chunks(req);
	return !result && req->moved < req->granted ? STEP_AGAIN : result;
}

void source_end_when_safe(struct request *req)
{
	struct connection *conn = req->conn;

	if (conn->link->taken <= conn->link->safe) {
		request_end(req, 0);
		return;
	}
	req->safe_at = conn->link->taken;
	list_move_tail(&req->sending, &conn->in_flight);
	conn_schedule(conn);
}

bool sources_end_safe(struct connection *conn)
{
	bool any = false;

	if (list_empty(&conn->in_flight))
		return false;
	conn->link->ops->update_safe(conn->link);
	list_for_each_safe(pos, &conn->in_flight) {
		struct request *req = container_of(pos, struct request,
						   sending);

		if (req->safe_at > conn->link->safe)
			break;
		request_end(req, 0);
		any = true;
	}
	return any;
}

int source_push(struct request *req)
{
	int result = send_granted(req);

	if (result > 0)
		return result;
	list_del_init(&req->sending);
	if (result)
		request_end(req, result);
	else if (req->moved == req->want && !req->awaits_fin)
		source_end_when_safe(req);
	return 0;
}

int source_on_pull(struct connection *conn, const struct frame *frame)
{
	struct request *req = request_find(conn, frame);
	const uint64_t limit = frame->arg[1], want = frame->arg[2];

	if (!req || (req->bulk && req->bulk->rewinding))
		return 0;
	if (!req->type->source || limit <= req->granted || limit > want ||
	    want > req->want)
		return fail(EPROTO, "the peer asked for bytes out of turn");
	if (req->bulk && bulk_granted(req, limit))
		return -EPROTO;

	if (req->error) {
		request_end(req, req->error);
		return 0;
	}
	if (req->lease) {
		lease_close(req, true);
		error_set("the peer could not map our memory; it knows why");
		conn_explain(conn, "direct");
	}
	req->protocol = SHIM_PROTOCOL_PIPELINE;
	req->want = want;
	/* An atomic that has yet to run sends its result when it has. */
	if (list_empty(&req->busy))
		source_grant(req, limit);
	else
		req->granted = limit;
	return 0;
}
