// SPDX-License-Identifier: MIT
/* What a connection has yet to send, and how it ends. */
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>

#include "base/clock.h"
#include "proto/request.h"

/* Only a peer that asks without ever reading gets near this. */
#define CONTROLS_MAX (2 * THEIR_REQUESTS_MAX)
/* Most operations to start per progress. */
#define START_BATCH 256
#define READERS_WAIT_MS 1000
/* After this many bytes a stream lets those behind it go first. */
#define STREAM_TURN (4 * MIB)

int conn_create(struct proto *proto, struct peer_slot *slot)
{
	struct connection *conn = calloc(1, sizeof(*conn));

	if (!conn)
		return fail_no_memory();
	conn->proto = proto;
	conn->id = slot->id;
	list_init(&conn->backlog);
	list_init(&conn->controls);
	list_init(&conn->unstarted);
	list_init(&conn->streams);
	list_init(&conn->in_flight);
	list_init(&conn->requests);
	list_init(&conn->connecting);
	list_init(&conn->departed);
	list_init(&conn->creditor);
	list_init(&conn->throttled);
	list_init(&conn->receives);
	list_init(&conn->messages[0]);
	list_init(&conn->messages[1]);
	slot->conn = conn;
	return 0;
}

void conn_destroy(struct connection *conn)
{
	peer_returned(conn);
	conn->proto->budget_used -= conn->borrowed;
	free(conn->reason);
	free(conn);
}

void conn_reset(struct connection *conn)
{
	conn->state = SHIM_PEER_IDLE;
	conn->error = 0;
	conn->last_number = 0;
	conn->their_last_number = 0;
	conn->import_after = 0;
	conn->path_index = 0;
	free(conn->reason);
	conn->reason = NULL;
}

void conn_explain(struct connection *conn, const char *prefix)
{
	char text[SHIM_ERROR_TEXT_MAX];

	snprintf(text, sizeof(text), "%s%s%s", prefix, *prefix ? ": " : "",
		 shim_last_error());
	if (conn->error || (conn->reason && !strcmp(text, conn->reason)))
		return;
	log_line(&conn->proto->memory.ctx->settings, LOG_INFO,
		 "peer %#" PRIx64 ": %s", conn->id, text);
	free(conn->reason);
	conn->reason = strdup(text);
}

void conn_break(struct connection *conn, int err)
{
	if (conn->error)
		return;
	conn_explain(conn, "");
	conn->error = err;
	conn->clear = false;
	conn_schedule(conn);
}

static void drop_control(struct connection *conn, struct control *control)
{
	list_del(&control->node);
	conn->control_count--;
	pool_put(&conn->proto->control_pool, control);
}

static struct control *first_control(const struct connection *conn)
{
	return list_first_entry(&conn->controls, struct control, node);
}

static void end_requests(struct connection *conn)
{
	while (!list_empty(&conn->requests)) {
		struct request *req = list_first_entry(&conn->requests,
						       struct request, by_conn);
		int err = conn->error;

		request_note_reach(req);
		if (req->type->source && req->lease &&
		    lease_close(req, true) == LEASE_WAS_READ)
			err = 0;
		/* Its sender frees that memory on seeing the link close. */
		while (err == -ECANCELED && req->lease & WIRE_PINNING &&
		       copy_poll(&req->copy) == STEP_WAIT)
			sched_yield();
		request_count(req, err);
		request_detach(req);
		request_end_silently(req, err);
	}
}

void conn_lose(struct connection *conn, int err)
{
	struct proto *proto = conn->proto;
	struct shim_completion event = {
		.op = SHIM_OP_PEER_LOST,
		.peer = conn->id,
	};

	conn_break(conn, err);
	proto->connected -= conn->state == SHIM_PEER_CONNECTED;
	conn->state = SHIM_PEER_LOST;
	conn->credit_given = 0;
	credit_refill(conn);
	headers_stop(conn);

	sources_end_safe(conn);
	/* Leases lie in the link's memory, so it goes last. */
	end_requests(conn);
	announcements_withdraw(conn);
	while (conn->control_count)
		drop_control(conn, first_control(conn));
	if (conn->link)
		conn->link->ops->disconnect(conn->link);
	conn->link = NULL;
	list_del_init(&conn->backlog);
	list_del_init(&conn->connecting);
	list_del_init(&conn->creditor);

	event.error = -conn->error;
	proto->feeder->owner_ops->lost(proto->feeder, conn->id, event.error);
	if (event.error != ECANCELED)
		proto->up->notify(proto, &event);
	peer_departed(conn);
}

