// SPDX-License-Identifier: GPL-2.0
/* Messages of every size and shape arrive whole, and complete as documented. */
#include <poll.h>

#include "fixture.h"

#define GUARD 64
#define CANARY 0xc5

static void exchange(FIXTURE_DATA(pair) * self, size_t len, bool late,
		     uint8_t *out, uint8_t *in)
{
	struct shim_completion sent, got;

	pattern_fill(out, len, len);
	memset(in - GUARD, CANARY, len + 2 * (size_t)GUARD);
	if (!late)
		MUST(!shim_trecv(self->b->ep, self->to_a, in, len + 1, len, 0,
				 in));
	MUST(!shim_tsend(self->a->ep, self->to_b, out, len, len, out));
	if (late) {
		RIG_STEP_UNTIL(self->rig,
			       !shim_peek(self->b->ep,
					  MSG(NULL, 0, .flags = SHIM_MSG_TAGGED,
					      .tag = len),
					  NULL, NULL));
		MUST(!shim_trecv(self->b->ep, SHIM_PEER_ANY, in, len, len, 0,
				 in));
	}

	sent = rig_await(self->rig, self->a, out);
	got = rig_await(self->rig, self->b, in);
	MUST(sent.op == SHIM_OP_SEND && !sent.error && sent.len == len);
	MUST(sent.peer == self->to_b && sent.buf == out);
	MUST(got.op == SHIM_OP_RECV && !got.error && got.len == len);
	MUST(got.msg_len == len && got.tag == len && got.peer == self->to_a);
	MUST(got.buf == in && got.flags == SHIM_MSG_TAGGED);
	MUST(pattern_holds(in, len, len));
	MUST(all_bytes_are(in - GUARD, GUARD, CANARY));
	MUST(all_bytes_are(in + len, GUARD, CANARY));
}

PAIR_TEST(every_size_arrives_between_its_guards)
{
	const size_t most = carriage_size(RENDEZVOUS);
	uint8_t *in = malloc(most + 3 * (size_t)GUARD);

	for (enum carriage carriage = RENDEZVOUS; carriage <= VISIBLE;
	     carriage++) {
		uint8_t *out = node_buffer(self->a, carriage, 0);

		for (size_t size = 1; size + 2 <= most; size *= 2)
			for (size_t len = size - 1; len <= size + 1; len++)
				for (int late = 0; late < 2; late++)
					exchange(self, len, late, out + 1,
						 in + GUARD + len % 7);
		node_buffer_free(self->a, carriage, out);
	}
	EXPECT_EQ(variant->path, node_peer(self->a, self->to_b).path);
	free(in);
}

PAIR_TEST(bytes_are_counted_by_protocol_at_both_ends)
{
	uint8_t *in = malloc(carriage_size(VISIBLE));
	struct shim_peer_info from, to;

	for_each_carriage(carriage) {
		uint8_t *out = node_buffer(self->a, carriage, 1);
		const size_t len = carriage_size(carriage);

		ASSERT_EQ(0, shim_recv(self->b->ep, self->to_a, in, len, in));
		ASSERT_EQ(0, shim_send(self->a->ep, self->to_b, out, len, out));
		EXPECT_EQ(0, rig_await(self->rig, self->a, out).error);
		EXPECT_EQ(0, rig_await(self->rig, self->b, in).error);
		node_buffer_free(self->a, carriage, out);
	}
	from = node_peer(self->a, self->to_b);
	to = node_peer(self->b, self->to_a);
	EXPECT_EQ(SHIM_PEER_CONNECTED, from.state);
	EXPECT_EQ(0, memcmp(from.sent, to.received, sizeof(from.sent)));
	EXPECT_EQ(carriage_size(ONE_FRAME) + carriage_size(EAGER_STREAM),
		  from.sent[SHIM_PROTOCOL_EAGER]);
	EXPECT_EQ(2 * carriage_size(VISIBLE),
		  from.sent[SHIM_PROTOCOL_PIPELINE] +
			  from.sent[SHIM_PROTOCOL_DIRECT]);
	if (variant->path == SHIM_PATH_SHM)
		EXPECT_EQ(carriage_size(VISIBLE),
			  from.sent[SHIM_PROTOCOL_DIRECT]);
	free(in);
}

static void truncate_one(FIXTURE_DATA(pair) * self, enum carriage carriage,
			 size_t room, bool late)
{
	uint8_t *out = node_buffer(self->a, carriage, 5);
	const size_t len = carriage_size(carriage);
	uint8_t *in = memset(malloc(len), CANARY, len);
	struct shim_completion got;

	MUST(!shim_send(self->a->ep, self->to_b, out, len, out));
	if (late)
		rig_settle(self->rig);
	MUST(!shim_recv(self->b->ep, self->to_a, in, room, in));
	got = rig_await(self->rig, self->b, in);
	MUST(got.error == EMSGSIZE && got.len == room && got.msg_len == len);
	MUST(pattern_holds(in, room, 5));
	MUST(all_bytes_are(in + room, len - room, CANARY));
	MUST(!rig_await(self->rig, self->a, out).error);
	node_buffer_free(self->a, carriage, out);
	free(in);
}

