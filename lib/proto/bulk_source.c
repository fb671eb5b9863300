// SPDX-License-Identifier: MIT
/* Writing a source's bytes to the sink's keys; see bulk.h. */
#include "proto/bulk.h"

static int out_of_turn(void)
{
	return fail(EPROTO, "the peer sent a key out of turn");
}

int bulk_on_key(struct channel *channel, const struct frame *frame)
{
	struct transfer *t = transfer_find(channel, frame);
	int err;

	if (!t)
		return 0;
	if (!t->type->source || !channel->link->bulk)
		return out_of_turn();
	err = bulk_begin(t);
	if (err)
		transfer_end(t, err);
	else if (!t->bulk->rewinding)
		t->bulk->next_key = (struct bulk_span){
			.key.word = { frame->arg[1], frame->arg[2] },
			.keyed = true,
			.key_only = frame->flags & WIRE_KEY_ONLY,
		};
	return 0;
}

static void forget_used_keys(struct transfer *t)
{
	struct bulk_spans *keys = &t->bulk->keys;

	while (keys->count && keys->at[0].end <= t->moved)
		bulk_spans_shift(keys);
}

int bulk_granted(struct transfer *t, uint64_t limit)
{
	struct bulk *bulk = t->bulk;

	if (!bulk->next_key.keyed)
		return 0;
	forget_used_keys(t);
	if (bulk->keys.count == BULK_DEPTH)
		return out_of_turn();
	bulk->next_key.offset = t->granted;
	bulk->next_key.end = limit;
	bulk->keys.at[bulk->keys.count++] = bulk->next_key;
	bulk->next_key.keyed = false;
	return 0;
}

int bulk_on_rewind(struct channel *channel, const struct frame *frame)
{
	struct transfer *t = transfer_find(channel, frame);

	if (!t)
		return 0;
	if (!t->type->source)
		return bulk_sink_rewind(t);
	if (t->bulk)
		t->bulk->rewinding = false;
	return 0;
}

/*
 * Tells the sink of the writes that have arrived. It hears of no other, so
 * bytes that were read after a cancel are never taken for good.
 */
static int report_writes(struct transfer *t)
{
	struct bulk_spans *writes = &t->bulk->ops;

	while (writes->count) {
		struct bulk_op *op = writes->at[0].op;
		const uint64_t len = writes->at[0].end - t->moved;
		const struct frame frame = {
			.type = FRAME_WRITTEN,
			.flags = transfer_flags(t),
			.arg = { t->number, t->moved, len },
		};
		const int err = op ? op->ops->poll(op) : -EIO;

		if (err == -EAGAIN)
			return 0;
		/* All from this one on are done again. */
		if (err)
			return bulk_release(t) ? 0 : STEP_WAIT;
		if (channel_send(t->channel, &frame, NULL))
			return STEP_FULL;
		op->ops->release(op, false);
		bulk_spans_shift(writes);
		bulk_count(t, len);
		t->moved += len;
	}
	return 0;
}

static const struct bulk_span *key_for(const struct bulk *bulk, uint64_t offset)
{
	for (unsigned int i = 0; i < bulk->keys.count; i++)
		if (bulk->keys.at[i].end > offset)
			return bulk->keys.at[i].offset <= offset ?
				       &bulk->keys.at[i] :
				       NULL;
	return NULL;
}

static void turn_to_staging(struct transfer *t)
{
	t->bulk->staging = true;
	t->staged = t->moved;
}

/* The oldest key could not be written to, and nothing is in flight. */
static void fall_back(struct transfer *t)
{
	struct bulk *bulk = t->bulk;

	channel_explain(t->channel, "direct");
	if (bulk_skips_staging(t)) {
		turn_to_staging(t);
	} else if (bulk->keys.at[0].key_only) {
		bulk->keys.count = 0;
		bulk->next_key.keyed = false;
		bulk->rewinding = true;
		t->granted = t->moved;
		transfer_control(t, FRAME_REWIND, 0, 0);
	} else {
		bulk_spans_shift(&bulk->keys);
	}
}

/* Gives 0 if there is no more to write, and STEP_AGAIN if there may be. */
static int post_write(struct transfer *t)
{
	struct link *link = t->channel->link;
	struct bulk_spans *writes = &t->bulk->ops;
	const uint64_t offset = writes->count ?
					writes->at[writes->count - 1].end :
					t->moved;
	const struct bulk_span *key = key_for(t->bulk, offset);
	struct bulk_span write = { .offset = offset };
	struct chunk *chunk = NULL;
	struct bulk_range range;
	int result = 0;

	if (key && t->buf.staged && t->bulk->staging)
		result = source_stage(t, offset, &chunk);
	if (result || !key || writes->count == BULK_DEPTH)
		return result;

	range = bulk_range_at(t, chunk, offset, key->end);
	result = link->bulk->write(link, &range, &key->key,
				   offset - key->offset, &write.op);
	if (result == -EAGAIN || (result && writes->count))
		return STEP_WAIT;
	if (result) {
		fall_back(t);
	} else {
		write.end = offset + range.len;
		writes->at[writes->count++] = write;
	}
	return STEP_AGAIN;
}

int bulk_push(struct transfer *t, uint64_t *limit)
{
	const struct bulk *bulk = t->bulk;
	int result = report_writes(t);

	if (result)
		return result;
	forget_used_keys(t);
	do {
		result = post_write(t);
	} while (result == STEP_AGAIN);
	if (result || bulk->ops.count)
		return result ?: STEP_WAIT;

	*limit = bulk->keys.count ? bulk->keys.at[0].offset : t->granted;
	if (*limit > t->moved && bulk_skips_staging(t))
		turn_to_staging(t);
	return 0;
}
