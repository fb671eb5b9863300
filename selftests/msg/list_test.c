// SPDX-License-Identifier: GPL-2.0
/* Lists of reads and writes. */
#include "fixture.h"

#define CANARY 0xc5
#define REGIONS 5

typedef int list_fn(struct shim_endpoint *ep, const struct shim_msg *msg,
		    const struct shim_rma_segment *segments, size_t count);

#define LIST(...)                                                    \
	(&(struct shim_msg){ .struct_size = sizeof(struct shim_msg), \
			     __VA_ARGS__ })

/* Blocks at node b, in several regions, and a shuffled list of all of them. */
struct cache {
	size_t count;
	size_t block;
	uint8_t *local;
	uint8_t *remote;
	struct shim_region *regions[REGIONS];
	struct shim_rma_segment *segments;
	/* Which remote block each segment names. */
	size_t *order;
};

static struct cache cache_open(struct node *owner, size_t per_region,
			       size_t block)
{
	const size_t count = per_region * REGIONS;
	struct cache cache = {
		.count = count,
		.block = block,
		.local = calloc(count, block),
		.remote = calloc(count, block),
		.segments = calloc(count, sizeof(*cache.segments)),
		.order = calloc(count, sizeof(*cache.order)),
	};

	for (size_t i = 0; i < REGIONS; i++) {
		const struct shim_region_opts opts = {
			.struct_size = sizeof(opts),
			.user_data = cache.remote + i * per_region * block,
		};

		MUST(!shim_region_open(owner->ep, opts.user_data,
				       per_region * block, &opts,
				       &cache.regions[i]));
	}
	for (size_t i = 0; i < count; i++) {
		const size_t other = random() % (i + 1);

		cache.order[i] = cache.order[other];
		cache.order[other] = i;
	}
	for (size_t i = 0; i < count; i++)
		cache.segments[i] = (struct shim_rma_segment){
			/* Backwards, so that no two are joined. */
			.buf = cache.local + (count - 1 - i) * block,
			.key = shim_region_key(
				cache.regions[cache.order[i] / per_region]),
			.offset = cache.order[i] % per_region * block,
			.len = block,
		};
	return cache;
}

static void cache_close(struct cache *cache)
{
	for (size_t i = 0; i < REGIONS; i++)
		MUST(!shim_region_close(cache->regions[i]));
	free(cache->local);
	free(cache->remote);
	free(cache->segments);
	free(cache->order);
}

static bool cache_agrees(const struct cache *cache)
{
	for (size_t i = 0; i < cache->count; i++)
		if (memcmp(cache->segments[i].buf,
			   cache->remote + cache->order[i] * cache->block,
			   cache->block))
			return false;
	return true;
}

static struct shim_completion run(FIXTURE_DATA(pair) * self, list_fn *start,
				  const struct shim_rma_segment *segments,
				  size_t count, uint32_t flags)
{
	struct shim_completion done;

	MUST(!start(self->a->ep,
		    LIST(.peer = self->to_b, .flags = flags, .data = 7,
			 .user_data = self),
		    segments, count));
	done = rig_await(self->rig, self->a, self);
	MUST(done.op ==
	     (start == shim_read_list ? SHIM_OP_READ : SHIM_OP_WRITE));
	return done;
}

static void write_and_read(FIXTURE_DATA(pair) * self, size_t per_region,
			   size_t block)
{
	struct cache cache = cache_open(self->b, per_region, block);
	const size_t size = cache.count * block;
	struct shim_completion done;

	pattern_fill(cache.local, size, 1);
	done = run(self, shim_write_list, cache.segments, cache.count, 0);
	MUST(!done.error && done.len == size && cache_agrees(&cache));
	MUST(pattern_holds(cache.local, size, 1));

	pattern_fill(cache.remote, size, 2);
	done = run(self, shim_read_list, cache.segments, cache.count, 0);
	MUST(!done.error && done.len == size && cache_agrees(&cache));
	MUST(pattern_holds(cache.remote, size, 2));
	cache_close(&cache);
}

PAIR_TEST(shuffled_blocks_of_any_size_arrive)
{
	write_and_read(self, 1, 1);
	write_and_read(self, rig_emulated() ? 100 : 3000, 24);
	write_and_read(self, rig_emulated() ? 10 : 300, 8 * KIB);
	write_and_read(self, rig_emulated() ? 2 : 20, 70001);
	rig_settle(self->rig);
	EXPECT_EQ(4, node_counter(self->a, SHIM_OP_READ, false));
	EXPECT_EQ(4, node_counter(self->b, SHIM_OP_REMOTE_READ, false));
	EXPECT_EQ(4, node_counter(self->b, SHIM_OP_REMOTE_WRITE, false));
}

