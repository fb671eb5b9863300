// SPDX-License-Identifier: GPL-2.0
/* Reads and writes on shm that need nothing from the region's owner. */
#include <kselftest_harness.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "path/path.h"
#include "rig.h"

#define BLOCK 4096
#define BLOCKS 64
#define LEN (BLOCK * BLOCKS)
#define KEY 0x5eed
#define DIRECT_TEST(name) TEST_F_TIMEOUT(direct, name, 300)
#define NEEDS_GRANT()                                                \
	do {                                                         \
		if (variant->mapped)                                 \
			SKIP(return, "a mapping is for reads only"); \
	} while (0)

FIXTURE(direct)
{
	struct rig *rig;
	/* a reaches into the memory of b. */
	struct node *a;
	struct node *b;
	shim_peer_t to_b;
	bool mapped;
	uint8_t *local;
};

FIXTURE_VARIANT(direct)
{
	bool mapped;
};

FIXTURE_VARIANT_ADD(direct, mapping){ true };
FIXTURE_VARIANT_ADD(direct, grant){ false };

FIXTURE_SETUP(direct)
{
	static uint8_t local[LEN];
	static struct rig rig;

	if (!variant->mapped && access("/dev/hmem_shim", R_OK | W_OK))
		SKIP(return, "needs the module");
	rig.paths = SHIM_PATH_SHM;
	self->rig = &rig;
	self->a = rig_add(&rig, OPTS());
	self->b = rig_add(&rig, OPTS());
	self->to_b = rig_id(&rig, self->a, self->b);
	self->mapped = variant->mapped;
	self->local = local;
}

FIXTURE_TEARDOWN(direct)
{
	if (__test_passed(_metadata) && _metadata->exit_code != KSFT_SKIP)
		rig_close(self->rig);
}

struct window {
	struct node *node;
	bool mapped;
	size_t len;
	uint8_t *bytes;
	struct shim_region *region;
	uint64_t key;
};

static void window_open(struct window *window, struct shim_region_opts opts)
{
	opts.struct_size = sizeof(opts);
	opts.flags = opts.key ? SHIM_REGION_FIXED_KEY : 0;
	MUST(!shim_region_open(window->node->ep, window->bytes, window->len,
			       &opts, &window->region));
	window->key = shim_region_key(window->region);
}

/* Its memory holds the pattern of @seed, unless that is 0. */
static struct window window_new(struct node *node, bool mapped, size_t len,
				uint32_t seed, struct shim_region_opts opts)
{
	const struct shim_mem_opts visible = {
		.struct_size = sizeof(visible),
		.flags = SHIM_MEM_PEER_VISIBLE,
		.kind = SHIM_MEM_HOST,
	};
	struct window window = { .node = node, .mapped = mapped, .len = len };

	if (mapped)
		MUST(!shim_mem_alloc(node->ctx, len, &visible,
				     (void **)&window.bytes));
	else
		window.bytes = mmap(NULL, len, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
				    -1, 0);
	MUST(window.bytes != MAP_FAILED);
	if (seed)
		pattern_fill(window.bytes, len, seed);
	window_open(&window, opts);
	return window;
}

#define WINDOW(self, seed, ...)                          \
	window_new((self)->b, (self)->mapped, LEN, seed, \
		   (struct shim_region_opts){ __VA_ARGS__ })

static void window_close(struct window *window)
{
	MUST(!shim_region_close(window->region));
	window->region = NULL;
}

static void window_free(struct window *window)
{
	window_close(window);
	MUST(!(window->mapped ?
		       shim_mem_free(window->node->ctx, window->bytes) :
		       munmap(window->bytes, window->len)));
}

static void post(FIXTURE_DATA(direct) * self, bool write, uint64_t key,
		 uint64_t offset, size_t len)
{
	MUST(!(write ? shim_write :
		       shim_read)(self->a->ep,
				  MSG(self->local, len, .peer = self->to_b,
				      .user_data = self),
				  key, offset));
}

