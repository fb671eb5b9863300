// SPDX-License-Identifier: MIT
/*
 * The end of a transfer that the bytes reach. It never asks for bytes that it
 * has no room for, so a link can always be drained.
 */
#include "proto/bulk.h"

/* The start of a message this long has left the caches when its end arrives. */
#define OUTGROWS_CACHES (16 * MIB)

void sink_grant(struct transfer *t, uint64_t limit)
{
	if (limit == t->granted)
		return;
	t->granted = limit;
	transfer_control(t, FRAME_PULL, limit, t->want);
}

int sink_restock(struct transfer *t)
{
	struct chunk *chunk;
	int result;

	while ((chunk = chunk_first(t)) && chunk->copy &&
	       !(t->bulk && bulk_exposes(t, chunk))) {
		result = copy_poll(&chunk->copy);
		if (result < 0)
			return result;
		if (result)
			break;
		chunk_put(t, chunk);
	}
	do {
		result = chunk_add(t, t->want, &chunk);
	} while (chunk);
	if (result)
		return result;

	/* While the oldest chunk waits for the link, a frame brings us back. */
	chunk = chunk_first(t);
	return (chunk ? !chunk->copy : t->staged == t->want) ? 0 : STEP_WAIT;
}

static int pull_staged(struct transfer *t)
{
	const uint64_t granted = t->granted;
	const int result = sink_restock(t);

	if (result < 0)
		return result;
	sink_grant(t, t->staged);
	return result && t->granted != granted ? STEP_AGAIN : result;
}

static bool suits_bulk(const struct transfer *t)
{
	return t->channel->link->bulk && t->want > BULK_MIN;
}

int sink_pull(struct transfer *t)
{
	int err = buffer_acquire(&t->buf, t->proto->memory.ctx);

	if (err)
		return err == -EAGAIN ? STEP_WAIT : err;
	if (!t->bulk)
		t->protocol = SHIM_PROTOCOL_PIPELINE;
	if (suits_bulk(t))
		return bulk_begin(t) ?: bulk_pull(t);
	if (t->buf.staged)
		return pull_staged(t);
	sink_grant(t, t->want);
	return 0;
}

int sink_hold_if_needed(struct transfer *t)
{
	const bool ready = t->buf.count && t->want == t->envelope.len &&
			   !t->buf.staged && !t->buf.needs_sync;

	if (t->protocol != SHIM_PROTOCOL_EAGER || ready || t->held)
		return 0;
	t->held = held_alloc(t->proto, t->envelope.peer, t->envelope.len);
	return t->held ? 0 : fail_no_memory();
}

void sink_start(struct transfer *t)
{
	if (t->held) {
		if (t->moved == t->granted)
			transfer_schedule(t, direct_unload);
	} else if (t->granted) {
		/* Eager bytes are on their way straight into the buffer. */
	} else if (!t->want) {
		transfer_end(t, 0);
	} else if (t->lease) {
		transfer_schedule(t, direct_accept);
	} else if (t->buf.staged || t->buf.needs_sync || suits_bulk(t)) {
		transfer_schedule(t, sink_pull);
	} else {
		sink_pull(t);
	}
}

/* Where the next granted bytes go. */
static struct extent next_place(const struct transfer *t)
{
	struct extent place = { .len = t->granted - t->moved };

	if (t->held) {
		place.addr = (char *)t->held + t->moved;
	} else if (t->buf.staged) {
		const struct chunk *chunk = chunk_at(t, t->moved);

		place.addr = chunk->bytes + (t->moved - chunk->offset);
		place.len = chunk->offset + chunk->len - t->moved;
	} else {
		place = buffer_at(&t->buf, t->moved);
		place.len = min_u64(place.len, t->want - t->moved);
	}
	return place;
}

int sink_advance(struct transfer *t, size_t len)
{
	struct chunk *chunk = chunk_at(t, t->moved);

	t->moved += len;
	if (t->bulk)
		transfer_schedule(t, sink_pull);
	if (!chunk || t->moved < chunk->offset + chunk->len)
		return 0;
	transfer_schedule(t, sink_pull);
	return chunk_copy(t, chunk);
}

void sink_copy(struct transfer *t, void *to, const void *from, size_t len)
{
	const bool huge = t->want >= OUTGROWS_CACHES && !t->buf.staged;

	copier_copy(&t->proto->copiers[huge], to, from, len,
		    huge ? COPY_UNCACHED : COPY_VECTOR);
}

static int store(struct transfer *t, const char *bytes, size_t len)
{
	int err = 0;

	while (len && !err) {
		const struct extent place = next_place(t);
		const size_t part = min_u64(len, place.len);

		/* The path may have put them there itself. */
		if (place.addr != bytes)
			sink_copy(t, place.addr, bytes, part);
		err = sink_advance(t, part);
		bytes += part;
		len -= part;
	}
	return err;
}

static bool expects(const struct transfer *t, const struct frame *frame)
{
	return !t->type->source && frame->len && frame->arg[1] == t->moved &&
	       range_fits(t->moved, frame->len, t->granted) &&
	       !bulk_skips_staging(t);
}

void *sink_place(struct channel *channel, const struct frame *frame,
		 size_t *room)
{
	const struct transfer *t = transfer_find(channel, frame);
	struct extent place = {};

	if (t && expects(t, frame))
		place = next_place(t);
	*room = min_u64(place.len, frame->len);
	return place.addr;
}

void sink_held_whole(struct transfer *t)
{
	/* A message needs its sender no more, and outlives the channel. */
	if (t->start.op == SHIM_OP_SEND) {
		t->channel->received[SHIM_PROTOCOL_EAGER] += t->moved;
		if (t->owes_end)
			transfer_control(t, FRAME_END, 0, 0);
		transfer_detach(t);
	}
	if (!t->queued)
		transfer_schedule(t, direct_unload);
}

void sink_arrived(struct transfer *t, int err)
{
	if (err)
		transfer_end(t, err);
	else if (t->moved < max_u64(t->want, t->granted))
		return;
	else if (t->held)
		sink_held_whole(t);
	else if (!t->awaits_end)
		transfer_end(t, 0);
}

int sink_on_data(struct channel *channel, const struct frame *frame,
		 const void *payload)
{
	struct transfer *t = transfer_find(channel, frame);

	if (!t)
		return 0;
	if (!expects(t, frame))
		return fail(EPROTO,
			    "the peer sent bytes that were not asked for");
	sink_arrived(t, store(t, payload, frame->len));
	return 0;
}
