// SPDX-License-Identifier: GPL-2.0
/* Regions that belong to a context, and so to all of its endpoints. */
#include "fake/fake.h"
#include "fixture.h"

#define CANARY 0xc5
#define KEY 42
#define FIXED(...)                                                      \
	(&(struct shim_region_opts){ sizeof(struct shim_region_opts),   \
				     SHIM_REGION_FIXED_KEY, .key = KEY, \
				     __VA_ARGS__ })

typedef int rma_fn(struct shim_endpoint *ep, const struct shim_msg *msg,
		   uint64_t key, uint64_t offset);

/* Another endpoint of b's context, which a knows. */
static struct node *add_sibling(FIXTURE_DATA(pair) * self, uint32_t flags)
{
	const struct shim_endpoint_opts opts = { sizeof(opts), flags,
						 .paths = self->rig->paths };
	struct node *node = &self->rig->nodes[self->rig->count];

	MUST(!shim_endpoint_open(self->b->ctx, &opts, &node->ep));
	MUST(!shim_peer_add(self->a->ep, shim_endpoint_address(node->ep),
			    &self->a->peers[self->rig->count++]));
	return node;
}

/* Closes the sibling that was added last. */
static void close_sibling(struct rig *rig)
{
	struct node *node = &rig->nodes[--rig->count];

	MUST(!shim_endpoint_close(node->ep));
	free(node->done);
	*node = (struct node){};
}

static void start(FIXTURE_DATA(pair) * self, rma_fn *fn, struct node *target,
		  void *buf, size_t len)
{
	MUST(!fn(self->a->ep,
		 MSG(buf, len, .peer = rig_id(self->rig, self->a, target),
		     .user_data = buf),
		 KEY, 0));
}

static int run(FIXTURE_DATA(pair) * self, rma_fn *fn, struct node *target,
	       uint8_t *byte)
{
	start(self, fn, target, byte, 1);
	return rig_await(self->rig, self->a, byte).error;
}

PAIR_TEST(present_and_later_endpoints_serve_it_and_may_close_first)
{
	uint8_t remote = 0, local = 1;
	struct shim_region *region;
	struct node *later;

	ASSERT_EQ(0, shim_context_region_open(self->b->ctx, &remote, 1, FIXED(),
					      &region));
	later = add_sibling(self, 0);
	EXPECT_EQ(0, run(self, shim_write, self->b, &local));
	local = 0;
	EXPECT_EQ(0, run(self, shim_read, later, &local));
	EXPECT_EQ(1, local);
	EXPECT_EQ(1, node_counter(later, SHIM_OP_REMOTE_READ, false));
	EXPECT_EQ(0, node_counter(later, SHIM_OP_REMOTE_WRITE, false));
	EXPECT_EQ(ENOKEY, run(self, shim_read, self->a, &local));

	close_sibling(self->rig);
	EXPECT_EQ(0, run(self, shim_read, self->b, &local));
	EXPECT_EQ(0, shim_region_close(region));
	EXPECT_EQ(ENOKEY, run(self, shim_read, self->b, &local));
}

PAIR_TEST(a_key_that_is_used_again_names_only_the_new_memory)
{
	uint8_t remote[2] = {};
	struct shim_region *region;

	for (uint8_t i = 0; i < 2; i++) {
		ASSERT_EQ(0, shim_context_region_open(self->b->ctx, remote + i,
						      1, FIXED(), &region));
		EXPECT_EQ(0,
			  run(self, shim_write, self->b, &(uint8_t){ i + 1 }));
		EXPECT_EQ(0, shim_region_close(region));
	}
	EXPECT_EQ(0, memcmp(remote, "\1\2", 2));
}

PAIR_TEST(an_endpoint_may_take_rights_away)
{
	struct node *no_read = add_sibling(self, SHIM_ENDPOINT_NO_CONTEXT_READ);
	struct node *no_write = add_sibling(self,
					    SHIM_ENDPOINT_NO_CONTEXT_WRITE);
	uint8_t remote = 0, local = 1;
	struct shim_region *region;

	ASSERT_EQ(0, shim_context_region_open(self->b->ctx, &remote, 1, FIXED(),
					      &region));
	EXPECT_EQ(EACCES, run(self, shim_write, no_write, &local));
	EXPECT_EQ(EACCES, run(self, shim_read, no_read, &local));
	EXPECT_TRUE(remote == 0 && local == 1);
	EXPECT_EQ(0, run(self, shim_write, no_read, &local));
	EXPECT_EQ(0, run(self, shim_read, no_write, &local));
	EXPECT_EQ(0, shim_region_close(region));

	/* With no right left, the endpoint does not know the key. */
	ASSERT_EQ(0, shim_context_region_open(self->b->ctx, &remote, 1,
					      FIXED(.access = SHIM_ACCESS_READ),
					      &region));
	EXPECT_EQ(ENOKEY, run(self, shim_write, no_read, &local));
	EXPECT_EQ(EACCES, run(self, shim_write, self->b, &local));
	EXPECT_EQ(0, shim_region_close(region));
	close_sibling(self->rig);
	close_sibling(self->rig);
}