static int await(FIXTURE_DATA(direct) * self)
{
	return rig_await(self->rig, self->a, self).error;
}

static int access_range(FIXTURE_DATA(direct) * self, bool write, uint64_t key,
			uint64_t offset, size_t len)
{
	post(self, write, key, offset, len);
	return await(self);
}

static bool reads_as(FIXTURE_DATA(direct) * self, uint64_t key, uint32_t seed)
{
	memset(self->local, 0, LEN);
	return !access_range(self, false, key, 0, LEN) &&
	       pattern_holds(self->local, LEN, seed);
}

static struct shim_completion run_list(FIXTURE_DATA(direct) * self, bool write,
				       const struct shim_rma_segment *segments,
				       size_t count)
{
	const struct shim_msg msg = { sizeof(msg), .peer = self->to_b,
				      .user_data = self };

	MUST(!(write ? shim_write_list : shim_read_list)(self->a->ep, &msg,
							 segments, count));
	return rig_await(self->rig, self->a, self);
}

/* Takes every block once, out of order, from the two keys in turn. */
static void shuffle(struct shim_rma_segment *segments, uint8_t *local,
		    uint64_t even, uint64_t odd)
{
	for (size_t i = 0; i < BLOCKS; i++) {
		const size_t offset = i * 37 % BLOCKS * BLOCK;

		segments[i] = (struct shim_rma_segment){ local + offset,
							 i % 2 ? odd : even,
							 offset, BLOCK };
	}
}

static uint64_t read_directly(FIXTURE_DATA(direct) * self)
{
	return node_peer(self->a, self->to_b).received[SHIM_PROTOCOL_DIRECT];
}

static bool reason_has(FIXTURE_DATA(direct) * self, const char *text)
{
	return strstr(node_peer(self->a, self->to_b).reason, text);
}

/* Makes progress until it is told to do something. */
static void run_owner(int sock, void *arg)
{
	FIXTURE_DATA(direct) *self = arg;
	struct pollfd told = { .fd = sock, .events = POLLIN };
	struct window windows[2];

	child_join(self->rig, sock);
	for (int i = 0; i < 2; i++)
		windows[i] =
			window_new(self->rig->nodes, self->mapped, LEN, 7,
				   (struct shim_region_opts){ .key = KEY + i });
	test_notify(sock);
	while (!poll(&told, 1, 1))
		node_step(self->rig->nodes);
	MUST(pattern_holds(windows[0].bytes, LEN, 8));
}

static struct test_child start_owner(FIXTURE_DATA(direct) * self)
{
	struct test_child child = test_child_start(run_owner, self);

	self->to_b = rig_adopt(self->a, &child);
	MUST(test_await(child.sock));
	MUST(!access_range(self, false, KEY, 0, 0));
	MUST(!access_range(self, false, KEY + 1, 0, 1));
	test_child_stop(&child);
	return child;
}

DIRECT_TEST(a_stopped_owner_is_read_and_a_dead_one_is_not)
{
	static const char *const routes[] = { "socket", "pidfd,socket" };
	struct shim_rma_segment segments[BLOCKS];

	for (size_t i = 0; i < (self->mapped ? ARRAY_SIZE(routes) : 1); i++) {
		struct test_child child;

		if (self->mapped)
			setenv("SHIM_ROUTE", routes[i], 1);
		child = start_owner(self);
		EXPECT_TRUE(reads_as(self, KEY, 7));
		memset(self->local, 0, LEN);
		shuffle(segments, self->local, KEY, KEY + 1);
		EXPECT_EQ(0, run_list(self, false, segments, BLOCKS).error);
		EXPECT_TRUE(pattern_holds(self->local, LEN, 7));
		EXPECT_EQ(2 * LEN + 1, read_directly(self));

		/* This read starts before any progress could notice. */
		test_child_kill(&child);
		EXPECT_EQ(ECONNRESET, access_range(self, false, KEY, 0, 1));
	}
}

