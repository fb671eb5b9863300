// SPDX-License-Identifier: GPL-2.0
/* RDMA for rendezvous: failures, cancels and late writes. */
#include <sys/wait.h>

#include "fake/fake.h"
#include "harness.h"

#define LEN MIB
#define LATE_SEED 7
#define OTHER_SEED 8
#define CANARY_SEED 9

enum tag {
	TAG_LATE,
	TAG_OTHER,
	TAG_AFTER
};

static uint64_t direct_bytes(struct side *side)
{
	const struct shim_peer_info info = side_info(side);

	return info.sent[SHIM_PROTOCOL_DIRECT] +
	       info.received[SHIM_PROTOCOL_DIRECT];
}

TEST(a_large_message_is_written_in_place)
{
	const size_t len = 9 * MIB + 3;
	struct side a, b;

	pair_open(&a, &b);
	must_exchange(&a, len);
	EXPECT_EQ(len, direct_bytes(&a));
	EXPECT_EQ(len, direct_bytes(&b));
	EXPECT_EQ(3, spy.writes);
	pair_close(&a, &b);
}

TEST(windows_that_are_only_claimed_are_done_without)
{
	struct side a, b;
	void *sink;

	spy.refuse_windows = true;
	pair_open(&a, &b);
	sink = side_alloc(&b, SHIM_MEM_HOST, LEN);
	must_move(&a, map_anonymous(NULL, LEN), sink, LEN);
	EXPECT_EQ(LEN, direct_bytes(&b));
	EXPECT_EQ(0, shim_mem_free(b.ctx, sink));
	pair_close(&a, &b);
}

TEST(reads_and_writes_of_a_region_use_rdma)
{
	static char here[LEN], there[LEN + 2];
	const struct iovec halves[] = { { here, 1000 },
					{ here + 1000, LEN - 1000 } };
	struct shim_msg msg = { sizeof(msg), .iov = halves, .iov_count = 2 };
	struct shim_region *region;
	struct side a, b;

	pair_open(&a, &b);
	msg.peer = a.peer;
	ASSERT_EQ(0, shim_region_open(b.ep, there, LEN + 2, NULL, &region));
	side_fill(&a, here, LEN, 1);
	ASSERT_EQ(0, shim_write(a.ep, &msg, shim_region_key(region), 1));
	ASSERT_EQ(0, side_next(&a).error);
	EXPECT_TRUE(side_holds(&b, there + 1, LEN, 1));
	EXPECT_EQ(0, there[0] | there[LEN + 1]);

	side_fill(&b, there + 2, LEN, 2);
	ASSERT_EQ(0, shim_read(a.ep, &msg, shim_region_key(region), 2));
	ASSERT_EQ(0, side_next(&a).error);
	EXPECT_TRUE(side_holds(&a, here, LEN, 2));
	EXPECT_EQ(2 * LEN, direct_bytes(&a));
	EXPECT_EQ(0, shim_region_close(region));
	pair_close(&a, &b);
}

/* Of the data QPs at both ends, the registrations and the window. */
TEST(a_request_survives_each_failure)
{
	const size_t len = 128 * KIB;
	bool failed = true;
	int step = 0;

	while (failed) {
		struct side a, b;
		void *sink;

		pair_open(&a, &b);
		must_exchange(&a, 1);
		sink = side_alloc(&b, SHIM_MEM_HOST, len);
		spy.fail_call = ++step;
		must_move(&a, map_anonymous(NULL, len), sink, len);
		failed = !spy.fail_call;
		spy.fail_call = 0;
		EXPECT_EQ(failed ? 0 : len, direct_bytes(&a));
		EXPECT_EQ(0, shim_mem_free(b.ctx, sink));
		pair_close(&a, &b);
	}
	EXPECT_GT(step, 10);
}

TEST(a_failed_write_is_retried_and_its_queue_pair_replaced)
{
	struct side a, b;
	uint64_t before;

	pair_open(&a, &b);
	spy.spoil_write = 2;
	must_exchange(&a, 6 * MIB);
	EXPECT_EQ(0, spy.spoil_write);
	EXPECT_EQ(4, spy.queue_pairs);

	/* The sink hears of it by the socket, which it reads less often. */
	EXPECT_EQ(0, shim_wait(b.ep, NULL, 0, 100));
	before = direct_bytes(&b);
	must_exchange(&a, LEN);
	EXPECT_EQ(before + LEN, direct_bytes(&b));
	EXPECT_EQ(6, spy.queue_pairs);
	pair_close(&a, &b);
}

