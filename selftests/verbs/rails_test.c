// SPDX-License-Identifier: GPL-2.0
/* Striping over the two devices of rails_test.sh, judged by their packets. */
#include <kselftest_harness.h>

#include "base/sysfile.h"
#include "net/hosts.h"
#include "net/node.h"

#define LARGE (2 * MIB)
#define BLOCK (16 * KIB)
#define BLOCKS (LARGE / BLOCK)
/* A quarter of LARGE, in packets of 4 KiB. */
#define SHARE (LARGE / 4 / (4 * KIB))

static uint64_t second_packets(void)
{
	char text[32];

	/* The kernel keeps a reading for 10 ms. */
	usleep(12000);
	return strtoull(
		sysfile_read(
			"/sys/class/infiniband/rxe_second/ports/1/hw_counters/sent_pkts",
			text, sizeof(text)),
		NULL, 10);
}

/* Repeats its body until the second device has taken a share of one turn. */
#define UNTIL_SHARED()                                                    \
	for (uint64_t end = deadline_in(PATIENCE_MS), before = 0, now;    \
	     now = second_packets(), !before || now + 1 - before < SHARE; \
	     before = now + 1)                                            \
		if (clock_ns() > end)                                     \
			MUST(!"the second device is used");               \
		else

static int move_list(struct node *node, bool writes, char *local, uint64_t key)
{
	const struct shim_msg msg = { .struct_size = sizeof(msg),
				      .peer = node->peer };
	struct shim_rma_segment segments[BLOCKS];

	for (size_t i = 0; i < BLOCKS; i++)
		segments[i] = (struct shim_rma_segment){
			local + i * BLOCK, key, (BLOCKS - 1 - i) * BLOCK, BLOCK
		};
	MUST(!(writes ? shim_write_list : shim_read_list)(node->ep, &msg,
							  segments, BLOCKS));
	return node_await(node).error;
}

/* One case, since connecting takes long in a guest. */
TEST(messages_and_lists_use_two_devices_and_outlast_one)
{
	const struct shim_endpoint_opts opts = { .paths = SHIM_PATH_VERBS,
						 .iface = "roce0,roce1" };
	struct node near = node_open(opts), far = node_open(opts);
	char *out = pattern_new(LARGE, 1), *owned = pattern_new(LARGE, 2);
	char *back = calloc(1, LARGE);
	uint64_t key, writes = 0, counted = 0;
	struct shim_region *region;

	node_pair(&near, &far);
	node_transfer(&near, &far, 64 * KIB);
	EXPECT_EQ(0, second_packets());
	UNTIL_SHARED()
	node_transfer(&near, &far, LARGE);
	EXPECT_LT(0, node_query(&far, far.peer).received[SHIM_PROTOCOL_DIRECT]);

	ASSERT_EQ(0, shim_region_open(far.ep, owned, LARGE, NULL, &region));
	key = shim_region_key(region);
	UNTIL_SHARED()
	{
		ASSERT_EQ(0, move_list(&near, true, out, key));
		writes++;
	}
	EXPECT_EQ(0, memcmp(owned, out + LARGE - BLOCK, BLOCK));
	node_run_for(&far, 20);
	shim_counter_read(far.ep, SHIM_OP_REMOTE_WRITE, &counted, NULL);
	EXPECT_EQ(writes, counted);

	/* The owner makes no progress. */
	near.partner = NULL;
	UNTIL_SHARED()
	ASSERT_EQ(0, move_list(&near, false, back, key));
	EXPECT_TRUE(pattern_matches(back, LARGE, 1));
	near.partner = &far;

	host_run("ip link set roce1 down");
	memset(back, 0, LARGE);
	EXPECT_EQ(0, move_list(&near, false, back, key));
	EXPECT_TRUE(pattern_matches(back, LARGE, 1));
	node_transfer(&near, &far, LARGE);
	host_run("ip link set roce1 up");
	UNTIL_SHARED()
	node_transfer(&near, &far, LARGE);

	ASSERT_EQ(0, shim_region_close(region));
	EXPECT_EQ(ENOKEY, move_list(&near, true, out, key));
	node_close(&near);
	node_close(&far);
	free(back);
	free(owned);
	free(out);
}

TEST_HARNESS_MAIN
