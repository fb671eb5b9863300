// SPDX-License-Identifier: MIT
/*
 * The bytes go in pieces through the connection, as far as the sink's last CTS
 * allows. Device memory is staged at either end, so copies overlap with the link.
 */
#include "proto/staging.h"

static int copy_start(struct request *req)
{
	if (req->type->source)
		return req->number ? 0 : request_send_rts(req, 0, NULL, 0);
	if (!req->want)
		request_end(req, 0);
	else if (req->buf.staged || req->buf.needs_sync)
		request_schedule(req);
	else
		sink_grant(req, req->want);
	return 0;
}

static struct extent copy_place(const struct request *req)
{
	return staging_extent(req, &req->state.copy.staging, req->moved);
}

static int copy_on_frame(struct request *req, const struct frame *frame,
			 const void *payload)
{
	if (frame->type == FRAME_DATA) {
		sink_arrived(req, sink_store(req, &req->state.copy.staging,
					     payload, frame->len));
		return 0;
	}
	if (source_take_cts(req, frame))
		return -EPROTO;
	source_grant(req, frame->arg[1]);
	return req->wants_ring ? protocol_switch(req) : 0;
}

static int copy_progress(struct request *req)
{
	struct staging *staging = &req->state.copy.staging;
	const uint64_t granted = req->granted;
	int result;

	if (req->type->source)
		return source_send(req, staging, granted);
	result = request_acquire(req);
	if (result)
		return result;
	result = req->buf.staged ? staging_restock(req, staging, UINT64_MAX) :
				   0;
	if (result < 0)
		return result;
	sink_grant(req, req->buf.staged ? staging->end : req->want);
	return result && req->granted != granted ? STEP_AGAIN : result;
}

static int copy_release(struct request *req)
{
	return staging_release(req, &req->state.copy.staging);
}

const struct protocol rndv_copy_protocol = {
	.name = "rndv_copy",
	.counted_as = SHIM_PROTOCOL_PIPELINE,
	.start = copy_start,
	.on_frame = copy_on_frame,
	.place = copy_place,
	.progress = copy_progress,
	.release = copy_release,
};
