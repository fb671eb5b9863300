// SPDX-License-Identifier: MIT
/*
 * Bounding the payload that arrives before its receive.
 *
 * A peer sends eagerly only what it has credit for, and otherwise announces by
 * header. The credit that it has, plus its bytes that we hold, is what it can
 * cost us. Up to CREDIT_FLOOR of that is free; the rest comes from the
 * endpoint's budget.
 *
 * Credit is safe to take back only with the peer's answer, which one that
 * computes does not give. So once a quarter of the budget is used, a peer must
 * earn its credit by sending. Past half, that of quiet peers is recalled.
 */
#include "conn/credit.h"

#include "base/clock.h"

/* More credit than this makes no link faster. */
#define CREDIT_WINDOW (2 * MIB)
/* A peer that has needed no refill for this long is quiet. */
#define QUIET_NS (100 * NS_PER_MS)
#define RECALLS_PER_REFILL 2

static void settle_budget(struct connection *conn)
{
	const uint64_t cost = conn->credit_given + conn->held;
	const uint64_t from_budget = cost - min_u64(cost, CREDIT_FLOOR);

	conn->set->budget_used += from_budget - conn->from_budget;
	conn->from_budget = from_budget;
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
	const struct conn_set *set = conn->set;
	const uint64_t share =
		min_u64(CREDIT_FLOOR + set->budget / 4 / set->connected,
			CREDIT_WINDOW);
	const uint64_t earned = received_in_all(conn) -
				conn->received_at_recall;

	if (set->budget_used < set->budget / 4)
		return share;
	return min_u64(share, max_u64(earned, CREDIT_FLOOR));
}

static void recall_from_quiet_peers(struct conn_set *set)
{
	const struct frame frame = { .type = FRAME_RECALL };

	for (int i = 0; i < RECALLS_PER_REFILL && !list_empty(&set->creditors);
	     i++) {
		struct connection *oldest = list_first_entry(&set->creditors,
							     struct connection,
							     creditor);

		if (set->last_tick - oldest->refilled_at < QUIET_NS)
			return;
		list_del_init(&oldest->creditor);
		oldest->received_at_recall = received_in_all(oldest);
		oldest->refill_below = CREDIT_FLOOR;
		if (oldest->credit_given > CREDIT_FLOOR)
			conn_control(oldest, &frame);
	}
}

static void on_recall(struct connection *conn)
{
	struct frame frame = { .type = FRAME_RETURN };

	if (conn->credit <= CREDIT_FLOOR)
		return;
	frame.arg[0] = conn->credit - CREDIT_FLOOR;
	conn->credit = CREDIT_FLOOR;
	conn_control(conn, &frame);
}

static int on_return(struct connection *conn, uint64_t len)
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
	struct conn_set *set = conn->set;
	struct frame frame = { .type = FRAME_CREDIT };
	uint64_t window, affordable;

	settle_budget(conn);
	if (conn->state != SHIM_PEER_CONNECTED)
		return;

	conn->refilled_at = set->last_tick;
	list_move_tail(&conn->creditor, &set->creditors);
	if (set->budget_used > set->budget / 2)
		recall_from_quiet_peers(set);

	window = window_for(conn);
	affordable = CREDIT_FLOOR + conn->from_budget +
		     (set->budget - min_u64(set->budget, set->budget_used));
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
	return conn->set->budget_used >= conn->set->budget &&
	       conn->held >= CREDIT_FLOOR;
}

void credit_release(struct connection *conn, uint64_t len)
{
	conn->held -= len;
	settle_budget(conn);
	credit_review(conn);
}

int credit_on_frame(struct connection *conn, const struct frame *frame)
{
	switch (frame->type) {
	case FRAME_CREDIT:
		conn->credit += frame->arg[0];
		return 0;
	case FRAME_RECALL:
		on_recall(conn);
		return 0;
	case FRAME_RETURN:
		return on_return(conn, frame->arg[0]);
	case FRAME_HEADERS:
		conn->headers += frame->arg[0];
		conn->headers_at_fence += frame->arg[0];
		conn->tiny_max = frame->arg[1] ? INLINE_MAX : TINY_MAX;
		return 0;
	default:
		return fail(EPROTO, "the peer sent a frame of unknown type %u",
			    frame->type);
	}
}
