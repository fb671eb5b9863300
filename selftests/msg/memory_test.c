// SPDX-License-Identifier: GPL-2.0
/* Messages to and from memory that has to be waited for: devices and fences. */
#include <fcntl.h>

#include "common/dmabuf.h"
#include "endpoint/endpoint.h"
#include "fake/fake.h"
#include "fixture.h"
#include "proto/staging.h"

#define CANARY 0xc5
#define LARGE (3 * MIB + 5)

static const size_t sizes[] = { 16, 5000, 50000, LARGE };

static void *device_buffer(struct node *node, size_t len, uint32_t seed,
			   uint32_t flags)
{
	const struct shim_mem_opts opts = { sizeof(opts), flags, SHIM_MEM_CUDA,
					    0 };
	void *host = malloc(len), *device;

	pattern_fill(host, len, seed);
	MUST(!shim_mem_alloc(node->ctx, len, &opts, &device));
	MUST(!shim_mem_copy(node->ctx, device, host, len));
	free(host);
	return device;
}

static bool device_holds(struct node *node, const void *device, size_t len,
			 uint32_t seed)
{
	void *host = malloc(len);
	bool holds;

	MUST(!shim_mem_copy(node->ctx, host, device, len));
	holds = pattern_holds(host, len, seed);
	free(host);
	return holds;
}

static struct fake_gpu *load_gpu(void)
{
	struct fake_gpu *gpu = fake_gpu_load(SHIM_MEM_CUDA);

	MUST(gpu);
	return gpu;
}

static unsigned int chunks_in_use(const struct node *node)
{
	return node->ep->proto.staging.in_use;
}

PAIR_TEST(device_copies_overlap_and_end_with_no_new_message)
{
	struct fake_gpu *gpu = load_gpu();
	uint8_t out[100], *in[10];

	pattern_fill(out, sizeof(out), 1);
	for (size_t i = 0; i < ARRAY_SIZE(in); i++)
		in[i] = device_buffer(self->b, sizeof(out), 0, 0);
	gpu->hold_copies = true;
	for (size_t i = 0; i < ARRAY_SIZE(in); i++) {
		ASSERT_EQ(0, shim_recv(self->b->ep, self->to_a, in[i],
				       sizeof(out), in[i]));
		ASSERT_EQ(0, shim_send(self->a->ep, self->to_b, out,
				       sizeof(out), out));
		EXPECT_EQ(0, rig_await(self->rig, self->a, out).error);
	}
	RIG_STEP_UNTIL(self->rig, gpu->copies_in_flight == ARRAY_SIZE(in));
	EXPECT_EQ(0, self->b->done_count);

	gpu->hold_copies = false;
	for (size_t i = 0; i < ARRAY_SIZE(in); i++) {
		struct shim_completion done;

		ASSERT_EQ(1, shim_wait(self->b->ep, &done, 1, 20000));
		EXPECT_TRUE(device_holds(self->b, done.buf, sizeof(out), 1));
		EXPECT_EQ(0, shim_mem_free(self->b->ctx, done.buf));
	}
}

PAIR_TEST(transfers_to_one_peer_take_turns_at_4_mib_of_staging)
{
	struct fake_gpu *gpu = load_gpu();
	void *device = device_buffer(self->a, MIB, 1, 0);
	static uint8_t in[6][MIB];

	gpu->hold_copies = true;
	for (size_t i = 0; i < ARRAY_SIZE(in); i++) {
		ASSERT_EQ(0, shim_recv(self->b->ep, self->to_a, in[i], MIB,
				       in[i]));
		ASSERT_EQ(0, shim_send(self->a->ep, self->to_b, device, MIB,
				       NULL));
	}
	RIG_STEP_UNTIL(self->rig,
		       chunks_in_use(self->a) * CHUNK_SIZE >= 4 * MIB);
	rig_settle(self->rig);
	EXPECT_EQ(4 * MIB, chunks_in_use(self->a) * CHUNK_SIZE);

	gpu->hold_copies = false;
	for (size_t i = 0; i < ARRAY_SIZE(in); i++) {
		EXPECT_EQ(0, rig_await(self->rig, self->a, NULL).error);
		EXPECT_EQ(0, rig_await(self->rig, self->b, in[i]).error);
		EXPECT_TRUE(pattern_holds(in[i], MIB, 1));
	}
	EXPECT_EQ(0, shim_mem_free(self->a->ctx, device));
}

