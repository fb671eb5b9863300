// SPDX-License-Identifier: MIT
/*
 * Writes, reads and atomics, served by the progress of the region's owner. This
 * protocol finds the bytes, and then switches to one that moves them.
 *
 * A write is a message whose target is a region. A read is a request whose source
 * is one, and an atomic is a read whose bytes are the old values.
 *
 * Where only the initiator knows that the bytes have landed, it sends the owner's
 * notification afterwards, as a request of its own with RTS_NOTICE.
 */
#include "proto/atomic.h"
#include "proto/region.h"
#include "proto/rma.h"

/* Counts a peer's operation, and tells the user of it if it carries data. */
static int report_remote(struct request *req)
{
	const bool loud = req->envelope.flags & SHIM_MSG_DATA && !req->error;
	const bool reads = req->rts.op == SHIM_OP_READ ||
			   (req->rts.op == SHIM_OP_ATOMIC &&
			    req->envelope.len && !loud);
	const uint64_t len = req->rts.op == SHIM_OP_ATOMIC ? req->extra_len :
							     req->envelope.len;
	const struct shim_completion event = {
		.user_data = req->user_data,
		.op = reads ? SHIM_OP_REMOTE_READ : SHIM_OP_REMOTE_WRITE,
		.error = -req->error,
		.flags = loud ? SHIM_MSG_DATA : SHIM_MSG_QUIET,
		.len = len,
		.msg_len = len,
		.peer = req->envelope.peer,
		.data = req->envelope.data,
		.buf = req->user_buf,
	};
	int err;

	/* Its notice will count it. */
	if (loud && req->rts.op == SHIM_OP_READ &&
	    !(req->rts.flags & RTS_NOTICE))
		return 0;
	err = req->proto->up->notify(req->proto, &event);
	/* A notice has no FIN that could carry the failure. */
	if (err && req->rts.flags & RTS_NOTICE)
		conn_break(req->conn, err);
	return err;
}

static const struct request_type remote_write = { .finish = report_remote };

static const struct request_type remote_read = {
	.source = true,
	.finish = report_remote,
};

void rma_accept(struct request *req)
{
	req->type = req->rts.op == SHIM_OP_WRITE ? &remote_write : &remote_read;
	req->owes_fin = true;
	req->want = req->envelope.len;
}

/* A CTS may have come while an atomic waited for a fence. */
int rma_move_bytes(struct request *req)
{
	if (req->type->source && !req->want) {
		request_end(req, 0);
		return 0;
	}
	if (req->type->source && req->granted)
		source_grant(req, req->granted);
	return protocol_switch(req);
}

/* Updates the region, through a copy if the CPU cannot reach it. */
static int update(struct request *req, void *old)
{
	struct shim_context *ctx = req->proto->memory.ctx;
	__aligned(8) char copy[SHIM_ATOMIC_LEN_MAX];
	int err;

	if (!req->buf.staged) {
		atomic_apply(&req->rts, req->extra, req->buf.only.addr, old);
		return 0;
	}
	err = buffer_load_all(&req->buf, ctx, copy);
	if (err)
		return err;
	atomic_apply(&req->rts, req->extra, copy, old);
	if (req->rts.atomic_op == SHIM_ATOMIC_READ)
		return 0;
	return buffer_store_all(&req->buf, ctx, copy);
}

/* Whether an older atomic on the region is still waiting for a fence. */
static bool must_follow(const struct request *req)
{
	if (!req->buf.needs_sync)
		return false;
	for (struct list *pos = req->by_region.prev;
	     pos != &req->region->requests; pos = pos->prev)
		if (container_of(pos, struct request, by_region)->protocol ==
		    &rma_sw_protocol)
			return true;
	return false;
}

static int run_atomic(struct request *req)
{
	struct proto *proto = req->proto;
	const size_t len = req->buf.len;
	void *old;
	int err = must_follow(req) ? STEP_WAIT : request_acquire(req);

	if (err)
		return err;
	old = payload_alloc(proto, len);
	if (!old)
		return fail_no_memory();
	err = update(req, old);

	/* From here on it is a read of the old values, which are ours. */
	if (req->extra)
		payload_free(proto, req->extra, req->extra_len);
	req->extra = old;
	req->extra_len = len;
	list_del_init(&req->by_region);
	buffer_release(&req->buf, proto->memory.ctx);
	buffer_init_host(&req->buf, old, len);

	return err ?: rma_move_bytes(req);
}

static int accept_atomic(struct request *req)
{
	const struct wire_rts *request = &req->rts;
	uint32_t access = req->want ? SHIM_ACCESS_READ : 0;
	struct atomic_shape shape;
	int result = atomic_check(request->atomic_op, request->atomic_type,
				  request->count, &shape);

	if (result)
		return result;
	if (req->extra_len != shape.arrays * shape.len ||
	    (req->want && req->want != shape.len))
		return fail(EPROTO, "the peer sent a malformed atomic");
	access |= request->atomic_op == SHIM_ATOMIC_READ ? SHIM_ACCESS_READ :
							   SHIM_ACCESS_WRITE;
	/* Its owner is told of it as of a write. */
	if (req->envelope.flags & SHIM_MSG_DATA)
		access |= SHIM_ACCESS_WRITE;
	result = region_enter(req, shape.len, access);
	if (result)
		return result;

	/* The CPU reads what it updates, whatever the peer may see. */
	req->buf.access |= SHIM_ACCESS_READ;
	result = run_atomic(req);
	if (result == STEP_WAIT)
		request_schedule(req);
	return result < 0 ? result : 0;
}

static int send_notice(struct request *req)
{
	if (request_send_rts(req, 0, NULL, 0))
		return STEP_FULL;
	req->awaits_fin = false;
	source_end_when_safe(req);
	return 0;
}

/* The owner will trust the length of a single write to fit its region. */
static bool notice_fits(const struct request *req)
{
	return range_fits(req->rts.region_offset - req->region->first_offset,
			  req->envelope.len, req->region->len);
}

/*
 * The region may have closed since. Its user data then means nothing, so only a
 * list, which may have reached others, is still reported.
 */
static int accept_notice(struct request *req)
{
	req->want = 0;
	req->owes_fin = false;
	if (!(req->rts.flags & RTS_LIST)) {
		if (region_enter(req, 0, rma_access(req)) || !notice_fits(req))
			req->envelope.flags = 0;
	} else if (req->rts.count) {
		region_enter(req, 0, rma_access(req));
	}
	request_end(req, 0);
	return 0;
}

static int rma_start(struct request *req)
{
	const bool notice = req->rts.flags & RTS_NOTICE;

	if (req->initiator && notice)
		return send_notice(req);
	if (req->initiator) {
		if (request_send_rts(req, 0, req->extra, req->extra_len))
			return STEP_FULL;
		return req->want ? protocol_switch(req) : 0;
	}

	rma_accept(req);
	if (notice)
		return accept_notice(req);
	if (req->rts.op == SHIM_OP_ATOMIC)
		return accept_atomic(req);
	return region_enter(req, req->want, rma_access(req)) ?:
		       rma_move_bytes(req);
}

static int rma_on_frame(struct request *req, const struct frame *frame,
			const void *payload)
{
	(void)payload;
	if (source_take_cts(req, frame))
		return -EPROTO;
	req->granted = frame->arg[1];
	return 0;
}

const struct protocol rma_sw_protocol = {
	.name = "rma_sw",
	.counted_as = SHIM_PROTOCOL_PIPELINE,
	.start = rma_start,
	.on_frame = rma_on_frame,
	.progress = run_atomic,
};
