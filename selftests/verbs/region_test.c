// SPDX-License-Identifier: GPL-2.0
/* Regions that the NIC serves. */
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "fake/fake.h"
#include "harness.h"

#define BLOCK KIB
#define BLOCKS 256
#define LEN (BLOCKS * BLOCK)
#define FIRST_OFFSET 5000
#define NOTICE 77
#define NOBODY 65534

enum {
	FIRST,
	SECOND,
	READ_ONLY,
	REGIONS
};

static int post_list(struct side *side, enum shim_op op,
		     struct shim_rma_segment *list, size_t count,
		     uint32_t flags)
{
	const struct shim_msg msg = { sizeof(msg), .peer = side->peer,
				      .flags = flags, .data = NOTICE,
				      .user_data = list };

	return (op == SHIM_OP_READ ?
			shim_read_list :
			shim_write_list)(side->ep, &msg, list, count);
}

static struct shim_completion run_list(struct side *side, enum shim_op op,
				       struct shim_rma_segment *list,
				       size_t count)
{
	MUST(!post_list(side, op, list, count, 0));
	return side_next(side);
}

static int post_one(struct side *side, enum shim_op op,
		    struct shim_rma_segment one)
{
	const struct iovec iov = { one.buf, one.len };
	const struct shim_msg msg = { sizeof(msg), .peer = side->peer,
				      .iov = &iov, .iov_count = 1,
				      .user_data = one.buf };

	return (op == SHIM_OP_READ ? shim_read : shim_write)(side->ep, &msg,
							     one.key,
							     one.offset);
}

static int run_one(struct side *side, enum shim_op op, void *buf, uint64_t key,
		   uint64_t offset, uint64_t len)
{
	MUST(!post_one(side, op,
		       (struct shim_rma_segment){ buf, key, offset, len }));
	return side_next(side).error;
}

/* Block for block, in an order that leaves no neighbours to join. */
static void shuffle(struct shim_rma_segment *list, char *buf,
		    const uint64_t *keys, unsigned int key_count,
		    uint64_t first_offset)
{
	for (size_t i = 0; i < BLOCKS; i++) {
		const size_t block = i * 37 % BLOCKS;

		list[i] = (struct shim_rma_segment){
			buf + block * BLOCK, keys[block % key_count],
			first_offset + block * BLOCK, BLOCK
		};
	}
}

/* clang-format off */
FIXTURE(stopped_owner) {
	struct test_child owner;
	struct side side;
	/* The regions' memory, which is mapped here too. */
	char (*memory)[LEN];
	uint64_t keys[REGIONS];
	struct shim_rma_segment list[BLOCKS];
};
/* clang-format on */

/* Reports its completions, and closes the regions that it is told to. */
static void own(int sock, void *memory)
{
	struct pollfd order = { .fd = sock, .events = POLLIN };
	struct shim_region *regions[REGIONS];
	struct shim_completion done;
	struct side side;
	int which;

	side_meet(&side, sock);
	for (int i = 0; i < REGIONS; i++) {
		const struct shim_region_opts opts = {
			sizeof(opts),
			.access = i == READ_ONLY ? SHIM_ACCESS_READ : 0,
			.first_offset = FIRST_OFFSET,
		};
		uint64_t key;

		MUST(!shim_region_open(side.ep, (char *)memory + i * LEN, LEN,
				       &opts, &regions[i]));
		key = shim_region_key(regions[i]);
		test_send(sock, &key, sizeof(key));
	}
	for (;;) {
		if (shim_wait(side.ep, &done, 1, 5) == 1)
			test_send(sock, &done, sizeof(done));
		if (!poll(&order, 1, 0))
			continue;
		MUST(test_recv(sock, &which, sizeof(which)));
		MUST(!shim_region_close(regions[which]));
		test_notify(sock);
	}
}