/* The fake driver aborts if memory is freed under a copy. */
static void cancel_under_copies(FIXTURE_DATA(pair) * self, struct fake_gpu *gpu,
				bool at_sender)
{
	struct node *node = at_sender ? self->a : self->b;
	struct node *other = at_sender ? self->b : self->a;
	void *device = device_buffer(node, LARGE, 1, 0),
	     *host = calloc(1, LARGE);

	gpu->hold_copies = true;
	MUST(!shim_send(self->a->ep, self->to_b, at_sender ? device : host,
			LARGE, NULL));
	MUST(!shim_recv(self->b->ep, self->to_a, at_sender ? host : device,
			LARGE, NULL));
	RIG_STEP_UNTIL(self->rig, gpu->copies_in_flight > 1);

	other->paused = true;
	MUST(!shim_cancel(node->ep, NULL));
	rig_settle(self->rig);
	MUST(!node->done_count && chunks_in_use(node));
	gpu->hold_copies = false;
	MUST(rig_await_promptly(self->rig, node, NULL).error == ECANCELED);
	MUST(!gpu->copies_in_flight && !chunks_in_use(node));
	MUST(!shim_mem_free(node->ctx, device));

	other->paused = false;
	MUST(rig_await(self->rig, other, NULL).error == ECANCELED);
	free(host);
}

PAIR_TEST(a_cancel_waits_for_the_device_and_returns_every_chunk)
{
	struct fake_gpu *gpu = load_gpu();

	cancel_under_copies(self, gpu, true);
	cancel_under_copies(self, gpu, false);
}

PAIR_TEST(late_bytes_of_a_cancelled_receive_reach_no_reused_chunk)
{
	struct node *third = (load_gpu(), rig_add(self->rig, OPTS()));
	void *doomed = device_buffer(self->b, LARGE, 1, 0);
	void *spared = device_buffer(self->b, LARGE, 0, 0);
	uint8_t *late = memset(malloc(LARGE), CANARY, LARGE),
		*out = malloc(LARGE);

	ASSERT_EQ(0, shim_send(self->a->ep, self->to_b, late, LARGE, NULL));
	RIG_STEP_UNTIL(self->rig,
		       !shim_peek(self->b->ep, MSG(NULL, 0), NULL, NULL));
	self->a->paused = true;
	ASSERT_EQ(0, shim_recv(self->b->ep, self->to_a, doomed, LARGE, NULL));
	RIG_STEP_UNTIL(self->rig, chunks_in_use(self->b));
	ASSERT_EQ(0, shim_cancel(self->b->ep, NULL));
	EXPECT_EQ(ECANCELED,
		  rig_await_promptly(self->rig, self->b, NULL).error);

	pattern_fill(out, LARGE, 2);
	ASSERT_EQ(0, shim_send(third->ep, rig_id(self->rig, third, self->b),
			       out, LARGE, NULL));
	ASSERT_EQ(0, shim_recv(self->b->ep, rig_id(self->rig, self->b, third),
			       spared, LARGE, NULL));
	RIG_STEP_UNTIL(self->rig, chunks_in_use(self->b));
	self->a->paused = false;
	EXPECT_EQ(0, rig_await(self->rig, self->b, NULL).error);
	EXPECT_EQ(0, rig_await(self->rig, third, NULL).error);
	EXPECT_EQ(ECANCELED, rig_await(self->rig, self->a, NULL).error);

	EXPECT_TRUE(device_holds(self->b, spared, LARGE, 2));
	EXPECT_TRUE(device_holds(self->b, doomed, LARGE, 1));
	EXPECT_EQ(0, shim_mem_free(self->b->ctx, doomed));
	EXPECT_EQ(0, shim_mem_free(self->b->ctx, spared));
	free(late);
	free(out);
}

PAIR_TEST(a_failed_device_copy_fails_its_message_and_no_other)
{
	struct fake_gpu *gpu = load_gpu();
	void *out = device_buffer(self->a, LARGE, 1, 0),
	     *in = device_buffer(self->b, LARGE, 0, 0);
	/* The ring takes it in one copy in, and one out. */
	const bool ring = variant->path == SHIM_PATH_SHM;

	for (long nth = 1; nth < (ring ? 3 : 26); nth += ring ? 1 : 4) {
		gpu->fail_copy = nth;
		ASSERT_EQ(0, shim_sendmsg(self->a->ep,
					  MSG(out, LARGE, .peer = self->to_b,
					      .flags = SHIM_MSG_CONFIRM)));
		ASSERT_EQ(0,
			  shim_recv(self->b->ep, self->to_a, in, LARGE, NULL));
		EXPECT_EQ(EIO, rig_await(self->rig, self->b, NULL).error);
		EXPECT_EQ(EIO, rig_await(self->rig, self->a, NULL).error);
		EXPECT_NE(NULL, strstr(node_peer(self->a, self->to_b).reason,
				       "request: "));
		EXPECT_EQ(0, chunks_in_use(self->a) + chunks_in_use(self->b));
	}
	ASSERT_EQ(0, shim_send(self->a->ep, self->to_b, out, LARGE, NULL));
	ASSERT_EQ(0, shim_recv(self->b->ep, self->to_a, in, LARGE, NULL));
	EXPECT_EQ(0, rig_await(self->rig, self->b, NULL).error);
	EXPECT_EQ(0, rig_await(self->rig, self->a, NULL).error);
	EXPECT_TRUE(device_holds(self->b, in, LARGE, 1));
	EXPECT_EQ(0, shim_mem_free(self->a->ctx, out));
	EXPECT_EQ(0, shim_mem_free(self->b->ctx, in));
}

