// SPDX-License-Identifier: MIT
/*
 * The end of a request that the bytes reach. It never asks for bytes that it
 * has no room for, so a link can always be drained.
 */
#include "proto/bulk.h"

/* The start of a message this long has left the caches when its end arrives. */
#define OUTGROWS_CACHES (16 * MIB)

void sink_grant(struct request *req, uint64_t limit)
{
	if (limit == req->granted)
		return;
	req->granted = limit;
	request_control(req, FRAME_CTS, limit, req->want);
}

int sink_restock(struct request *req)
{
	struct chunk *chunk;
	int result;

	while ((chunk = chunk_first(req)) && chunk->copy &&
	       !(req->bulk && bulk_exposes(req, chunk))) {
		result = copy_poll(&chunk->copy);
		if (result < 0)
			return result;
		if (result)
			break;
		chunk_put(req, chunk);
	}
	do {
		result = chunk_add(req, req->want, &chunk);
	} while (chunk);
	if (result)
		return result;

	/* While the oldest chunk waits for the link, a frame brings us back. */
	chunk = chunk_first(req);
	return (chunk ? !chunk->copy : req->staged == req->want) ? 0 :
								   STEP_WAIT;
}

static int pull_staged(struct request *req)
{
	const uint64_t granted = req->granted;
	const int result = sink_restock(req);

	if (result < 0)
		return result;
	sink_grant(req, req->staged);
	return result && req->granted != granted ? STEP_AGAIN : result;
}

static bool suits_bulk(const struct request *req)
{
	return req->conn->link->bulk && req->want > BULK_MIN;
}

int sink_pull(struct request *req)
{
	int err = buffer_acquire(&req->buf, req->proto->memory.ctx);

	if (err)
		return err == -EAGAIN ? STEP_WAIT : err;
	if (!req->bulk)
		req->protocol = SHIM_PROTOCOL_PIPELINE;
	if (suits_bulk(req))
		return bulk_begin(req) ?: bulk_pull(req);
	if (req->buf.staged)
		return pull_staged(req);
	sink_grant(req, req->want);
	return 0;
}

int sink_hold_if_needed(struct request *req)
{
	const bool ready = req->buf.count && req->want == req->envelope.len &&
			   !req->buf.staged && !req->buf.needs_sync;

	if (req->protocol != SHIM_PROTOCOL_EAGER || ready || req->held)
		return 0;
	req->held = held_alloc(req->proto, req->envelope.peer,
			       req->envelope.len);
	return req->held ? 0 : fail_no_memory();
}

void sink_start(struct request *req)
{
	if (req->held) {
		if (req->moved == req->granted)
			request_schedule(req, direct_unload);
	} else if (req->granted) {
		/* Eager bytes are on their way straight into the buffer. */
	} else if (!req->want) {
		request_end(req, 0);
	} else if (req->lease) {
		request_schedule(req, direct_accept);
	} else if (req->buf.staged || req->buf.needs_sync || suits_bulk(req)) {
		request_schedule(req, sink_pull);
	} else {
		sink_pull(req);
	}
}

/* Where the next granted bytes go. */
static struct extent next_place(const struct request *req)
{
	struct extent place = { .len = req->granted - req->moved };

	if (req->held) {
		place.addr = (char *)req->held + req->moved;
	} else if (req->buf.staged) {
		const struct chunk *chunk = chunk_at(req, req->moved);

		place.addr = chunk->bytes + (req->moved - chunk->offset);
		place.len = chunk->offset + chunk->len - req->moved;
	} else {
		place = buffer_at(&req->buf, req->moved);
		place.len = min_u64(place.len, req->want - req->moved);
	}
	return place;
}

int sink_advance(struct request *req, size_t len)
{
	struct chunk *chunk = chunk_at(req, req->moved);

	req->moved += len;
	if (req->bulk)
		request_schedule(req, sink_pull);
	if (!chunk || req->moved < chunk->offset + chunk->len)
		return 0;
	request_schedule(req, sink_pull);
	return chunk_copy(req, chunk);
}

void sink_copy(struct request *req, void *to, const void *from, size_t len)
{
	const bool huge = req->want >= OUTGROWS_CACHES && !req->buf.staged;

	copier_copy(&req->proto->copiers[huge], to, from, len,
		    huge ? COPY_UNCACHED : COPY_VECTOR);
}

static int store(struct request *req, const char *bytes, size_t len)
{
	int err = 0;

	while (len && !err) {
		const struct extent place = next_place(req);
		const size_t part = min_u64(len, place.len);

		/* The path may have put them there itself. */
		if (place.addr != bytes)
			sink_copy(req, place.addr, bytes, part);
		err = sink_advance(req, part);
		bytes += part;
		len -= part;
	}
	return err;
}

static bool expects(const struct request *req, const struct frame *frame)
{
	return !req->type->source && frame->len &&
	       frame->arg[1] == req->moved &&
	       range_fits(req->moved, frame->len, req->granted) &&
	       !bulk_skips_staging(req);
}

void *sink_place(struct connection *conn, const struct frame *frame,
		 size_t *room)
{
	const struct request *req = request_find(conn, frame);
	struct extent place = {};

	if (req && expects(req, frame))
		place = next_place(req);
	*room = min_u64(place.len, frame->len);
	return place.addr;
}

void sink_held_whole(struct request *req)
{
	/* A message needs its sender no more, and outlives the connection. */
	if (req->rts.op == SHIM_OP_SEND) {
		req->conn->received[SHIM_PROTOCOL_EAGER] += req->moved;
		if (req->owes_fin)
			request_control(req, FRAME_FIN, 0, 0);
		request_detach(req);
	}
	if (!req->queued)
		request_schedule(req, direct_unload);
}

void sink_arrived(struct request *req, int err)
{
	if (err)
		request_end(req, err);
	else if (req->moved < max_u64(req->want, req->granted))
		return;
	else if (req->held)
		sink_held_whole(req);
	else if (!req->awaits_fin)
		request_end(req, 0);
}

int sink_on_data(struct connection *conn, const struct frame *frame,
		 const void *payload)
{
	struct request *req = request_find(conn, frame);

	if (!req)
		return 0;
	if (!expects(req, frame))
		return fail(EPROTO,
			    "the peer sent bytes that were not asked for");
	sink_arrived(req, store(req, payload, frame->len));
	return 0;
}