FIXTURE_SETUP(stopped_owner)
{
	char byte;

	self->memory = mmap(NULL, REGIONS * LEN, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	ASSERT_NE(MAP_FAILED, self->memory);
	self->owner = test_child_start(own, self->memory);
	side_meet(&self->side, self->owner.sock);
	ASSERT_TRUE(
		test_recv(self->owner.sock, self->keys, sizeof(self->keys)));
	for (int i = 0; i < REGIONS; i++)
		ASSERT_EQ(0, run_one(&self->side, SHIM_OP_READ, &byte,
				     self->keys[i], FIRST_OFFSET, 1));
	test_child_stop(&self->owner);
}

FIXTURE_TEARDOWN(stopped_owner)
{
	test_child_kill(&self->owner);
	EXPECT_EQ(0, side_chunks_out(&self->side));
	side_close(&self->side);
	EXPECT_EQ(0, spy.objects);
}

TEST_F(stopped_owner, is_read_and_written)
{
	struct side *side = &self->side;
	char *plain = map_anonymous(NULL, LEN),
	     *allocated = side_alloc(side, SHIM_MEM_HOST, LEN);
	struct shim_completion done;
	struct spy before;

	side_fill(side, plain, LEN, 1);
	shuffle(self->list, plain, self->keys, 2, FIRST_OFFSET);
	ASSERT_EQ(0, post_list(side, SHIM_OP_WRITE, self->list, BLOCKS,
			       SHIM_MSG_DATA));
	ASSERT_EQ(0, side_next(side).error);
	for (size_t at = 0; at < LEN; at += BLOCK)
		ASSERT_EQ(0, memcmp(plain + at,
				    self->memory[at / BLOCK % 2] + at, BLOCK));

	before = spy;
	shuffle(self->list, allocated, self->keys, 2, FIRST_OFFSET);
	ASSERT_EQ(0, run_list(side, SHIM_OP_READ, self->list, BLOCKS).error);
	EXPECT_TRUE(side_holds(side, allocated, LEN, 1));
	EXPECT_EQ(1, spy.registrations - before.registrations);
	EXPECT_EQ(BLOCKS, spy.reads - before.reads);
	EXPECT_EQ(4, spy.read_chains - before.read_chains);
	EXPECT_EQ(0, shim_mem_free(side->ctx, allocated));

	ASSERT_EQ(0, run_one(side, SHIM_OP_WRITE, plain, self->keys[FIRST],
			     FIRST_OFFSET, LEN));
	EXPECT_TRUE(side_holds(side, self->memory[FIRST], LEN, 1));
	side_fill(side, self->memory[READ_ONLY], LEN, 2);
	ASSERT_EQ(0, run_one(side, SHIM_OP_READ, plain, self->keys[READ_ONLY],
			     FIRST_OFFSET, LEN));
	EXPECT_TRUE(side_holds(side, plain, LEN, 2));
	EXPECT_EQ(2 * LEN, side_info(side).sent[SHIM_PROTOCOL_DIRECT]);
	EXPECT_EQ(2 * LEN + REGIONS,
		  side_info(side).received[SHIM_PROTOCOL_DIRECT]);

	test_child_resume(&self->owner);
	ASSERT_TRUE(test_recv(self->owner.sock, &done, sizeof(done)));
	EXPECT_EQ(SHIM_OP_REMOTE_WRITE, done.op);
	EXPECT_EQ(NOTICE, done.data);
}

TEST_F(stopped_owner, takes_many_operations_and_refuses_bad_ones)
{
	const long queue_pairs = spy.queue_pairs;
	struct side *side = &self->side;
	char *buf = map_anonymous(NULL, LEN);
	struct shim_completion done;

	side_fill(side, self->memory[FIRST], LEN, 1);
	shuffle(self->list, buf, self->keys, 1, FIRST_OFFSET);
	for (int i = 0; i < BLOCKS; i++)
		ASSERT_EQ(0, post_one(side, SHIM_OP_READ, self->list[i]));
	for (int i = 0; i < BLOCKS; i++)
		ASSERT_EQ(0, side_next(side).error);
	EXPECT_TRUE(side_holds(side, buf, LEN, 1));
	EXPECT_LE(side_chunks(side), 16);

	EXPECT_EQ(EACCES, run_one(side, SHIM_OP_WRITE, buf,
				  self->keys[READ_ONLY], FIRST_OFFSET, 1));
	EXPECT_EQ(ERANGE, run_one(side, SHIM_OP_READ, buf, self->keys[FIRST],
				  FIRST_OFFSET - 1, 1));
	self->list[200].offset = FIRST_OFFSET + LEN - 1;
	done = run_list(side, SHIM_OP_WRITE, self->list, BLOCKS);
	EXPECT_EQ(ERANGE, done.error);
	EXPECT_EQ(200, done.tag);
	EXPECT_EQ(queue_pairs, spy.queue_pairs);
}

/* The initiator has yet to hear of the close when it posts. */
TEST_F(stopped_owner, keeps_what_it_closed_and_serves_the_rest)
{
	const long queue_pairs = spy.queue_pairs;
	const int which = SECOND;
	struct side *side = &self->side;
	char *source = map_anonymous(NULL, LEN),
	     *sink = map_anonymous(NULL, LEN);
	struct shim_completion done;

	test_child_resume(&self->owner);
	test_send(self->owner.sock, &which, sizeof(which));
	ASSERT_TRUE(test_await(self->owner.sock));
	test_child_stop(&self->owner);
	side_fill(side, self->memory[SECOND], LEN, 1);
	side_fill(side, self->memory[READ_ONLY], LEN, 2);

	ASSERT_EQ(0, post_one(side, SHIM_OP_WRITE,
			      (struct shim_rma_segment){ source,
							 self->keys[SECOND],
							 FIRST_OFFSET, LEN }));
	ASSERT_EQ(0, post_one(side, SHIM_OP_READ,
			      (struct shim_rma_segment){ sink,
							 self->keys[READ_ONLY],
							 FIRST_OFFSET, LEN }));
	for (int i = 0; i < 2; i++) {
		done = side_next(side);
		EXPECT_EQ(done.user_data == sink ? 0 : ENOKEY, done.error);
	}
	EXPECT_TRUE(side_holds(side, self->memory[SECOND], LEN, 1));
	EXPECT_TRUE(side_holds(side, sink, LEN, 2));

	shuffle(self->list, sink, self->keys, 1, FIRST_OFFSET);
	self->list[70].key = self->keys[SECOND];
	done = run_list(side, SHIM_OP_READ, self->list, BLOCKS);
	EXPECT_EQ(ENOKEY, done.error);
	EXPECT_EQ(70, done.tag);
	EXPECT_NE(NULL, strstr(side_info(side).reason, "segment 70"));
	EXPECT_EQ(queue_pairs + 1, spy.queue_pairs);
	ASSERT_EQ(0, shim_send(side->ep, side->peer, "", 1, NULL));
	EXPECT_EQ(0, side_next(side).error);
}

/* As when a region closes in the middle of a list. */
TEST_F(stopped_owner, has_the_segment_named_that_its_nic_refused)
{
	struct shim_completion done;

	shuffle(self->list, map_anonymous(NULL, LEN), self->keys, 2,
		FIRST_OFFSET);
	spy.spoil_read = 100;
	done = run_list(&self->side, SHIM_OP_READ, self->list, BLOCKS);
	EXPECT_EQ(ENOKEY, done.error);
	EXPECT_EQ(99, done.tag);
}

TEST_F(stopped_owner, does_not_delay_a_cancel)
{
	struct side *side = &self->side;
	char *sink = side_alloc(side, SHIM_MEM_HOST, LEN), byte;
	const long reads = spy.reads;

	for (int i = 0; i < BLOCKS; i++)
		self->list[i] = (struct shim_rma_segment){ sink,
							   self->keys[FIRST],
							   FIRST_OFFSET, LEN };
	ASSERT_EQ(0, post_list(side, SHIM_OP_READ, self->list, BLOCKS, 0));
	TURN_UNTIL(side, spy.reads > reads);
	ASSERT_EQ(0, shim_cancel(side->ep, self->list));
	EXPECT_EQ(ECANCELED, side_next(side).error);
	side_fill(side, sink, LEN, 1);
	EXPECT_LT(spy.reads - reads, BLOCKS / 2);

	/* This one would end after any read that was left. */
	EXPECT_EQ(0, run_one(side, SHIM_OP_READ, &byte, self->keys[FIRST],
			     FIRST_OFFSET, 1));
	EXPECT_TRUE(side_holds(side, sink, LEN, 1));
	EXPECT_EQ(0, shim_mem_free(side->ctx, sink));
}

/* Writes a list into a new region and reads it back. Returns the direct bytes. */
static uint64_t round_trip(struct side *a, char *here, char *there, size_t len)
{
	const struct shim_peer_info before = side_info(a);
	struct shim_rma_segment list[BLOCKS];
	struct shim_region *region;
	static unsigned int seed;
	uint64_t key;

	MUST(!shim_region_open(a->other->ep, there, len, NULL, &region));
	key = shim_region_key(region);
	shuffle(list, here, &key, 1, 0);
	side_fill(a, here, LEN, ++seed);
	MUST(!run_list(a, SHIM_OP_WRITE, list, BLOCKS).error);
	MUST(side_holds(a->other, there, LEN, seed));
	side_fill(a->other, there, LEN, ++seed);
	MUST(!run_list(a, SHIM_OP_READ, list, BLOCKS).error);
	MUST(side_holds(a, here, LEN, seed));
	MUST(!shim_region_close(region));
	return side_info(a).sent[SHIM_PROTOCOL_DIRECT] -
	       before.sent[SHIM_PROTOCOL_DIRECT];
}

TEST(what_cannot_be_registered_is_left_to_the_owner)
{
	const size_t huge = 1024 * 1024 * MIB;
	const struct rlimit limit = { 8 * MIB, 8 * MIB };
	char *here = map_anonymous(NULL, LEN);
	char *sparse = mmap(NULL, huge, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	struct side a, b;

	ASSERT_NE(MAP_FAILED, sparse);
	pair_open(&a, &b);
	EXPECT_EQ(0, round_trip(&a, here, sparse, huge));
	EXPECT_NE(NULL, strstr(side_info(&a).reason, "untouched bytes"));
	/* The rings, and none for the segments. */
	EXPECT_EQ(2, spy.registrations);
	pair_close(&a, &b);

	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &limit));
	if (!geteuid())
		test_become(NOBODY);
	pair_open(&a, &b);
	EXPECT_EQ(LEN, round_trip(&a, here, sparse, LEN));
	if (!spy.on_demand) {
		EXPECT_EQ(0, round_trip(&a, here, sparse, 16 * MIB));
		EXPECT_NE(NULL, strstr(side_info(&a).reason, "memlock limit"));
	}
	pair_close(&a, &b);
}

