// SPDX-License-Identifier: MIT
/* Exposing a sink's buffer or chunks, span by span; see bulk.h. */
#include "proto/bulk.h"

/* Invalidates the keys of full spans. Returns whether one is still valid. */
static bool retire_spans(struct request *req)
{
	struct bulk_spans *spans = &req->bulk->ops;

	while (spans->count && spans->at[0].end <= req->moved) {
		struct bulk_op *op = spans->at[0].op;

		if (op && !op->ops->release(op, false))
			return true;
		bulk_spans_shift(spans);
	}
	return false;
}

bool bulk_exposes(const struct request *req, const struct chunk *chunk)
{
	const struct bulk_spans *spans = &req->bulk->ops;

	return spans->count && spans->at[0].offset < chunk->offset + chunk->len;
}

/* Returns false if it must wait for earlier spans to end. */
static bool add_span(struct request *req, uint64_t limit)
{
	struct bulk *bulk = req->bulk;
	struct link *link = req->conn->link;
	struct bulk_range range = bulk_range_at(req,
						chunk_at(req, bulk->offered),
						bulk->offered, limit);
	struct bulk_span span = { .offset = bulk->offered };
	const int err = bulk->refused ?
				0 :
				link->bulk->expose(link, &range, &span.op);

	if (err == -ENOBUFS && bulk->ops.count)
		return false;
	if (err)
		conn_explain(req->conn, "direct");
	if (err && bulk_skips_staging(req)) {
		bulk->refused = true;
		return false;
	}

	/* Room may be back after a few frames, but other failures last. */
	bulk->refused |= err && err != -ENOBUFS;
	span.end = span.offset +
		   (err ? min_u64(range.len, CHUNK_SIZE) : range.len);
	if (bulk->refused && !req->buf.staged)
		span.end = limit;
	bulk->offered = span.end;
	bulk->ops.at[bulk->ops.count++] = span;
	return true;
}

static void add_spans(struct request *req)
{
	struct bulk *bulk = req->bulk;
	const bool in_place = bulk_skips_staging(req);
	const uint64_t limit = req->buf.staged && !in_place ? req->staged :
							      req->want;

	if (in_place && bulk->refused)
		return;
	while (bulk->offered < limit && bulk->ops.count < BULK_DEPTH &&
	       add_span(req, limit))
		;
}

static void send_key(struct request *req, struct bulk_span *span)
{
	const struct frame frame = {
		.type = FRAME_KEY,
		.flags = request_flags(req) |
			 (bulk_skips_staging(req) ? WIRE_KEY_ONLY : 0),
		.arg = { req->number, span->op->key.word[0],
			 span->op->key.word[1] },
	};

	span->keyed = true;
	conn_control(req->conn, &frame);
}

/* Grants the spans whose keys work by now. Returns whether one is left. */
static bool grant_spans(struct request *req)
{
	struct bulk *bulk = req->bulk;

	for (unsigned int i = 0; i < bulk->ops.count; i++) {
		struct bulk_span *span = &bulk->ops.at[i];
		int err;

		if (span->end <= req->granted)
			continue;
		err = span->op ? span->op->ops->poll(span->op) : -ENOKEY;
		if (err == -EAGAIN)
			return true;
		if (err && bulk_skips_staging(req)) {
			bulk->refused = true;
			break;
		}
		if (!err)
			send_key(req, span);
		sink_grant(req, span->end);
	}
	return false;
}

/* Call once all that was granted has come, or was taken back. */
static int turn_to_staging(struct request *req)
{
	struct bulk *bulk = req->bulk;

	if (!bulk_release(req))
		return STEP_WAIT;
	bulk->staging = true;
	bulk->refused = false;
	bulk->offered = req->moved;
	req->staged = req->moved;
	return STEP_AGAIN;
}

static bool gave_up_in_place(const struct request *req)
{
	return bulk_skips_staging(req) && req->bulk->refused;
}

int bulk_pull(struct request *req)
{
	const uint64_t granted = req->granted;
	bool waits = retire_spans(req);

	if (req->buf.staged && req->bulk->staging) {
		const int result = sink_restock(req);

		if (result < 0)
			return result;
		waits |= result == STEP_WAIT;
	}
	add_spans(req);
	if (!gave_up_in_place(req))
		waits |= grant_spans(req);
	if (gave_up_in_place(req) && req->moved == req->granted)
		return turn_to_staging(req);

	/* If only the peer is awaited, a frame brings us back. */
	if (req->granted != granted)
		return STEP_AGAIN;
	return waits ? STEP_WAIT : 0;
}

static bool was_exposed(const struct request *req, uint64_t offset,
			uint64_t len)
{
	const struct bulk_spans *spans = &req->bulk->ops;

	for (unsigned int i = 0; i < spans->count; i++)
		if (spans->at[i].end > offset)
			return spans->at[i].keyed &&
			       range_fits(offset, len,
					  min_u64(spans->at[i].end,
						  req->granted));
	return false;
}

int bulk_on_written(struct connection *conn, const struct frame *frame)
{
	struct request *req = request_find(conn, frame);
	const uint64_t offset = frame->arg[1], len = frame->arg[2];

	if (!req)
		return 0;
	if (req->type->source || !req->bulk || !len || offset != req->moved ||
	    !was_exposed(req, offset, len))
		return fail(EPROTO,
			    "the peer wrote bytes that were not asked for");
	bulk_count(req, len);
	sink_arrived(req, sink_advance(req, len));
	return 0;
}

int bulk_sink_rewind(struct request *req)
{
	if (!bulk_skips_staging(req) || req->moved == req->granted)
		return fail(EPROTO, "the peer asked to rewind out of turn");
	req->granted = req->moved;
	req->bulk->refused = true;
	request_control(req, FRAME_REWIND, 0, 0);
	request_schedule(req, sink_pull);
	return 0;
}
