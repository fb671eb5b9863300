// SPDX-License-Identifier: MIT
/* The end of a transfer that the bytes leave. */
#include "proto/transfer.h"

/* Most bytes per progress, so that one large transfer stalls nothing else. */
#define PUSH_BATCH MIB

void source_grant(struct transfer *t, uint64_t limit)
{
	t->granted = limit;
	if (list_empty(&t->sending))
		list_add_tail(&t->sending, &t->channel->streams);
	channel_schedule(t->channel);
}

/* Starts device copies ahead of the link, and gives the bytes that are next. */
static int next_staged(struct transfer *t, struct extent *next)
{
	struct chunk *chunk = chunk_first(t);
	int result;

	if (chunk && t->moved == chunk->offset + chunk->len)
		chunk_put(t, chunk);
	do {
		result = chunk_add(t, t->granted, &chunk);
		if (chunk)
			result = chunk_copy(t, chunk);
	} while (chunk && !result);
	if (result)
		return result;

	chunk = chunk_first(t);
	result = chunk ? copy_poll(&chunk->copy) : STEP_WAIT;
	if (result)
		return result;
	next->addr = chunk->bytes + (t->moved - chunk->offset);
	next->len = chunk->offset + chunk->len - t->moved;
	return 0;
}

static int send_granted(struct transfer *t)
{
	const uint64_t stop = t->moved + PUSH_BATCH;
	struct frame frame = {
		.type = FRAME_DATA,
		.flags = t->initiator ? WIRE_FROM_INITIATOR : 0,
		.arg = { t->number },
	};
	int result = buffer_acquire(&t->buf, t->proto->memory.ctx);

	if (result)
		return result == -EAGAIN ? STEP_WAIT : result;

	while (t->moved < t->granted) {
		struct extent next = buffer_at(&t->buf, t->moved);

		if (t->moved >= stop)
			return STEP_AGAIN;
		result = t->buf.staged ? next_staged(t, &next) : 0;
		if (result)
			return result;

		frame.arg[1] = t->moved;
		frame.len = min_u64(min_u64(next.len, t->granted - t->moved),
				    t->channel->link->piece_max);
		if (channel_send(t->channel, &frame, next.addr))
			return STEP_FULL;
		t->moved += frame.len;
	}
	if (chunk_first(t))
		chunk_put(t, chunk_first(t));
	return 0;
}

int source_push(struct transfer *t)
{
	int result = send_granted(t);

	if (result > 0)
		return result;
	list_del_init(&t->sending);
	if (result || (t->moved == t->want && !t->awaits_end))
		transfer_end(t, result);
	return 0;
}

int source_on_pull(struct channel *channel, const struct frame *frame)
{
	struct transfer *t = transfer_find(channel, frame);
	const uint64_t limit = frame->arg[1], want = frame->arg[2];

	if (!t)
		return 0;
	if (!t->type->source || limit <= t->granted || limit > want ||
	    want > t->want)
		return fail(EPROTO, "the peer asked for bytes out of turn");

	if (t->lease) {
		lease_close(t, true);
		t->awaits_end = t->start.op != SHIM_OP_SEND ||
				t->envelope.flags & SHIM_MSG_CONFIRM;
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