TEST(device_memory_is_served_if_the_nic_can_register_it)
{
	char *host = map_anonymous(NULL, LEN), *here, *there;
	struct side a, b;

	ASSERT_NE(NULL, fake_gpu_load(SHIM_MEM_CUDA));
	pair_open(&a, &b);
	here = side_alloc(&a, SHIM_MEM_CUDA, LEN);
	there = side_alloc(&b, SHIM_MEM_CUDA, LEN);
	spy.emulate_dmabuf = true;
	EXPECT_EQ(LEN, round_trip(&a, here, there, LEN));
	EXPECT_EQ(2, spy.dmabuf_registrations);
	EXPECT_EQ(0, side_chunks(&a) + side_chunks(&b));
	EXPECT_EQ(0, shim_mem_free(a.ctx, here));

	here = side_alloc(&a, SHIM_MEM_CUDA, LEN);
	spy.emulate_dmabuf = false;
	if (getenv("TEST_SOFT_ROCE")) {
		EXPECT_EQ(LEN, round_trip(&a, here, host, LEN));
		EXPECT_EQ(0, round_trip(&a, here, there, LEN));
		EXPECT_NE(NULL, strstr(side_info(&a).reason, "dma-bufs"));
	}
	EXPECT_EQ(0, shim_mem_free(a.ctx, here) | shim_mem_free(b.ctx, there));
	pair_close(&a, &b);
}