PAIR_TEST(a_short_buffer_gets_the_start_and_emsgsize)
{
	for_each_carriage(carriage) {
		for (int late = 0; late < 2; late++) {
			truncate_one(self, carriage, 0, late);
			truncate_one(self, carriage,
				     carriage_size(carriage) / 2, late);
		}
	}
}

/* Cuts a buffer into the most segments, one of them empty. */
static void split(uint8_t *buf, size_t len, size_t first, struct iovec *iov)
{
	for (int i = 0; i < SHIM_IOV_MAX; i++) {
		const size_t part = i == 0 ? first :
				    i == 3 ? 0 :
					     len / (SHIM_IOV_MAX - i);

		iov[i] = (struct iovec){ buf, part };
		buf += part;
		len -= part;
	}
}

PAIR_TEST(vectors_are_gathered_and_scattered)
{
	for_each_carriage(carriage) {
		const size_t len = carriage_size(carriage);
		uint8_t *out = node_buffer(self->a, carriage, 7),
			*in = malloc(len);
		struct iovec iov[SHIM_IOV_MAX];
		struct shim_msg msg = { .struct_size = sizeof(msg),
					.iov = iov,
					.iov_count = SHIM_IOV_MAX };

		split(in, len, 333, iov);
		ASSERT_EQ(0, shim_recvmsg(self->b->ep, &msg));
		split(out, len, 1, iov);
		msg.peer = self->to_b;
		/* A whole visible buffer can be read in place, into the vector. */
		ASSERT_EQ(0, shim_sendmsg(self->a->ep,
					  carriage == VISIBLE ?
						  MSG(out, len,
						      .peer = self->to_b) :
						  &msg));
		memset(iov, 0, sizeof(iov));

		EXPECT_EQ(len, rig_await(self->rig, self->a, NULL).len);
		EXPECT_EQ(len, rig_await(self->rig, self->b, NULL).len);
		EXPECT_TRUE(pattern_holds(in, len, 7));
		node_buffer_free(self->a, carriage, out);
		free(in);
	}
}

PAIR_TEST(remote_data_comes_with_every_protocol)
{
	uint8_t *in = malloc(carriage_size(VISIBLE));

	for_each_carriage(carriage) {
		uint8_t *out = node_buffer(self->a, carriage, 1);
		const size_t len = carriage_size(carriage);
		struct shim_completion got;

		ASSERT_EQ(0, shim_sendmsg(self->a->ep,
					  MSG(out, len, .peer = self->to_b,
					      .flags = SHIM_MSG_DATA,
					      .data = UINT64_MAX - len,
					      .tag = 9)));
		rig_settle(self->rig);
		ASSERT_EQ(0,
			  shim_recv(self->b->ep, SHIM_PEER_ANY, in, len, in));
		got = rig_await(self->rig, self->b, in);
		EXPECT_EQ(SHIM_MSG_DATA, got.flags);
		EXPECT_EQ(UINT64_MAX - len, got.data);
		EXPECT_EQ(0, got.tag);
		EXPECT_EQ(0, rig_await(self->rig, self->a, NULL).error);
		node_buffer_free(self->a, carriage, out);
	}
	free(in);
}

PAIR_TEST(an_injected_message_needs_no_further_call)
{
	uint8_t out[SHIM_INJECT_MAX + 1], in[SHIM_INJECT_MAX];
	const struct shim_msg *msg = MSG(out, sizeof(in), .peer = self->to_b,
					 .flags = SHIM_MSG_INJECT |
						  SHIM_MSG_QUIET);

	EXPECT_EQ(-EAGAIN, shim_sendmsg(self->a->ep, msg));
	rig_connect(self->rig, self->a, self->b);
	EXPECT_EQ(-EMSGSIZE,
		  shim_sendmsg(self->a->ep,
			       MSG(out, sizeof(out), .peer = self->to_b,
				   .flags = SHIM_MSG_INJECT)));

	self->a->paused = true;
	for (uint32_t i = 0; i < 5; i++) {
		pattern_fill(out, sizeof(in), i);
		ASSERT_EQ(0, shim_sendmsg(self->a->ep, msg));
	}
	for (uint32_t i = 0; i < 5; i++) {
		ASSERT_EQ(0, shim_recv(self->b->ep, self->to_a, in, sizeof(in),
				       in));
		EXPECT_EQ(sizeof(in), rig_await(self->rig, self->b, in).len);
		EXPECT_TRUE(pattern_holds(in, sizeof(in), i));
	}
	EXPECT_EQ(6, node_counter(self->a, SHIM_OP_SEND, false));
	EXPECT_EQ(0, node_counter(self->a, SHIM_OP_SEND, true));
}

