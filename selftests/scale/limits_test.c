// SPDX-License-Identifier: GPL-2.0
/* The limits that are too large for other tests to reach in passing. */
#include <sys/mman.h>

#include "absent.h"
#include "endpoint/endpoint.h"
#include "msg/fixture.h"
#include "share/share.h"

#define MOST (1u << 20)
#define DEPARTED_KEPT 1024

static bool error_says(const char *words)
{
	return strstr(shim_last_error(), words);
}

static struct node *lone_node(void)
{
	static struct rig rig = { .paths = SHIM_PATH_SHM };

	return rig_add_stranger(&rig, OPTS());
}

TEST(peers)
{
	struct shim_endpoint *ep = lone_node()->ep;
	struct shim_address address = *shim_endpoint_address(ep);
	shim_peer_t last, peer;

	for (uint32_t i = 0; i < MOST; i++) {
		make_absent(&address, i);
		MUST(!shim_peer_add(ep, &address, &last));
	}
	EXPECT_EQ(0, shim_peer_add(ep, &address, &peer));
	make_absent(&address, MOST);
	EXPECT_EQ(-ENOSPC, shim_peer_add(ep, &address, &peer));
	EXPECT_TRUE(error_says("1048576 peers"));
	EXPECT_EQ(0, shim_peer_remove(ep, last));
	EXPECT_EQ(0, shim_peer_add(ep, &address, &peer));
}

TEST(regions)
{
	struct shim_region_opts opts = { sizeof(opts),
					 .flags = SHIM_REGION_FIXED_KEY };
	struct shim_endpoint *ep = lone_node()->ep;
	struct shim_region *last, *region;
	char byte;

	for (opts.key = 1; opts.key <= MOST; opts.key++)
		MUST(!shim_region_open(ep, &byte, 1, &opts, &last));
	EXPECT_EQ(-ENOSPC, shim_region_open(ep, &byte, 1, &opts, &region));
	EXPECT_TRUE(error_says("1048576 regions"));
	EXPECT_EQ(0, shim_region_close(last));
	EXPECT_EQ(0, shim_region_open(ep, &byte, 1, &opts, &region));
}

TEST(regions_of_a_context)
{
	struct shim_region_opts opts = { sizeof(opts),
					 .flags = SHIM_REGION_FIXED_KEY };
	struct shim_context *ctx = lone_node()->ctx;
	struct shim_region *region;
	char byte;

	for (opts.key = 1; opts.key <= MOST; opts.key++)
		MUST(!shim_context_region_open(ctx, &byte, 1, &opts, &region));
	EXPECT_EQ(-ENOSPC,
		  shim_context_region_open(ctx, &byte, 1, &opts, &region));
	EXPECT_TRUE(error_says("a context has at most 1048576 regions"));
}

TEST(operations_until_a_completion_is_read)
{
	struct shim_endpoint *ep = lone_node()->ep;
	struct shim_completion done;
	shim_peer_t self;

	ASSERT_EQ(0, shim_peer_add(ep, shim_endpoint_address(ep), &self));
	for (uint32_t i = 0; i < SHIM_OPS_MAX; i++)
		MUST(!shim_recv(ep, SHIM_PEER_ANY, NULL, 0, NULL));
	EXPECT_EQ(-EAGAIN, shim_recv(ep, SHIM_PEER_ANY, NULL, 0, NULL));
	EXPECT_EQ(-EAGAIN, shim_send(ep, self, NULL, 0, NULL));
	EXPECT_EQ(0, shim_cancel(ep, NULL));
	EXPECT_EQ(-EAGAIN, shim_recv(ep, SHIM_PEER_ANY, NULL, 0, NULL));
	EXPECT_EQ(1, shim_poll(ep, &done, 1));
	EXPECT_EQ(0, shim_recv(ep, SHIM_PEER_ANY, NULL, 0, NULL));
}

/* So many real exports would take a gigabyte, so most are only reserved. */
TEST(exports)
{
	struct shim_context *ctx = lone_node()->ctx;
	struct shim_export *first, *exp;
	uint64_t generation;
	void *ptr;

	ASSERT_EQ(0, shim_mem_alloc(ctx, 1, NULL, &ptr));
	ASSERT_EQ(0, shim_export_mem(ctx, ptr, 1, NULL, &first));
	for (uint32_t i = 2; i < MOST; i++)
		MUST(!table_reserve(&ctx->share->table, &generation));
	ASSERT_EQ(0, shim_export_mem(ctx, ptr, 1, NULL, &exp));
	EXPECT_EQ(0, shim_import_open(ctx, shim_export_handle(exp), NULL,
				      &(struct shim_import *){ NULL }));
	EXPECT_EQ(-ENOSPC, shim_export_mem(ctx, ptr, 1, NULL, &exp));
	EXPECT_TRUE(error_says("1048576 exports"));
	EXPECT_EQ(0, shim_export_release(first));
	EXPECT_EQ(0, shim_export_mem(ctx, ptr, 1, NULL, &exp));
}

