// SPDX-License-Identifier: GPL-2.0
/* Lists of small segments in device memory: what they cost in driver calls. */
#include <sys/syscall.h>

#include "common/syscalls.h"
#include "endpoint/endpoint.h"
#include "fake/fake.h"
#include "fixture.h"
#include "hmem/staging.h"

#define SEGMENTS 10000
#define CALLS_MAX 100

/* Block i of @local, at node a, pairs with block i * 7 of @remote, at node b. */
struct blocks {
	size_t size;
	char *local;
	char *remote;
	struct shim_region *region;
	struct shim_rma_segment segments[SEGMENTS];
};

static struct fake_gpu *gpu;

static void *memory_new(struct node *node, size_t size, bool device)
{
	const struct shim_mem_opts opts = { sizeof(opts), 0, SHIM_MEM_CUDA, 0 };
	void *ptr = device ? NULL : calloc(1, size);

	gpu = fake_gpu_load(SHIM_MEM_CUDA);
	MUST(gpu && (ptr || !shim_mem_alloc(node->ctx, size, &opts, &ptr)));
	return ptr;
}

static void memory_free(struct node *node, void *ptr)
{
	if (shim_mem_free(node->ctx, ptr))
		free(ptr);
}

static struct blocks *blocks_new(FIXTURE_DATA(pair) * self, size_t block,
				 bool local_device, bool remote_device)
{
	struct blocks *blocks = malloc(sizeof(*blocks));

	blocks->size = SEGMENTS * block;
	blocks->local = memory_new(self->a, blocks->size, local_device);
	blocks->remote = memory_new(self->b, blocks->size, remote_device);
	MUST(!shim_region_open(self->b->ep, blocks->remote, blocks->size, NULL,
			       &blocks->region));
	/* Backwards at this end, so that no two are joined. */
	for (size_t i = 0; i < SEGMENTS; i++)
		blocks->segments[SEGMENTS - 1 - i] = (struct shim_rma_segment){
			blocks->local + i * block,
			shim_region_key(blocks->region),
			i * 7 % SEGMENTS * block, block
		};
	return blocks;
}

static void blocks_free(FIXTURE_DATA(pair) * self, struct blocks *blocks)
{
	MUST(!shim_region_close(blocks->region));
	memory_free(self->a, blocks->local);
	memory_free(self->b, blocks->remote);
	free(blocks);
}

static void fill(struct node *node, void *ptr, size_t size, uint32_t seed)
{
	void *bytes = malloc(size);

	pattern_fill(bytes, size, seed);
	MUST(!shim_mem_copy(node->ctx, ptr, bytes, size));
	free(bytes);
}

static bool blocks_agree(FIXTURE_DATA(pair) * self, const struct blocks *blocks)
{
	char *local = malloc(blocks->size), *remote = malloc(blocks->size);
	bool agree = true;

	MUST(!shim_mem_copy(self->a->ctx, local, blocks->local, blocks->size) &&
	     !shim_mem_copy(self->b->ctx, remote, blocks->remote,
			    blocks->size));
	for (const struct shim_rma_segment *at = blocks->segments;
	     at < blocks->segments + SEGMENTS; at++)
		agree &= !memcmp(local + ((char *)at->buf - blocks->local),
				 remote + at->offset, at->len);
	free(local);
	free(remote);
	return agree;
}

static void post(FIXTURE_DATA(pair) * self, struct blocks *blocks, bool write)
{
	const struct shim_msg msg = { .struct_size = sizeof(msg),
				      .peer = self->to_b,
				      .user_data = blocks };

	MUST(!(write ? shim_write_list : shim_read_list)(self->a->ep, &msg,
							 blocks->segments,
							 SEGMENTS));
}

/* Returns the driver calls of the end that made more. */
static long run(FIXTURE_DATA(pair) * self, struct blocks *blocks, bool write)
{
	const uint64_t deadline = rig_deadline();
	const long start = gpu->calls;
	struct shim_completion done;
	long owners = 0;

	post(self, blocks, write);
	while (!node_take(self->a, blocks, &done)) {
		MUST(rig_now_ms() < deadline);
		node_step(self->a);
		owners -= gpu->calls;
		node_step(self->b);
		owners += gpu->calls;
	}
	MUST(!done.error);
	return (long)max_u64(owners, gpu->calls - start - owners);
}

