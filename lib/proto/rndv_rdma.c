// SPDX-License-Identifier: MIT
/*
 * The NIC writes the bytes, under keys that the sink can invalidate; see path/rdma.h.
 *
 * The sink grants in spans, and puts a FRAME_KEY before the FRAME_CTS of each
 * one that it could expose. The source writes to the key, and says so by
 * FRAME_WRITTEN. If it cannot, or the write fails, it sends FRAME_DATA instead.
 *
 * Device memory that is exposed in place cannot take frames. There the source
 * asks for FRAME_REWIND, and the sink grants the rest anew through staging.
 */
#include "proto/staging.h"

/* Keys, and writes, that one request has at a time. */
#define SPANS_MAX 4
/* A list of shorter segments is copied, and not registered one by one. */
#define SEGMENT_MIN (128 * KIB)

struct span {
	uint64_t offset;
	uint64_t end;
	/* NULL once released, and where a span has none. */
	struct rdma_op *op;
	struct rdma_key key;
	/* The source has the key. */
	bool keyed;
	/* Frames cannot fill it. */
	bool key_only;
};

/* In order of offset. */
struct spans {
	unsigned int count;
	struct span at[SPANS_MAX];
};

struct rdma_state {
	/* A sink's exposures, or a source's writes. */
	struct spans ops;
	/* A source's keys, and the one that the next FRAME_CTS is for. */
	struct spans keys;
	struct span next_key;
	/* Where a sink's spans end. */
	uint64_t offered;
	/* Bytes that the NIC moved to or from the user's own buffer. */
	uint64_t in_place;
	/* Device memory goes through chunks from here on. */
	bool staging;
	/* A sink has given up exposing what it now grants; a source, writing. */
	bool refused;
	/* A source ignores grants until the sink has rewound. */
	bool rewinding;
};

static struct rdma_state *state_of(const struct request *req)
{
	return req->state.rdma.more;
}

static struct staging *staging_of(struct request *req)
{
	return &req->state.rdma.staging;
}

/* Whether the NIC itself is to reach device memory. */
static bool skips_staging(const struct request *req)
{
	return req->buf.staged && !state_of(req)->staging;
}

/* The state is made late, since many sends may wait for their receive. */
static int begin(struct request *req)
{
	const struct buffer *buf = &req->buf;
	struct rdma_state *rdma = state_of(req);

	if (rdma)
		return 0;
	rdma = calloc(1, sizeof(*rdma));
	if (!rdma)
		return fail_no_memory();
	if (buf->count > SHIM_IOV_MAX && buf->len / buf->count < SEGMENT_MIN) {
		rdma->staging = buf->staged;
		rdma->refused = !buf->staged;
	}
	req->state.rdma.more = rdma;
	return 0;
}

/* Returns whether the NIC has let go of them all. */
static bool release_spans(struct request *req)
{
	struct spans *ops = &state_of(req)->ops;
	bool all = true;

	for (unsigned int i = 0; i < ops->count; i++) {
		struct span *span = &ops->at[i];
		const bool early = span->keyed && span->end > req->moved;

		if (span->op && span->op->ops->release(span->op, early))
			span->op = NULL;
		all &= !span->op;
	}
	if (all)
		ops->count = 0;
	return all;
}

/* Counts bytes that the NIC has moved. */
static void count_written(struct request *req, uint64_t len)
{
	if (req->buf.staged && state_of(req)->staging)
		return;
	state_of(req)->in_place += len;
	if (state_of(req)->in_place == req->want)
		req->counted_as = SHIM_PROTOCOL_DIRECT;
}

/* The bytes from @offset, in their chunk or else in the buffer. */
static struct rdma_range range_at(struct request *req, uint64_t offset,
				  uint64_t limit)
{
	struct hmem_chunk *chunk = staging_at(staging_of(req), offset);
	const struct extent user = buffer_at(&req->buf, offset);
	struct rdma_range range = { user.addr, user.len, user.mem, NULL };

	if (chunk)
		range = (struct rdma_range){
			.addr = chunk->bytes + (offset - chunk->offset),
			.len = chunk->offset + chunk->len - offset,
			.chunk = chunk,
		};
	range.len = min_u64(range.len, limit - offset);
	return range;
}

