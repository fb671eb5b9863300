// SPDX-License-Identifier: GPL-2.0
/* Peeking, claiming, multi-receives, and the bounds on what waits. */
#include <malloc.h>

#include "base/pool.h"
#include "fixture.h"

#define TAGGED(value) MSG(NULL, 0, .flags = SHIM_MSG_TAGGED, .tag = (value))

static struct shim_claim *claim_tag(FIXTURE_DATA(pair) * self, uint64_t tag)
{
	struct shim_claim *claim;

	RIG_STEP_UNTIL(self->rig,
		       !shim_peek(self->b->ep, TAGGED(tag), NULL, &claim));
	return claim;
}

PAIR_TEST(tagged_and_untagged_never_match_each_other)
{
	char plain = 0, tagged = 0;

	ASSERT_EQ(0, shim_trecv(self->b->ep, SHIM_PEER_ANY, &tagged, 1, 0,
				UINT64_MAX, &tagged));
	ASSERT_EQ(0, shim_send(self->a->ep, self->to_b, "p", 1, NULL));
	ASSERT_EQ(0, shim_tsend(self->a->ep, self->to_b, "t", 1, 0, NULL));
	rig_await(self->rig, self->b, &tagged);
	ASSERT_EQ(0, shim_recv(self->b->ep, SHIM_PEER_ANY, &plain, 1, &plain));
	rig_await(self->rig, self->b, &plain);
	EXPECT_EQ('p', plain);
	EXPECT_EQ('t', tagged);
	rig_await(self->rig, self->a, NULL);
	rig_await(self->rig, self->a, NULL);
}

PAIR_TEST(a_claimed_message_goes_to_its_claim_alone)
{
	for_each_carriage(carriage) {
		const size_t len = carriage_size(carriage);
		uint8_t *out = node_buffer(self->a, carriage, 2),
			*in = malloc(len);
		struct shim_completion got;
		struct shim_envelope seen;
		struct shim_claim *claim;

		EXPECT_EQ(-ENOMSG,
			  shim_peek(self->b->ep, TAGGED(7), &seen, NULL));
		ASSERT_EQ(0, shim_tsend(self->a->ep, self->to_b, out, len, 7,
					out));
		RIG_STEP_UNTIL(self->rig,
			       !shim_peek(self->b->ep, TAGGED(7), &seen, NULL));
		EXPECT_EQ(len, seen.len);
		EXPECT_EQ(self->to_a, seen.peer);

		claim = claim_tag(self, 7);
		EXPECT_EQ(-ENOMSG,
			  shim_peek(self->b->ep, TAGGED(7), &seen, NULL));
		ASSERT_EQ(0, shim_claim_recv(self->b->ep, claim,
					     MSG(in, len, .user_data = in)));
		got = rig_await(self->rig, self->b, in);
		EXPECT_EQ(7, got.tag);
		EXPECT_EQ(SHIM_MSG_TAGGED, got.flags);
		EXPECT_TRUE(pattern_holds(in, len, 2));
		EXPECT_EQ(0, rig_await(self->rig, self->a, out).error);
		node_buffer_free(self->a, carriage, out);
		free(in);
	}
}

PAIR_TEST(a_discarded_message_completes_its_send)
{
	for_each_carriage(carriage) {
		uint8_t *out = node_buffer(self->a, carriage, 2);

		ASSERT_EQ(0, shim_tsend(self->a->ep, self->to_b, out,
					carriage_size(carriage), 7, out));
		ASSERT_EQ(0,
			  shim_claim_discard(self->b->ep, claim_tag(self, 7)));
		EXPECT_EQ(0, rig_await(self->rig, self->a, out).error);
		EXPECT_EQ(-ENOMSG,
			  shim_peek(self->b->ep, TAGGED(7), NULL, NULL));
		node_buffer_free(self->a, carriage, out);
	}
}