static void run_operations_on(FIXTURE_DATA(pair) * self,
			      enum shim_mem_kind kind, size_t len)
{
	const struct shim_mem_opts opts = { .struct_size = sizeof(opts),
					    .kind = kind };
	uint64_t one = 1, word;
	const struct shim_atomic_args add = {
		sizeof(add), SHIM_ATOMIC_SUM, SHIM_TYPE_UINT64, 1, &one, NULL
	};
	uint8_t *host = malloc(len), *local, *remote;
	struct shim_region *region;
	struct iovec halves[2];
	struct shim_msg msg = { sizeof(msg), .iov = halves, .iov_count = 2,
				.peer = self->to_b };

	MUST(!shim_mem_alloc(self->a->ctx, len, &opts, (void **)&local));
	MUST(!shim_mem_alloc(self->b->ctx, len, &opts, (void **)&remote));
	MUST(!shim_region_open(self->b->ep, remote, len, NULL, &region));
	pattern_fill(host, len, 5);
	MUST(!shim_mem_copy(self->a->ctx, local, host, len));

	/* Each vector mixes the two kinds. */
	halves[0] = (struct iovec){ host, len / 2 };
	halves[1] = (struct iovec){ local + len / 2, len - len / 2 };
	MUST(!shim_write(self->a->ep, &msg, shim_region_key(region), 0));
	MUST(!rig_await(self->rig, self->a, NULL).error);
	MUST(device_holds(self->b, remote, len, 5));

	MUST(!shim_atomic(self->a->ep, MSG(local, 8, .peer = self->to_b),
			  shim_region_key(region), 0, &add));
	MUST(!rig_await(self->rig, self->a, NULL).error);
	MUST(device_holds(self->a, local, len, 5));

	memcpy(&word, host, sizeof(word));
	halves[0].iov_base = local;
	halves[1].iov_base = host + len / 2;
	memset(host, 0, len);
	MUST(!shim_read(self->a->ep, &msg, shim_region_key(region), 0));
	MUST(!rig_await(self->rig, self->a, NULL).error);
	MUST(!shim_mem_copy(self->a->ctx, host, local, len / 2));
	word++;
	MUST(!memcmp(host, &word, sizeof(word)));
	word--;
	memcpy(host, &word, sizeof(word));
	MUST(pattern_holds(host, len, 5));

	MUST(!shim_region_close(region));
	MUST(!shim_mem_free(self->a->ctx, local));
	MUST(!shim_mem_free(self->b->ctx, remote));
	free(host);
}

PAIR_TEST(writes_reads_and_atomics_work_on_every_kind)
{
	for (enum shim_mem_kind kind = SHIM_MEM_HOST; kind <= SHIM_MEM_ROCR;
	     kind++) {
		/* The guests have dma-bufs, and this machine may not. */
		if (kind == SHIM_MEM_DMABUF && !rig_emulated())
			continue;
		ASSERT_TRUE(kind < SHIM_MEM_CUDA || fake_gpu_load(kind));
		for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
			run_operations_on(self, kind, sizes[i]);
	}
}

PAIR_TEST(a_cancelled_write_does_not_land_on_top_of_the_next)
{
	struct fake_gpu *gpu = load_gpu();
	const size_t lens[] = { 1000, 100 * KIB };
	uint8_t *out = malloc(lens[1]);

	for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
		void *device = device_buffer(self->b, lens[i], 0, 0);
		const struct shim_msg *msg = MSG(out, lens[i],
						 .peer = self->to_b);
		struct shim_region *region;

		MUST(!shim_region_open(self->b->ep, device, lens[i], NULL,
				       &region));
		pattern_fill(out, lens[i], 1);
		gpu->delay_us = 300000;
		MUST(!shim_write(self->a->ep, msg, shim_region_key(region), 0));
		RIG_STEP_UNTIL(self->rig, gpu->copies_in_flight);
		gpu->delay_us = 0;
		MUST(!shim_cancel(self->a->ep, NULL));
		EXPECT_EQ(EINPROGRESS,
			  rig_await(self->rig, self->a, NULL).error);

		pattern_fill(out, lens[i], 2);
		MUST(!shim_write(self->a->ep, msg, shim_region_key(region), 0));
		EXPECT_EQ(0, rig_await(self->rig, self->a, NULL).error);
		EXPECT_EQ(0, shim_region_close(region));
		EXPECT_TRUE(device_holds(self->b, device, lens[i], 2));
		EXPECT_EQ(0, shim_mem_free(self->b->ctx, device));
	}
	free(out);
}