TEST(a_remote_key_works_for_one_peer_only)
{
	char secret[] = "secret", open[] = "public";
	struct shim_region *regions[2];
	char found[sizeof(secret)] = {};
	struct side a, b, thief;

	pair_open(&a, &b);
	side_open(&thief, NULL);
	thief.other = &b;
	ASSERT_EQ(0, shim_peer_add(thief.ep, shim_endpoint_address(b.ep),
				   &thief.peer));
	ASSERT_EQ(0, shim_region_open(b.ep, open, sizeof(open), NULL,
				      &regions[0]));
	ASSERT_EQ(0, shim_region_open(b.ep, secret, sizeof(secret), NULL,
				      &regions[1]));
	ASSERT_EQ(0, run_one(&thief, SHIM_OP_READ, found,
			     shim_region_key(regions[0]), 0, sizeof(found)));
	ASSERT_EQ(0, run_one(&a, SHIM_OP_READ, found,
			     shim_region_key(regions[1]), 0, sizeof(found)));

	/* The guess is right: it works for the peer that it was made for. */
	spy.guessed_key = spy.readable_key;
	spy.guessed_addr = spy.readable_addr;
	memset(found, 0, sizeof(found));
	EXPECT_EQ(0, run_one(&a, SHIM_OP_READ, found,
			     shim_region_key(regions[1]), 0, sizeof(found)));
	EXPECT_STREQ(secret, found);
	memset(found, 0, sizeof(found));
	run_one(&thief, SHIM_OP_READ, found, shim_region_key(regions[0]), 0,
		sizeof(found));
	EXPECT_STRNE(secret, found);

	EXPECT_EQ(0, shim_region_close(regions[0]) |
			     shim_region_close(regions[1]));
	side_close(&thief);
	pair_close(&a, &b);
}