PAIR_TEST(the_longest_lists_queue_behind_each_other)
{
	struct cache cache;

	if (rig_emulated())
		SKIP(return, "a million segments take too long in a guest");
	cache = cache_open(self->b, SHIM_LIST_MAX / REGIONS + 1, 2);
	pattern_fill(cache.remote, cache.count * 2, 3);
	EXPECT_EQ(-EMSGSIZE,
		  shim_read_list(self->a->ep, LIST(.peer = self->to_b),
				 cache.segments, SHIM_LIST_MAX + 1));
	cache.count = SHIM_LIST_MAX;
	for (int i = 0; i < 3; i++)
		ASSERT_EQ(0,
			  shim_read_list(self->a->ep, LIST(.peer = self->to_b),
					 cache.segments, cache.count));
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(0, rig_await(self->rig, self->a, NULL).error);
	EXPECT_TRUE(cache_agrees(&cache));
	cache_close(&cache);
}

PAIR_TEST(neighbours_and_empty_segments_keep_their_places)
{
	uint8_t remote[64], local[64] = {};
	struct shim_region *region;
	uint64_t key;

	pattern_fill(remote, sizeof(remote), 4);
	ASSERT_EQ(0, shim_region_open(self->b->ep, remote, 64, NULL, &region));
	key = shim_region_key(region);
	EXPECT_EQ(40, run(self, shim_read_list,
			  (struct shim_rma_segment[]){
				  { NULL, key, 64, 0 },
				  { local, key, 0, 8 },
				  { local + 8, key, 8, 8 },
				  { local + 16, key, 3, 0 },
				  { local + 16, key, 40, 8 },
				  { local + 32, key, 48, 16 } },
			  6, 0)
			      .len);
	EXPECT_EQ(0, memcmp(local, remote, 16));
	EXPECT_EQ(0, memcmp(local + 16, remote + 40, 8));
	EXPECT_TRUE(all_bytes_are(local + 24, 8, 0));
	EXPECT_EQ(0, memcmp(local + 32, remote + 48, 16));
	EXPECT_TRUE(all_bytes_are(local + 48, 16, 0));
	EXPECT_EQ(0, shim_region_close(region));
}

PAIR_TEST(the_owner_is_notified_once_after_all_has_landed)
{
	struct cache cache = cache_open(self->b, 20, 8 * KIB);
	const size_t size = cache.count * cache.block;
	void *first = cache.remote + cache.order[0] / 20 * 20 * cache.block;

	for (int reads = 0; reads < 2; reads++) {
		list_fn *start = reads ? shim_read_list : shim_write_list;
		const int op = reads ? SHIM_OP_REMOTE_READ :
				       SHIM_OP_REMOTE_WRITE;
		struct shim_completion note;

		pattern_fill(reads ? cache.remote : cache.local, size,
			     5 + reads);
		ASSERT_EQ(0, start(self->a->ep,
				   LIST(.peer = self->to_b,
					.flags = SHIM_MSG_DATA, .data = 99),
				   cache.segments, cache.count));
		RIG_STEP_UNTIL(self->rig, self->b->done_count);
		EXPECT_TRUE(cache_agrees(&cache));
		ASSERT_TRUE(node_take(self->b, first, &note));
		EXPECT_EQ(op, note.op);
		EXPECT_EQ(99, note.data);
		EXPECT_EQ(size, note.len);
		EXPECT_EQ(self->to_a, note.peer);
		EXPECT_EQ(size, rig_await(self->rig, self->a, NULL).len);

		/* A list of nothing is only its notification. */
		EXPECT_EQ(0, run(self, start, NULL, 0, SHIM_MSG_DATA).error);
		note = rig_await(self->rig, self->b, NULL);
		EXPECT_EQ(op, note.op);
		EXPECT_EQ(7, note.data);
		rig_settle(self->rig);
		EXPECT_EQ(2, node_counter(self->b, op, false));
	}
	cache_close(&cache);
}

static void expect_refusal(FIXTURE_DATA(pair) * self, struct cache *cache,
			   size_t index, struct shim_rma_segment bad, int error)
{
	const struct shim_rma_segment good = cache->segments[index];
	struct shim_completion done;
	char name[32];

	snprintf(name, sizeof(name), "segment %zu: ", index);
	cache->segments[index] = bad;
	done = run(self, shim_write_list, cache->segments, cache->count,
		   SHIM_MSG_DATA);
	MUST(done.error == error && done.tag == index && !done.len);
	MUST(strstr(node_peer(self->a, self->to_b).reason, name));
	MUST(all_bytes_are(cache->remote, cache->count * cache->block, 0));
	cache->segments[index] = good;
}

