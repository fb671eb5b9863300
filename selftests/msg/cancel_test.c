// SPDX-License-Identifier: GPL-2.0
/* A completion, also of a cancel, hands the buffer back without the peer. */
#include "endpoint/endpoint.h"
#include "fixture.h"

#define CANARY 0xc5
#define STAGES 9

struct exchange {
	struct rig *rig;
	struct node *sender;
	struct node *receiver;
	enum carriage carriage;
	size_t len;
	uint8_t *out;
	uint8_t *in;
};

/* Posts both ends, and has them take @stage steps in turn. */
static struct exchange start(FIXTURE_DATA(pair) * self, enum carriage carriage,
			     int stage)
{
	const struct exchange x = {
		.rig = self->rig,
		.sender = self->a,
		.receiver = self->b,
		.carriage = carriage,
		.len = carriage_size(carriage),
		.out = node_buffer(self->a, carriage, stage),
		.in = malloc(carriage_size(carriage)),
	};

	MUST(!shim_tsend(self->a->ep, self->to_b, x.out, x.len, stage, x.out));
	MUST(!shim_trecv(self->b->ep, self->to_a, x.in, x.len, stage, 0, x.in));
	for (int i = 0; i < stage; i++)
		node_step(i % 2 ? self->a : self->b);
	return x;
}

/* Cancels while the other end is stopped, and gives the completion's error. */
static int cancel_alone(struct rig *rig, struct node *node, struct node *other,
			void *user_data)
{
	const int err = shim_cancel(node->ep, user_data);
	int error;

	MUST(!err || err == -ENOENT);
	other->paused = true;
	error = rig_await_promptly(rig, node, user_data).error;
	other->paused = false;
	MUST(!error || ((error == ECANCELED || error == EINPROGRESS) && !err));
	return error;
}

/* Ends an operation that the other end's cancel may have left waiting. */
static int finish(struct rig *rig, struct node *node, struct node *other,
		  void *user_data)
{
	int error;

	/* Once this has come, so has all that the other end sent before it. */
	rig_connect(rig, other, node);
	rig_connect(rig, node, other);
	shim_cancel(node->ep, user_data);
	error = rig_await(rig, node, user_data).error;
	MUST(!error || error == ECANCELED || error == EINPROGRESS);
	return error;
}

static void discard_leftovers(struct node *node)
{
	struct shim_claim *claim;

	while (!shim_peek(node->ep,
			  MSG(NULL, 0, .flags = SHIM_MSG_TAGGED,
			      .ignore = UINT64_MAX),
			  NULL, &claim))
		MUST(!shim_claim_discard(node->ep, claim));
}

PAIR_TEST(a_cancelled_send_is_never_delivered_changed)
{
	int cancelled = 0;

	for_each_carriage(carriage) {
		for (int stage = 0; stage < STAGES; stage++) {
			struct exchange x = start(self, carriage, stage);

			cancelled += !!cancel_alone(x.rig, x.sender, x.receiver,
						    x.out);
			memset(x.out, CANARY, x.len);
			node_buffer_free(x.sender, carriage, x.out);
			if (!finish(x.rig, x.receiver, x.sender, x.in))
				EXPECT_TRUE(pattern_holds(x.in, x.len, stage));
			free(x.in);
			discard_leftovers(x.receiver);
		}
	}
	EXPECT_GE(cancelled, 4);
}

PAIR_TEST(a_cancelled_receive_is_never_written_again)
{
	int cancelled = 0;

	for_each_carriage(carriage) {
		for (int stage = 0; stage < STAGES; stage++) {
			struct exchange x = start(self, carriage, stage);

			if (cancel_alone(x.rig, x.receiver, x.sender, x.in))
				cancelled++;
			else
				EXPECT_TRUE(pattern_holds(x.in, x.len, stage));
			memset(x.in, CANARY, x.len);
			finish(x.rig, x.sender, x.receiver, x.out);
			EXPECT_TRUE(all_bytes_are(x.in, x.len, CANARY));
			free(x.in);
			node_buffer_free(x.sender, carriage, x.out);
			discard_leftovers(x.receiver);
		}
	}
	EXPECT_GE(cancelled, 6);
}

