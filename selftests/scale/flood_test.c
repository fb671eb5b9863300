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

TEST_HARNESS_MAIN