PAIR_TEST(a_confirmed_send_waits_for_the_peer_but_not_for_a_receive)
{
	uint64_t word = 42, in = 0;

	rig_connect(self->rig, self->a, self->b);
	for (size_t len = 0; len <= sizeof(word); len += sizeof(word)) {
		self->b->paused = true;
		word = 42;
		ASSERT_EQ(0, shim_sendmsg(self->a->ep,
					  MSG(&word, len, .peer = self->to_b,
					      .flags = SHIM_MSG_CONFIRM |
						       SHIM_MSG_INJECT)));
		word = 0;
		rig_settle(self->rig);
		EXPECT_EQ(0, self->a->done_count);

		self->b->paused = false;
		EXPECT_EQ(0, rig_await(self->rig, self->a, NULL).error);
		ASSERT_EQ(0, shim_recv(self->b->ep, self->to_a, &in, sizeof(in),
				       &in));
		EXPECT_EQ(len, rig_await(self->rig, self->b, &in).len);
	}
	EXPECT_EQ(42, in);
}

PAIR_TEST(quiet_operations_are_counted_and_report_only_failure)
{
	char out[16] = "saved", in[16];

	for (int i = 0; i < 2; i++)
		ASSERT_EQ(0,
			  shim_sendmsg(self->a->ep,
				       MSG(out, sizeof(out), .peer = self->to_b,
					   .flags = SHIM_MSG_QUIET)));
	RIG_STEP_UNTIL(self->rig, node_peer(self->b, self->to_a).received[0] ==
					  2 * sizeof(out));
	RIG_STEP_UNTIL(self->rig,
		       node_counter(self->a, SHIM_OP_SEND, false) == 2);
	EXPECT_EQ(0, node_counter(self->b, SHIM_OP_RECV, false));

	/* Both match a message that was saved. */
	ASSERT_EQ(0, shim_recvmsg(self->b->ep, MSG(in, sizeof(in),
						   .flags = SHIM_MSG_QUIET)));
	ASSERT_EQ(0, shim_recvmsg(self->b->ep,
				  MSG(in, 1, .flags = SHIM_MSG_QUIET)));
	EXPECT_EQ(EMSGSIZE, rig_await(self->rig, self->b, NULL).error);
	EXPECT_EQ(1, node_counter(self->b, SHIM_OP_RECV, false));
	EXPECT_EQ(1, node_counter(self->b, SHIM_OP_RECV, true));
	EXPECT_STREQ("saved", in);
}

PAIR_TEST(an_endpoint_can_send_to_itself)
{
	const shim_peer_t itself = rig_id(self->rig, self->a, self->a);

	for_each_carriage(carriage) {
		const size_t len = carriage_size(carriage);
		uint8_t *out = node_buffer(self->a, carriage, 3),
			*in = malloc(len);

		ASSERT_EQ(0, shim_send(self->a->ep, itself, out, len, out));
		ASSERT_EQ(0, shim_recv(self->a->ep, itself, in, len, in));
		EXPECT_EQ(itself, rig_await(self->rig, self->a, in).peer);
		EXPECT_EQ(0, rig_await(self->rig, self->a, out).error);
		EXPECT_TRUE(pattern_holds(in, len, 3));
		node_buffer_free(self->a, carriage, out);
		free(in);
	}
}

PAIR_TEST(a_long_backlog_keeps_its_order)
{
	static const size_t sizes[] = { 4, 40, 300, 9000, 4, 70000, 4 };
	const uint32_t count = rig_emulated() ? 700 : 5000;
	uint32_t *out = calloc(1, count * sizeof(*out) + 70000),
		 *in = malloc(70000);

	for (uint32_t i = 0; i < count; i++)
		out[i] = i;
	for (uint32_t i = 0; i < count; i++)
		ASSERT_EQ(0, shim_sendmsg(self->a->ep,
					  MSG(&out[i],
					      sizes[i % ARRAY_SIZE(sizes)],
					      .peer = self->to_b,
					      .flags = SHIM_MSG_QUIET)));
	for (uint32_t i = 0; i < count; i++) {
		ASSERT_EQ(0,
			  shim_recv(self->b->ep, SHIM_PEER_ANY, in, 70000, in));
		ASSERT_EQ(sizes[i % ARRAY_SIZE(sizes)],
			  rig_await(self->rig, self->b, in).len);
		ASSERT_EQ(i, *in);
	}
	RIG_STEP_UNTIL(self->rig,
		       node_counter(self->a, SHIM_OP_SEND, false) == count);
	free(out);
	free(in);
}

