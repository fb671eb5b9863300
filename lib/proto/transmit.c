// SPDX-License-Identifier: MIT
/* The order in which a connection's requests get to send. */
#include "proto/bounce.h"
#include "proto/rma.h"

/* Most operations to start per progress. */
#define START_BATCH 256
/* After this many bytes a stream lets those behind it go first. */
#define STREAM_TURN (4 * MIB)
/* Short operations that may wait together for their device or their stream. */
#define LOOK_AHEAD 32

static struct request *first_in(const struct list *list)
{
	return list_first_entry(list, struct request, sending);
}

static bool is_short(const struct request *req)
{
	return req->type->source && !(req->rts.flags & RTS_LIST) &&
	       !(req->envelope.flags & SHIM_MSG_SYNC) &&
	       req->want <= bounce_max(req->conn);
}

/*
 * A short operation awaits its stream here, so as to be eager, unless that holds
 * up another. An empty one has no later step that could wait.
 */
static bool awaits_stream(struct request *req)
{
	return req->after && !rma_may_skip_owner(req) &&
	       (!req->want || (is_short(req) && !req->conn->pressed)) &&
	       request_acquire(req) == STEP_WAIT;
}

/* Returns whether it has started, after which it may be freed. */
static bool start(struct request *req)
{
	int result;

	if (req->rts.op == SHIM_OP_SEND && !req->conn->headers)
		return false;
	result = awaits_stream(req) ? STEP_WAIT : protocol_start(req);
	if (result < 0)
		request_end(req, result);
	else if (result == STEP_WAIT)
		req->proto->waits_on_memory = true;
	return result <= 0;
}

void proto_post(struct request *req)
{
	struct connection *conn = req->conn;

	list_add_tail(&req->sending, &conn->unstarted);
	/* One that needs no owner must not wait for those that do. */
	if ((conn->clear || rma_may_skip_owner(req)) && start(req))
		return;
	conn->clear = false;
	conn_schedule(conn);
}

/* A control frame or the rest of an eager message must not be overtaken. */
static bool may_start(const struct connection *conn)
{
	return !conn->control_count &&
	       (list_empty(&conn->streams) ||
		!(first_in(&conn->streams)->rts_flags & WIRE_EAGER));
}

/* Overlaps the device copies of short operations, and notes any held up. */
static void look_ahead(struct connection *conn)
{
	uint64_t credit = conn->credit;
	unsigned int seen = 0;

	list_for_each_safe(pos, &conn->unstarted) {
		struct request *req = container_of(pos, struct request,
						   sending);
		int result;

		if (++seen > LOOK_AHEAD) {
			conn->pressed = true;
			return;
		}
		result = request_acquire(req);
		conn->pressed |= seen > 1 && result != STEP_WAIT;
		if (result || !is_short(req) ||
		    (req->want > TINY_MAX && req->want > credit))
			continue;
		credit -= req->want > TINY_MAX ? req->want : 0;
		result = req->bounce ? 0 : bounce_load(req);
		if (result < 0)
			request_end(req, result);
	}
}

static bool push_unstarted(struct connection *conn)
{
	unsigned int started = 0;

	if (list_empty(&conn->unstarted))
		return false;
	if (first_in(&conn->unstarted)->buf.staged ||
	    first_in(&conn->unstarted)->after)
		look_ahead(conn);
	while (!list_empty(&conn->unstarted) && started < START_BATCH &&
	       may_start(conn) && start(first_in(&conn->unstarted)))
		started++;
	conn->pressed = false;
	return started;
}

static bool push_streams(struct connection *conn)
{
	bool worked = false;

	list_for_each_safe(pos, &conn->streams) {
		struct request *req = container_of(pos, struct request,
						   sending);
		const uint64_t moved = req->moved;
		const int result = source_push(req);

		worked |= !result || req->moved != moved;
		proto_of(conn)->waits_on_memory |= result == STEP_WAIT;
		if (result != STEP_FULL && result != STEP_AGAIN)
			continue;
		if (req->moved / STREAM_TURN != moved / STREAM_TURN)
			list_move_tail(pos, &conn->streams);
		break;
	}
	return worked;
}

bool proto_push(struct connection *conn)
{
	bool worked;

	if (conn->error) {
		conn_lose(conn, conn->error);
		return true;
	}
	if (conn->state != SHIM_PEER_CONNECTED) {
		/* Connecting schedules it again. */
		list_del_init(&conn->backlog);
		return false;
	}

	worked = conn->control_count && conn_push_controls(conn);
	worked |= push_unstarted(conn);
	worked |= push_streams(conn);
	worked |= sources_end_safe(conn);
	worked |= !list_empty(&conn->fenced) && fence_release(conn);
	if (conn->error)
		return true;

	conn->clear = !conn_has_waiting(conn) && may_start(conn);
	if (!list_empty(&conn->in_flight))
		proto_of(conn)->waits_on_link = true;
	else if (conn->clear && list_empty(&conn->streams))
		list_del_init(&conn->backlog);
	return worked;
}