PAIR_TEST(a_cancelled_receive_swallows_no_message_whose_send_succeeded)
{
	static const size_t lens[] = { 40 * KIB, 64 * KIB, 100 * KIB, 3 * MIB };
	uint8_t *out = malloc(3 * MIB), *in = malloc(3 * MIB);

	for (size_t n = 0; n < ARRAY_SIZE(lens) * STAGES; n++) {
		const size_t len = lens[n / STAGES];
		bool again;

		rig_connect(self->rig, self->a, self->b);
		pattern_fill(out, len, n);
		MUST(!shim_trecv(self->b->ep, self->to_a, in, len, n, 0, in));
		MUST(!shim_tsend(self->a->ep, self->to_b, out, len, n, out));
		for (size_t i = 0; i < n % STAGES; i++)
			node_step(i % 2 ? self->a : self->b);
		again = cancel_alone(self->rig, self->b, self->a, in);
		if (again)
			MUST(!shim_trecv(self->b->ep, self->to_a, in, len, n, 0,
					 in));

		if (rig_await(self->rig, self->a, out).error) {
			/* Then the message must not come either. */
			ASSERT_TRUE(again);
			EXPECT_EQ(ECANCELED,
				  finish(self->rig, self->b, self->a, in));
			continue;
		}
		if (again)
			EXPECT_EQ(0, rig_await(self->rig, self->b, in).error);
		EXPECT_TRUE(pattern_holds(in, len, n));
	}
	free(out);
	free(in);
}

/* Has b match an eager message of which a sends only the first @part bytes. */
static void match_part(FIXTURE_DATA(pair) * self, uint8_t *out, uint8_t *in,
		       size_t room, size_t part)
{
	struct connection *conn = conn_find(conns_of(self->a->ep), self->to_b);
	const struct wire_rts start = { .op = SHIM_OP_SEND };
	const struct frame frames[] = {
		{ FRAME_RTS, WIRE_EAGER, .len = sizeof(start),
		  .arg = { ++conn->last_number, 2 * part } },
		{ FRAME_DATA, WIRE_FROM_INITIATOR, .len = part,
		  .arg = { conn->last_number } },
	};

	MUST(!shim_recv(self->b->ep, self->to_a, in, room, in));
	MUST(!conn_send(conn, &frames[0], &start));
	MUST(!conn_send(conn, &frames[1], out));
	rig_settle(self->rig);
}

PAIR_TEST(the_next_receive_gets_an_eager_message_that_was_half_way)
{
	enum {
		PART = 4000
	};
	static uint8_t out[2 * PART], first[2 * PART], next[2 * PART];

	rig_connect(self->rig, self->a, self->b);
	for (int round = 0; round < 4; round++) {
		struct connection *conn = conn_find(conns_of(self->a->ep),
						    self->to_b);
		const bool posted_before = round & 1, too_short = round & 2;
		struct frame rest = { FRAME_DATA, WIRE_FROM_INITIATOR,
				      .len = PART };
		struct shim_completion done;

		pattern_fill(out, sizeof(out), round);
		match_part(self, out, first, too_short ? 10 : sizeof(first),
			   PART);
		if (posted_before)
			MUST(!shim_recv(self->b->ep, self->to_a, next,
					sizeof(next), next));
		ASSERT_EQ(0, shim_cancel(self->b->ep, first));
		done = rig_await_promptly(self->rig, self->b, first);
		EXPECT_EQ(ECANCELED, done.error);
		EXPECT_EQ(0, done.msg_len);
		memset(first, CANARY, sizeof(first));

		rest.arg[0] = conn->last_number;
		rest.arg[1] = PART;
		MUST(!conn_send(conn, &rest, out + PART));
		if (!posted_before)
			MUST(!shim_recv(self->b->ep, self->to_a, next,
					sizeof(next), next));
		EXPECT_EQ(0, rig_await(self->rig, self->b, next).error);
		EXPECT_TRUE(pattern_holds(next, sizeof(next), round));
		EXPECT_TRUE(all_bytes_are(first, sizeof(first), CANARY));
	}
}

PAIR_TEST(an_endpoint_for_mpi_lets_a_matched_receive_finish)
{
	struct exchange x;

	self->b = rig_add(self->rig, OPTS(.flags = SHIM_ENDPOINT_KEEP_MATCHED));
	self->to_a = rig_id(self->rig, self->b, self->a);
	self->to_b = rig_id(self->rig, self->a, self->b);
	rig_connect(self->rig, self->a, self->b);
	x = start(self, RENDEZVOUS, 0);
	self->a->paused = true;
	conns_flush(conns_of(self->a->ep));
	rig_settle(self->rig);
	EXPECT_EQ(0, shim_cancel(self->b->ep, x.in));
	self->a->paused = false;
	EXPECT_EQ(0, rig_await(self->rig, self->b, x.in).error);
	EXPECT_EQ(0, rig_await(self->rig, self->a, x.out).error);
	EXPECT_TRUE(pattern_holds(x.in, x.len, 0));
	free(x.in);
	free(x.out);
}