DIRECT_TEST(a_stopped_owner_is_written)
{
	struct shim_rma_segment segments[BLOCKS];
	struct test_child child;

	NEEDS_GRANT();
	child = start_owner(self);
	pattern_fill(self->local, LEN, 8);
	shuffle(segments, self->local, KEY, KEY);
	EXPECT_EQ(0, run_list(self, true, segments, BLOCKS).error);
	EXPECT_EQ(LEN,
		  node_peer(self->a, self->to_b).sent[SHIM_PROTOCOL_DIRECT]);
	test_child_resume(&child);
	test_notify(child.sock);
	EXPECT_EQ(0, test_child_wait(&child));
}

/* Reads, and with a grant writes back, until the key fails. */
static void run_peer(int sock, void *arg)
{
	FIXTURE_DATA(direct) *self = arg;
	int err = 0;

	self->to_b = child_join(self->rig, sock);
	self->a = self->rig->nodes;
	MUST(reads_as(self, KEY, 7));
	test_notify(sock);
	while (!err) {
		err = access_range(self, false, KEY, 0, LEN);
		MUST(err || pattern_holds(self->local, LEN, 7));
		if (!err && !self->mapped)
			err = access_range(self, true, KEY, 0, LEN);
	}
	MUST(err == ENOKEY);
}

DIRECT_TEST(close_cuts_off_a_peer_that_is_stopped_anywhere)
{
	for (int round = 0; round < (rig_emulated() ? 3 : 20); round++) {
		struct window window = WINDOW(self, 7, .key = KEY);
		struct test_child child = test_child_start(run_peer, self);
		struct pollfd ready = { .fd = child.sock, .events = POLLIN };

		rig_adopt(self->b, &child);
		RIG_STEP_UNTIL(self->rig, poll(&ready, 1, 0));
		usleep(round * 137);
		test_child_stop(&child);
		window_close(&window);
		memset(window.bytes, 0xee, LEN);
		test_child_resume(&child);
		/* The owner makes no progress meanwhile. */
		EXPECT_EQ(0, test_child_wait(&child));
		EXPECT_TRUE(all_bytes_are(window.bytes, LEN, 0xee));
		window_free(&window);
	}
}

DIRECT_TEST(a_key_that_is_reused_leads_to_the_new_memory)
{
	struct window window = WINDOW(self, 1);
	const uint64_t key = window.key;

	for (uint32_t seed = 1; seed < 4; seed++) {
		ASSERT_TRUE(reads_as(self, key, seed));
		window_free(&window);
		/* The initiator may or may not have heard of the close. */
		if (seed == 2)
			EXPECT_EQ(ENOKEY, access_range(self, false, key, 0, 1));
		window = WINDOW(self, seed + 1, .key = key);
	}
	window_free(&window);

	EXPECT_EQ(ENOKEY, access_range(self, false, KEY, 0, 1));
	window = WINDOW(self, 5, .key = KEY);
	EXPECT_TRUE(reads_as(self, KEY, 5));
	EXPECT_EQ(4 * LEN, read_directly(self));
	window_free(&window);
}

DIRECT_TEST(a_closed_key_may_uncover_a_region_of_the_context)
{
	const struct shim_region_opts opts = { sizeof(opts),
					       SHIM_REGION_FIXED_KEY,
					       .key = KEY };
	struct window own = WINDOW(self, 1, .key = KEY),
		      under = WINDOW(self, 2);

	window_close(&under);
	ASSERT_EQ(0, shim_context_region_open(self->b->ctx, under.bytes, LEN,
					      &opts, &under.region));
	EXPECT_TRUE(reads_as(self, KEY, 1));
	window_free(&own);
	EXPECT_TRUE(reads_as(self, KEY, 2));
	self->b->paused = true;
	EXPECT_TRUE(reads_as(self, KEY, 2));
	window_free(&under);
	EXPECT_EQ(ENOKEY, access_range(self, false, KEY, 0, 1));
}

