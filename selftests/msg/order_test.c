// SPDX-License-Identifier: GPL-2.0
/* SHIM_MSG_SYNC and SHIM_MSG_FENCE. */
#include "fixture.h"

#define TAGGED(value) .flags = SHIM_MSG_TAGGED, .tag = (value)
#define SYNC (SHIM_MSG_TAGGED | SHIM_MSG_SYNC)

static char sent, received, other;

/* Returns whether the operation is still open after all that can happen. */
static bool stays_open(struct rig *rig, struct node *node, void *user_data)
{
	struct shim_completion done;

	rig_settle(rig);
	return !node_take(node, user_data, &done);
}

static struct shim_claim *claim_next(struct rig *rig, struct node *node)
{
	struct shim_claim *claim;

	RIG_STEP_UNTIL(rig, !shim_peek(node->ep, MSG(NULL, 0, TAGGED(7)), NULL,
				       &claim));
	return claim;
}

PAIR_TEST(a_synchronous_send_waits_for_its_receive)
{
	for_each_carriage(carriage) {
		const size_t len = carriage_size(carriage);
		uint8_t *out = node_buffer(self->a, carriage, 1);
		uint8_t *in = malloc(len);

		ASSERT_EQ(0, shim_sendmsg(self->a->ep,
					  MSG(out, len, .flags = SYNC, .tag = 7,
					      .peer = self->to_b,
					      .user_data = &sent)));
		EXPECT_TRUE(stays_open(self->rig, self->a, &sent));
		ASSERT_EQ(0, shim_trecv(self->b->ep, self->to_a, in, len, 7, 0,
					&received));
		EXPECT_EQ(0, rig_await(self->rig, self->a, &sent).error);
		EXPECT_EQ(len, rig_await(self->rig, self->b, &received).len);
		EXPECT_TRUE(pattern_holds(in, len, 1));
		node_buffer_free(self->a, carriage, out);
		free(in);
	}
}

PAIR_TEST(a_claim_is_no_match_but_a_discard_is)
{
	rig_connect(self->rig, self->a, self->b);
	for (int i = 0; i < 4; i++) {
		const size_t len = i & 1 ? 4 : 0;
		char out[] = "sync", in[sizeof(out)] = {};
		struct shim_envelope envelope;
		struct shim_claim *claim;

		ASSERT_EQ(0, shim_sendmsg(self->a->ep,
					  MSG(out, len,
					      .flags = SYNC | SHIM_MSG_INJECT,
					      .tag = 7, .peer = self->to_b,
					      .user_data = &sent)));
		memset(out, 0, len);
		claim = claim_next(self->rig, self->b);
		ASSERT_EQ(0, shim_claim_query(self->b->ep, claim, &envelope));
		EXPECT_EQ(len, envelope.len);
		EXPECT_EQ(7, envelope.tag);
		EXPECT_EQ(self->to_a, envelope.peer);
		EXPECT_TRUE(stays_open(self->rig, self->a, &sent));
		if (i & 2) {
			ASSERT_EQ(0, shim_claim_discard(self->b->ep, claim));
		} else {
			ASSERT_EQ(0,
				  shim_claim_recv(self->b->ep, claim,
						  MSG(in, 4,
						      .user_data = &received)));
			EXPECT_EQ(len,
				  rig_await(self->rig, self->b, &received).len);
			EXPECT_EQ(0, memcmp(in, "sync", len));
		}
		EXPECT_EQ(0, rig_await(self->rig, self->a, &sent).error);
	}
}

PAIR_TEST(an_unmatched_synchronous_send_never_succeeds)
{
	const struct shim_msg *msg = MSG(&other, 1, .flags = SYNC, .tag = 7,
					 .peer = self->to_b,
					 .user_data = &sent);

	ASSERT_EQ(0, shim_sendmsg(self->a->ep, msg));
	RIG_STEP_UNTIL(self->rig,
		       !shim_peek(self->b->ep, MSG(NULL, 0, TAGGED(7)), NULL,
				  NULL));
	ASSERT_EQ(0, shim_cancel(self->a->ep, &sent));
	EXPECT_EQ(ECANCELED, rig_await(self->rig, self->a, &sent).error);
	RIG_STEP_UNTIL(self->rig,
		       shim_peek(self->b->ep, MSG(NULL, 0, TAGGED(7)), NULL,
				 NULL) == -ENOMSG);

	ASSERT_EQ(0, shim_sendmsg(self->a->ep, msg));
	claim_next(self->rig, self->b);
	ASSERT_EQ(0, shim_endpoint_shutdown(self->b->ep));
	EXPECT_EQ(ECONNRESET, rig_await(self->rig, self->a, &sent).error);
}

