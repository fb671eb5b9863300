// SPDX-License-Identifier: MIT
/*
 * Bounding how many messages arrive before their receive.
 *
 * Each message takes one header of credit. That covers a payload of up to
 * TINY_MAX bytes too, until we say that the budget for payload is spent. So a
 * sender that has only run ahead waits for credit, and its small sends do not
 * start to wait for their receives.
 */
#include "conn/credit.h"

/* More credit than this makes no link faster. */
#define HEADER_WINDOW 8192
/* What all peers together may have beyond HEADER_FLOOR. */
#define HEADER_POOL (16 * HEADER_WINDOW)

static void take_from_pool(struct connection *conn, uint32_t window)
{
	const uint32_t from_pool = window - min_u64(window, HEADER_FLOOR);

	conn->set->headers_from_pool += from_pool - conn->headers_from_pool;
	conn->headers_from_pool = from_pool;
}

static uint32_t window_for(const struct connection *conn)
{
	const struct conn_set *set = conn->set;
	const uint32_t to_others = set->headers_from_pool -
				   conn->headers_from_pool;

	if (set->queued >= UNEXPECTED_MAX)
		return conn->queued < HEADER_FLOOR ? HEADER_FLOOR : 0;
	return min_u64(HEADER_FLOOR + min_u64(HEADER_POOL / 4 / set->connected,
					      HEADER_POOL - to_others),
		       HEADER_WINDOW);
}

int headers_refill(struct connection *conn)
{
	struct conn_set *set = conn->set;
	const uint32_t window = window_for(conn);
	const bool over_budget = credit_is_over_budget(conn);
	struct frame frame = { .type = FRAME_HEADERS, .arg[1] = over_budget };

	if (conn->headers_given < 0)
		return fail(
			EPROTO,
			"the peer sent more messages than it had credit for");
	if (window >= conn->headers_given + HEADER_FLOOR / 4u)
		frame.arg[0] = window - conn->headers_given;
	if (frame.arg[0] || over_budget != conn->over_budget)
		conn_control(conn, &frame);

	conn->headers_given += (int32_t)frame.arg[0];
	conn->headers_low = (int32_t)(window - window / 4);
	conn->over_budget = over_budget;
	take_from_pool(conn, conn->headers_given);

	if (window && !over_budget)
		list_del_init(&conn->throttled);
	else if (list_empty(&conn->throttled))
		list_add_tail(&conn->throttled, &set->throttled);
	return 0;
}

void headers_start(struct connection *conn)
{
	conn->headers = HEADER_FLOOR;
	conn->headers_at_fence = HEADER_FLOOR;
	conn->headers_given = HEADER_FLOOR;
	conn->tiny_max = TINY_MAX;
	conn->over_budget = false;
	headers_refill(conn);
}

void headers_stop(struct connection *conn)
{
	take_from_pool(conn, 0);
	list_del_init(&conn->throttled);
}

void headers_review(struct conn_set *set)
{
	list_for_each_safe(pos, &set->throttled)
		headers_refill(container_of(pos, struct connection, throttled));
}

const char *headers_why_waiting(const struct connection *conn)
{
	if (conn->state != SHIM_PEER_CONNECTED || conn->error)
		return NULL;
	if (!conn->headers)
		return "sends wait for header credit: the peer is not polling, or too many messages wait there for a receive";
	if (conn->tiny_max < TINY_MAX)
		return "the peer's unexpected_bytes are spent: small sends wait for their receive, and cannot be injected";
	return NULL;
}