TEST(a_key_that_is_opened_again_reaches_the_new_region)
{
	const struct shim_region_opts opts = { sizeof(opts),
					       .flags = SHIM_REGION_FIXED_KEY,
					       .key = 1 };
	char bytes[] = "abc";
	struct shim_region *region;
	struct side a, b;
	char found;

	pair_open(&a, &b);
	for (int i = 0; i < 3; i++) {
		ASSERT_EQ(0,
			  shim_region_open(b.ep, &bytes[i], 1, &opts, &region));
		ASSERT_EQ(0, run_one(&a, SHIM_OP_READ, &found, opts.key, 0, 1));
		EXPECT_EQ(bytes[i], found);
		ASSERT_EQ(0, shim_region_close(region));
	}
	EXPECT_EQ(3, side_info(&a).received[SHIM_PROTOCOL_DIRECT]);
	pair_close(&a, &b);
}

/* Of the domain, the registrations, and the region QPs at both ends. */
TEST(an_access_survives_each_failure)
{
	static char byte = 'x';
	bool failed = true;
	int step = 0;

	while (failed) {
		struct shim_region *region;
		struct side a, b;
		char found = 0;

		pair_open(&a, &b);
		must_exchange(&a, 1);
		ASSERT_EQ(0, shim_region_open(b.ep, &byte, 1, NULL, &region));
		spy.fail_call = ++step;
		EXPECT_EQ(0, run_one(&a, SHIM_OP_READ, &found,
				     shim_region_key(region), 0, 1));
		EXPECT_EQ(byte, found);
		failed = !spy.fail_call;
		spy.fail_call = 0;
		EXPECT_EQ(0, shim_region_close(region));
		pair_close(&a, &b);
	}
	EXPECT_GT(step, 15);
}

/* Returns what a peer reads after an 'x' is mapped over a region. */
static char read_remapped(uint32_t flags)
{
	const struct shim_region_opts opts = { sizeof(opts), .flags = flags };
	char *page = map_anonymous(NULL, 1), found = 0;
	struct shim_region *region;
	struct side a, b;

	pair_open(&a, &b);
	MUST(!shim_region_open(b.ep, page, 1, &opts, &region));
	MUST(!run_one(&a, SHIM_OP_READ, &found, shim_region_key(region), 0, 1));
	*(char *)map_anonymous(page, 1) = 'x';
	MUST(!run_one(&a, SHIM_OP_READ, &found, shim_region_key(region), 0, 1));
	MUST(!shim_region_close(region));
	pair_close(&a, &b);
	return found;
}

TEST(a_region_that_may_be_remapped_follows_its_addresses)
{
	EXPECT_EQ('x', read_remapped(SHIM_REGION_MAY_REMAP));
}

TEST(any_region_does_with_on_demand_paging)
{
	const char found = read_remapped(0);

	if (!spy.on_demand)
		SKIP(return, "the device has no on-demand paging");
	EXPECT_EQ('x', found);
}

TEST_HARNESS_MAIN
