// SPDX-License-Identifier: GPL-2.0
/* The resident memory and the descriptors that a peer costs. */
#include <kselftest_harness.h>

#include "absent.h"
#include "base/clock.h"
#include "crowd.h"

#define PEERS 100
#define IDLE_PEER_MAX (64 * KIB)
#define UNCONTACTED_PEER_MAX 256
/* Every buffer that is idle for this long has been given back. */
#define SETTLE_MS 1600
#define PATIENCE_MS 30000

/* Enough to go round each ring and heap, and to fill each socket's buffers. */
static const struct {
	size_t len;
	int count;
} traffic[] = { { 8, 300 }, { 6000, 40 }, { 40 * KIB, 3 }, { MIB, 1 } };

static char out[MIB], in[MIB];

/* Returns the number of operations that it started. */
static int start_traffic(struct shim_endpoint *ep, shim_peer_t peer, int kind)
{
	for (int i = 0; i < traffic[kind].count; i++)
		MUST(!shim_send(ep, peer, out, traffic[kind].len, NULL) &&
		     !shim_recv(ep, peer, in, sizeof(in), NULL));
	return 2 * traffic[kind].count;
}

static int take_completions(struct shim_endpoint *ep, int timeout_ms)
{
	struct shim_completion done[64];
	const int count = shim_wait(ep, done, ARRAY_SIZE(done), timeout_ms);

	MUST(count >= 0);
	for (int i = 0; i < count; i++)
		MUST(!done[i].error);
	return count;
}

static void run_members(int sock, void *arg)
{
	struct crowd *crowd = arg;
	int kind;

	crowd_join(crowd, sock);
	while (test_recv(sock, &kind, sizeof(kind))) {
		for (int i = 0; i < PEERS; i++)
			start_traffic(crowd->members[i], crowd->ids[i], kind);
		while (!is_readable(sock)) {
			int count = 0;

			for (int i = 0; i < PEERS; i++)
				count += take_completions(crowd->members[i], 0);
			if (!count)
				usleep(500);
		}
	}
}

static void exchange_with_all(struct crowd *crowd, int sock, int kind)
{
	int pending = 0;

	test_send(sock, &kind, sizeof(kind));
	for (int i = 0; i < PEERS; i++)
		pending += start_traffic(crowd->hub, crowd->ids[i], kind);
	while (pending) {
		const int count = take_completions(crowd->hub, PATIENCE_MS);

		MUST(count);
		pending -= count;
	}
}

static size_t cost_each(size_t before, size_t count)
{
	return (max_u64(resident_bytes(), before) - before) / count;
}

FIXTURE(connected){};

FIXTURE_VARIANT(connected)
{
	enum shim_path path;
};

FIXTURE_VARIANT_ADD(connected, shm){ SHIM_PATH_SHM };
FIXTURE_VARIANT_ADD(connected, tcp){ SHIM_PATH_TCP };

FIXTURE_SETUP(connected)
{
	memset(out, 1, sizeof(out));
	memset(in, 1, sizeof(in));
}

FIXTURE_TEARDOWN(connected)
{
}

/* What the endpoint keeps for all its peers together is counted against them. */
TEST_F_TIMEOUT(connected, an_idle_peer_costs_64_kib_and_only_its_sockets, 300)
{
	struct crowd crowd = { .path = variant->path, .count = PEERS };
	struct test_child child = test_child_start(run_members, &crowd);
	const int sockets = variant->path == SHIM_PATH_TCP ? 2 : 1;
	size_t before, fresh, busy, idle;
	uint64_t deadline;
	int fds;

	crowd_open_hub(&crowd);
	fds = test_fd_count(0);
	before = resident_bytes();
	crowd_gather(&crowd, child.sock);
	fresh = cost_each(before, PEERS);
	EXPECT_LE(fresh, IDLE_PEER_MAX);
	EXPECT_EQ(fds + PEERS * sockets, test_fd_count(0));

	for (size_t kind = 0; kind < ARRAY_SIZE(traffic); kind++)
		exchange_with_all(&crowd, child.sock, kind);
	busy = cost_each(before, PEERS);
	deadline = deadline_in(PATIENCE_MS);
	do {
		take_completions(crowd.hub, SETTLE_MS);
		idle = cost_each(before, PEERS);
	} while (idle > IDLE_PEER_MAX && clock_ns() < deadline);
	TH_LOG("KiB each: %.1f new, %.1f busy, %.1f idle again", fresh / 1024.0,
	       busy / 1024.0, idle / 1024.0);
	EXPECT_LE(idle, IDLE_PEER_MAX);
	EXPECT_EQ(fds + PEERS * sockets, test_fd_count(0));
	test_child_kill(&child);
}

TEST(a_peer_that_was_never_contacted_costs_under_256_bytes)
{
	/* The first is just past a doubling of the tables. */
	const uint32_t counts[] = { 65537, 100000 };
	struct crowd crowd = {};
	struct shim_address address;
	uint32_t added = 0;
	shim_peer_t peer;
	size_t before;
	int fds;

	crowd_open_hub(&crowd);
	address = *shim_endpoint_address(crowd.hub);
	fds = test_fd_count(0);
	before = resident_bytes();
	for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
		while (added < counts[i]) {
			make_absent(&address, added++);
			ASSERT_EQ(0, shim_peer_add(crowd.hub, &address, &peer));
		}
		TH_LOG("%zu bytes each among %u", cost_each(before, added),
		       added);
		EXPECT_LT(cost_each(before, added), UNCONTACTED_PEER_MAX);
	}
	EXPECT_EQ(fds, test_fd_count(0));
}

TEST_HARNESS_MAIN
