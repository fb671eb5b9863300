// SPDX-License-Identifier: GPL-2.0
/* Where a receiver makes its senders wait, and that it lets them go on. */
#include "msg/fixture.h"

static uint8_t bytes[256];

static bool waits_for_headers(struct node *node, shim_peer_t peer)
{
	return strstr(node_peer(node, peer).reason, "wait for header credit");
}

/* Injects until the receiver, which makes progress, takes no more. */
static uint64_t inject_all(struct rig *rig, struct node *from, struct node *to,
			   size_t len)
{
	const struct shim_msg *msg =
		MSG(bytes, len, .peer = rig_id(rig, from, to),
		    .flags = SHIM_MSG_INJECT | SHIM_MSG_QUIET);
	uint64_t count = 0;

	for (int refusals = 0; refusals < 20;) {
		const int err = shim_sendmsg(from->ep, msg);

		MUST(!err || err == -EAGAIN);
		count += !err;
		refusals = err ? refusals + 1 : 0;
		if (refusals > 10)
			rig_settle(rig);
		else if (refusals)
			rig_step(rig);
	}
	return count;
}

static void receive_some(struct rig *rig, struct node *at, struct node *from,
			 uint64_t count)
{
	static uint8_t in[256];

	while (count--)
		MUST(!shim_recvmsg(at->ep, MSG(in, sizeof(in),
					       .peer = rig_id(rig, at, from),
					       .flags = SHIM_MSG_QUIET)));
}

PAIR_TEST(a_sender_past_the_headers_waits_and_says_why)
{
	struct node *other = rig_add(self->rig, OPTS());
	const uint64_t count = inject_all(self->rig, self->a, self->b, 8);

	EXPECT_GE(count, 1100000);
	EXPECT_LE(count, 1100000 + 8192);
	EXPECT_TRUE(waits_for_headers(self->a, self->to_b));
	EXPECT_EQ(0, node_peer(self->a, self->to_b).error);

	/* Another peer gets its own few, and more once the first's are gone. */
	EXPECT_GE(inject_all(self->rig, other, self->b, 8), 256);
	receive_some(self->rig, self->b, self->a, count);
	RIG_STEP_UNTIL(self->rig,
		       !waits_for_headers(other,
					  rig_id(self->rig, other, self->b)) &&
			       !waits_for_headers(self->a, self->to_b));
}

PAIR_TEST(small_payloads_stop_at_the_budget_until_they_are_received)
{
	struct node *tight = rig_add(self->rig, OPTS(.unexpected_bytes = MIB));
	const shim_peer_t peer = rig_id(self->rig, self->a, tight);

	for (int round = 0; round < 2; round++) {
		const uint64_t count = inject_all(self->rig, self->a, tight,
						  256);

		EXPECT_GE(count, MIB / 256);
		EXPECT_LE(count, MIB / 256 + 8192);
		EXPECT_TRUE(strstr(node_peer(self->a, peer).reason,
				   "unexpected_bytes"));
		receive_some(self->rig, tight, self->a, count);
	}
}

PAIR_TEST(confirmed_words_stop_at_the_budget_too)
{
	struct node *tight = rig_add(self->rig, OPTS(.unexpected_bytes = MIB));
	const struct shim_msg *msg =
		MSG(bytes, 8, .peer = rig_id(self->rig, self->a, tight),
		    .flags = SHIM_MSG_CONFIRM | SHIM_MSG_QUIET);
	const uint64_t count = 30000;

	for (uint64_t i = 0; i < count; i++)
		MUST(!shim_sendmsg(self->a->ep, msg));
	RIG_STEP_UNTIL(self->rig, strstr(node_peer(self->a, msg->peer).reason,
					 "unexpected_bytes"));
	for (int i = 0; i < 5; i++)
		rig_settle(self->rig);
	EXPECT_LT(node_counter(self->a, SHIM_OP_SEND, false), count / 2);
	receive_some(self->rig, tight, self->a, count);
	RIG_STEP_UNTIL(self->rig,
		       node_counter(self->a, SHIM_OP_SEND, false) == count);
}

PAIR_TEST(a_receive_behind_more_than_the_budget_completes)
{
	struct node *tight = rig_add(self->rig, OPTS(.unexpected_bytes = MIB));
	const uint64_t count = 30000;
	uint8_t in[sizeof(bytes)];

	for (uint64_t tag = 0; tag <= count; tag++)
		MUST(!shim_tsend(self->a->ep, rig_id(self->rig, self->a, tight),
				 bytes, sizeof(bytes), tag, NULL));
	ASSERT_EQ(0, shim_trecv(tight->ep, SHIM_PEER_ANY, in, sizeof(in), count,
				0, in));
	EXPECT_EQ(0, rig_await(self->rig, tight, in).error);
	EXPECT_LT(node_counter(self->a, SHIM_OP_SEND, false), count / 2);
	ASSERT_EQ(0, shim_endpoint_shutdown(self->a->ep));
	node_step(self->a);
	self->a->done_count = 0;
}

TEST_HARNESS_MAIN
