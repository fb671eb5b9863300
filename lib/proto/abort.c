// SPDX-License-Identifier: MIT
/* Ending requests early: for a cancel, or because their peer is lost. */
#include "proto/offer.h"
#include "proto/device_ring.h"
#include "proto/receive.h"
#include "proto/remote.h"

/* Whether the peer may act on the user's operation although we give it up. */
static bool may_arrive(const struct request *req)
{
	if (req->initiator && req->rts.flags & RTS_NOTICE)
		return true;
	if (!req->initiator || req->rts.op == SHIM_OP_READ)
		return false;
	if (req->rts.op == SHIM_OP_SEND)
		return req->safe_at || (req->number && req->moved == req->want);
	return req->number;
}

/* Returns false if the request goes on regardless. */
static bool cancel(struct request *req)
{
	enum abort_result result;

	if (req->target && req->proto->keep_matched)
		return false;
	req->may_arrive |= may_arrive(req);
	result = request_abort(req, CAUSE_CANCEL);
	if (result == ABORT_REFUSED)
		req->error = -ECANCELED;
	else if (result == ABORT_REQUEUE)
		receive_requeue(req);
	else
		request_end(req, result == ABORT_TOO_LATE ? 0 : -ECANCELED);
	return result != ABORT_REFUSED;
}

bool proto_cancel(struct proto *proto, void *user_data, bool receives_only)
{
	struct list *named = multimap_lookup(&proto->cancelable, user_data);

	list_for_each(pos, named) {
		struct request *req = container_of(pos, struct request,
						   by_user_data);

		if (req->user_data != user_data ||
		    (receives_only && !req->target))
			continue;
		/* One that goes on must not take the next cancel too. */
		list_move_tail(pos, named);
		cancel(req);
		return true;
	}
	return false;
}

bool proto_cancel_pinned(struct connection *conn)
{
	bool all = true;

	list_for_each_safe(pos, &conn->requests) {
		struct request *req = container_of(pos, struct request,
						   by_conn);

		if (req->type->source && req->rts_flags & WIRE_PINNING)
			all &= cancel(req);
	}
	return all;
}

void proto_on_lost(struct connection *conn)
{
	struct proto *proto = proto_of(conn);
	const struct shim_completion event = {
		.op = SHIM_OP_PEER_LOST,
		.error = -conn->error,
		.peer = conn->id,
	};

	sources_end_safe(conn);
	while (!list_empty(&conn->requests)) {
		struct request *req = list_first_entry(&conn->requests,
						       struct request, by_conn);
		const int err = request_abort(req, CAUSE_DISCONNECT) ==
						ABORT_TOO_LATE ?
					0 :
					conn->error;

		req->may_arrive |= !req->ending && may_arrive(req);
		request_count(req, err);
		request_detach(req);
		request_end_silently(req, err);
	}
	memset(conn->chunks, 0, sizeof(conn->chunks));
	rings_on_lost(conn);
	announcements_withdraw(conn);
	remote_cache_close(conn);
	if (conn->offers)
		rma_count_collect(conn);
	offers_withdraw(conn);
	if (conn->rail)
		return;

	proto->feeder->owner_ops->lost(proto->feeder, conn->id, event.error);
	if (event.error != ECANCELED)
		proto->up->notify(proto, &event);
}
