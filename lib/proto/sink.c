// SPDX-License-Identifier: MIT
/*
 * The end of a transfer that the bytes reach. It never asks for bytes that it
 * has no room for, so a link can always be drained.
 */
#include "base/copy.h"
#include "proto/transfer.h"

static void grant(struct transfer *t, uint64_t limit)
{
	if (limit == t->granted)
		return;
	t->granted = limit;
	transfer_control(t, FRAME_PULL, limit, t->want);
}

/* Recycles the chunks that the device has emptied, and offers new ones. */
static int pull_staged(struct transfer *t)
{
	const uint64_t granted = t->granted;
	struct chunk *chunk;
	int result;

	while ((chunk = chunk_first(t)) && chunk->copy) {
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
	grant(t, t->staged);

	/* While the oldest chunk waits for the link, a frame brings us back. */
	chunk = chunk_first(t);
	if (chunk ? !chunk->copy : t->staged == t->want)
		return 0;
	return t->granted == granted ? STEP_WAIT : STEP_AGAIN;
}

int sink_pull(struct transfer *t)
{
	int err = buffer_acquire(&t->buf, t->proto->memory.ctx);

	if (err)
		return err == -EAGAIN ? STEP_WAIT : err;
	t->protocol = SHIM_PROTOCOL_PIPELINE;
	if (t->buf.staged)
		return pull_staged(t);
	grant(t, t->want);
	return 0;
}

int sink_hold_if_needed(struct transfer *t)
{
	const bool ready = t->buf.count && !t->buf.staged && !t->buf.needs_sync;

	if (t->protocol != SHIM_PROTOCOL_EAGER || ready)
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
		t->owes_end = true;
		transfer_end(t, 0);
	} else if (t->lease) {
		transfer_schedule(t, direct_accept);
	} else if (t->buf.staged || t->buf.needs_sync) {
		transfer_schedule(t, sink_pull);
	} else {
		sink_pull(t);
	}
}

static int store_staged(struct transfer *t, const char *bytes, size_t len)
{
	list_for_each(pos, &t->chunks) {
		struct chunk *chunk = container_of(pos, struct chunk, node);
		const uint64_t end = chunk->offset + chunk->len;
		size_t part;
		int err;

		if (t->moved >= end || !len)
			continue;
		part = min_u64(len, end - t->moved);
		memcpy(chunk->bytes + (t->moved - chunk->offset), bytes, part);
		t->moved += part;
		bytes += part;
		len -= part;
		if (t->moved < end)
			break;

		err = chunk_copy(t, chunk);
		if (err)
			return err;
		transfer_schedule(t, sink_pull);
	}
	return 0;
}

static int store(struct transfer *t, const void *bytes, size_t len)
{
	if (t->held)
		copy_bytes((char *)t->held + t->moved, bytes, len);
	else if (t->buf.staged)
		return store_staged(t, bytes, len);
	else if (t->moved < t->want)
		/* An eager message may be longer than its buffer. */
		buffer_store(&t->buf, t->moved, bytes,
			     min_u64(len, t->want - t->moved));
	t->moved += len;
	return 0;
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

int sink_on_data(struct channel *channel, const struct frame *frame,
		 const void *payload)
{
	struct transfer *t = transfer_find(channel, frame);
	int err;

	if (!t)
		return 0;
	if (t->type->source || !frame->len || frame->arg[1] != t->moved ||
	    !range_fits(t->moved, frame->len, t->granted))
		return fail(EPROTO, "the peer sent bytes that were not asked for");

	err = store(t, payload, frame->len);
	if (err)
		transfer_end(t, err);
	else if (t->moved < max_u64(t->want, t->granted))
		return 0;
	else if (t->held)
		sink_held_whole(t);
	else if (!t->awaits_end)
		transfer_end(t, 0);
	return 0;
}
