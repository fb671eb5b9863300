// SPDX-License-Identifier: MIT
/*
 * Bounding the payload that arrives before its receive.
 *
 * A peer sends eagerly only what it has credit for, and otherwise announces by
 * header. The credit that it has, plus its bytes that we hold, is what it can
 * cost us. Up to CREDIT_FLOOR of that is free; the rest is borrowed from the
 * endpoint's budget.
 *
 * Credit is safe to take back only with the peer's answer, which one that
 * computes does not give. So once a quarter of the budget is used, a peer must
 * earn its credit by sending. Past half, that of quiet peers is recalled.
 */
#include "base/clock.h"
#include "conn/connection.h"

/* More credit than this makes no link faster. */
#define CREDIT_WINDOW (2 * MIB)
/* A peer that has needed no refill for this long is quiet. */
#define QUIET_NS (100 * NS_PER_MS)
#define RECALLS_PER_REFILL 2

static void settle_budget(struct connection *conn)
{
	const uint64_t cost = conn->credit_given + conn->held;
	const uint64_t borrowed = cost - min_u64(cost, CREDIT_FLOOR);

	conn->proto->budget_used += borrowed - conn->borrowed;
	conn->borrowed = borrowed;
}

static uint64_t received_in_all(const struct connection *conn)
{
	uint64_t sum = 0;

	for (int i = 0; i < PROTOCOLS; i++)
		sum += conn->received[i];
	return sum;
}

static uint64_t window_for(const struct connection *conn)
{
	const struct proto *proto = conn->proto;
	const uint64_t share =
		min_u64(CREDIT_FLOOR + proto->budget / 4 / proto->connected,
			CREDIT_WINDOW);
	const uint64_t earned = received_in_all(conn) -
				conn->received_at_recall;

	if (proto->budget_used < proto->budget / 4)
		return share;
	return min_u64(share, max_u64(earned, CREDIT_FLOOR));
}

static void recall_from_quiet_peers(struct proto *proto)
{
	const struct frame frame = { .type = FRAME_RECALL };

	for (int i = 0;
	     i < RECALLS_PER_REFILL && !list_empty(&proto->creditors); i++) {
		struct connection *oldest = list_first_entry(&proto->creditors,
							     struct connection,
							     creditor);

		if (proto->last_tick - oldest->refilled_at < QUIET_NS)
			return;
		list_del_init(&oldest->creditor);
		oldest->received_at_recall = received_in_all(oldest);
		oldest->refill_below = CREDIT_FLOOR;
		if (oldest->credit_given > CREDIT_FLOOR)
			conn_control(oldest, &frame);
	}
}

void credit_on_recall(struct connection *conn)
{
	struct frame frame = { .type = FRAME_RETURN };

	if (conn->credit <= CREDIT_FLOOR)
		return;
	frame.arg[0] = conn->credit - CREDIT_FLOOR;
	conn->credit = CREDIT_FLOOR;
	conn_control(conn, &frame);
}

int credit_on_return(struct connection *conn, uint64_t len)
{
	if (len > conn->credit_given)
		return fail(EPROTO,
			    "the peer returned more credit than it had");
	conn->credit_given -= len;
	settle_budget(conn);
	return 0;
}

void credit_refill(struct connection *conn)
{
	struct proto *proto = conn->proto;
	struct frame frame = { .type = FRAME_CREDIT };
	uint64_t window, affordable;

	settle_budget(conn);
	if (conn->state != SHIM_PEER_CONNECTED)
		return;

	conn->refilled_at = proto->last_tick;
	list_move_tail(&conn->creditor, &proto->creditors);
	if (proto->budget_used > proto->budget / 2)
		recall_from_quiet_peers(proto);

	window = window_for(conn);
	affordable =
		CREDIT_FLOOR + conn->borrowed +
		(proto->budget - min_u64(proto->budget, proto->budget_used));
	affordable -= min_u64(affordable, conn->held);

	conn->refill_below = max_u64(window - window / 4, CREDIT_FLOOR);
	window = min_u64(window, affordable);
	if (window < conn->credit_given + LINK_FRAME_MIN)
		return;

	frame.arg[0] = window - conn->credit_given;
	conn->credit_given = window;
	settle_budget(conn);
	conn_control(conn, &frame);
}

bool credit_is_over_budget(struct connection *conn)
{
	settle_budget(conn);
	return conn->proto->budget_used >= conn->proto->budget &&
	       conn->held >= CREDIT_FLOOR;
}

void *extra_alloc(struct proto *proto, size_t len)
{
	return len <= TINY_MAX ? pool_get(&proto->tiny_pool) : malloc(len);
}

void extra_free(struct proto *proto, void *bytes, size_t len)
{
	if (len <= TINY_MAX)
		pool_put(&proto->tiny_pool, bytes);
	else
		free(bytes);
}

void *held_alloc(struct proto *proto, shim_peer_t id, size_t len)
{
	struct connection *conn = conn_find(proto, id);
	void *bytes = extra_alloc(proto, len);

	if (bytes && conn)
		conn->held += max_u64(len, TINY_MAX);
	return bytes;
}

void held_free(struct proto *proto, shim_peer_t id, void *bytes, size_t len)
{
	struct connection *conn = conn_find(proto, id);

	extra_free(proto, bytes, len);
	if (!conn)
		return;
	conn->held -= max_u64(len, TINY_MAX);
	settle_budget(conn);
	credit_review(conn);
}
