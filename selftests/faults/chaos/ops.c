// SPDX-License-Identifier: GPL-2.0
/* Seeing that each operation that was accepted completes once, and in time. */
#include "faults/chaos/worker.h"

#define OPS ARRAY_SIZE(me.ops)

static void *user_data_of(const struct op *op)
{
	return (void *)((uintptr_t)op->serial * OPS + (op - me.ops));
}

struct shim_msg op_message(struct op *op, const struct peer *peer,
			   struct iovec iov[2])
{
	const size_t first = op->len && !roll(6) ? roll(op->len) : op->len;
	static unsigned int last_serial;

	op->serial = ++last_serial;
	op->life = peer ? peer->life : 0;
	iov[0] = (struct iovec){ op->buffer.ptr, first };
	iov[1] = (struct iovec){ op->buffer.ptr + first, op->len - first };
	return (struct shim_msg){
		.struct_size = sizeof(struct shim_msg),
		.iov = iov,
		.iov_count = first < op->len ? 2 : 1,
		.peer = peer ? peer->id : SHIM_PEER_ANY,
		.user_data = user_data_of(op),
	};
}

bool op_posted(struct op *op, int result,
	       void (*completed)(struct op *op,
				 const struct shim_completion *done))
{
	if (result) {
		if (result != -EAGAIN)
			check_explained(op->life, -result);
		return false;
	}
	op->completed = completed;
	op->cancelled = false;
	op->started_at = clock_ns();
	return true;
}

static void complete(const struct shim_completion *done)
{
	struct op *op = &me.ops[(uintptr_t)done->user_data % OPS];
	const typeof(op->completed) completed = op->completed;

	CHECK(completed && done->user_data == user_data_of(op),
	      "a completion (type %u, error %u) has no pending operation",
	      done->op, done->error);
	op->completed = NULL;
	count(TOTAL_OPERATIONS, 1);
	if (done->error)
		count(done->error == ECANCELED || done->error == EINPROGRESS ?
			      TOTAL_CANCELLED :
			      TOTAL_FAILED,
		      1);
	completed(op, done);
}

void ops_complete(int timeout_ms)
{
	struct shim_completion done[2 * OPS];
	int got;

	do {
		crew_let_in();
		got = shim_wait(me.ep, done, ARRAY_SIZE(done), timeout_ms);
		crew_keep_out();
		/* Being stopped and continued interrupts the sleep. */
		MUST(got >= 0 || got == -EINTR);
		timeout_ms = 0;
		/* Whoever has sent something is on the board by now. */
		if (!me.closing)
			peers_refresh();
		for (int i = 0; i < got; i++) {
			if (done[i].op == SHIM_OP_PEER_LOST)
				peer_on_lost(&done[i]);
			else
				complete(&done[i]);
		}
	} while (got == ARRAY_SIZE(done));
}

void ops_cancel_one(void)
{
	struct op *op = &me.ops[roll(OPS)];
	int err;

	if (!op->completed || !op->may_cancel)
		return;
	/* Its completion may be waiting to be read. */
	err = shim_cancel(me.ep, user_data_of(op));
	MUST(!err || err == -ENOENT);
	op->cancelled |= !err;
}

bool op_was_abandoned(const struct op *op)
{
	return op->cancelled || me.closing ||
	       me.peers[seat_of(op->life)].life != op->life;
}

unsigned int ops_awaited(void)
{
	const uint64_t now = clock_ns();
	unsigned int awaited = 0;

	for (const struct op *op = me.ops; op < me.ops + OPS; op++) {
		if (!op->completed || op->may_wait_forever)
			continue;
		CHECK(now - op->started_at < CHAOS_PATIENCE_MS * NS_PER_MS,
		      "operation %td, of %zu bytes with life %u, never completed",
		      op - me.ops, op->len, op->life);
		awaited++;
	}
	return awaited;
}

void ops_close(void)
{
	for (struct op *op = me.ops; op < me.ops + OPS; op++) {
		CHECK(!op->completed, "operation %td outlived its endpoint",
		      op - me.ops);
		buffer_free(&op->buffer);
	}
}