TEST(device_memory_turns_to_staging_when_a_write_in_place_fails)
{
	const size_t len = 5 * MIB;
	void *source, *sink;
	struct side a, b;

	ASSERT_NE(NULL, fake_gpu_load(SHIM_MEM_CUDA));
	pair_open(&a, &b);
	source = side_alloc(&a, SHIM_MEM_CUDA, len);
	sink = side_alloc(&b, SHIM_MEM_CUDA, len);
	spy.emulate_dmabuf = true;
	spy.spoil_write = 2;
	must_move(&a, source, sink, len);
	EXPECT_EQ(0, spy.spoil_write);
	EXPECT_GT(side_chunks(&b), 0);
	EXPECT_EQ(0, side_chunks_out(&a) + side_chunks_out(&b));
	EXPECT_EQ(0, shim_mem_free(a.ctx, source) | shim_mem_free(b.ctx, sink));
	pair_close(&a, &b);
}

TEST(a_cancelled_send_needs_no_help_and_is_never_delivered)
{
	const size_t len = 64 * MIB;
	char *source = map_anonymous(NULL, len);
	struct side a, b;
	uint64_t start;

	pair_open(&a, &b);
	ASSERT_EQ(0, shim_send(a.ep, a.peer, source, len, source));
	ASSERT_EQ(0, shim_recv(b.ep, SHIM_PEER_ANY, map_anonymous(NULL, len),
			       len, NULL));
	TURN_UNTIL(&a, spy.writes);

	a.other = NULL;
	start = clock_ns();
	ASSERT_EQ(0, shim_cancel(a.ep, source));
	EXPECT_EQ(ECANCELED, side_next(&a).error);
	EXPECT_LT(clock_ns() - start, NS_PER_S);

	a.other = &b;
	EXPECT_EQ(ECANCELED, side_next(&b).error);
	/* Only the rings are left. */
	EXPECT_EQ(2, spy.regions);
	must_exchange(&a, LEN);
	pair_close(&a, &b);
}

/* More than a data QP keeps retired windows for. */
TEST(cancels_do_not_pile_windows_up)
{
	const size_t len = 68 * KIB;
	char *source = map_anonymous(NULL, len);
	struct side a, b;
	long before;
	void *sink;

	pair_open(&a, &b);
	sink = side_alloc(&b, SHIM_MEM_HOST, len);
	must_move(&a, source, sink, len);
	before = spy.objects;
	for (int i = 0; i < 270; i++) {
		const long binds = spy.binds;

		ASSERT_EQ(0, shim_send(a.ep, a.peer, source, len, NULL));
		ASSERT_EQ(0, shim_recv(b.ep, b.peer, sink, len, sink));
		TURN_UNTIL(&a, spy.binds > binds);
		/* The key is granted, but the sender has yet to see it. */
		b.other = NULL;
		EXPECT_EQ(0, shim_wait(b.ep, NULL, 0, 2));
		ASSERT_EQ(0, shim_cancel(b.ep, sink));
		ASSERT_EQ(ECANCELED, side_next(&b).error);
		b.other = &a;
		ASSERT_EQ(ECANCELED, side_next(&a).error);
		ASSERT_LE(spy.objects, before + 256);
	}
	must_move(&a, source, sink, len);
	EXPECT_EQ(0, shim_mem_free(b.ctx, sink));
	pair_close(&a, &b);
}

/* clang-format off */
FIXTURE(late_write) {
	struct test_child sender;
	struct side side;
};

FIXTURE_VARIANT(late_write) {
	/* SHIM_MEM_AUTO for ordinary memory. */
	enum shim_mem_kind kind;
	bool hide_windows;
	bool emulate_dmabuf;
};

FIXTURE_VARIANT_ADD(late_write, ordinary_memory) {};
FIXTURE_VARIANT_ADD(late_write, window) { SHIM_MEM_HOST };
FIXTURE_VARIANT_ADD(late_write, no_windows) { SHIM_MEM_HOST, .hide_windows = true };
FIXTURE_VARIANT_ADD(late_write, staging_chunk) { SHIM_MEM_CUDA };
FIXTURE_VARIANT_ADD(late_write, device_memory) { SHIM_MEM_CUDA, .emulate_dmabuf = true };
/* clang-format on */