DIRECT_TEST(a_bad_segment_is_named_without_the_owner)
{
	struct window good = WINDOW(self, 1);
	struct window other = WINDOW(self, 1, .access = SHIM_ACCESS_READ);
	struct shim_rma_segment segments[BLOCKS];
	struct shim_completion done;

	shuffle(segments, self->local, good.key, other.key);
	ASSERT_EQ(0, run_list(self, false, segments, BLOCKS).error);
	self->b->paused = true;
	memset(self->local, 0, LEN);

	done = run_list(self, true, segments, BLOCKS);
	EXPECT_EQ(EACCES, done.error);
	EXPECT_EQ(1, done.tag);
	segments[41].offset = LEN - BLOCK + 1;
	done = run_list(self, false, segments, BLOCKS);
	EXPECT_EQ(ERANGE, done.error);
	EXPECT_EQ(41, done.tag);
	EXPECT_TRUE(reason_has(self, "segment 41"));
	window_close(&other);
	done = run_list(self, false, segments, BLOCKS);
	EXPECT_EQ(ENOKEY, done.error);
	EXPECT_EQ(1, done.tag);

	EXPECT_TRUE(all_bytes_are(self->local, LEN, 0));
	EXPECT_TRUE(pattern_holds(good.bytes, LEN, 1));
	window_free(&good);
	window_free(&other);
}

DIRECT_TEST(a_write_only_region_gives_nothing_to_read)
{
	struct window window = WINDOW(self, 1, .access = SHIM_ACCESS_WRITE);
	const int mappings = (rig_connect(self->rig, self->a, self->b),
			      test_mapping_count("memfd:"));

	EXPECT_EQ(EACCES, access_range(self, false, window.key, 0, LEN));
	if (self->mapped)
		EXPECT_EQ(mappings, test_mapping_count("memfd:"));
	self->b->paused = !self->mapped;
	pattern_fill(self->local, LEN, 2);
	EXPECT_EQ(0, access_range(self, true, window.key, 0, LEN));
	EXPECT_TRUE(pattern_holds(window.bytes, LEN, 2));
	window_free(&window);
}

DIRECT_TEST(reads_pass_a_full_ring_and_are_counted_before_a_message)
{
	const int reads = rig_emulated() ? 1000 : 1000000, sends = 300;
	struct window window = WINDOW(self, 1);
	const struct shim_msg *quiet = MSG(self->local, 8, .peer = self->to_b,
					   .flags = SHIM_MSG_QUIET);
	struct rusage before, after;

	ASSERT_TRUE(reads_as(self, window.key, 1));
	rig_settle(self->rig);
	self->b->paused = true;
	for (int i = 0; i < sends; i++)
		ASSERT_EQ(0, shim_sendmsg(self->a->ep, quiet));
	getrusage(RUSAGE_SELF, &before);
	for (int i = 0; i < reads; i++)
		MUST(!shim_read(self->a->ep, quiet, window.key, 0));
	getrusage(RUSAGE_SELF, &after);
	EXPECT_EQ(reads + 1, node_counter(self->a, SHIM_OP_READ, false));
	/* AddressSanitizer holds freed memory back. */
#ifndef __SANITIZE_ADDRESS__
	EXPECT_LT(after.ru_maxrss - before.ru_maxrss, 8 * 1024);
#endif

	ASSERT_EQ(0, shim_tsend(self->a->ep, self->to_b, NULL, 0, 1, self));
	ASSERT_EQ(0,
		  shim_trecv(self->b->ep, SHIM_PEER_ANY, NULL, 0, 1, 0, self));
	self->b->paused = false;
	for (int i = 0; i < sends; i++)
		ASSERT_EQ(0, shim_recvmsg(self->b->ep,
					  MSG(self->local, 8,
					      .flags = SHIM_MSG_QUIET)));
	EXPECT_EQ(0, rig_await(self->rig, self->b, self).error);
	EXPECT_EQ(reads + 1, node_counter(self->b, SHIM_OP_REMOTE_READ, false));
	EXPECT_EQ(0, await(self));
	window_free(&window);
}