PAIR_TEST(a_fence_holds_back_itself_and_all_that_follow)
{
	const struct shim_msg *any = MSG(NULL, 0, TAGGED(8));
	uint64_t word = 0, one = 1;
	struct shim_region *region;

	ASSERT_EQ(0, shim_region_open(self->b->ep, &word, sizeof(word), NULL,
				      &region));
	ASSERT_EQ(0, shim_sendmsg(self->a->ep,
				  MSG(NULL, 0, .flags = SYNC, .tag = 7,
				      .peer = self->to_b, .user_data = &sent)));
	ASSERT_EQ(0, shim_write(self->a->ep,
				MSG(&one, sizeof(one), .flags = SHIM_MSG_FENCE,
				    .peer = self->to_b, .user_data = &one),
				shim_region_key(region), 0));
	ASSERT_EQ(0, shim_tsend(self->a->ep, self->to_b, NULL, 0, 8, &other));
	ASSERT_EQ(0, shim_tsend(self->a->ep, self->to_b, NULL, 0, 9, &word));
	EXPECT_TRUE(stays_open(self->rig, self->a, &one));
	EXPECT_EQ(0, word);
	EXPECT_EQ(-ENOMSG, shim_peek(self->b->ep, any, NULL, NULL));
	ASSERT_EQ(0, shim_cancel(self->a->ep, &word));
	EXPECT_EQ(ECANCELED, rig_await(self->rig, self->a, &word).error);

	ASSERT_EQ(0, shim_claim_discard(self->b->ep,
					claim_next(self->rig, self->b)));
	EXPECT_EQ(0, rig_await(self->rig, self->a, &sent).error);
	EXPECT_EQ(0, rig_await(self->rig, self->a, &one).error);
	EXPECT_EQ(0, rig_await(self->rig, self->a, &other).error);
	EXPECT_EQ(1, word);
	RIG_STEP_UNTIL(self->rig, !shim_peek(self->b->ep, any, NULL, NULL));
	shim_region_close(region);
}

/* On shm these reads need no owner, and so would overtake all else. */
PAIR_TEST(a_fenced_read_sees_earlier_writes_and_sends)
{
	const size_t len = carriage_size(VISIBLE);
	uint8_t *memory = node_buffer(self->b, VISIBLE, 1);
	uint64_t key, value = 0, seen;
	const struct shim_msg *read =
		MSG(&seen, sizeof(seen), .flags = SHIM_MSG_FENCE,
		    .peer = self->to_b, .user_data = &seen);
	const struct shim_msg *update = MSG(&value, sizeof(value),
					    .flags = SHIM_MSG_QUIET,
					    .peer = self->to_b);
	struct shim_region *region;

	ASSERT_EQ(0, shim_region_open(self->b->ep, memory, len, NULL, &region));
	key = shim_region_key(region);
	ASSERT_EQ(0, shim_recv(self->b->ep, SHIM_PEER_ANY, memory,
			       sizeof(value), &received));
	ASSERT_EQ(0, shim_read(self->a->ep, read, key, 0));
	EXPECT_EQ(0, rig_await(self->rig, self->a, &seen).error);

	while (++value <= 2) {
		self->b->paused = true;
		ASSERT_EQ(0, value == 1 ?
				     shim_write(self->a->ep, update, key, 0) :
				     shim_sendmsg(self->a->ep, update));
		ASSERT_EQ(0, shim_read(self->a->ep, read, key, 0));
		rig_settle(self->rig);
		self->b->paused = false;
		EXPECT_EQ(0, rig_await(self->rig, self->a, &seen).error);
		EXPECT_EQ(value, seen);
	}
	EXPECT_EQ(0, rig_await(self->rig, self->b, &received).error);

	/* With nothing to wait for, a fence needs no owner either. */
	self->b->paused = variant->path == SHIM_PATH_SHM;
	ASSERT_EQ(0, shim_read(self->a->ep, read, key, 0));
	EXPECT_EQ(0, rig_await(self->rig, self->a, &seen).error);
	self->b->paused = false;
	shim_region_close(region);
	node_buffer_free(self->b, VISIBLE, memory);
}

TEST_HARNESS_MAIN
