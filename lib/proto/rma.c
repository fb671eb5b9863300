// SPDX-License-Identifier: MIT
/*
 * Writes, reads and atomics. A write is a message whose target is a region. A
 * read is a transfer whose source is one, and an atomic is a read whose bytes
 * are the old values.
 */
#include "base/sized.h"
#include "proto/atomic.h"
#include "proto/region.h"

static int post_or_abandon(struct transfer *t, uint64_t key, uint64_t offset,
			   int err)
{
	t->envelope.tag = key;
	t->start.region_offset = offset;
	if (err)
		transfer_abandon(t);
	else
		operation_post(t);
	return err;
}

int proto_rma(struct proto *proto, enum shim_op op, const struct shim_msg *msg,
	      uint64_t key, uint64_t offset)
{
	struct transfer *t;
	int err = operation_new(proto, op, msg, &t);

	return err ?: post_or_abandon(t, key, offset, 0);
}

static int describe_atomic(struct transfer *t,
			   const struct shim_atomic_args *atomic,
			   const struct atomic_shape *shape)
{
	const struct iovec arrays[] = {
		{ (void *)atomic->operand, shape->len },
		{ (void *)atomic->compare, shape->len },
	};

	if (t->buf.len && t->buf.len != shape->len)
		return fail(
			EINVAL,
			"the old values take %zu bytes, but their buffer has %zu",
			shape->len, t->buf.len);
	t->start.atomic_op = atomic->op;
	t->start.atomic_type = atomic->type;
	t->start.atomic_count = atomic->count;
	if (!shape->arrays)
		return 0;
	return operation_set_extra(t, shape->arrays * shape->len) ?:
		       iov_load(&t->proto->memory, arrays, shape->arrays,
				SHIM_MEM_AUTO, t->extra);
}

int proto_atomic(struct proto *proto, const struct shim_msg *msg, uint64_t key,
		 uint64_t offset, const struct shim_atomic_args *given)
{
	struct atomic_shape shape;
	struct shim_atomic_args atomic;
	struct transfer *t;
	int err = sized_read(&atomic, sizeof(atomic), given);

	if (!err)
		err = atomic_check(atomic.op, atomic.type, atomic.count,
				   &shape);
	if (!err)
		err = operation_new(proto, SHIM_OP_ATOMIC, msg, &t);
	if (err)
		return err;
	return post_or_abandon(t, key, offset,
			       describe_atomic(t, &atomic, &shape));
}

/* Counts a peer's operation, and tells the user of it if it carries data. */
static int report_remote(struct transfer *t)
{
	const bool reads = t->start.op == SHIM_OP_READ ||
			   (t->start.op == SHIM_OP_ATOMIC && t->envelope.len);
	const bool loud = t->envelope.flags & SHIM_MSG_DATA && !t->error;
	const uint64_t len = t->start.op == SHIM_OP_ATOMIC ? t->extra_len :
							     t->envelope.len;
	const struct shim_completion event = {
		.user_data = t->user_data,
		.op = reads && !loud ? SHIM_OP_REMOTE_READ :
				       SHIM_OP_REMOTE_WRITE,
		.error = -t->error,
		.flags = loud ? SHIM_MSG_DATA : SHIM_MSG_QUIET,
		.len = len,
		.msg_len = len,
		.peer = t->envelope.peer,
		.data = t->envelope.data,
		.buf = t->user_buf,
	};

	return t->proto->up->notify(t->proto, &event);
}

static const struct transfer_type remote_write = { .finish = report_remote };

static const struct transfer_type remote_read = {
	.source = true,
	.finish = report_remote,
};

static int accept_write(struct transfer *t)
{
	int err = region_enter(t, t->want, SHIM_ACCESS_WRITE) ?:
			  sink_hold_if_needed(t);

	if (!err)
		sink_start(t);
	return err;
}

