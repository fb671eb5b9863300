// SPDX-License-Identifier: GPL-2.0
/*
 * Writes, reads and atomics. Each worker keeps a lane for each peer: a region
 * whose key is that peer's life, and which starts with a counter. A worker
 * writes to its lane and reads the bytes back, or adds to the counter.
 */
#include <inttypes.h>

#include "faults/chaos/worker.h"

#define COUNTER_SIZE sizeof(uint64_t)
#define LANE_SIZE (160 * KIB)
#define SEGMENTS_MAX 16

void lane_open(struct peer *peer)
{
	const struct shim_region_opts opts = { .struct_size = sizeof(opts),
					       .flags = SHIM_REGION_FIXED_KEY,
					       .key = peer->life };
	const uint64_t zero = 0;

	buffer_prepare(&peer->lane, LANE_SIZE);
	MUST(!shim_mem_copy(me.ctx, peer->lane.ptr, &zero, COUNTER_SIZE));
	MUST(!shim_region_open(me.ep, peer->lane.ptr, LANE_SIZE, &opts,
			       &peer->region));
}

void lane_close(struct peer *peer)
{
	MUST(!shim_region_close(peer->region));
	buffer_free(&peer->lane);
}

/* Returns the peer if the operation worked and that life is still known. */
static struct peer *outcome(struct op *op, const struct shim_completion *done)
{
	struct peer *peer = &me.peers[seat_of(op->life)];
	const bool known = peer->life == op->life;

	if (!done->error) {
		MUST(done->len == op->len);
		peer->lane_seen |= known;
		return known ? peer : NULL;
	}
	/* The peer opens the lane once it has seen us on the board. */
	if (done->error == ENOKEY)
		MUST(!known || !peer->lane_seen || life_has_ended(op->life) ||
		     me.closing);
	else if (done->error == EINPROGRESS)
		MUST(op_was_abandoned(op));
	else if (done->error != ECANCELED)
		check_explained(op->life, done->error);
	buffer_take_back(&op->buffer, op->len);
	return NULL;
}

/* Writes or reads the op's bytes, at once or as a list that starts at their end. */
static int start_access(struct op *op, const struct peer *peer, bool write)
{
	struct shim_rma_segment segments[SEGMENTS_MAX];
	struct iovec iov[2];
	struct shim_msg msg = op_message(op, peer, iov);
	size_t count = 0;

	if (roll(2))
		return (write ? shim_write : shim_read)(me.ep, &msg, me.life,
							op->offset);
	for (size_t end = op->len, start; end; end = start) {
		start = count == SEGMENTS_MAX - 1 ? 0 : roll(end);
		segments[count++] =
			(struct shim_rma_segment){ op->buffer.ptr + start,
						   me.life, op->offset + start,
						   end - start };
	}
	msg.iov_count = 0;
	return (write ? shim_write_list : shim_read_list)(me.ep, &msg, segments,
							  count);
}

static void was_read(struct op *op, const struct shim_completion *done)
{
	outcome(op, done);
	if (done->error)
		return;
	buffer_check(&op->buffer, op->len, op->seed);
	me.seat->reached[seat_of(op->life)] = op->life;
}

static void was_written(struct op *op, const struct shim_completion *done)
{
	const struct peer *peer = outcome(op, done);

	if (!peer || me.closing)
		return;
	buffer_take_back(&op->buffer, op->len);
	buffer_prepare(&op->buffer, op->len);
	op_posted(op, start_access(op, peer, false), was_read);
}

static void start_write(struct op *op, const struct peer *peer)
{
	op->len = 1 + roll((LANE_SIZE - COUNTER_SIZE) >> roll(12));
	op->offset = COUNTER_SIZE +
		     roll(LANE_SIZE - COUNTER_SIZE - op->len + 1);
	op->seed = roll(UINT64_MAX);
	op->may_cancel = true;
	buffer_prepare(&op->buffer, op->len);
	buffer_fill(&op->buffer, op->len, op->seed);
	op_posted(op, start_access(op, peer, true), was_written);
}

/* An addition that failed, but for ECANCELED, may have taken effect once. */
static void was_added(struct op *op, const struct shim_completion *done)
{
	struct peer *peer = outcome(op, done);
	uint64_t old;

	if (done->error == ECANCELED &&
	    me.peers[seat_of(op->life)].life == op->life)
		me.peers[seat_of(op->life)].adds_tried--;
	if (!peer)
		return;
	MUST(!shim_mem_copy(me.ctx, &old, op->buffer.ptr, COUNTER_SIZE));
	CHECK(old >= peer->adds_done && old < peer->adds_tried,
	      "a counter is %" PRIu64 ", not from %" PRIu64
	      " to below %" PRIu64,
	      old, peer->adds_done, peer->adds_tried);
	peer->adds_done = old + 1;
	peer->adds_tried = old + 1;
}

static void start_addition(struct op *op, struct peer *peer)
{
	const uint64_t one = 1;
	const struct shim_atomic_args add = { .struct_size = sizeof(add),
					      .op = SHIM_ATOMIC_SUM,
					      .type = SHIM_TYPE_UINT64,
					      .count = 1,
					      .operand = &one };
	struct iovec iov[2];
	struct shim_msg msg;

	op->len = COUNTER_SIZE;
	op->may_cancel = true;
	buffer_prepare(&op->buffer, op->len);
	msg = op_message(op, peer, iov);
	peer->adds_tried +=
		op_posted(op, shim_atomic(me.ep, &msg, me.life, 0, &add),
			  was_added);
}

void remote_greet_newcomers(void)
{
	for (unsigned int i = 0; i < me.board->seats; i++) {
		const struct peer *peer = &me.peers[i];

		if (peer->life && !peer->retry_at && !me.remote[i].completed &&
		    me.seat->reached[i] != peer->life)
			start_write(&me.remote[i], peer);
	}
}

void remote_start_one(void)
{
	struct peer *peer = peer_pick();
	struct op *op = peer ? &me.remote[peer - me.peers] : NULL;

	if (!op || op->completed)
		return;
	if (roll(4))
		start_write(op, peer);
	else
		start_addition(op, peer);
}