static void shift_spans(struct spans *spans)
{
	memmove(&spans->at[0], &spans->at[1],
		--spans->count * sizeof(spans->at[0]));
}

static void turn_to_staging(struct request *req)
{
	state_of(req)->staging = true;
	staging_of(req)->end = req->moved;
}

/* Invalidates the keys of full spans. Returns whether one is still valid. */
static bool retire_spans(struct request *req)
{
	struct spans *spans = &state_of(req)->ops;

	while (spans->count && spans->at[0].end <= req->moved) {
		struct rdma_op *op = spans->at[0].op;

		if (op && !op->ops->release(op, false))
			return true;
		shift_spans(spans);
	}
	return false;
}

/* Returns false if it must wait for earlier spans to end. */
static bool add_span(struct request *req, uint64_t limit)
{
	struct rdma_state *rdma = state_of(req);
	struct link *link = req->conn->link;
	struct rdma_range range = range_at(req, rdma->offered, limit);
	struct span span = { .offset = rdma->offered };
	const int err = rdma->refused ?
				0 :
				link->rdma->expose(link, &range, &span.op);

	if (err == -ENOBUFS && rdma->ops.count)
		return false;
	if (err)
		conn_explain(req->conn, "direct");
	if (err && skips_staging(req)) {
		rdma->refused = true;
		return false;
	}

	/* Room may be back after a few frames, but other failures last. */
	rdma->refused |= err && err != -ENOBUFS;
	span.end = span.offset +
		   (err ? min_u64(range.len, CHUNK_SIZE) : range.len);
	if (rdma->refused && !req->buf.staged)
		span.end = limit;
	rdma->offered = span.end;
	rdma->ops.at[rdma->ops.count++] = span;
	return true;
}

static void add_spans(struct request *req)
{
	struct rdma_state *rdma = state_of(req);
	const bool in_place = skips_staging(req);
	const uint64_t limit = req->buf.staged && !in_place ?
				       staging_of(req)->end :
				       req->want;

	if (in_place && rdma->refused)
		return;
	while (rdma->offered < limit && rdma->ops.count < SPANS_MAX &&
	       add_span(req, limit))
		;
}

static void send_key(struct request *req, struct span *span)
{
	const struct frame frame = {
		.type = FRAME_KEY,
		.flags = request_frame_flags(req) |
			 (skips_staging(req) ? WIRE_KEY_ONLY : 0),
		.arg = { req->number, span->op->key.word[0],
			 span->op->key.word[1] },
	};

	span->keyed = true;
	conn_control(req->conn, &frame);
}

/* Grants the spans whose keys work by now. Returns whether one is left. */
static bool grant_spans(struct request *req)
{
	struct rdma_state *rdma = state_of(req);

	for (unsigned int i = 0; i < rdma->ops.count; i++) {
		struct span *span = &rdma->ops.at[i];
		int err;

		if (span->end <= req->granted)
			continue;
		err = span->op ? span->op->ops->poll(span->op) : -ENOKEY;
		if (err == -EAGAIN)
			return true;
		if (err && skips_staging(req)) {
			rdma->refused = true;
			break;
		}
		if (!err)
			send_key(req, span);
		sink_grant(req, span->end);
	}
	return false;
}

/* Call once all that was granted has come, or was taken back. */
static int regrant_staged(struct request *req)
{
	struct rdma_state *rdma = state_of(req);

	if (!release_spans(req))
		return STEP_WAIT;
	turn_to_staging(req);
	rdma->refused = false;
	rdma->offered = req->moved;
	return STEP_AGAIN;
}

static bool gave_up_in_place(const struct request *req)
{
	return skips_staging(req) && state_of(req)->refused;
}

static int sink_progress(struct request *req)
{
	const uint64_t granted = req->granted;
	bool waits = retire_spans(req);

	if (req->buf.staged && state_of(req)->staging) {
		const struct spans *spans = &state_of(req)->ops;
		/* A key may still reach the chunks from the oldest span on. */
		const int result = staging_restock(req, staging_of(req),
						   spans->count ?
							   spans->at[0].offset :
							   UINT64_MAX);

		if (result < 0)
			return result;
		waits |= result == STEP_WAIT;
	}
	add_spans(req);
	if (!gave_up_in_place(req))
		waits |= grant_spans(req);
	if (gave_up_in_place(req) && req->moved == req->granted)
		return regrant_staged(req);

	/* If only the peer is awaited, a frame brings us back. */
	if (req->granted != granted)
		return STEP_AGAIN;
	return waits ? STEP_WAIT : 0;
}

