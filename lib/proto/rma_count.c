// SPDX-License-Identifier: MIT
/*
 * The owner's counters of reads and writes that went on without it.
 *
 * FRAME_ACCESSED carries a count, ahead of any later message. A stopped owner must
 * not make these pile up. So with shared memory the count goes in a word, and only
 * the first since the owner emptied that word sends the frame.
 */
#include "proto/remote.h"

/* Counters are numbered by these bits. */
#define COUNT_WRITE 1u
#define COUNT_FAILED 2u

/* Adds to a frame that still waits for room on the link, if there is one. */
static bool add_to_queued(struct connection *conn, uint64_t counter)
{
	for (struct list *pos = conn->controls.prev; pos != &conn->controls;
	     pos = pos->prev) {
		struct frame *frame =
			&container_of(pos, struct control, node)->frame;

		if (frame->type != FRAME_ACCESSED)
			break;
		if (frame->arg[0] == counter) {
			frame->arg[1]++;
			return true;
		}
	}
	return false;
}

void rma_count_at_owner(struct request *req, int err)
{
	struct connection *conn = req->conn;
	struct link_regions *theirs = conn->link->their_regions;
	const uint64_t counter = (req->type->source ? COUNT_WRITE : 0) |
				 (err ? COUNT_FAILED : 0);

	/* Its notice will count it, or the request that it is a piece of. */
	if ((!err && req->envelope.flags & SHIM_MSG_DATA) || req->piece)
		return;
	if (theirs ? atomic_fetch_add(&theirs->counts[counter], 1) :
		     add_to_queued(conn, counter))
		return;
	conn_control(conn, &(struct frame){ .type = FRAME_ACCESSED,
					    .arg = { counter, !theirs } });
}

static void count(struct connection *conn, uint64_t counter, uint64_t more)
{
	struct link_regions *ours = conn->link->our_regions;
	struct proto *proto = proto_of(conn);

	if (ours)
		more += atomic_exchange(&ours->counts[counter], 0);
	if (more)
		proto->up->count(proto,
				 counter & COUNT_WRITE ? SHIM_OP_REMOTE_WRITE :
							 SHIM_OP_REMOTE_READ,
				 counter & COUNT_FAILED, more);
}

int rma_count_on_frame(struct connection *conn, const struct frame *frame)
{
	/* A peer that was told of no region has reached none. */
	if (frame->arg[0] >= LINK_COUNTERS || !conn->offers)
		return out_of_turn(frame);
	count(conn, frame->arg[0], frame->arg[1]);
	return 0;
}

void rma_count_collect(struct connection *conn)
{
	for (uint64_t counter = 0; counter < LINK_COUNTERS; counter++)
		count(conn, counter, 0);
}
