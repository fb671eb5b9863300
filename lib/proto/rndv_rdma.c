// SPDX-License-Identifier: MIT
/* Writing a source's bytes to the sink's keys; see bulk.h. */
#include "proto/bulk.h"

static int out_of_turn(void)
{
	return fail(EPROTO, "the peer sent a key out of turn");
}

int bulk_on_key(struct connection *conn, const struct frame *frame)
{
	struct request *req = request_find(conn, frame);
	int err;

	if (!req)
		return 0;
	if (!req->type->source || !conn->link->bulk)
		return out_of_turn();
	err = bulk_begin(req);
	if (err)
		request_end(req, err);
	else if (!req->bulk->rewinding)
		req->bulk->next_key = (struct bulk_span){
			.key.word = { frame->arg[1], frame->arg[2] },
			.keyed = true,
			.key_only = frame->flags & WIRE_KEY_ONLY,
		};
	return 0;
}

static void forget_used_keys(struct request *req)
{
	struct bulk_spans *keys = &req->bulk->keys;

	while (keys->count && keys->at[0].end <= req->moved)
		bulk_spans_shift(keys);
}

int bulk_granted(struct request *req, uint64_t limit)
{
	struct bulk *bulk = req->bulk;

	if (!bulk->next_key.keyed)
		return 0;
	forget_used_keys(req);
	if (bulk->keys.count == BULK_DEPTH)
		return out_of_turn();
	bulk->next_key.offset = req->granted;
	bulk->next_key.end = limit;
	bulk->keys.at[bulk->keys.count++] = bulk->next_key;
	bulk->next_key.keyed = false;
	return 0;
}

int bulk_on_rewind(struct connection *conn, const struct frame *frame)
{
	struct request *req = request_find(conn, frame);

	if (!req)
		return 0;
	if (!req->type->source)
		return bulk_sink_rewind(req);
	if (req->bulk)
		req->bulk->rewinding = false;
	return 0;
}

/*
 * Tells the sink of the writes that have arrived. It hears of no other, so
 * bytes that were read after a cancel are never taken for good.
 */
static int report_writes(struct request *req)
{
	struct bulk_spans *writes = &req->bulk->ops;

	while (writes->count) {
		struct bulk_op *op = writes->at[0].op;
		const uint64_t len = writes->at[0].end - req->moved;
		const struct frame frame = {
			.type = FRAME_WRITTEN,
			.flags = request_flags(req),
			.arg = { req->number, req->moved, len },
		};
		const int err = op ? op->ops->poll(op) : -EIO;

		if (err == -EAGAIN)
			return 0;
		/* All from this one on are done again. */
		if (err)
			return bulk_release(req) ? 0 : STEP_WAIT;
		if (conn_send(req->conn, &frame, NULL))
			return STEP_FULL;
		op->ops->release(op, false);
		bulk_spans_shift(writes);
		bulk_count(req, len);
		req->moved += len;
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

static void turn_to_staging(struct request *req)
{
	req->bulk->staging = true;
	req->staged = req->moved;
}

/* The oldest key could not be written to, and nothing is in flight. */
static void fall_back(struct request *req)
{
	struct bulk *bulk = req->bulk;

	conn_explain(req->conn, "direct");
	if (bulk_skips_staging(req)) {
		turn_to_staging(req);
	} else if (bulk->keys.at[0].key_only) {
		bulk->keys.count = 0;
		bulk->next_key.keyed = false;
		bulk->rewinding = true;
		req->granted = req->moved;
		request_control(req, FRAME_REWIND, 0, 0);
	} else {
		bulk_spans_shift(&bulk->keys);
	}
}

/* Gives 0 if there is no more to write, and STEP_AGAIN if there may be. */
static int post_write(struct request *req)
{
	struct link *link = req->conn->link;
	struct bulk_spans *writes = &req->bulk->ops;
	const uint64_t offset = writes->count ?
					writes->at[writes->count - 1].end :
					req->moved;
	const struct bulk_span *key = key_for(req->bulk, offset);
	struct bulk_span write = { .offset = offset };
	struct chunk *chunk = NULL;
	struct bulk_range range;
	int result = 0;

	if (key && req->buf.staged && req->bulk->staging)
		result = source_stage(req, offset, &chunk);
	if (result || !key || writes->count == BULK_DEPTH)
		return result;

	range = bulk_range_at(req, chunk, offset, key->end);
	result = link->bulk->write(link, &range, &key->key,
				   offset - key->offset, &write.op);
	if (result == -EAGAIN || (result && writes->count))
		return STEP_WAIT;
	if (result) {
		fall_back(req);
	} else {
		write.end = offset + range.len;
		writes->at[writes->count++] = write;
	}
	return STEP_AGAIN;
}

int bulk_push(struct request *req, uint64_t *limit)
{
	const struct bulk *bulk = req->bulk;
	int result = report_writes(req);

	if (result)
		return result;
	forget_used_keys(req);
	do {
		result = post_write(req);
	} while (result == STEP_AGAIN);
	if (result || bulk->ops.count)
		return result ?: STEP_WAIT;

	*limit = bulk->keys.count ? bulk->keys.at[0].offset : req->granted;
	if (*limit > req->moved && bulk_skips_staging(req))
		turn_to_staging(req);
	return 0;
}
