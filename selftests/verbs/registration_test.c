// SPDX-License-Identifier: GPL-2.0
/* Registration: the cache, the memlock limit, device memory and staging. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "common/dmabuf.h"
#include "fake/fake.h"
#include "harness.h"

/* Just too long to be sent eagerly. */
#define SMALL (68 * KIB)
#define CACHE_ENTRIES 256
#define RINGS 2
#define NOBODY 65534

TEST(memory_mapped_anew_at_one_address_is_not_mistaken)
{
	char *source = map_anonymous(NULL, MIB),
	     *sink = map_anonymous(NULL, MIB);
	struct side a, b;

	pair_open(&a, &b);
	for (int round = 0; round < 3; round++) {
		must_move(&a, source, sink, MIB);
		EXPECT_EQ(RINGS, spy.regions);
		ASSERT_EQ(0, munmap(source, MIB) | munmap(sink, MIB));
		map_anonymous(source, MIB);
		map_anonymous(sink, MIB);
	}
	EXPECT_EQ(3 * MIB, side_info(&b).received[SHIM_PROTOCOL_DIRECT]);
	pair_close(&a, &b);
}

TEST(allocations_are_registered_once_and_dropped_when_freed)
{
	void *last_sink = NULL;
	bool reused = false;
	struct side a, b;

	pair_open(&a, &b);
	for (int round = 1; round <= 4; round++) {
		void *source = side_alloc(&a, SHIM_MEM_HOST, SMALL);
		void *sink = side_alloc(&b, SHIM_MEM_HOST, SMALL);

		must_move(&a, source, sink, SMALL);
		must_move(&b, sink, source, SMALL);
		EXPECT_EQ(RINGS + 2 * round, spy.registrations);
		reused |= sink == last_sink;
		last_sink = sink;
		ASSERT_EQ(0, shim_mem_free(a.ctx, source));
		ASSERT_EQ(0, shim_mem_free(b.ctx, sink));
	}
	EXPECT_TRUE(reused);

	/* A sleeper sees to it too, long before they would go for lack of use. */
	for (int i = 0; i < 5 && spy.regions > RINGS; i++)
		EXPECT_EQ(0, shim_wait(a.ep, NULL, 0, 300) |
				     shim_wait(b.ep, NULL, 0, 300));
	EXPECT_EQ(RINGS, spy.regions);
	pair_close(&a, &b);
}

TEST(the_cache_is_bounded)
{
	static void *sources[CACHE_ENTRIES + 10];
	static char sink[SMALL];
	struct side a, b;

	pair_open(&a, &b);
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		sources[i] = side_alloc(&a, SHIM_MEM_HOST, SMALL);
		must_move(&a, sources[i], sink, SMALL);
		ASSERT_LE(spy.regions, RINGS + CACHE_ENTRIES);
		ASSERT_GT(spy.regions, RINGS);
	}
	EXPECT_EQ(ARRAY_SIZE(sources) * SMALL,
		  side_info(&a).sent[SHIM_PROTOCOL_DIRECT]);
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++)
		ASSERT_EQ(0, shim_mem_free(a.ctx, sources[i]));
	pair_close(&a, &b);
}

static void limit_memlock(size_t bytes)
{
	const struct rlimit limit = { bytes, bytes };

	MUST(!setrlimit(RLIMIT_MEMLOCK, &limit));
	if (!geteuid())
		test_become(NOBODY);
}

#define LARGE (64 * MIB)

/* One mark in each KiB, since an emulated guest is slow to fill it all. */
static bool mark_or_check(uint32_t *words, bool mark)
{
	bool same = true;

	for (size_t i = 0; i < LARGE / sizeof(*words); i += 256) {
		if (mark)
			words[i] = i + 1;
		same &= words[i] == i + 1;
	}
	return same;
}

static void send_large(int sock, void *limit)
{
	void *buf = map_anonymous(NULL, LARGE);
	struct side side;

	limit_memlock(*(size_t *)limit);
	mark_or_check(buf, true);
	side_meet(&side, sock);
	MUST(!shim_send(side.ep, side.peer, buf, LARGE, NULL));
	MUST(!side_next(&side).error);
}

/* Returns the bytes that came by RDMA. */
static uint64_t move_large_within(size_t limit)
{
	struct test_child sender = test_child_start(send_large, &limit);
	void *buf = map_anonymous(NULL, LARGE);
	struct side side;

	limit_memlock(limit);
	side_meet(&side, sender.sock);
	MUST(!shim_recv(side.ep, SHIM_PEER_ANY, buf, LARGE, NULL));
	MUST(side_next(&side).len == LARGE && mark_or_check(buf, false));
	MUST(!test_child_wait(&sender));
	return side_info(&side).received[SHIM_PROTOCOL_DIRECT];
}

TEST(a_memlock_limit_of_8_mib_allows_rdma_in_pieces)
{
	EXPECT_EQ(LARGE, move_large_within(8 * MIB));
}

TEST(a_memlock_limit_of_64_kib_allows_frames)
{
	if (!getenv("TEST_SOFT_ROCE"))
		SKIP(return, "a NIC locks memory for its queues too");
	EXPECT_EQ(0, move_large_within(64 * KIB));
}

