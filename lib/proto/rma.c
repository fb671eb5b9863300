// SPDX-License-Identifier: MIT
/* The initiator's view of a one-sided operation. */
#include "proto/rma.h"

bool rma_next(const struct request *req, struct rma_cursor *cursor,
	      uint64_t max_len, struct rma_piece *piece)
{
	uint64_t len = 0;

	if (cursor->done == req->want)
		return false;
	piece->local = buffer_at(&req->buf, cursor->done);
	max_len = min_u64(max_len, piece->local.len);

	while (len < max_len) {
		const struct wire_range range = rma_range(req, cursor->index);
		const uint64_t offset = range.offset + cursor->skip;
		const uint64_t part = min_u64(range.len - cursor->skip,
					      max_len - len);

		if (!len) {
			piece->key = range.key;
			piece->offset = offset;
			piece->index = cursor->index;
		} else if (range.key != piece->key ||
			   offset != piece->offset + len) {
			break;
		}
		len += part;
		cursor->skip += part;
		if (cursor->skip == range.len) {
			cursor->index++;
			cursor->skip = 0;
		}
	}
	piece->local.len = len;
	cursor->done += len;
	return true;
}

int rma_refusal(int err)
{
	if (err == -ENOKEY)
		return fail(
			ENOKEY,
			"the peer has no region with this key: it was closed, or the peer has restarted");
	if (err == -ERANGE)
		return fail(ERANGE,
			    "the range is not inside the peer's region");
	if (err == -EACCES)
		return fail(EACCES,
			    "the peer's region does not allow this access");
	return fail(-err, "it failed at the peer: %s", error_name(-err));
}