PAIR_TEST(an_endpoints_own_key_comes_first)
{
	uint8_t own_byte = 1, shared_byte = 2, local;
	struct shim_region *own, *shared, *twin;

	ASSERT_EQ(0,
		  shim_region_open(self->b->ep, &own_byte, 1, FIXED(), &own));
	ASSERT_EQ(0, shim_context_region_open(self->b->ctx, &shared_byte, 1,
					      FIXED(), &shared));
	EXPECT_EQ(-EEXIST, shim_context_region_open(self->b->ctx, &local, 1,
						    FIXED(), &twin));
	EXPECT_EQ(0, run(self, shim_read, self->b, &local));
	EXPECT_EQ(1, local);

	EXPECT_EQ(0, shim_region_close(own));
	EXPECT_EQ(-EEXIST,
		  shim_region_open(self->b->ep, &local, 1, FIXED(), &twin));
	EXPECT_EQ(0, run(self, shim_read, self->b, &local));
	EXPECT_EQ(2, local);
	EXPECT_EQ(0, shim_region_close(shared));
}

/* Returns how many of the two operations the close refused. */
static int close_under(FIXTURE_DATA(pair) * self, struct node *sibling,
		       rma_fn *fn, enum carriage carriage, int stage)
{
	const size_t len = carriage_size(carriage);
	uint8_t *remote = node_buffer(self->b, RENDEZVOUS, 2), *local[2];
	struct node *targets[] = { self->b, sibling };
	struct shim_region *region;
	int refused = 0;

	MUST(!shim_context_region_open(self->b->ctx, remote, len, FIXED(),
				       &region));
	for (int i = 0; i < 2; i++) {
		local[i] = node_buffer(self->a, carriage, 1);
		start(self, fn, targets[i], local[i], len);
	}
	for (int i = 0; i < 2 * stage; i++)
		node_step(i / 2 % 2 ? self->a : targets[i % 2]);
	MUST(!shim_region_close(region));
	memset(remote, CANARY, len);

	for (int i = 0; i < 2; i++) {
		const int error = rig_await(self->rig, self->a, local[i]).error;

		MUST(!error || error == ENOKEY);
		MUST(error || fn != shim_read ||
		     pattern_holds(local[i], len, 2));
		refused += !!error;
		node_buffer_free(self->a, carriage, local[i]);
	}
	MUST(all_bytes_are(remote, len, CANARY));
	free(remote);
	return refused;
}

PAIR_TEST(closing_ends_the_accesses_on_every_endpoint)
{
	struct node *sibling = add_sibling(self, 0);
	int refused = 0;

	rig_connect(self->rig, self->a, self->b);
	rig_connect(self->rig, self->a, sibling);
	for (int stage = 1; stage < 5; stage++) {
		refused += close_under(self, sibling, shim_read, RENDEZVOUS,
				       stage);
		for_each_carriage(carriage)
			refused += close_under(self, sibling, shim_write,
					       carriage, stage);
	}
	EXPECT_GE(refused, 8);
	close_sibling(self->rig);
}

PAIR_TEST(an_endpoint_closes_in_the_middle_of_an_access)
{
	const size_t len = carriage_size(RENDEZVOUS);
	uint8_t *remote = node_buffer(self->b, RENDEZVOUS, 2);
	uint8_t *local = node_buffer(self->a, RENDEZVOUS, 1);
	struct node *sibling = add_sibling(self, 0);
	struct shim_region *region;

	ASSERT_EQ(0, shim_context_region_open(self->b->ctx, remote, len,
					      FIXED(), &region));
	EXPECT_EQ(0, run(self, shim_write, sibling, local));
	start(self, shim_write, sibling, local, len);
	node_step(self->a);
	node_step(sibling);
	close_sibling(self->rig);
	EXPECT_NE(0, rig_await(self->rig, self->a, local).error);
	EXPECT_EQ(0, shim_region_close(region));
	free(local);
	free(remote);
}

PAIR_TEST(device_memory_is_served_only_where_vendor_calls_are_on)
{
	const struct shim_mem_opts cuda = { sizeof(cuda),
					    .kind = SHIM_MEM_CUDA };
	struct shim_region *region;
	struct node *plain;
	uint8_t local = 7;
	void *device;

	ASSERT_NE(NULL, fake_gpu_load(SHIM_MEM_CUDA));
	plain = add_sibling(self, SHIM_ENDPOINT_NO_VENDOR_CALLS);
	ASSERT_EQ(0, shim_mem_alloc(self->b->ctx, 1, &cuda, &device));
	ASSERT_EQ(0, shim_context_region_open(self->b->ctx, device, 1, FIXED(),
					      &region));
	EXPECT_EQ(0, run(self, shim_write, self->b, &local));
	local = 0;
	EXPECT_EQ(EPERM, run(self, shim_read, plain, &local));
	EXPECT_EQ(0, run(self, shim_read, self->b, &local));
	EXPECT_EQ(7, local);
	EXPECT_EQ(0, shim_region_close(region));
	EXPECT_EQ(0, shim_mem_free(self->b->ctx, device));
	close_sibling(self->rig);
}

TEST(it_needs_no_endpoint_and_keeps_its_context_open)
{
	struct shim_region *regions[2];
	struct shim_context *ctx;
	char byte;

	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	EXPECT_EQ(-EINVAL, shim_context_region_open(ctx, &byte, 1, NULL, NULL));
	EXPECT_EQ(-EINVAL,
		  shim_context_region_open(ctx, NULL, 1, NULL, regions));
	for (int i = 0; i < 2; i++)
		ASSERT_EQ(0, shim_context_region_open(ctx, &byte, 1, NULL,
						      &regions[i]));
	EXPECT_NE(shim_region_key(regions[0]), shim_region_key(regions[1]));
	for (int i = 0; i < 2; i++) {
		EXPECT_EQ(-EBUSY, shim_context_close(ctx));
		EXPECT_EQ(0, shim_region_close(regions[i]));
	}
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_HARNESS_MAIN