void conn_control(struct connection *conn, const struct frame *frame)
{
	struct control *control = NULL;

	if (conn->error ||
	    (!conn->control_count && !conn_send(conn, frame, NULL)))
		return;

	if (conn->control_count < CONTROLS_MAX)
		control = pool_get(&conn->proto->control_pool);
	if (!control) {
		conn_break(conn, fail(ENOBUFS,
				      "no room to queue a reply to the peer"));
		return;
	}
	control->frame = *frame;
	list_add_tail(&control->node, &conn->controls);
	conn->control_count++;
	/* A new operation must not overtake the end of a cancelled one. */
	conn->clear = false;
	conn_schedule(conn);
}

static bool push_controls(struct connection *conn)
{
	const uint32_t count = conn->control_count;

	while (conn->control_count &&
	       !conn_send(conn, &first_control(conn)->frame, NULL))
		drop_control(conn, first_control(conn));
	return conn->control_count != count;
}

static bool push_unstarted(struct connection *conn)
{
	unsigned int started = 0;

	while (!list_empty(&conn->unstarted) && started < START_BATCH &&
	       !conn_is_mid_eager(conn) &&
	       !operation_start(list_first_entry(&conn->unstarted,
						 struct request, sending)))
		started++;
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
		conn->proto->waits_on_memory |= result == STEP_WAIT;
		if (result != STEP_FULL && result != STEP_AGAIN)
			continue;
		if (req->moved / STREAM_TURN != moved / STREAM_TURN)
			list_move_tail(pos, &conn->streams);
		break;
	}
	return worked;
}

bool conn_push(struct connection *conn)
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

	worked = push_controls(conn);
	worked |= !conn->control_count && push_unstarted(conn);
	worked |= push_streams(conn);
	worked |= sources_end_safe(conn);
	if (conn->error)
		return true;

	conn->clear = list_empty(&conn->unstarted) && !conn->control_count &&
		      !conn_is_mid_eager(conn);
	if (!list_empty(&conn->in_flight))
		conn->proto->waits_on_link = true;
	else if (conn->clear && list_empty(&conn->streams))
		list_del_init(&conn->backlog);
	return worked;
}

/* Returns whether none is left whose memory a peer is still reading. */
static bool try_cancel_leases(struct connection *conn)
{
	bool all = true;

	list_for_each_safe(pos, &conn->requests) {
		struct request *req = container_of(pos, struct request,
						   by_conn);

		if (req->type->source && req->lease & WIRE_PINNING)
			all &= request_try_cancel(req, -ECANCELED);
	}
	return all;
}

static bool try_cancel_all_leases(struct proto *proto, shim_peer_t id)
{
	struct connection *conn = conn_find(proto, id);
	bool all = !conn || try_cancel_leases(conn);

	for (uint32_t i = 0; id == SHIM_PEER_ANY && i < proto->peer_slots; i++)
		if (proto->peers[i].conn)
			all &= try_cancel_leases(proto->peers[i].conn);
	return all;
}

int conns_await_readers(struct proto *proto, shim_peer_t id)
{
	const uint64_t deadline = deadline_in(READERS_WAIT_MS);

	/* Progress may start another such send, so the last look comes after. */
	while (!try_cancel_all_leases(proto, id)) {
		if (clock_ns() > deadline)
			return fail(
				EBUSY,
				"a peer is still reading CUDA memory by IPC; wait for that send, or use SHIM_MSG_CANCELABLE");
		if (!proto_progress(proto))
			sched_yield();
	}
	return 0;
}