DIRECT_TEST(a_cancelled_update_is_overtaken_by_no_key)
{
	struct window window = WINDOW(self, 0), alias = window;
	struct window apart = WINDOW(self, 1);
	const uint64_t one = 1;
	const struct shim_atomic_args add = {
		sizeof(add), SHIM_ATOMIC_SUM, SHIM_TYPE_UINT64, 1, &one, NULL
	};

	window_open(&alias, (struct shim_region_opts){});
	ASSERT_EQ(0, access_range(self, false, window.key, 0, 8));
	ASSERT_EQ(0, access_range(self, false, alias.key, 0, 8));
	ASSERT_TRUE(reads_as(self, apart.key, 1));
	self->b->paused = true;
	ASSERT_EQ(0, shim_atomic(self->a->ep,
				 MSG(NULL, 0, .peer = self->to_b,
				     .user_data = self),
				 window.key, 0, &add));
	ASSERT_EQ(0, shim_cancel(self->a->ep, self));
	ASSERT_EQ(EINPROGRESS, await(self));

	EXPECT_TRUE(reads_as(self, apart.key, 1));
	post(self, false, alias.key, 0, 8);
	rig_settle(self->rig);
	EXPECT_EQ(0, self->a->done_count);
	self->b->paused = false;
	EXPECT_EQ(0, await(self));
	EXPECT_EQ(0, memcmp(self->local, &one, 8));
	window_close(&alias);
	window_free(&window);
	window_free(&apart);
}

DIRECT_TEST(a_long_copy_stops_at_a_cancel_or_a_close)
{
	const size_t count = 4096;
	struct shim_rma_segment *segments = calloc(count, sizeof(*segments));
	const struct shim_msg msg = { sizeof(msg), .peer = self->to_b,
				      .user_data = self };
	struct window window = WINDOW(self, 1);

	ASSERT_TRUE(reads_as(self, window.key, 1));
	self->b->paused = true;
	for (size_t i = 0; i < count; i++)
		segments[i] = (struct shim_rma_segment){ self->local,
							 window.key, 0, LEN };
	for (int close = 0; close < 2; close++) {
		const bool write = !self->mapped;

		ASSERT_EQ(0, (write ? shim_write_list :
				      shim_read_list)(self->a->ep, &msg,
						      segments, count));
		for (int i = 0; i < 3; i++)
			node_step(self->a);
		if (close)
			window_close(&window);
		else
			ASSERT_EQ(0, shim_cancel(self->a->ep, self));
		EXPECT_EQ(close ? ENOKEY :
			  write ? EINPROGRESS :
				  ECANCELED,
			  await(self));
	}
	EXPECT_LT(read_directly(self), count * LEN / 8);
	window_free(&window);
	free(segments);
}

DIRECT_TEST(a_list_goes_wholly_through_the_owner_if_one_region_needs_it)
{
	struct window good = WINDOW(self, 1);
	/* Pinning it would take more than the machine has. */
	struct window sparse = window_new(self->b, false, (size_t)64 << 30, 0,
					  (struct shim_region_opts){});
	struct shim_rma_segment segments[BLOCKS];

	pattern_fill(sparse.bytes, LEN, 1);
	shuffle(segments, self->local, good.key, sparse.key);
	EXPECT_EQ(0, run_list(self, false, segments, BLOCKS).error);
	EXPECT_TRUE(pattern_holds(self->local, LEN, 1));
	EXPECT_EQ(0, read_directly(self));
	EXPECT_TRUE(reason_has(self, "not peer-visible"));
	EXPECT_TRUE(self->mapped || reason_has(self, "untouched"));
	window_free(&good);
	window_free(&sparse);
}