static bool was_exposed(const struct request *req, uint64_t offset,
			uint64_t len)
{
	const struct spans *spans = &state_of(req)->ops;

	for (unsigned int i = 0; i < spans->count; i++)
		if (spans->at[i].end > offset)
			return spans->at[i].keyed &&
			       range_fits(offset, len,
					  min_u64(spans->at[i].end,
						  req->granted));
	return false;
}

static int on_written(struct request *req, const struct frame *frame)
{
	const uint64_t offset = frame->arg[1], len = frame->arg[2];

	if (!len || offset != req->moved || !was_exposed(req, offset, len))
		return out_of_turn(frame);
	count_written(req, len);
	request_schedule(req);
	sink_arrived(req, sink_advance(req, staging_of(req), len));
	return 0;
}

static int sink_on_frame(struct request *req, const struct frame *frame,
			 const void *payload)
{
	if (frame->type == FRAME_WRITTEN)
		return on_written(req, frame);
	if (frame->type == FRAME_DATA) {
		request_schedule(req);
		sink_arrived(req, sink_store(req, staging_of(req), payload,
					     frame->len));
		return 0;
	}
	if (frame->type != FRAME_REWIND || !skips_staging(req) ||
	    req->moved == req->granted)
		return out_of_turn(frame);
	req->granted = req->moved;
	state_of(req)->refused = true;
	request_control(req, FRAME_REWIND, 0, 0);
	request_schedule(req);
	return 0;
}

static void forget_used_keys(struct request *req)
{
	struct spans *keys = &state_of(req)->keys;

	while (keys->count && keys->at[0].end <= req->moved)
		shift_spans(keys);
}

static int on_cts(struct request *req, const struct frame *frame)
{
	struct rdma_state *rdma = state_of(req);

	if (source_take_cts(req, frame))
		return -EPROTO;
	if (rdma->next_key.keyed) {
		forget_used_keys(req);
		if (rdma->keys.count == SPANS_MAX)
			return out_of_turn(frame);
		rdma->next_key.offset = req->granted;
		rdma->next_key.end = frame->arg[1];
		rdma->keys.at[rdma->keys.count++] = rdma->next_key;
		rdma->next_key.keyed = false;
	}
	source_grant(req, frame->arg[1]);
	return 0;
}

static int source_on_frame(struct request *req, const struct frame *frame)
{
	struct rdma_state *rdma = state_of(req);

	if (frame->type == FRAME_REWIND)
		rdma->rewinding = false;
	else if (rdma->rewinding)
		return 0;
	else if (frame->type == FRAME_KEY)
		rdma->next_key = (struct span){
			.key.word = { frame->arg[1], frame->arg[2] },
			.keyed = true,
			.key_only = frame->flags & WIRE_KEY_ONLY,
		};
	else
		return on_cts(req, frame);
	return 0;
}

/*
 * Tells the sink of the writes that have arrived. It hears of no other, so
 * bytes that were read after a cancel are never taken for good.
 */
static int report_writes(struct request *req)
{
	struct spans *writes = &state_of(req)->ops;

	while (writes->count) {
		struct rdma_op *op = writes->at[0].op;
		const uint64_t len = writes->at[0].end - req->moved;
		const struct frame frame = {
			.type = FRAME_WRITTEN,
			.flags = request_frame_flags(req),
			.arg = { req->number, req->moved, len },
		};
		const int err = op ? op->ops->poll(op) : -EIO;

		if (err == -EAGAIN)
			return 0;
		/* All from this one on are done again. */
		if (err)
			return release_spans(req) ? 0 : STEP_WAIT;
		if (conn_send(req->conn, &frame, NULL))
			return STEP_FULL;
		op->ops->release(op, false);
		shift_spans(writes);
		count_written(req, len);
		req->moved += len;
	}
	return 0;
}