PAIR_TEST(and_so_only_a_confirmed_send_waits_for_its_last_byte)
{
	struct node *b = rig_add(self->rig,
				 OPTS(.flags = SHIM_ENDPOINT_KEEP_MATCHED));
	static char bytes[65 * KIB];
	struct shim_completion done;

	/* On verbs, the first such message needs both ends to make a data QP. */
	MUST(!shim_send(self->a->ep, rig_id(self->rig, self->a, b), bytes,
			sizeof(bytes), NULL));
	MUST(!shim_recv(b->ep, SHIM_PEER_ANY, bytes, sizeof(bytes), NULL));
	MUST(!rig_await(self->rig, self->a, NULL).error);
	MUST(!rig_await(self->rig, b, NULL).error);

	for (int confirm = 0; confirm < 2; confirm++) {
		MUST(!shim_sendmsg(self->a->ep,
				   MSG(bytes, sizeof(bytes),
				       .peer = rig_id(self->rig, self->a, b),
				       .flags = confirm ? SHIM_MSG_CONFIRM :
							  0)));
		RIG_STEP_UNTIL(self->rig,
			       !shim_peek(b->ep, MSG(NULL, 0), NULL, NULL));
		MUST(!shim_recv(b->ep, SHIM_PEER_ANY, bytes, sizeof(bytes),
				NULL));
		/* On verbs, the receiver has a key to make first. */
		self->a->paused = true;
		rig_settle(self->rig);
		self->a->paused = false;
		b->paused = true;
		rig_settle(self->rig);
		if (confirm)
			EXPECT_FALSE(node_take(self->a, NULL, &done));
		b->paused = confirm == 0;
		EXPECT_EQ(0, rig_await(self->rig, self->a, NULL).error);
		b->paused = false;
		EXPECT_EQ(0, rig_await(self->rig, b, NULL).error);
	}
}

PAIR_TEST(only_a_send_that_never_arrives_ends_as_cancelled)
{
	int outcomes[2] = {};

	for (int n = 0; n < 2 * CARRIAGES * STAGES; n++) {
		const enum carriage carriage = n / STAGES % CARRIAGES;
		const size_t len = carriage_size(carriage);
		uint8_t *out = node_buffer(self->a, carriage, n),
			*in = malloc(len);
		const uint32_t confirm = n < CARRIAGES * STAGES ?
						 SHIM_MSG_CONFIRM :
						 0;
		int sent, received;

		rig_connect(self->rig, self->a, self->b);
		MUST(!shim_trecv(self->b->ep, self->to_a, in, len, n, 0, in));
		MUST(!shim_sendmsg(self->a->ep,
				   MSG(out, len, .peer = self->to_b, .tag = n,
				       .user_data = out,
				       .flags = SHIM_MSG_TAGGED | confirm)));
		for (int i = 0; i < n % STAGES; i++)
			node_step(i % 2 ? self->a : self->b);
		sent = cancel_alone(self->rig, self->a, self->b, out);
		received = finish(self->rig, self->b, self->a, in);
		if (sent != EINPROGRESS)
			EXPECT_EQ(sent, received);
		outcomes[sent == EINPROGRESS] += sent != 0;
		node_buffer_free(self->a, carriage, out);
		free(in);
	}
	EXPECT_GE(outcomes[0], 2);
	EXPECT_GE(outcomes[1], 2);
}

PAIR_TEST(what_may_still_take_effect_says_so_also_at_a_shutdown)
{
	static const struct shim_atomic_args add = {
		.struct_size = sizeof(add),
		.op = SHIM_ATOMIC_SUM,
		.type = SHIM_TYPE_UINT8,
		.count = 1,
		.operand = "\1",
	};
	struct shim_region *region;
	uint8_t sum = 0;

	rig_connect(self->rig, self->a, self->b);
	ASSERT_EQ(0, shim_region_open(self->b->ep, &sum, 1, NULL, &region));
	ASSERT_EQ(0, shim_atomic(self->a->ep, MSG(NULL, 0, .peer = self->to_b),
				 shim_region_key(region), 0, &add));
	EXPECT_EQ(EINPROGRESS, cancel_alone(self->rig, self->a, self->b, NULL));
	RIG_STEP_UNTIL(self->rig, sum == 1);
	EXPECT_EQ(0, shim_region_close(region));

	ASSERT_EQ(0, shim_sendmsg(self->a->ep, MSG(&sum, 1, .peer = self->to_b,
						   .flags = SHIM_MSG_CONFIRM)));
	ASSERT_EQ(0, shim_endpoint_shutdown(self->a->ep));
	EXPECT_EQ(EINPROGRESS, rig_await(self->rig, self->a, NULL).error);
}