TEST(a_memlock_limit_that_is_too_low_is_named)
{
	struct side a, b;

	if (!getenv("TEST_SOFT_ROCE"))
		SKIP(return, "a NIC locks memory for its queues too");
	/* Room for one end of a link, and here is the other too. */
	limit_memlock(64 * KIB);
	pair_open(&a, &b);
	ASSERT_EQ(0, shim_send(a.ep, a.peer, "", 1, NULL));
	EXPECT_EQ(ENOMEM, side_next(&a).error);
	EXPECT_NE(NULL,
		  strstr(side_info(&a).reason,
			 "memlock limit is 64 KiB, but 104 KiB are needed"));
	pair_close(&a, &b);

	limit_memlock(32 * KIB);
	EXPECT_EQ(-ENETUNREACH, side_try_open(&a, NULL));
	EXPECT_NE(NULL,
		  strstr(shim_last_error(),
			 "memlock limit is 32 KiB, but 52 KiB are needed"));
}

TEST(a_dmabuf_that_the_nic_cannot_register_is_copied)
{
	struct side a, b;
	void *source, *sink;
	int before;

	if (!getenv("TEST_SOFT_ROCE"))
		SKIP(return, "this NIC may register dma-bufs");
	before = test_dmabuf_count();
	pair_open(&a, &b);
	source = side_alloc(&a, SHIM_MEM_DMABUF, MIB);
	sink = side_alloc(&b, SHIM_MEM_DMABUF, MIB);
	must_move(&a, source, map_anonymous(NULL, MIB), MIB);
	must_move(&a, source, sink, MIB);
	EXPECT_EQ(2 * MIB, side_info(&b).received[SHIM_PROTOCOL_PIPELINE]);
	EXPECT_STREQ("direct: the NIC cannot register dma-bufs",
		     side_info(&b).reason);
	EXPECT_EQ(0, shim_mem_free(a.ctx, source) | shim_mem_free(b.ctx, sink));
	pair_close(&a, &b);
	EXPECT_EQ(before, test_dmabuf_await_count(before));
}

/* The buffers start at an odd place in their allocations. */
#define DEVICE_LEN (5 * MIB + 1)
#define SKEW 4099

/* clang-format off */
FIXTURE(device) {
	struct fake_gpu *gpu;
	struct side a, b;
	char *source, *sink;
	int descriptors;
};

FIXTURE_VARIANT(device) {
	enum shim_mem_kind kind;
};

FIXTURE_VARIANT_ADD(device, cuda) { SHIM_MEM_CUDA };
FIXTURE_VARIANT_ADD(device, ze) { SHIM_MEM_ZE };
FIXTURE_VARIANT_ADD(device, rocr) { SHIM_MEM_ROCR };
/* clang-format on */

FIXTURE_SETUP(device)
{
	self->gpu = fake_gpu_load(variant->kind);
	ASSERT_NE(NULL, self->gpu);
	self->descriptors = test_fd_count(0);
	pair_open(&self->a, &self->b);
	self->source = side_alloc(&self->a, variant->kind, DEVICE_LEN + SKEW);
	self->sink = side_alloc(&self->b, variant->kind, DEVICE_LEN + SKEW);
}

/* A context refuses to close while a get has had no put. */
FIXTURE_TEARDOWN(device)
{
	EXPECT_EQ(0, side_chunks_out(&self->a) + side_chunks_out(&self->b));
	EXPECT_EQ(0, shim_mem_free(self->a.ctx, self->source));
	EXPECT_EQ(0, shim_mem_free(self->b.ctx, self->sink));
	pair_close(&self->a, &self->b);
	EXPECT_EQ(0, (long)self->gpu->objects);
	EXPECT_EQ(self->descriptors, test_fd_count(0));
}

TEST_F(device, is_staged_through_chunks_that_stay_registered)
{
	if (!getenv("TEST_SOFT_ROCE"))
		SKIP(return, "this NIC may register dma-bufs");
	must_move(&self->a, self->source + SKEW, self->sink + 1, DEVICE_LEN);
	EXPECT_EQ(21, spy.writes);
	EXPECT_EQ(21, spy.binds);
	EXPECT_EQ(DEVICE_LEN,
		  side_info(&self->b).received[SHIM_PROTOCOL_PIPELINE]);

	must_move(&self->a, self->source, self->sink, MIB);
	EXPECT_LE(side_chunks(&self->a), 4);
	EXPECT_LE(side_chunks(&self->b), 4);
	EXPECT_EQ(RINGS + side_chunks(&self->a) + side_chunks(&self->b),
		  spy.registrations);
	EXPECT_EQ(spy.registrations, spy.regions);
}

TEST_F(device, is_reached_in_place_by_its_dmabuf)
{
	spy.emulate_dmabuf = true;
	must_move(&self->a, self->source + SKEW, self->sink + 1, DEVICE_LEN);
	EXPECT_EQ(DEVICE_LEN, side_info(&self->a).sent[SHIM_PROTOCOL_DIRECT]);
	EXPECT_EQ(DEVICE_LEN,
		  side_info(&self->b).received[SHIM_PROTOCOL_DIRECT]);
	EXPECT_EQ(0, side_chunks(&self->a) + side_chunks(&self->b));
	/* Two blocks at each end. Only the source's are kept. */
	EXPECT_EQ(4, spy.dmabuf_registrations);
	EXPECT_EQ(RINGS + 2, spy.regions);

	/* The driver gives the same address out again, for other pages. */
	ASSERT_EQ(0, shim_mem_free(self->a.ctx, self->source));
	self->source = side_alloc(&self->a, variant->kind, DEVICE_LEN + SKEW);
	must_move(&self->a, self->source, self->sink, SMALL);
	must_move(&self->a, self->source, self->sink, SMALL);
	EXPECT_EQ(4 + 1 + 2, spy.dmabuf_registrations);
	TURN_UNTIL(&self->a, spy.regions <= RINGS + 1);
}

TEST_HARNESS_MAIN