PAIR_TEST(a_claim_whose_send_was_cancelled_fails_its_receive)
{
	const size_t len = carriage_size(RENDEZVOUS);
	uint8_t *buf = node_buffer(self->a, RENDEZVOUS, 2);
	struct shim_claim *claim;

	ASSERT_EQ(0, shim_tsend(self->a->ep, self->to_b, buf, len, 7, buf));
	claim = claim_tag(self, 7);
	ASSERT_EQ(0, shim_cancel(self->a->ep, buf));
	EXPECT_EQ(ECANCELED, rig_await(self->rig, self->a, buf).error);
	rig_settle(self->rig);
	ASSERT_EQ(0, shim_claim_recv(self->b->ep, claim, MSG(buf, len)));
	EXPECT_EQ(ECANCELED, rig_await(self->rig, self->b, NULL).error);

	/* Closing frees a claim that is left, and a message that nobody wanted. */
	for (uint64_t tag = 8; tag <= 9; tag++)
		ASSERT_EQ(0, shim_sendmsg(self->a->ep,
					  MSG(buf, 999, .peer = self->to_b,
					      .tag = 17 - tag,
					      .flags = SHIM_MSG_TAGGED |
						       SHIM_MSG_QUIET)));
	claim_tag(self, 8);
	free(buf);
}

static void send_quietly(FIXTURE_DATA(pair) * self, void *buf, size_t len)
{
	MUST(!shim_sendmsg(self->a->ep, MSG(buf, len, .peer = self->to_b,
					    .flags = SHIM_MSG_QUIET)));
}

PAIR_TEST(a_multi_receive_packs_messages_until_too_little_is_left)
{
	static const size_t lens[] = { 5, 100000, 0, 24, 3 };
	const size_t size = 8 + 100000 + 24 + 15;
	uint8_t *out = malloc(100000), *in = malloc(size), last[8];
	struct shim_completion done;
	size_t offsets = 0;

	pattern_fill(out, 100000, 4);
	/* Two wait for it, and two come later. */
	for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
		send_quietly(self, out, lens[i]);
		if (i != 1)
			continue;
		rig_settle(self->rig);
		ASSERT_EQ(0,
			  shim_recvmsg(self->b->ep,
				       MSG(in, size, .flags = SHIM_MSG_MULTI,
					   .min_free = 16, .user_data = in)));
	}
	for (int i = 0; i < 4; i++) {
		done = rig_await(self->rig, self->b, in);
		ASSERT_EQ(SHIM_OP_RECV, done.op);
		EXPECT_TRUE(pattern_holds(done.buf, done.len, 4));
		offsets += (uint8_t *)done.buf - in;
	}
	EXPECT_EQ(0 + 8 + 100008 + 100008, offsets);
	done = rig_await(self->rig, self->b, in);
	EXPECT_EQ(SHIM_OP_MULTI_RECV, done.op);
	EXPECT_EQ(size - 15, done.len);

	ASSERT_EQ(0, shim_recv(self->b->ep, SHIM_PEER_ANY, last, sizeof(last),
			       last));
	EXPECT_EQ(3, rig_await(self->rig, self->b, last).len);
	RIG_STEP_UNTIL(self->rig,
		       node_counter(self->a, SHIM_OP_SEND, false) == 5);
	free(out);
	free(in);
}

PAIR_TEST(a_message_that_does_not_fit_goes_to_the_next_multi_receive)
{
	uint8_t out[48] = {}, in[2][64];

	for (int i = 0; i < 2; i++)
		ASSERT_EQ(0,
			  shim_recvmsg(self->b->ep,
				       MSG(in[i], 64, .flags = SHIM_MSG_MULTI,
					   .user_data = in[i])));
	for (int i = 0; i < 2; i++) {
		send_quietly(self, out, sizeof(out));
		EXPECT_EQ(&in[i][0], rig_await(self->rig, self->b, in[i]).buf);
	}
	EXPECT_EQ(SHIM_OP_MULTI_RECV, rig_await(self->rig, self->b, in[0]).op);
	ASSERT_EQ(0, shim_cancel(self->b->ep, in[1]));
	EXPECT_EQ(ECANCELED, rig_await(self->rig, self->b, in[1]).error);
}

PAIR_TEST(cancelling_a_multi_receive_cancels_the_message_in_it)
{
	const size_t len = carriage_size(RENDEZVOUS);
	uint8_t *out = calloc(1, len), *in = malloc(len);

	ASSERT_EQ(0, shim_send(self->a->ep, self->to_b, out, len, out));
	rig_settle(self->rig);
	self->a->paused = true;
	ASSERT_EQ(0, shim_recvmsg(self->b->ep,
				  MSG(in, len, .flags = SHIM_MSG_MULTI)));
	ASSERT_EQ(0, shim_cancel(self->b->ep, NULL));
	EXPECT_EQ(ECANCELED,
		  rig_await_promptly(self->rig, self->b, NULL).error);
	EXPECT_EQ(SHIM_OP_MULTI_RECV, rig_await(self->rig, self->b, NULL).op);
	free(in);
	self->a->paused = false;
	EXPECT_EQ(ECANCELED, rig_await(self->rig, self->a, out).error);
	free(out);
}

