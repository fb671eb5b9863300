// SPDX-License-Identifier: MIT
/* What the protocols share at the end that the bytes leave. */
#include "proto/staging.h"

/* Most bytes per progress, so that one large request stalls nothing else. */
#define PUSH_BATCH MIB

int source_take_cts(struct request *req, const struct frame *frame)
{
	const uint64_t limit = frame->arg[1], want = frame->arg[2];

	if (frame->type != FRAME_CTS || !req->type->source ||
	    limit <= req->granted || limit > want || want > req->want)
		return out_of_turn(frame);
	req->want = want;
	req->wants_ring = frame->flags & WIRE_DEVICE && !req->granted &&
			  req->conn->link->leases_out;
	if (frame->flags & WIRE_NO_FIN && req->initiator)
		req->awaits_fin = req->rts_flags & WIRE_CONFIRM;
	return 0;
}

void source_grant(struct request *req, uint64_t limit)
{
	req->granted = limit;
	if (list_empty(&req->sending))
		list_add_tail(&req->sending, &req->conn->streams);
	conn_schedule(req->conn);
}

/* Sends as much of the next @frame->len bytes as lies in a few segments. */
static __noinline int send_gathered(struct request *req, struct frame *frame)
{
	struct link *link = req->conn->link;
	struct iovec iov[LINK_IOV_MAX];
	const int count = buffer_to_iov(&req->buf, req->moved, frame->len, iov,
					LINK_IOV_MAX);

	frame->len = 0;
	for (int i = 0; i < count; i++)
		frame->len += iov[i].iov_len;
	return link->ops->sendv(link, frame, iov, count);
}

int source_send(struct request *req, struct staging *staging, uint64_t limit)
{
	const uint64_t stop = req->moved + PUSH_BATCH;
	struct frame frame = {
		.type = FRAME_DATA,
		.flags = request_frame_flags(req),
		.arg = { req->number },
	};

	while (req->moved < limit) {
		struct extent next;
		int result;

		if (req->moved >= stop)
			return STEP_AGAIN;
		result = req->buf.staged ?
				 staging_load(req, staging, req->moved) :
				 0;
		if (result)
			return result;

		next = staging_extent(req, staging, req->moved);
		frame.arg[1] = req->moved;
		frame.len = min_u64(limit - req->moved,
				    req->conn->link->piece_max);
		if (next.len < frame.len && !req->buf.staged &&
		    req->conn->link->ops->sendv) {
			result = send_gathered(req, &frame);
		} else {
			frame.len = min_u64(frame.len, next.len);
			result = conn_send(req->conn, &frame, next.addr);
		}
		if (result)
			return STEP_FULL;
		req->moved += frame.len;
	}
	if (req->buf.staged)
		staging_put_sent(req, staging);
	return 0;
}

void source_end_when_safe(struct request *req)
{
	struct connection *conn = req->conn;

	/* A reader learns of a loss from the FIN that does not come. */
	if (!req->initiator || (conn->link->taken <= conn->link->safe &&
				list_empty(&conn->in_flight))) {
		request_end(req, 0);
		return;
	}
	req->safe_at = conn->link->taken;
	list_move_tail(&req->sending, &conn->in_flight);
	conn_schedule(conn);
}

bool sources_end_safe(struct connection *conn)
{
	bool any = false;

	if (list_empty(&conn->in_flight))
		return false;
	conn->link->ops->update_safe(conn->link);
	list_for_each_safe(pos, &conn->in_flight) {
		struct request *req = container_of(pos, struct request,
						   sending);

		if (req->safe_at > conn->link->safe)
			break;
		request_end(req, 0);
		any = true;
	}
	return any;
}

int source_push(struct request *req)
{
	int result = request_acquire(req) ?: req->protocol->progress(req);

	if (result > 0)
		return result;
	list_del_init(&req->sending);
	if (result)
		request_end(req, result);
	else if (req->moved == req->want && !req->awaits_fin)
		source_end_when_safe(req);
	return 0;
}
