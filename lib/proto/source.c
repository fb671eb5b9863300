// SPDX-License-Identifier: MIT
/* The end of a transfer that the bytes leave. */
#include "proto/bulk.h"

/* Most bytes per progress, so that one large transfer stalls nothing else. */
#define PUSH_BATCH MIB

void source_grant(struct transfer *t, uint64_t limit)
{
	t->granted = limit;
	if (list_empty(&t->sending))
		list_add_tail(&t->sending, &t->channel->streams);
	channel_schedule(t->channel);
}

static void put_sent_chunks(struct transfer *t)
{
	struct chunk *chunk;

	while ((chunk = chunk_first(t)) &&
	       chunk->offset + chunk->len <= t->moved)
		chunk_put(t, chunk);
}

int source_stage(struct transfer *t, uint64_t offset, struct chunk **chunk)
{
	int result;

	put_sent_chunks(t);
	do {
		result = chunk_add(t, t->granted, chunk);
		if (*chunk)
			result = chunk_copy(t, *chunk);
	} while (*chunk && !result);
	if (result)
		return result;

	*chunk = chunk_at(t, offset);
	return *chunk ? copy_poll(&(*chunk)->copy) : STEP_WAIT;
}

static int next_staged(struct transfer *t, struct extent *next)
{
	struct chunk *chunk;
	int result = source_stage(t, t->moved, &chunk);

	if (result)
		return result;
	next->addr = chunk->bytes + (t->moved - chunk->offset);
	next->len = chunk->offset + chunk->len - t->moved;
	return 0;
}

static int send_frames(struct transfer *t, uint64_t limit)
{
	const uint64_t stop = t->moved + PUSH_BATCH;
	struct frame frame = {
		.type = FRAME_DATA,
		.flags = transfer_flags(t),
		.arg = { t->number },
	};

	while (t->moved < limit) {
		struct extent next = buffer_at(&t->buf, t->moved);
		int result;

		if (t->moved >= stop)
			return STEP_AGAIN;
		result = t->buf.staged ? next_staged(t, &next) : 0;
		if (result)
			return result;

		frame.arg[1] = t->moved;
		frame.len = min_u64(min_u64(next.len, limit - t->moved),
				    t->channel->link->piece_max);
		if (channel_send(t->channel, &frame, next.addr))
			return STEP_FULL;
		t->moved += frame.len;
	}
	return 0;
}

static int send_granted(struct transfer *t)
{
	uint64_t limit = t->granted;
	int result = buffer_acquire(&t->buf, t->proto->memory.ctx);

	if (result)
		return result == -EAGAIN ? STEP_WAIT : result;
	if (t->bulk)
		result = bulk_push(t, &limit);
	if (!result)
		result = send_frames(t, limit);
	put_sent_chunks(t);
	return !result && t->moved < t->granted ? STEP_AGAIN : result;
}

void source_end_when_safe(struct transfer *t)
{
	struct channel *channel = t->channel;

	if (channel->link->taken <= channel->link->safe) {
		transfer_end(t, 0);
		return;
	}
	t->safe_at = channel->link->taken;
	list_move_tail(&t->sending, &channel->in_flight);
	channel_schedule(channel);
}

bool sources_end_safe(struct channel *channel)
{
	bool any = false;

	if (list_empty(&channel->in_flight))
		return false;
	channel->link->ops->update_safe(channel->link);
	list_for_each_safe(pos, &channel->in_flight) {
		struct transfer *t = container_of(pos, struct transfer,
						  sending);

		if (t->safe_at > channel->link->safe)
			break;
		transfer_end(t, 0);
		any = true;
	}
	return any;
}

int source_push(struct transfer *t)
{
	int result = send_granted(t);

	if (result > 0)
		return result;
	list_del_init(&t->sending);
	if (result)
		transfer_end(t, result);
	else if (t->moved == t->want && !t->awaits_end)
		source_end_when_safe(t);
	return 0;
}

int source_on_pull(struct channel *channel, const struct frame *frame)
{
	struct transfer *t = transfer_find(channel, frame);
	const uint64_t limit = frame->arg[1], want = frame->arg[2];

	if (!t || (t->bulk && t->bulk->rewinding))
		return 0;
	if (!t->type->source || limit <= t->granted || limit > want ||
	    want > t->want)
		return fail(EPROTO, "the peer asked for bytes out of turn");
	if (t->bulk && bulk_granted(t, limit))
		return -EPROTO;

	if (t->error) {
		transfer_end(t, t->error);
		return 0;
	}
	if (t->lease) {
		lease_close(t, true);
		error_set("the peer could not map our memory; it knows why");
		channel_explain(channel, "direct");
	}
	t->protocol = SHIM_PROTOCOL_PIPELINE;
	t->want = want;
	/* An atomic that has yet to run sends its result when it has. */
	if (list_empty(&t->busy))
		source_grant(t, limit);
	else
		t->granted = limit;
	return 0;
}