TEST(mappings)
{
	const size_t page = getpagesize(), pages = 4 * (size_t)MOST;
	struct shim_context *ctx = lone_node()->ctx;
	struct shim_import *imp;
	struct shim_export *exp;
	size_t next = 0;
	char *filler;
	void *ptr;

	ASSERT_EQ(0, shim_mem_alloc(ctx, page, NULL, &ptr));
	ASSERT_EQ(0, shim_export_mem(ctx, ptr, page, NULL, &exp));
	/* Holding one keeps the exporter's table mapped. */
	ASSERT_EQ(0,
		  shim_import_open(ctx, shim_export_handle(exp), NULL, &imp));
	ASSERT_EQ(0, shim_export_mem(ctx, ptr, page, NULL, &exp));

	filler = mmap(NULL, pages * page, PROT_NONE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	ASSERT_NE(MAP_FAILED, filler);
	while (next < pages && !mprotect(filler + next * page, page, PROT_READ))
		next += 2;
	if (next == pages)
		SKIP(return, "vm.max_map_count is too high to reach");
	while (mmap(NULL, page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0) !=
	       MAP_FAILED)
		;

	EXPECT_EQ(-ENOMEM,
		  shim_import_open(ctx, shim_export_handle(exp), NULL, &imp));
	EXPECT_TRUE(error_says("vm.max_map_count"));
	munmap(filler, pages * page);
	EXPECT_EQ(0,
		  shim_import_open(ctx, shim_export_handle(exp), NULL, &imp));
}

/* Returns the id at @hub of a sender that has come and gone. */
static shim_peer_t visit(struct node *hub)
{
	const struct shim_endpoint_opts opts = { sizeof(opts),
						 .paths = SHIM_PATH_SHM };
	struct shim_completion done;
	struct shim_endpoint *ep;
	shim_peer_t to_hub;

	MUST(!shim_endpoint_open(hub->ctx, &opts, &ep));
	MUST(!shim_peer_add(ep, shim_endpoint_address(hub->ep), &to_hub));
	MUST(!shim_send(ep, to_hub, NULL, 0, NULL));
	MUST(!shim_recv(hub->ep, SHIM_PEER_ANY, NULL, 0, NULL));
	/* Arming makes the next poll ask the kernel, rather than wait for a tick. */
	while (!shim_poll(hub->ep, &done, 1)) {
		shim_poll(ep, NULL, 0);
		shim_endpoint_arm(hub->ep);
	}
	MUST(!done.error && !shim_endpoint_close(ep));
	while (node_peer(hub, done.peer).state != SHIM_PEER_LOST) {
		shim_endpoint_arm(hub->ep);
		shim_poll(hub->ep, NULL, 0);
	}
	return done.peer;
}

TEST(lost_peers_that_were_never_added)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };
	struct node *hub = lone_node();
	const shim_peer_t oldest = visit(hub), second = visit(hub);

	for (int i = 2; i < DEPARTED_KEPT; i++)
		visit(hub);
	EXPECT_EQ(0, shim_peer_query(hub->ep, oldest, &info));
	visit(hub);
	EXPECT_EQ(-ENOENT, shim_peer_query(hub->ep, oldest, &info));
	EXPECT_EQ(0, shim_peer_query(hub->ep, second, &info));
}

PAIR_TEST(credit_that_a_peer_returns)
{
	const struct frame frame = { .type = FRAME_RETURN,
				     .arg = { CREDIT_FLOOR + 1 } };

	rig_connect(self->rig, self->a, self->b);
	conn_control(conn_find(conns_of(self->a->ep), self->to_b), &frame);
	RIG_STEP_UNTIL(self->rig, node_peer(self->b, self->to_a).error);
	EXPECT_EQ(EPROTO, node_peer(self->b, self->to_a).error);
}

/* The next three start from a count that would take a gigabyte to reach. */
PAIR_TEST(transfers_that_one_peer_has_open)
{
	struct connection *conn;
	static char large[MIB];

	rig_connect(self->rig, self->a, self->b);
	conn = conn_find(conns_of(self->b->ep), self->to_a);
	conn->their_requests = 4 * MOST - 1;
	for (int i = 0; i < 2; i++) {
		MUST(!shim_recv(self->b->ep, self->to_a, large, MIB, NULL));
		MUST(!shim_send(self->a->ep, self->to_b, large, MIB, NULL));
	}
	for (int i = 0; i < 2; i++)
		EXPECT_EQ(ENOBUFS, rig_await(self->rig, self->b, NULL).error);
	for (int i = 0; i < 2; i++)
		EXPECT_EQ(ECONNRESET,
			  rig_await(self->rig, self->a, NULL).error);
	EXPECT_EQ(ENOBUFS, node_peer(self->b, self->to_a).error);
	EXPECT_TRUE(strstr(node_peer(self->b, self->to_a).reason, "4194304"));
}

PAIR_TEST(replies_that_a_peer_does_not_read)
{
	const struct frame frame = { .type = FRAME_CREDIT };
	struct connection *conn;

	rig_connect(self->rig, self->a, self->b);
	conn = conn_find(conns_of(self->b->ep), self->to_a);
	conn->control_count = 8 * MOST - 1;
	conn_control(conn, &frame);
	EXPECT_EQ(0, node_peer(self->b, self->to_a).error);
	conn_control(conn, &frame);
	EXPECT_EQ(ENOBUFS, node_peer(self->b, self->to_a).error);
	conn->control_count = 1;
}

PAIR_TEST(reports_of_remote_writes_that_are_not_read)
{
	struct cq *cq = &self->b->ep->cq;
	struct shim_region *region;
	struct cq saved;
	char byte = 0;

	rig_connect(self->rig, self->a, self->b);
	ASSERT_EQ(0, shim_region_open(self->b->ep, &byte, 1, NULL, &region));
	saved = *cq;
	cq->size = 4 * MOST;
	cq->reserved = 4 * MOST;
	ASSERT_EQ(0, shim_write(self->a->ep,
				MSG(&byte, 1, .peer = self->to_b,
				    .flags = SHIM_MSG_DATA),
				shim_region_key(region), 0));
	EXPECT_EQ(ENOBUFS, rig_await(self->rig, self->a, NULL).error);
	*cq = saved;
	EXPECT_EQ(0, shim_region_close(region));
}

TEST_HARNESS_MAIN
