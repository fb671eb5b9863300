// SPDX-License-Identifier: MIT
/*
 * Lists that the progress of the regions' owner serves. The initiator sends its
 * ranges behind the RTS, and the owner makes them the segments of one buffer.
 * So all are checked before a byte moves, and both ends then switch to a
 * protocol that moves them as it would one message.
 */
#include "proto/region.h"
#include "proto/rma.h"

#define RANGES_PER_FRAME (LINK_FRAME_MIN / sizeof(struct wire_range))

static int start_initiator(struct request *req)
{
	struct connection *conn = req->conn;

	if (conn->open_segments[true] + req->rts.count > OPEN_SEGMENTS_MAX ||
	    request_send_rts(req, 0, NULL, 0))
		return STEP_FULL;
	/* A short list's ranges leave with the RTS. */
	source_grant(req, 0);
	source_push(req);
	return 0;
}

static int send_ranges(struct request *req)
{
	const struct wire_range *ranges = req->extra;
	uint32_t *done = &req->state.list.done;

	while (*done < req->rts.count) {
		const uint32_t count = min_u64(req->rts.count - *done,
					       RANGES_PER_FRAME);
		const struct frame frame = {
			.type = FRAME_RANGES,
			.flags = request_frame_flags(req),
			.more = *done + count < req->rts.count,
			.len = count * sizeof(*ranges),
			.arg = { req->number },
		};

		if (conn_send(req->conn, &frame, &ranges[*done]))
			return STEP_FULL;
		*done += count;
	}
	return req->want ? protocol_switch(req) : 0;
}

/* Call on the owner whenever ranges have arrived. */
static int move_if_whole(struct request *req)
{
	if (req->state.list.done < req->rts.count)
		return 0;
	if (req->buf.len != req->want)
		return fail(
			EPROTO,
			"the segments of the peer's list do not add up to its length");
	return rma_move_bytes(req);
}

static int start_owner(struct request *req)
{
	const uint32_t count = req->rts.count;
	struct list_regions *regions;
	int err;

	rma_accept(req);
	/* The FIN of a cancelled list may follow the RTS of the next. */
	if (req->conn->open_segments[false] > 2 * OPEN_SEGMENTS_MAX)
		return fail(ENOBUFS, "the peer has too many segments open");
	err = buffer_reserve(&req->buf, &req->proto->memory, count, rma_access(req)) ?:
		      request_alloc_extra(req,
					  sizeof(*regions) +
						  count * sizeof(*regions->at));
	if (err)
		return err;
	regions = req->extra;
	*regions = (struct list_regions){ .serial = ++req->proto->list_count };
	list_add_tail(&req->by_region, &req->proto->lists);
	return move_if_whole(req);
}

static int list_start(struct request *req)
{
	return req->initiator ? start_initiator(req) : start_owner(req);
}

static int add_range(struct request *req, const struct wire_range *range)
{
	struct list_regions *regions = req->extra;
	struct shim_region *region;
	int err = region_lookup(req->proto, range->key, &region);

	if (err)
		return err;
	if (region->last_list != regions->serial)
		regions->at[regions->count++] =
			(struct list_region){ region, req->state.list.done };
	region->last_list = regions->serial;
	return region_append(req, region, range->offset, range->len);
}

static int add_ranges(struct request *req, const char *payload, size_t count)
{
	for (size_t i = 0; i < count; i++, req->state.list.done++) {
		struct wire_range range;
		int err;

		memcpy(&range, payload + i * sizeof(range), sizeof(range));
		err = add_range(req, &range);
		if (err)
			return request_blame_segment(req, req->state.list.done,
						     err);
	}
	return move_if_whole(req);
}

static int list_on_frame(struct request *req, const struct frame *frame,
			 const void *payload)
{
	const size_t count = frame->len / sizeof(struct wire_range);
	int err;

	if (req->initiator || frame->type != FRAME_RANGES ||
	    frame->len % sizeof(struct wire_range) ||
	    count > req->rts.count - req->state.list.done)
		return out_of_turn(frame);
	err = add_ranges(req, payload, count);
	if (err)
		request_end(req, err);
	return 0;
}

const struct protocol rma_list_protocol = {
	.name = "rma_list",
	.counted_as = SHIM_PROTOCOL_PIPELINE,
	.start = list_start,
	.on_frame = list_on_frame,
	.progress = send_ranges,
};