/* Stops with the key of its first send in hand, and a second send under way. */
static void send_late(int sock, void *unused)
{
	static char late[LEN], other[LEN];
	struct side side;

	(void)unused;
	side_meet(&side, sock);
	side_fill(&side, late, LEN, LATE_SEED);
	side_fill(&side, other, LEN, OTHER_SEED);
	spy.stop_before_write = true;
	MUST(!shim_tsend(side.ep, side.peer, late, LEN, TAG_LATE, late));
	MUST(!shim_tsend(side.ep, side.peer, other, LEN, TAG_OTHER, other));
	for (int i = 0; i < 2; i++) {
		const struct shim_completion done = side_next(&side);

		MUST(done.user_data == late || !done.error);
	}
	MUST(!shim_tsend(side.ep, side.peer, other, LEN, TAG_AFTER, NULL));
	MUST(!side_next(&side).error);
	MUST(test_await(sock));
}

FIXTURE_SETUP(late_write)
{
	self->sender = test_child_start(send_late, NULL);
	if (variant->kind == SHIM_MEM_CUDA)
		ASSERT_NE(NULL, fake_gpu_load(SHIM_MEM_CUDA));
	spy.hide_windows = variant->hide_windows;
	spy.emulate_dmabuf = variant->emulate_dmabuf;
	side_meet(&self->side, self->sender.sock);
}

FIXTURE_TEARDOWN(late_write)
{
}

static bool has_stopped(const struct test_child *child)
{
	int status;

	return waitpid(child->pid, &status, WNOHANG | WUNTRACED) ==
		       child->pid &&
	       WIFSTOPPED(status);
}

/* What the late write would hit: the buffer, or the chunks now in the pool. */
static size_t find_targets(struct side *side, void *buf, struct iovec *targets)
{
	const size_t count = side_idle_chunks(side, targets);

	targets[count] = (struct iovec){ buf, LEN };
	return count + 1;
}

static void must_receive(struct side *side, void *buf, enum tag tag)
{
	MUST(!shim_trecv(side->ep, SHIM_PEER_ANY, buf, LEN, tag, 0, buf));
}

/* Returns whether the canary survived. */
static bool cancel_and_resume(struct side *side, struct test_child *sender,
			      enum shim_mem_kind kind, bool keep_keys)
{
	static char other[LEN];
	void *buf = kind ? side_alloc(side, kind, LEN) :
			   map_anonymous(NULL, LEN);
	struct iovec targets[CHUNKS_MAX + 1];
	bool intact = true;
	uint64_t start;
	size_t count;

	must_receive(side, buf, TAG_LATE);
	TURN_UNTIL(side, has_stopped(sender));
	must_receive(side, other, TAG_OTHER);
	MUST(!shim_wait(side->ep, NULL, 0, 20));

	spy.keep_keys = keep_keys;
	start = clock_ns();
	MUST(!shim_cancel(side->ep, buf));
	MUST(side_next(side).error == ECANCELED);
	MUST(clock_ns() - start < NS_PER_S);
	MUST(!side_chunks_out(side));

	count = find_targets(side, buf, targets);
	for (size_t i = 0; i < count; i++)
		side_fill(side, targets[i].iov_base, targets[i].iov_len,
			  CANARY_SEED);
	test_child_resume(sender);

	/* Its bytes were on the same queue pair, behind the late ones. */
	MUST(!side_next(side).error &&
	     side_holds(side, other, LEN, OTHER_SEED));
	memset(other, 0, LEN);
	must_receive(side, other, TAG_AFTER);
	MUST(!side_next(side).error &&
	     side_holds(side, other, LEN, OTHER_SEED));
	test_notify(sender->sock);
	MUST(!test_child_wait(sender));

	for (size_t i = 0; i < count; i++)
		intact &= side_holds(side, targets[i].iov_base,
				     targets[i].iov_len, CANARY_SEED);
	return intact;
}

TEST_F(late_write, misses_the_canary)
{
	EXPECT_TRUE(cancel_and_resume(&self->side, &self->sender, variant->kind,
				      false));
	EXPECT_EQ(variant->emulate_dmabuf, spy.dmabuf_registrations > 0);
}

TEST_F(late_write, hits_it_once_invalidation_is_taken_out)
{
	EXPECT_FALSE(cancel_and_resume(&self->side, &self->sender,
				       variant->kind, true));
}

TEST_HARNESS_MAIN