static size_t heap_in_use(void)
{
	const struct mallinfo2 info = mallinfo2();

	return info.uordblks + info.hblkhd + pool_mapped_bytes();
}

/* Sends @count numbered messages from @from, with few in its backlog at once. */
static void flood(struct rig *rig, struct node *from, struct node *to,
		  uint64_t count)
{
	for (uint64_t i = 0; i < count; i++) {
		const struct shim_msg *msg =
			MSG(&i, sizeof(i), .peer = rig_id(rig, from, to),
			    .tag = i,
			    .flags = SHIM_MSG_TAGGED | SHIM_MSG_INJECT |
				     SHIM_MSG_QUIET);
		int err = shim_sendmsg(from->ep, msg);

		if (err == -EAGAIN)
			RIG_STEP_UNTIL(rig,
				       (err = shim_sendmsg(from->ep, msg)) !=
					       -EAGAIN);
		MUST(!err);
	}
}

static void receive_number(struct rig *rig, struct node *node, shim_peer_t peer,
			   uint64_t number)
{
	uint64_t word;

	MUST(!shim_trecv(node->ep, peer, &word, sizeof(word), number, 0,
			 &word));
	MUST(!rig_await(rig, node, &word).error && word == number);
}

PAIR_TEST(a_million_unexpected_words_take_under_100_mib)
{
	const uint64_t count = rig_emulated() ? 2000 : 1000000;
	size_t used;

	rig_connect(self->rig, self->a, self->b);
	used = heap_in_use();
	flood(self->rig, self->a, self->b, count);
	rig_connect(self->rig, self->a, self->b);
	/* Taking the newest builds the index. */
	receive_number(self->rig, self->b, self->to_a, count - 1);
	receive_number(self->rig, self->b, SHIM_PEER_ANY, count - 2);
	used = heap_in_use() - used;
	/* More than their tags and payloads, or the measure has missed them. */
	EXPECT_TRUE(POOL_BYPASS || used > 2 * count * sizeof(uint64_t));

	/* AddressSanitizer has a heap of its own, and reads as 0. */
	if (used)
		TH_LOG("%zu bytes for each message", used / count);
	EXPECT_LT(used, 100 * MIB / 1000000 * count + (count < 1000000) * MIB);
	for (uint64_t i = count - 2; i--;)
		receive_number(self->rig, self->b,
			       i % 2 ? self->to_a : SHIM_PEER_ANY, i);
}

#define SENDERS 4
#define BUDGET (2 * MIB)
#define BULKY (rig_emulated() ? 50 : 200)

static uint64_t eager_bytes(struct rig *rig, struct node *at,
			    struct node **senders)
{
	uint64_t total = 0;

	for (int i = 0; i < SENDERS; i++)
		total += node_peer(at, rig_id(rig, at, senders[i]))
				 .received[SHIM_PROTOCOL_EAGER];
	return total;
}

static size_t bulky_size(int i)
{
	return i % 50 ? (size_t)(i % 2 ? 5000 : 60000) : MIB;
}

PAIR_TEST(a_flood_stays_within_the_budget_and_loses_nothing)
{
	const uint64_t count = rig_emulated() ? 500 : 250000;
	struct rig *rig = self->rig;
	struct node *sink = rig_add(rig, OPTS(.unexpected_bytes = BUDGET));
	uint8_t *out = malloc(MIB), *in = malloc(MIB);
	struct node *senders[SENDERS];

	pattern_fill(out, MIB, 6);
	for (int s = 0; s < SENDERS; s++) {
		senders[s] = rig_add(rig, OPTS());
		flood(rig, senders[s], sink, count);
		for (int i = 0; i < BULKY; i++) {
			ASSERT_EQ(0, shim_sendmsg(senders[s]->ep,
						  MSG(out, bulky_size(i),
						      .flags = SHIM_MSG_QUIET,
						      .peer = rig_id(rig,
								     senders[s],
								     sink))));
			rig_step(rig);
		}
	}
	rig_settle(rig);
	EXPECT_LE(eager_bytes(rig, sink, senders) -
			  SENDERS * count * sizeof(count),
		  BUDGET + 64 * KIB * SENDERS);

	ASSERT_EQ(0,
		  shim_recv(sink->ep, rig_id(rig, sink, self->a), in, MIB, in));
	ASSERT_EQ(0, shim_send(self->a->ep, rig_id(rig, self->a, sink), out,
			       MIB, out));
	EXPECT_EQ(MIB, rig_await(rig, sink, in).len);
	EXPECT_EQ(0, rig_await(rig, self->a, out).error);

	for (int s = 0; s < SENDERS; s++) {
		const shim_peer_t peer = rig_id(rig, sink, senders[s]);

		for (int i = 0; i < BULKY; i++) {
			ASSERT_EQ(0, shim_recv(sink->ep, peer, in, MIB, in));
			ASSERT_EQ(bulky_size(i), rig_await(rig, sink, in).len);
			ASSERT_TRUE(pattern_holds(in, bulky_size(i), 6));
		}
		RIG_STEP_UNTIL(rig, node_counter(senders[s], SHIM_OP_SEND,
						 false) == count + BULKY);
		senders[s]->paused = true;
		for (uint64_t i = 0; i < count; i++)
			receive_number(rig, sink, peer, i);
	}
	free(out);
	free(in);
}

