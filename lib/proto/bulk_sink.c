// SPDX-License-Identifier: MIT
/* Exposing a sink's buffer or chunks, span by span; see bulk.h. */
#include "proto/bulk.h"

/* Invalidates the keys of full spans. Returns whether one is still valid. */
static bool retire_spans(struct transfer *t)
{
	struct bulk_spans *spans = &t->bulk->ops;

	while (spans->count && spans->at[0].end <= t->moved) {
		struct bulk_op *op = spans->at[0].op;

		if (op && !op->ops->release(op, false))
			return true;
		bulk_spans_shift(spans);
	}
	return false;
}

bool bulk_exposes(const struct transfer *t, const struct chunk *chunk)
{
	const struct bulk_spans *spans = &t->bulk->ops;

	return spans->count && spans->at[0].offset < chunk->offset + chunk->len;
}

/* Returns false if it must wait for earlier spans to end. */
static bool add_span(struct transfer *t, uint64_t limit)
{
	struct bulk *bulk = t->bulk;
	struct link *link = t->channel->link;
	struct bulk_range range = bulk_range_at(t, chunk_at(t, bulk->offered),
						bulk->offered, limit);
	struct bulk_span span = { .offset = bulk->offered };
	const int err = bulk->refused ?
				0 :
				link->bulk->expose(link, &range, &span.op);

	if (err == -ENOBUFS && bulk->ops.count)
		return false;
	if (err)
		channel_explain(t->channel, "direct");
	if (err && bulk_skips_staging(t)) {
		bulk->refused = true;
		return false;
	}

	/* Room may be back after a few frames, but other failures last. */
	bulk->refused |= err && err != -ENOBUFS;
	span.end = span.offset +
		   (err ? min_u64(range.len, CHUNK_SIZE) : range.len);
	if (bulk->refused && !t->buf.staged)
		span.end = limit;
	bulk->offered = span.end;
	bulk->ops.at[bulk->ops.count++] = span;
	return true;
}

static void add_spans(struct transfer *t)
{
	struct bulk *bulk = t->bulk;
	const bool in_place = bulk_skips_staging(t);
	const uint64_t limit = t->buf.staged && !in_place ? t->staged : t->want;

	if (in_place && bulk->refused)
		return;
	while (bulk->offered < limit && bulk->ops.count < BULK_DEPTH &&
	       add_span(t, limit))
		;
}

static void send_key(struct transfer *t, struct bulk_span *span)
{
	const struct frame frame = {
		.type = FRAME_KEY,
		.flags = transfer_flags(t) |
			 (bulk_skips_staging(t) ? WIRE_KEY_ONLY : 0),
		.arg = { t->number, span->op->key.word[0],
			 span->op->key.word[1] },
	};

	span->keyed = true;
	channel_control(t->channel, &frame);
}

/* Grants the spans whose keys work by now. Returns whether one is left. */
static bool grant_spans(struct transfer *t)
{
	struct bulk *bulk = t->bulk;

	for (unsigned int i = 0; i < bulk->ops.count; i++) {
		struct bulk_span *span = &bulk->ops.at[i];
		int err;

		if (span->end <= t->granted)
			continue;
		err = span->op ? span->op->ops->poll(span->op) : -ENOKEY;
		if (err == -EAGAIN)
			return true;
		if (err && bulk_skips_staging(t)) {
			bulk->refused = true;
			break;
		}
		if (!err)
			send_key(t, span);
		sink_grant(t, span->end);
	}
	return false;
}

/* Call once all that was granted has come, or was taken back. */
static int turn_to_staging(struct transfer *t)
{
	struct bulk *bulk = t->bulk;

	if (!bulk_release(t))
		return STEP_WAIT;
	bulk->staging = true;
	bulk->refused = false;
	bulk->offered = t->moved;
	t->staged = t->moved;
	return STEP_AGAIN;
}

static bool gave_up_in_place(const struct transfer *t)
{
	return bulk_skips_staging(t) && t->bulk->refused;
}

int bulk_pull(struct transfer *t)
{
	const uint64_t granted = t->granted;
	bool waits = retire_spans(t);

	if (t->buf.staged && t->bulk->staging) {
		const int result = sink_restock(t);

		if (result < 0)
			return result;
		waits |= result == STEP_WAIT;
	}
	add_spans(t);
	if (!gave_up_in_place(t))
		waits |= grant_spans(t);
	if (gave_up_in_place(t) && t->moved == t->granted)
		return turn_to_staging(t);

	/* If only the peer is awaited, a frame brings us back. */
	if (t->granted != granted)
		return STEP_AGAIN;
	return waits ? STEP_WAIT : 0;
}

static bool was_exposed(const struct transfer *t, uint64_t offset, uint64_t len)
{
	const struct bulk_spans *spans = &t->bulk->ops;

	for (unsigned int i = 0; i < spans->count; i++)
		if (spans->at[i].end > offset)
			return spans->at[i].keyed &&
			       range_fits(offset, len,
					  min_u64(spans->at[i].end,
						  t->granted));
	return false;
}

int bulk_on_written(struct channel *channel, const struct frame *frame)
{
	struct transfer *t = transfer_find(channel, frame);
	const uint64_t offset = frame->arg[1], len = frame->arg[2];

	if (!t)
		return 0;
	if (t->type->source || !t->bulk || !len || offset != t->moved ||
	    !was_exposed(t, offset, len))
		return fail(EPROTO,
			    "the peer wrote bytes that were not asked for");
	bulk_count(t, len);
	sink_arrived(t, sink_advance(t, len));
	return 0;
}

int bulk_sink_rewind(struct transfer *t)
{
	if (!bulk_skips_staging(t) || t->moved == t->granted)
		return fail(EPROTO, "the peer asked to rewind out of turn");
	t->granted = t->moved;
	t->bulk->refused = true;
	transfer_control(t, FRAME_REWIND, 0, 0);
	transfer_schedule(t, sink_pull);
	return 0;
}