PAIR_TEST(a_bad_segment_fails_the_list_and_is_named)
{
	struct cache cache = cache_open(self->b, 200, 16);
	const struct shim_region_opts opts = { .struct_size = sizeof(opts),
					       .access = SHIM_ACCESS_READ };
	const uint64_t key = cache.segments->key;
	uint8_t *buf = cache.local, other[16] = {};
	struct shim_region *readable;

	memset(buf, CANARY, cache.count * cache.block);
	ASSERT_EQ(0,
		  shim_region_open(self->b->ep, other, 16, &opts, &readable));
	expect_refusal(self, &cache, 0,
		       (struct shim_rma_segment){ buf, key ^ 1, 0, 16 },
		       ENOKEY);
	expect_refusal(self, &cache, 500,
		       (struct shim_rma_segment){ NULL, key ^ 1, 0, 0 },
		       ENOKEY);
	expect_refusal(self, &cache, 999,
		       (struct shim_rma_segment){ buf, key, 3185, 16 }, ERANGE);
	expect_refusal(self, &cache, 341,
		       (struct shim_rma_segment){ buf, key, UINT64_MAX - 7,
						  16 },
		       ERANGE);
	expect_refusal(self, &cache, 7,
		       (struct shim_rma_segment){
			       buf, shim_region_key(readable), 0, 16 },
		       EACCES);
	EXPECT_TRUE(all_bytes_are(other, 16, 0));

	EXPECT_EQ(-EINVAL,
		  shim_read_list(self->a->ep, MSG(buf, 1, .peer = self->to_b),
				 cache.segments, 1));
	EXPECT_EQ(-EINVAL, shim_read_list(self->a->ep, LIST(.peer = self->to_b),
					  NULL, 1));
	cache.segments[3].buf = NULL;
	EXPECT_EQ(-EINVAL, shim_read_list(self->a->ep, LIST(.peer = self->to_b),
					  cache.segments, cache.count));
	EXPECT_STREQ("segment 3: the buffer is NULL", shim_last_error());
	EXPECT_EQ(0, shim_region_close(readable));
	cache_close(&cache);
}

/* Starts the list, and gives each node that many turns. */
static void start_and_step(FIXTURE_DATA(pair) * self, list_fn *start,
			   struct cache *cache, int steps)
{
	MUST(!start(self->a->ep, LIST(.peer = self->to_b), cache->segments,
		    cache->count));
	while (steps--)
		rig_step(self->rig);
}

PAIR_TEST(a_cancelled_list_hands_its_buffers_back)
{
	struct cache cache = cache_open(self->b, rig_emulated() ? 100 : 500,
					8 * KIB);
	const size_t size = cache.count * cache.block;

	pattern_fill(cache.remote, size, 8);
	rig_connect(self->rig, self->a, self->b);
	for (int steps = 0; steps < 6; steps++) {
		int error;

		start_and_step(self, shim_read_list, &cache, steps);
		self->b->paused = true;
		shim_cancel(self->a->ep, NULL);
		error = rig_await_promptly(self->rig, self->a, NULL).error;
		EXPECT_TRUE(error == ECANCELED || (steps && !error));
		memset(cache.local, CANARY, size);
		self->b->paused = false;
		rig_settle(self->rig);
		EXPECT_TRUE(all_bytes_are(cache.local, size, CANARY));
	}
	EXPECT_EQ(0, run(self, shim_read_list, cache.segments, cache.count, 0)
			     .error);
	EXPECT_TRUE(cache_agrees(&cache));
	cache_close(&cache);
}

PAIR_TEST(closing_one_region_ends_the_list_and_its_writes)
{
	const size_t per_region = rig_emulated() ? 100 : 500;

	rig_connect(self->rig, self->a, self->b);
	for (int steps = 0; steps < 6; steps++) {
		struct cache cache = cache_open(self->b, per_region, 8 * KIB);
		const size_t size = per_region * cache.block;
		struct shim_completion done;

		memset(cache.local, 1, REGIONS * size);
		start_and_step(self, shim_write_list, &cache, steps);
		EXPECT_EQ(0, shim_region_close(cache.regions[2]));
		cache.regions[2] = NULL;
		memset(cache.remote + 2 * size, CANARY, size);

		done = rig_await(self->rig, self->a, NULL);
		EXPECT_TRUE(done.error == ENOKEY || (steps && !done.error));
		EXPECT_TRUE(!done.error ||
			    cache.order[done.tag] / per_region == 2);
		EXPECT_TRUE(
			all_bytes_are(cache.remote + 2 * size, size, CANARY));
		cache_close(&cache);
	}
}

TEST_HARNESS_MAIN