/* Passes a message while a fence holds up the end that is a dma-buf. */
static void pass_behind_fence(FIXTURE_DATA(pair) * self, int fd, size_t len,
			      bool from_dmabuf)
{
	const struct shim_mem_opts opts = { sizeof(opts), SHIM_MEM_PEER_VISIBLE,
					    0, 0 };
	struct node *owner = from_dmabuf ? self->a : self->b;
	uint8_t *host = malloc(len), *mapped, *out, *in;
	struct test_fence fence;

	MUST(!shim_mem_map_fd(owner->ctx, fd, &opts, (void **)&mapped));
	out = from_dmabuf ? mapped : host;
	in = from_dmabuf ? host : mapped;
	memset(in, CANARY, len);
	pattern_fill(out, len, from_dmabuf ? 0 : 1);
	/* A reader's fence is enough to hold up a receive. */
	MUST(!test_fence_attach(&fence, fd, from_dmabuf));

	MUST(!shim_tsend(self->a->ep, self->to_b, out, len, 1, out));
	MUST(!shim_trecv(self->b->ep, self->to_a, in, len, 1, 0, in));
	rig_connect(self->rig, self->a, self->b);
	rig_connect(self->rig, self->b, self->a);
	rig_settle(self->rig);
	MUST(!self->b->done_count && all_bytes_are(in, len, CANARY));

	/* The device that held the fence has written by now. */
	if (from_dmabuf)
		pattern_fill(out, len, 1);
	MUST(!test_fence_signal(&fence));
	MUST(!rig_await(self->rig, self->b, in).error);
	MUST(!rig_await(self->rig, self->a, out).error);
	MUST(pattern_holds(in, len, 1));
	MUST(!shim_mem_free(owner->ctx, mapped));
	free(host);
}

PAIR_TEST(a_fence_holds_up_its_message_and_no_other)
{
	const int fd = test_dmabuf_create(TEST_DMABUF_VGEM, LARGE, O_RDWR);

	if (fd < 0 && !rig_emulated())
		SKIP(return, "needs vgem, which the guests have");
	ASSERT_GE(fd, 0);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		pass_behind_fence(self, fd, sizes[i], true);
		pass_behind_fence(self, fd, sizes[i], false);
	}
	close(fd);
}

PAIR_TEST(a_receive_cancelled_behind_a_fence_gives_its_message_back)
{
	const int fd = test_dmabuf_create(TEST_DMABUF_VGEM, LARGE, O_RDWR);
	struct test_fence fence;
	uint64_t word, *mapped;

	if (fd < 0 && !rig_emulated())
		SKIP(return, "needs vgem, which the guests have");
	ASSERT_EQ(0, shim_mem_map_fd(self->b->ctx, fd, NULL, (void **)&mapped));
	ASSERT_EQ(0, test_fence_attach(&fence, fd, false));
	for (int i = 0; i < 3; i++)
		MUST(!shim_recv(self->b->ep, self->to_a, mapped + i, 8,
				mapped + i));
	for (word = 0; word < 5; word++) {
		ASSERT_EQ(0,
			  shim_send(self->a->ep, self->to_b, &word, 8, NULL));
		ASSERT_EQ(0, rig_await(self->rig, self->a, NULL).error);
	}
	rig_settle(self->rig);
	for (int i = 1; i <= 3; i++) {
		ASSERT_EQ(0, shim_cancel(self->b->ep, mapped + i % 3));
		EXPECT_EQ(ECANCELED,
			  rig_await_promptly(self->rig, self->b, mapped + i % 3)
				  .error);
	}

	for (uint64_t i = 0; i < 5; i++) {
		ASSERT_EQ(0,
			  shim_recv(self->b->ep, self->to_a, &word, 8, NULL));
		ASSERT_EQ(0, rig_await(self->rig, self->b, NULL).error);
		EXPECT_EQ(i, word);
	}
	EXPECT_EQ(0, test_fence_signal(&fence));
	EXPECT_EQ(0, shim_mem_free(self->b->ctx, mapped));
	close(fd);
}

TEST_HARNESS_MAIN