DIRECT_TEST(a_removed_peer_reaches_nothing)
{
	struct window window = WINDOW(self, 1);

	ASSERT_TRUE(reads_as(self, window.key, 1));
	ASSERT_EQ(0, shim_peer_remove(self->b->ep,
				      rig_id(self->rig, self->b, self->a)));
	EXPECT_EQ(ECONNRESET, access_range(self, false, window.key, 0, 1));
	window_free(&window);
}

DIRECT_TEST(more_regions_than_the_cache_holds)
{
	const size_t count = LINK_REGIONS + 10;
	struct shim_rma_segment *segments = calloc(count, sizeof(*segments));
	struct shim_region **regions = calloc(count, sizeof(void *));
	struct window window = WINDOW(self, 1);

	if (rig_emulated())
		SKIP(return, "too slow for a guest");
	for (size_t i = 0; i < count; i++) {
		ASSERT_EQ(0, shim_region_open(self->b->ep, window.bytes + i, 1,
					      NULL, &regions[i]));
		segments[i] = (struct shim_rma_segment){
			self->local + i, shim_region_key(regions[i]), 0, 1
		};
	}
	EXPECT_EQ(0, run_list(self, false, segments, count).error);
	EXPECT_TRUE(reason_has(self, "limit"));
	EXPECT_EQ(0, run_list(self, false, segments + 10, count - 10).error);
	EXPECT_EQ(count - 10, read_directly(self));
	EXPECT_TRUE(pattern_holds(self->local, count, 1));
	for (size_t i = 0; i < count; i++)
		shim_region_close(regions[i]);
	window_free(&window);
	free(segments);
	free(regions);
}

DIRECT_TEST(replaced_pages_are_neither_read_nor_written)
{
	struct window window;

	NEEDS_GRANT();
	window = WINDOW(self, 1);
	ASSERT_TRUE(reads_as(self, window.key, 1));
	ASSERT_EQ(0, madvise(window.bytes + BLOCK, BLOCK, MADV_DONTNEED));
	pattern_fill(window.bytes, LEN, 2);
	EXPECT_TRUE(reads_as(self, window.key, 2));

	ASSERT_EQ(window.bytes,
		  mmap(window.bytes, LEN, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
	EXPECT_EQ(0, access_range(self, true, window.key, 0, LEN));
	EXPECT_TRUE(pattern_holds(window.bytes, LEN, 2));
	self->b->paused = true;
	EXPECT_TRUE(reads_as(self, window.key, 2));
	window_free(&window);
}

DIRECT_TEST(the_memlock_limit_costs_only_speed)
{
	const struct rlimit limit = { LEN, LEN };
	struct window first, second;
	struct shim_export *exp;

	NEEDS_GRANT();
	first = WINDOW(self, 1);
	second = WINDOW(self, 2);
	/* Both ends open the module while they may. */
	ASSERT_TRUE(reads_as(self, first.key, 1));
	window_close(&first);
	window_open(&first, (struct shim_region_opts){});
	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &limit));
	test_become(61001);

	EXPECT_TRUE(reads_as(self, first.key, 1));
	EXPECT_TRUE(reads_as(self, second.key, 2));
	EXPECT_EQ(2 * LEN, read_directly(self));
	EXPECT_TRUE(reason_has(self, "RLIMIT_MEMLOCK"));

	/* An export has no other way, so the region's pin makes room for it. */
	ASSERT_EQ(0,
		  shim_export_mem(self->b->ctx, second.bytes, LEN, NULL, &exp));
	EXPECT_TRUE(reads_as(self, first.key, 1));
	EXPECT_EQ(2 * LEN, read_directly(self));
	shim_export_release(exp);
	window_free(&first);
	window_free(&second);
}

TEST_HARNESS_MAIN
