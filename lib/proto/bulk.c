// SPDX-License-Identifier: MIT
/* What both ends of a bulk request do. */
#include "proto/bulk.h"

int bulk_begin(struct request *req)
{
	if (req->bulk)
		return 0;
	req->bulk = calloc(1, sizeof(*req->bulk));
	if (!req->bulk)
		return fail_no_memory();
	/* What a source was granted without a key has gone through chunks. */
	req->bulk->staging = req->granted;
	return 0;
}

bool bulk_release(struct request *req)
{
	struct bulk_spans *ops = &req->bulk->ops;
	bool all = true;

	for (unsigned int i = 0; i < ops->count; i++) {
		struct bulk_span *span = &ops->at[i];
		const bool early = span->keyed && span->end > req->moved;

		if (span->op && span->op->ops->release(span->op, early))
			span->op = NULL;
		all &= !span->op;
	}
	if (all)
		ops->count = 0;
	return all;
}

void bulk_count(struct request *req, uint64_t len)
{
	if (req->buf.staged && req->bulk->staging)
		return;
	req->bulk->in_place += len;
	if (req->bulk->in_place == req->want)
		req->protocol = SHIM_PROTOCOL_DIRECT;
}

struct bulk_range bulk_range_at(const struct request *req, struct chunk *chunk,
				uint64_t offset, uint64_t limit)
{
	const struct extent user = buffer_at(&req->buf, offset);
	struct bulk_range range = { user.addr, user.len, user.mem, NULL };

	if (chunk)
		range = (struct bulk_range){
			.addr = chunk->bytes + (offset - chunk->offset),
			.len = chunk->offset + chunk->len - offset,
			.pin = &chunk->pin,
		};
	range.len = min_u64(range.len, limit - offset);
	return range;
}

void bulk_spans_shift(struct bulk_spans *spans)
{
	memmove(&spans->at[0], &spans->at[1],
		--spans->count * sizeof(spans->at[0]));
}
