// SPDX-License-Identifier: GPL-2.0
/* Striping over the two links of rails_test.sh, judged by the bytes on the second. */
#include <kselftest_harness.h>

#include "base/sysfile.h"
#include "conn/rail.h"
#include "endpoint/endpoint.h"
#include "net/hosts.h"
#include "net/node.h"
#include "path/verbs/verbs.h"

#define LARGE (2 * MIB)
#define BLOCK (16 * KIB)
#define BLOCKS (LARGE / BLOCK)

static uint64_t second_bytes(void)
{
	char rx[32], tx[32];

	sysfile_read("/sys/class/net/roce1/statistics/rx_bytes", rx,
		     sizeof(rx));
	sysfile_read("/sys/class/net/roce1/statistics/tx_bytes", tx,
		     sizeof(tx));
	return strtoull(rx, NULL, 10) + strtoull(tx, NULL, 10);
}

struct tally {
	uint64_t bytes;
	uint64_t give_up_at;
};

static struct tally tally_start(void)
{
	return (struct tally){ second_bytes(), deadline_in(PATIENCE_MS) };
}

/*
 * Whether the second link has taken a quarter of LARGE since the start. Its share
 * of one transfer would depend on how fast the guest runs.
 */
#define was_shared(tally)                                     \
	({                                                    \
		MUST(clock_ns() < (tally)->give_up_at);       \
		second_bytes() - (tally)->bytes >= LARGE / 4; \
	})

static struct node open_on(const char *ifaces)
{
	return node_open((struct shim_endpoint_opts){ .paths = SHIM_PATH_VERBS,
						      .iface = ifaces });
}

/* As a driver's fatal event would. Removing Soft-RoCE raises none. */
static void fail_second_device(const struct node *node)
{
	struct verbs_device *device =
		&verbs_path_of(conns_of(node->ep)->paths[1])->device;

	device->gone = true;
	device->lost(device);
}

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
	struct node near = open_on("roce0,roce1");
	struct node far = open_on("roce0,roce1-far");
	char *out = pattern_new(LARGE, 1), *owned = pattern_new(LARGE, 2);
	char *back = calloc(1, LARGE);
	uint64_t key, writes = 0, counted = 0;
	struct shim_region *region;

	node_pair(&near, &far);
	node_transfer(&near, &far, 64 * KIB);
	EXPECT_GT(64 * KIB, second_bytes());
	for (struct tally t = tally_start(); !was_shared(&t);)
		node_transfer(&near, &far, LARGE);
	EXPECT_LT(0, node_query(&far, far.peer).received[SHIM_PROTOCOL_DIRECT]);

	ASSERT_EQ(0, shim_region_open(far.ep, owned, LARGE, NULL, &region));
	key = shim_region_key(region);
	for (struct tally t = tally_start(); !was_shared(&t);) {
		ASSERT_EQ(0, move_list(&near, true, out, key));
		writes++;
	}
	EXPECT_EQ(0, memcmp(owned, out + LARGE - BLOCK, BLOCK));
	node_run_for(&far, 20);
	shim_counter_read(far.ep, SHIM_OP_REMOTE_WRITE, &counted, NULL);
	EXPECT_EQ(writes, counted);

	/* The owner makes no progress. */
	near.partner = NULL;
	for (struct tally t = tally_start(); !was_shared(&t);)
		ASSERT_EQ(0, move_list(&near, false, back, key));
	EXPECT_TRUE(pattern_matches(back, LARGE, 1));
	near.partner = &far;

	host_run("tc qdisc add dev roce1 root netem loss 100%%");
	memset(back, 0, LARGE);
	EXPECT_EQ(0, move_list(&near, false, back, key));
	EXPECT_TRUE(pattern_matches(back, LARGE, 1));
	node_transfer(&near, &far, LARGE);
	host_run("tc qdisc delete dev roce1 root");
	for (struct tally t = tally_start(); !was_shared(&t);)
		node_transfer(&near, &far, LARGE);

	fail_second_device(&near);
	fail_second_device(&far);
	for (struct tally t = tally_start(); !was_shared(&t);)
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