static int accept_read(struct transfer *t)
{
	int err = region_enter(t, t->want, SHIM_ACCESS_READ);

	if (!err && !t->want)
		transfer_end(t, 0);
	return err;
}

/* Updates the region, through a copy if the CPU cannot reach it. */
static int update(struct transfer *t, void *old)
{
	struct shim_context *ctx = t->proto->memory.ctx;
	__aligned(8) char copy[SHIM_ATOMIC_LEN_MAX];
	int err;

	if (!t->buf.staged) {
		atomic_apply(&t->start, t->extra, t->buf.only.addr, old);
		return 0;
	}
	err = buffer_load_all(&t->buf, ctx, copy);
	if (err)
		return err;
	atomic_apply(&t->start, t->extra, copy, old);
	if (t->start.atomic_op == SHIM_ATOMIC_READ)
		return 0;
	return buffer_store_all(&t->buf, ctx, copy);
}

static int run_atomic(struct transfer *t);

/* Whether an older atomic on the region is still waiting for a fence. */
static bool must_follow(const struct transfer *t)
{
	if (!t->buf.needs_sync)
		return false;
	for (struct list *pos = t->by_region.prev; pos != &t->region->transfers;
	     pos = pos->prev)
		if (container_of(pos, struct transfer, by_region)->step ==
		    run_atomic)
			return true;
	return false;
}

static int run_atomic(struct transfer *t)
{
	struct proto *proto = t->proto;
	const size_t len = t->buf.len;
	void *old;
	int err = must_follow(t) ? -EAGAIN :
				   buffer_acquire(&t->buf, proto->memory.ctx);

	if (err)
		return err == -EAGAIN ? STEP_WAIT : err;
	old = extra_alloc(proto, len);
	if (!old)
		return fail_no_memory();
	err = update(t, old);

	/* From here on it is a read of the old values, which are ours. */
	if (t->extra)
		extra_free(proto, t->extra, t->extra_len);
	t->extra = old;
	t->extra_len = len;
	list_del_init(&t->by_region);
	buffer_release(&t->buf, proto->memory.ctx);
	buffer_init_host(&t->buf, old, len);

	if (!err && !t->want)
		transfer_end(t, 0);
	else if (!err && t->granted)
		source_grant(t, t->granted);
	return err;
}

static int accept_atomic(struct transfer *t)
{
	const struct wire_start *request = &t->start;
	uint32_t access = t->want ? SHIM_ACCESS_READ : 0;
	struct atomic_shape shape;
	int result = atomic_check(request->atomic_op, request->atomic_type,
				  request->atomic_count, &shape);

	if (result)
		return result;
	if (t->extra_len != shape.arrays * shape.len ||
	    (t->want && t->want != shape.len))
		return fail(EPROTO, "the peer sent a malformed atomic");
	access |= request->atomic_op == SHIM_ATOMIC_READ ? SHIM_ACCESS_READ :
							   SHIM_ACCESS_WRITE;
	/* Its owner is told of it as of a write. */
	if (t->envelope.flags & SHIM_MSG_DATA)
		access |= SHIM_ACCESS_WRITE;
	result = region_enter(t, shape.len, access);
	if (result)
		return result;

	/* The CPU reads what it updates, whatever the peer may see. */
	t->buf.access |= SHIM_ACCESS_READ;
	result = run_atomic(t);
	if (result == STEP_WAIT)
		transfer_schedule(t, run_atomic);
	return result < 0 ? result : 0;
}

void rma_accept(struct transfer *t)
{
	const enum shim_op op = t->start.op;
	int err;

	t->type = op == SHIM_OP_WRITE ? &remote_write : &remote_read;
	t->owes_end = true;
	t->want = t->envelope.len;
	if (op == SHIM_OP_WRITE)
		err = accept_write(t);
	else
		err = op == SHIM_OP_READ ? accept_read(t) : accept_atomic(t);
	if (err)
		transfer_end(t, err);
}