static void check_calls(FIXTURE_DATA(pair) * self, size_t block,
			bool local_device, bool remote_device)
{
	struct blocks *blocks = blocks_new(self, block, local_device,
					   remote_device);

	for (int write = 0; write < 2; write++) {
		long acquisitions;

		/* The first makes events, and pins chunks. */
		run(self, blocks, write);
		fill(write ? self->a : self->b,
		     write ? blocks->local : blocks->remote, blocks->size,
		     write + 1);
		acquisitions = gpu->acquisitions;
		MUST(run(self, blocks, write) <= CALLS_MAX);
		MUST(acquisitions == gpu->acquisitions);
		MUST(blocks_agree(self, blocks));
	}
	blocks_free(self, blocks);
}

PAIR_TEST(short_segments_take_100_driver_calls)
{
	for (size_t block = 24; block <= 600; block *= 25) {
		check_calls(self, block, true, false);
		check_calls(self, block, false, true);
		check_calls(self, block, true, true);
	}
}

PAIR_TEST(segments_of_8_kib_take_100_driver_calls)
{
	check_calls(self, 8 * KIB, true, true);
}

PAIR_TEST(an_idle_endpoint_frees_what_it_kept_for_lists)
{
	const struct spares *spares = &self->a->ep->proto.spares;

	check_calls(self, 24, true, false);
	EXPECT_TRUE(POOL_BYPASS || spares->bytes);
	RIG_STEP_UNTIL(self->rig, !spares->bytes);
}

/* Lists that find the large chunks taken still move, in small ones. */
PAIR_TEST(lists_share_a_few_large_chunks)
{
	struct blocks *lists[HMEM_LARGE_CHUNKS_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		lists[i] = blocks_new(self, 200, true, false);
		fill(self->a, lists[i]->local, lists[i]->size, i);
	}
	gpu->hold_copies = true;
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		post(self, lists[i], true);
	RIG_STEP_UNTIL(self->rig, self->a->ep->proto.staging.in_use >
					  HMEM_LARGE_CHUNKS_MAX);
	EXPECT_EQ(HMEM_LARGE_CHUNKS_MAX,
		  self->a->ep->proto.staging.large_count);

	EXPECT_EQ(0, shim_cancel(self->a->ep, lists[0]));
	rig_settle(self->rig);
	EXPECT_EQ(0, self->a->done_count);
	gpu->hold_copies = false;
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		EXPECT_EQ(i ? 0 : EINPROGRESS,
			  rig_await(self->rig, self->a, lists[i]).error);
		EXPECT_TRUE(!i || blocks_agree(self, lists[i]));
	}
	rig_settle(self->rig);
	EXPECT_EQ(0, self->a->ep->proto.staging.in_use);
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		blocks_free(self, lists[i]);
}

/* A span of ordinary memory must not swallow the device segments among them. */
PAIR_TEST(host_and_device_segments_alternate)
{
	struct blocks *blocks = blocks_new(self, 100, true, false);
	char *host = memory_new(self->a, blocks->size, false);

	for (size_t i = 0; i < SEGMENTS; i += 2)
		blocks->segments[i].buf =
			host +
			((char *)blocks->segments[i].buf - blocks->local);
	fill(self->b, blocks->remote, blocks->size, 1);
	/* As before Linux 6.11, which has no query for one mapping. */
	if (variant->path == SHIM_PATH_SHM)
		test_deny_syscall(SYS_ioctl, ENOTTY);
	run(self, blocks, false);
	memset(blocks->remote, 0, blocks->size);
	run(self, blocks, true);
	EXPECT_TRUE(pattern_holds(blocks->remote, blocks->size, 1));
	EXPECT_LE(run(self, blocks, true), CALLS_MAX);
	free(host);
	blocks_free(self, blocks);
}

TEST_HARNESS_MAIN
