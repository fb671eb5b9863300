// SPDX-License-Identifier: MIT
/*
 * SHIM_MSG_FENCE. A fenced operation, and all that follow it, wait here until
 * those before it have completed.
 *
 * A send may complete before the peer has read it. So after a fence that follows
 * a send, reads and writes go behind it through the connection, until the peer
 * has answered something.
 */
#include "proto/request.h"

static bool must_wait(const struct request *req)
{
	return req->envelope.flags & SHIM_MSG_FENCE && req->conn->operations;
}

static void pass(struct request *req)
{
	struct connection *conn = req->conn;

	if (unlikely(req->envelope.flags & SHIM_MSG_FENCE)) {
		conn->sends_before_fence |= conn->headers !=
					    conn->headers_at_fence;
		conn->headers_at_fence = conn->headers;
	}
	req->through_owner |= conn->sends_before_fence;
	fence_count(req);
	proto_post(req);
}

void fence_post(struct request *req)
{
	struct connection *conn = req->conn;

	if (likely(list_empty(&conn->fenced) && !must_wait(req))) {
		pass(req);
		return;
	}
	list_add_tail(&req->sending, &conn->fenced);
	conn->clear = false;
	conn_schedule(conn);
}

bool fence_release(struct connection *conn)
{
	bool any = false;

	while (!list_empty(&conn->fenced)) {
		struct request *req = list_first_entry(&conn->fenced,
						       struct request, sending);

		if (must_wait(req))
			break;
		list_del_init(&req->sending);
		pass(req);
		any = true;
	}
	return any;
}