PAIR_TEST(a_posted_claim_keeps_its_place_in_matching)
{
	struct shim_msg claim = { .struct_size = sizeof(claim),
				  .flags = SHIM_MSG_TAGGED | SHIM_MSG_CLAIM,
				  .tag = 5,
				  .user_data = &claim };
	uint64_t received = 0;

	for_each_carriage(carriage) {
		const size_t len = carriage_size(carriage);
		uint8_t *out = node_buffer(self->a, carriage, 9),
			*in = malloc(len);

		for (int posted_first = 0; posted_first < 2; posted_first++) {
			struct shim_completion done;

			ASSERT_EQ(0, shim_tsend(self->a->ep, self->to_b, out,
						len, 5, out));
			if (!posted_first)
				rig_settle(self->rig);
			ASSERT_EQ(0, shim_recvmsg(self->b->ep, &claim));
			ASSERT_EQ(0, shim_trecv(self->b->ep, self->to_a, in,
						len, 5, 0, NULL));
			done = rig_await(self->rig, self->b, &claim);
			EXPECT_EQ(len, done.msg_len);
			EXPECT_EQ(self->to_a, done.peer);
			EXPECT_EQ(0, shim_cancel(self->b->ep, NULL));
			EXPECT_EQ(ECANCELED,
				  rig_await(self->rig, self->b, NULL).error);

			memset(in, 0, len);
			ASSERT_EQ(0, shim_claim_recv(self->b->ep, done.buf,
						     MSG(in, len)));
			EXPECT_EQ(len, rig_await(self->rig, self->b, NULL).len);
			EXPECT_TRUE(pattern_holds(in, len, 9));
			EXPECT_EQ(0, rig_await(self->rig, self->a, out).error);
			EXPECT_EQ(++received,
				  node_counter(self->b, SHIM_OP_RECV, false));
		}
		node_buffer_free(self->a, carriage, out);
		free(in);
	}
	ASSERT_EQ(0, shim_recvmsg(self->b->ep, &claim));
	EXPECT_EQ(0, shim_cancel(self->b->ep, &claim));
	EXPECT_EQ(ECANCELED, rig_await(self->rig, self->b, &claim).error);
	claim.flags |= SHIM_MSG_QUIET;
	EXPECT_EQ(-EINVAL, shim_recvmsg(self->b->ep, &claim));
}

PAIR_TEST(a_claim_with_a_buffer_takes_only_what_fits)
{
	for (int posted_first = 0; posted_first < 2; posted_first++) {
		for (size_t len = 4; len <= 5; len++) {
			struct shim_completion done;
			char in[4] = {};

			ASSERT_EQ(0, shim_send(self->a->ep, self->to_b, "hello",
					       len, NULL));
			if (!posted_first)
				rig_settle(self->rig);
			ASSERT_EQ(0,
				  shim_recvmsg(self->b->ep,
					       MSG(in, 4,
						   .flags = SHIM_MSG_CLAIM)));
			done = rig_await(self->rig, self->b, NULL);
			EXPECT_EQ(len, done.msg_len);
			EXPECT_EQ(len > 4 ? SHIM_MSG_CLAIM : 0, done.flags);
			EXPECT_EQ(0,
				  memcmp(in, len > 4 ? "\0\0\0" : "hell", 4));
			if (len > 4)
				EXPECT_EQ(0, shim_claim_discard(self->b->ep,
								done.buf));
			EXPECT_EQ(0, rig_await(self->rig, self->a, NULL).error);
		}
	}
}

TEST_HARNESS_MAIN