PAIR_TEST(the_descriptor_wakes_for_a_message_and_for_nothing_else)
{
	struct pollfd watch = { shim_endpoint_fd(self->b->ep), POLLIN, 0 };
	int result;

	rig_connect(self->rig, self->a, self->b);
	ASSERT_EQ(0, shim_recv(self->b->ep, self->to_a, NULL, 0, self));
	rig_settle(self->rig);
	/* A timer that was set while connecting may still be running. */
	do {
		RIG_STEP_UNTIL(self->rig, !shim_endpoint_arm(self->b->ep));
		result = poll(&watch, 1, 50);
		node_step(self->b);
	} while (result);

	RIG_STEP_UNTIL(self->rig, !shim_endpoint_arm(self->b->ep));
	ASSERT_EQ(0, shim_send(self->a->ep, self->to_b, NULL, 0, self));
	self->b->paused = true;
	EXPECT_EQ(0, rig_await(self->rig, self->a, self).error);
	EXPECT_EQ(1, poll(&watch, 1, 10000));
	EXPECT_EQ(-EAGAIN, shim_endpoint_arm(self->b->ep));
	self->b->paused = false;
	EXPECT_EQ(0, rig_await(self->rig, self->b, self).error);
}

PAIR_TEST(waiting_ends_at_its_timeout)
{
	const uint64_t start = rig_now_ms();
	struct shim_completion done;

	EXPECT_EQ(0, shim_wait(self->a->ep, &done, 1, 0));
	EXPECT_EQ(0, shim_wait(self->a->ep, &done, 1, 50));
	EXPECT_GE(rig_now_ms() - start, 50);
}

PAIR_TEST(bad_operations_are_refused_and_make_no_completion)
{
	struct shim_endpoint *ep = self->a->ep;
	const shim_peer_t peer = self->to_b;
	struct iovec many[SHIM_IOV_MAX + 1] = {};
	struct {
		struct shim_msg msg;
		uint64_t newer;
	} future = { { .struct_size = sizeof(future), .peer = peer }, 1 };
	char byte = 0;

	rig_connect(self->rig, self->a, self->b);
	EXPECT_EQ(-EINVAL, shim_send(NULL, peer, &byte, 1, NULL));
	EXPECT_EQ(-EINVAL, shim_send(ep, SHIM_PEER_ANY, &byte, 1, NULL));
	EXPECT_EQ(-ENOENT, shim_send(ep, peer + 1, &byte, 1, NULL));
	EXPECT_EQ(-ENOENT, shim_recv(ep, UINT64_MAX, &byte, 1, NULL));
	EXPECT_EQ(-EINVAL, shim_send(ep, peer, NULL, 1, NULL));
	EXPECT_EQ(-EINVAL, shim_recv(ep, peer, NULL, 1, NULL));
	EXPECT_EQ(-EMSGSIZE, shim_send(ep, peer, &byte, SIZE_MAX, NULL));
	EXPECT_EQ(-EMSGSIZE, shim_recv(ep, peer, &byte, SIZE_MAX, NULL));
	EXPECT_EQ(-EINVAL, shim_sendmsg(ep, NULL));
	EXPECT_EQ(-EINVAL,
		  shim_sendmsg(ep, &(struct shim_msg){ .peer = peer }));
	EXPECT_EQ(-E2BIG, shim_sendmsg(ep, &future.msg));
	EXPECT_EQ(-EOPNOTSUPP, shim_sendmsg(ep, MSG(&byte, 1, .peer = peer,
						    .flags = SHIM_MSG_MULTI)));
	EXPECT_EQ(-EOPNOTSUPP,
		  shim_recvmsg(ep, MSG(&byte, 1, .flags = 1u << 31)));
	EXPECT_EQ(-EINVAL,
		  shim_sendmsg(ep, MSG(&byte, 1, .peer = peer, .kind = 99)));

	future.newer = 0;
	future.msg.iov = many;
	future.msg.iov_count = ARRAY_SIZE(many);
	EXPECT_EQ(-EINVAL, shim_sendmsg(ep, &future.msg));
	EXPECT_NE(NULL, strstr(shim_last_error(), "limit of 8"));
	EXPECT_EQ(-ENOENT, shim_cancel(ep, &byte));
	EXPECT_EQ(-EINVAL, shim_poll(ep, NULL, 1));
	EXPECT_EQ(-EINVAL, shim_counter_read(ep, 0, NULL, NULL));
}

TEST_HARNESS_MAIN