static const struct span *key_for(const struct rdma_state *rdma,
				  uint64_t offset)
{
	for (unsigned int i = 0; i < rdma->keys.count; i++)
		if (rdma->keys.at[i].end > offset)
			return rdma->keys.at[i].offset <= offset ?
				       &rdma->keys.at[i] :
				       NULL;
	return NULL;
}

/* The oldest key could not be written to, and nothing is in flight. */
static void fall_back(struct request *req)
{
	struct rdma_state *rdma = state_of(req);

	if (skips_staging(req)) {
		turn_to_staging(req);
	} else if (rdma->keys.at[0].key_only) {
		rdma->keys.count = 0;
		rdma->next_key.keyed = false;
		rdma->rewinding = true;
		req->granted = req->moved;
		request_control(req, FRAME_REWIND, 0, 0);
	} else {
		shift_spans(&rdma->keys);
	}
}

/* Gives 0 if there is no more to write, and STEP_AGAIN if there may be. */
static int post_write(struct request *req)
{
	struct link *link = req->conn->link;
	struct spans *writes = &state_of(req)->ops;
	const uint64_t offset = writes->count ?
					writes->at[writes->count - 1].end :
					req->moved;
	const struct span *key = key_for(state_of(req), offset);
	struct span write = { .offset = offset };
	struct rdma_range range;
	int result = 0;

	if (key && req->buf.staged && state_of(req)->staging)
		result = staging_load(req, staging_of(req), offset);
	if (result || !key || writes->count == SPANS_MAX)
		return result;

	if (state_of(req)->refused) {
		fall_back(req);
		return STEP_AGAIN;
	}

	range = range_at(req, offset, key->end);
	result = link->rdma->write(link, &range, &key->key,
				   offset - key->offset, &write.op);
	if (result == -EAGAIN || (result && writes->count))
		return STEP_WAIT;
	if (result) {
		conn_explain(req->conn, "direct");
		fall_back(req);
	} else {
		write.end = offset + range.len;
		writes->at[writes->count++] = write;
	}
	return STEP_AGAIN;
}

static int source_progress(struct request *req)
{
	const struct rdma_state *rdma = state_of(req);
	uint64_t limit;
	int result = report_writes(req);

	if (result)
		return result;
	forget_used_keys(req);
	do {
		result = post_write(req);
	} while (result == STEP_AGAIN);
	if (result || rdma->ops.count)
		return result ?: STEP_WAIT;

	/* Nothing is in flight, and the bytes up to the next key go as frames. */
	limit = rdma->keys.count ? rdma->keys.at[0].offset : req->granted;
	if (limit > req->moved && skips_staging(req))
		turn_to_staging(req);
	return source_send(req, staging_of(req), limit) ?:
		       req->moved < req->granted	? STEP_AGAIN :
							  0;
}

static int rdma_start(struct request *req)
{
	if (req->type->source)
		return req->number ? 0 : request_send_rts(req, 0, NULL, 0);
	request_schedule(req);
	return begin(req);
}

static int rdma_on_frame(struct request *req, const struct frame *frame,
			 const void *payload)
{
	if (!req->type->source)
		return sink_on_frame(req, frame, payload);
	if (!begin(req))
		return source_on_frame(req, frame);
	request_end(req, -ENOMEM);
	return 0;
}

static struct extent rdma_place(const struct request *req)
{
	if (skips_staging(req))
		return (struct extent){};
	return staging_extent(req, &req->state.rdma.staging, req->moved);
}

static int rdma_progress(struct request *req)
{
	if (req->type->source)
		return source_progress(req);
	return request_acquire(req) ?: sink_progress(req);
}

static int rdma_release(struct request *req)
{
	int result;

	if (state_of(req) && !release_spans(req))
		return STEP_WAIT;
	result = staging_release(req, staging_of(req));
	if (!result)
		free(state_of(req));
	return result;
}

const struct protocol rndv_rdma_protocol = {
	.name = "rndv_rdma",
	.counted_as = SHIM_PROTOCOL_PIPELINE,
	.start = rdma_start,
	.on_frame = rdma_on_frame,
	.place = rdma_place,
	.progress = rdma_progress,
	.release = rdma_release,
};