PAIR_TEST(other_transfers_survive_a_cancel_and_its_late_bytes)
{
	struct exchange doomed, spared;

	rig_connect(self->rig, self->a, self->b);
	doomed = start(self, RENDEZVOUS, 1);
	spared = start(self, RENDEZVOUS, 0);
	self->a->paused = true;
	rig_settle(self->rig);

	EXPECT_EQ(ECANCELED,
		  cancel_alone(self->rig, self->b, self->a, doomed.in));
	memset(doomed.in, CANARY, doomed.len);
	EXPECT_EQ(0, rig_await(self->rig, self->b, spared.in).error);
	EXPECT_EQ(0, rig_await(self->rig, self->a, spared.out).error);
	EXPECT_TRUE(pattern_holds(spared.in, spared.len, 0));
	rig_await(self->rig, self->a, doomed.out);
	EXPECT_TRUE(all_bytes_are(doomed.in, doomed.len, CANARY));
	free(doomed.in);
	free(doomed.out);
	free(spared.in);
	free(spared.out);
}

static int start_rma(struct node *node, enum shim_op op,
		     const struct shim_msg *msg, uint64_t key)
{
	static const struct shim_atomic_args fetch = { .struct_size =
							       sizeof(fetch),
						       .type = SHIM_TYPE_UINT8,
						       .count = 1000 };

	if (op == SHIM_OP_ATOMIC)
		return shim_atomic(node->ep, msg, key, 0, &fetch);
	return (op == SHIM_OP_READ ? shim_read : shim_write)(node->ep, msg, key,
							     0);
}

static void cancel_rma(FIXTURE_DATA(pair) * self, enum shim_op op,
		       enum carriage carriage, int stage)
{
	const size_t len = carriage_size(carriage);
	uint8_t *local = node_buffer(self->a, carriage, 1);
	uint8_t *remote = node_buffer(self->b, carriage, 2);
	struct shim_region *region;

	MUST(!shim_region_open(self->b->ep, remote, len, NULL, &region));
	MUST(!start_rma(self->a, op, MSG(local, len, .peer = self->to_b),
			shim_region_key(region)));
	for (int i = 0; i < stage; i++)
		node_step(i % 2 ? self->a : self->b);

	if (!cancel_alone(self->rig, self->a, self->b, NULL))
		MUST(!memcmp(local, remote, len));
	node_buffer_free(self->a, carriage, local);
	rig_connect(self->rig, self->a, self->b);
	MUST(!shim_region_close(region));
	node_buffer_free(self->b, carriage, remote);
}

PAIR_TEST(remote_operations_cancel_at_every_stage)
{
	for (int stage = 0; stage < STAGES; stage++) {
		cancel_rma(self, SHIM_OP_ATOMIC, ONE_FRAME, stage);
		cancel_rma(self, SHIM_OP_READ, RENDEZVOUS, stage);
		for_each_carriage(carriage)
			cancel_rma(self, SHIM_OP_WRITE, carriage, stage);
	}
	EXPECT_GE(node_counter(self->a, SHIM_OP_ATOMIC, true) +
			  node_counter(self->a, SHIM_OP_FETCH, true),
		  1);
	EXPECT_GE(node_counter(self->a, SHIM_OP_READ, true), 2);
	EXPECT_GE(node_counter(self->a, SHIM_OP_WRITE, true), 4);
}

PAIR_TEST(a_send_behind_a_full_link_cancels_and_its_neighbours_arrive)
{
	static uint32_t numbers[60000];
	const uint32_t count = rig_emulated() ? 2000 : ARRAY_SIZE(numbers);
	uint32_t in[64];

	rig_connect(self->rig, self->a, self->b);
	for (uint32_t i = 0; i < count; i++)
		numbers[i] = i;
	for (uint32_t i = 0; i < count - ARRAY_SIZE(in); i++)
		ASSERT_EQ(0, shim_sendmsg(self->a->ep,
					  MSG(&numbers[i], sizeof(in),
					      .peer = self->to_b,
					      .flags = SHIM_MSG_QUIET,
					      .user_data = &numbers[i])));
	EXPECT_EQ(ECANCELED,
		  cancel_alone(self->rig, self->a, self->b,
			       &numbers[count - ARRAY_SIZE(in) - 2]));

	for (uint32_t i = 0; i < count - ARRAY_SIZE(in); i++) {
		if (i == count - ARRAY_SIZE(in) - 2)
			continue;
		ASSERT_EQ(0, shim_recv(self->b->ep, self->to_a, in, sizeof(in),
				       in));
		ASSERT_EQ(0, rig_await(self->rig, self->b, in).error);
		ASSERT_EQ(i, in[0]);
	}
}

TEST_HARNESS_MAIN
