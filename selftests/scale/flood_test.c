// SPDX-License-Identifier: GPL-2.0
/* A sender that outruns its receiver waits, and loses nothing. */
#include <sys/resource.h>
#include <sys/socket.h>

#include "msg/fixture.h"

#define FLOOD 5000000
#define MILLION 1000000
#define WINDOW 1024
#define RECEIVER_KIB_MAX (256 * KIB)

/* Message number n is the bytes from n % 251 on. */
static uint8_t bytes[251 + 100 * KIB];

struct flood {
	struct rig *rig;
	size_t len;
	uint64_t count;
};

static bool waits_for_headers(struct node *node, shim_peer_t peer)
{
	return strstr(node_peer(node, peer).reason, "wait for header credit");
}

static void take_progress(struct node *node)
{
	struct shim_completion failure;

	MUST(!shim_wait(node->ep, &failure, 1, 1));
}

/* Tells when the receiver has held it up for a while, or it has posted all. */
static void send_flood(int sock, void *arg)
{
	const struct flood *flood = arg;
	const shim_peer_t peer = child_join(flood->rig, sock);
	struct node *node = &flood->rig->nodes[0];
	int refusals = 0;

	for (uint64_t n = 0; n < flood->count;) {
		const int err = shim_sendmsg(
			node->ep, MSG(bytes + n % 251, flood->len, .peer = peer,
				      .flags = SHIM_MSG_TAGGED | SHIM_MSG_QUIET,
				      .tag = n));

		MUST(!err || err == -EAGAIN);
		n += !err;
		if (!err)
			continue;
		take_progress(node);
		if (waits_for_headers(node, peer) && ++refusals == 300)
			test_notify(sock);
	}
	if (refusals < 300)
		test_notify(sock);
	while (node_counter(node, SHIM_OP_SEND, false) < flood->count)
		take_progress(node);
}

static struct test_child start_flood(FIXTURE_DATA(pair) * self, size_t len,
				     uint64_t count, shim_peer_t *peer)
{
	struct flood flood = { self->rig, len, count };
	struct test_child child;
	char note;

	pattern_fill(bytes, sizeof(bytes), 1);
	child = test_child_start(send_flood, &flood);
	*peer = rig_adopt(self->b, &child);
	while (recv(child.sock, &note, 1, MSG_DONTWAIT) < 0)
		take_progress(self->b);
	return child;
}

static void receive_in_order(struct node *node, shim_peer_t peer, size_t len,
			     uint64_t count)
{
	static uint8_t in[WINDOW][256];
	struct shim_completion done[WINDOW];

	for (uint64_t first = 0; first < count; first += WINDOW) {
		int left = (int)min_u64(WINDOW, count - first);

		for (int i = 0; i < left; i++)
			MUST(!shim_trecv(node->ep, peer, in[i], len, 0,
					 UINT64_MAX, in[i]));
		while (left) {
			int got = shim_wait(node->ep, done, left, 60000);

			MUST(got > 0);
			left -= got;
			while (got--) {
				const uint64_t n = done[got].tag;

				MUST(!done[got].error && n - first < WINDOW);
				MUST(done[got].buf == in[n - first]);
				MUST(!memcmp(done[got].buf, bytes + n % 251,
					     len));
			}
		}
	}
}

static size_t peak_kib(void)
{
	struct rusage usage;

	MUST(!getrusage(RUSAGE_SELF, &usage));
	return usage.ru_maxrss;
}

static size_t survive_flood(FIXTURE_DATA(pair) * self, size_t len)
{
	shim_peer_t peer;
	struct test_child child = start_flood(self, len, FLOOD, &peer);

	receive_in_order(self->b, peer, len, FLOOD);
	RIG_STEP_UNTIL(self->rig, node_peer(self->b, peer).error);
	MUST(!test_child_wait(&child));
	return peak_kib();
}

PAIR_TEST(five_million_words_arrive_in_order)
{
	EXPECT_LT(survive_flood(self, 8), RECEIVER_KIB_MAX);
	TH_LOG("the receiver peaked at %zu MiB", peak_kib() / KIB);
}

PAIR_TEST(five_million_of_256_bytes_arrive_in_order)
{
	EXPECT_LT(survive_flood(self, 256), RECEIVER_KIB_MAX);
	TH_LOG("the receiver peaked at %zu MiB", peak_kib() / KIB);
}

PAIR_TEST(a_receive_behind_a_million_of_any_size_completes)
{
	static const size_t lens[] = { 9, 100 * KIB };
	static uint8_t in[100 * KIB];

	for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
		shim_peer_t peer;
		struct test_child child = start_flood(self, lens[i],
						      MILLION + 1, &peer);

		ASSERT_EQ(0, shim_trecv(self->b->ep, peer, in, lens[i], MILLION,
					0, in));
		EXPECT_EQ(0, rig_await(self->rig, self->b, in).error);
		EXPECT_EQ(0, memcmp(in, bytes + MILLION % 251, lens[i]));
		test_child_kill(&child);
		ASSERT_EQ(0, shim_peer_remove(self->b->ep, peer));
	}
	EXPECT_LT(peak_kib(), RECEIVER_KIB_MAX);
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

TEST_HARNESS_MAIN
