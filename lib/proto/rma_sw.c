// SPDX-License-Identifier: MIT
/*
 * Writes, reads and atomics. A write is a message whose target is a region. A
 * read is a request whose source is one, and an atomic is a read whose bytes
 * are the old values.
 */
#include "base/sized.h"
#include "proto/atomic.h"
#include "proto/region.h"

static int post_or_abandon(struct request *req, uint64_t key, uint64_t offset,
			   int err)
{
	req->envelope.tag = key;
	req->rts.region_offset = offset;
	if (err)
		request_abandon(req);
	else
		operation_post(req);
	return err;
}

int proto_rma(struct proto *proto, enum shim_op op, const struct shim_msg *msg,
	      uint64_t key, uint64_t offset)
{
	struct request *req;
	int err = operation_new(proto, op, msg, &req);

	return err ?: post_or_abandon(req, key, offset, 0);
}

static int describe_atomic(struct request *req,
			   const struct shim_atomic_args *atomic,
			   const struct atomic_shape *shape)
{
	const struct iovec arrays[] = {
		{ (void *)atomic->operand, shape->len },
		{ (void *)atomic->compare, shape->len },
	};

	if (req->buf.len && req->buf.len != shape->len)
		return fail(
			EINVAL,
			"the old values take %zu bytes, but their buffer has %zu",
			shape->len, req->buf.len);
	req->rts.atomic_op = atomic->op;
	req->rts.atomic_type = atomic->type;
	req->rts.atomic_count = atomic->count;
	if (!shape->arrays)
		return 0;
	return operation_set_extra(req, shape->arrays * shape->len) ?:
		       iov_load(&req->proto->memory, arrays, shape->arrays,
				SHIM_MEM_AUTO, req->extra);
}

int proto_atomic(struct proto *proto, const struct shim_msg *msg, uint64_t key,
		 uint64_t offset, const struct shim_atomic_args *given)
{
	struct atomic_shape shape;
	struct shim_atomic_args atomic;
	struct request *req;
	int err = sized_read(&atomic, sizeof(atomic), given);

	if (!err)
		err = atomic_check(atomic.op, atomic.type, atomic.count,
				   &shape);
	if (!err)
		err = operation_new(proto, SHIM_OP_ATOMIC, msg, &req);
	if (err)
		return err;
	return post_or_abandon(req, key, offset,
			       describe_atomic(req, &atomic, &shape));
}

/* Counts a peer's operation, and tells the user of it if it carries data. */
static int report_remote(struct request *req)
{
	const bool reads = req->rts.op == SHIM_OP_READ ||
			   (req->rts.op == SHIM_OP_ATOMIC && req->envelope.len);
	const bool loud = req->envelope.flags & SHIM_MSG_DATA && !req->error;
	const uint64_t len = req->rts.op == SHIM_OP_ATOMIC ? req->extra_len :
							     req->envelope.len;
	const struct shim_completion event = {
		.user_data = req->user_data,
		.op = reads && !loud ? SHIM_OP_REMOTE_READ :
				       SHIM_OP_REMOTE_WRITE,
		.error = -req->error,
		.flags = loud ? SHIM_MSG_DATA : SHIM_MSG_QUIET,
		.len = len,
		.msg_len = len,
		.peer = req->envelope.peer,
		.data = req->envelope.data,
		.buf = req->user_buf,
	};

	return req->proto->up->notify(req->proto, &event);
}

static const struct request_type remote_write = { .finish = report_remote };

static const struct request_type remote_read = {
	.source = true,
	.finish = report_remote,
};

static int accept_write(struct request *req)
{
	int err = region_enter(req, req->want, SHIM_ACCESS_WRITE) ?:
			  sink_hold_if_needed(req);

	if (!err)
		sink_start(req);
	return err;
}

static int accept_read(struct request *req)
{
	int err = region_enter(req, req->want, SHIM_ACCESS_READ);

	if (!err && !req->want)
		request_end(req, 0);
	return err;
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

static int run_atomic(struct request *req);

/* Whether an older atomic on the region is still waiting for a fence. */
static bool must_follow(const struct request *req)
{
	if (!req->buf.needs_sync)
		return false;
	for (struct list *pos = req->by_region.prev;
	     pos != &req->region->requests; pos = pos->prev)
		if (container_of(pos, struct request, by_region)->step ==
		    run_atomic)
			return true;
	return false;
}

static int run_atomic(struct request *req)
{
	struct proto *proto = req->proto;
	const size_t len = req->buf.len;
	void *old;
	int err = must_follow(req) ?
			  -EAGAIN :
			  buffer_acquire(&req->buf, proto->memory.ctx);

	if (err)
		return err == -EAGAIN ? STEP_WAIT : err;
	old = extra_alloc(proto, len);
	if (!old)
		return fail_no_memory();
	err = update(req, old);

	/* From here on it is a read of the old values, which are ours. */
	if (req->extra)
		extra_free(proto, req->extra, req->extra_len);
	req->extra = old;
	req->extra_len = len;
	list_del_init(&req->by_region);
	buffer_release(&req->buf, proto->memory.ctx);
	buffer_init_host(&req->buf, old, len);

	if (!err && !req->want)
		request_end(req, 0);
	else if (!err && req->granted)
		source_grant(req, req->granted);
	return err;
}

static int accept_atomic(struct request *req)
{
	const struct wire_rts *request = &req->rts;
	uint32_t access = req->want ? SHIM_ACCESS_READ : 0;
	struct atomic_shape shape;
	int result = atomic_check(request->atomic_op, request->atomic_type,
				  request->atomic_count, &shape);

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
		request_schedule(req, run_atomic);
	return result < 0 ? result : 0;
}

void rma_accept(struct request *req)
{
	const enum shim_op op = req->rts.op;
	int err;

	req->type = op == SHIM_OP_WRITE ? &remote_write : &remote_read;
	req->owes_fin = true;
	req->want = req->envelope.len;
	if (op == SHIM_OP_WRITE)
		err = accept_write(req);
	else
		err = op == SHIM_OP_READ ? accept_read(req) :
					   accept_atomic(req);
	if (err)
		request_end(req, err);
}
