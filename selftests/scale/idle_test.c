// SPDX-License-Identifier: GPL-2.0
/* Processes that have talked, and then wait for 5 s with nothing to do. */
#include <kselftest_harness.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "crowd.h"

#define PROCESSES 8
#define IDLE_MS 5000

static uint64_t cpu_ns(void)
{
	struct timespec used;

	MUST(!clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used));
	return used.tv_sec * NS_PER_S + used.tv_nsec;
}

static void idle_in_epoll(struct shim_endpoint *ep)
{
	const uint64_t deadline = deadline_in(IDLE_MS);
	struct epoll_event event = { .events = EPOLLIN };
	const int fd = epoll_create1(EPOLL_CLOEXEC);

	MUST(!epoll_ctl(fd, EPOLL_CTL_ADD, shim_endpoint_fd(ep), &event));
	while (clock_ns() < deadline) {
		MUST(!shim_poll(ep, NULL, 0));
		if (!shim_endpoint_arm(ep))
			epoll_wait(fd, &event, 1, deadline_left_ms(deadline));
	}
}

/* Leaves the rings and sockets with buffers to give back. */
static void talk(struct shim_endpoint *ep, const shim_peer_t peers[2])
{
	static char out[MIB], in[MIB];

	for (int i = 0; i < 2; i++)
		MUST(!shim_recv(ep, peers[i], in, sizeof(in), NULL) &&
		     !shim_send(ep, peers[i], out, sizeof(out), NULL));
	for (int i = 0; i < 4; i++)
		await_success(ep);
}

static void run_rank(int sock, void *arg)
{
	const int rank = *(int *)arg;
	struct shim_completion done;
	struct shim_address address;
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	shim_peer_t peers[2];
	uint64_t used;

	/* Those with both paths have a neighbour on each. */
	MUST(!shim_context_open(NULL, &ctx));
	ep = open_endpoint(ctx, rank % 4 < 2 ? SHIM_PATH_SHM | SHIM_PATH_TCP :
					       SHIM_PATH_TCP);
	test_send(sock, shim_endpoint_address(ep), sizeof(address));
	for (int i = 0; i < 2; i++)
		MUST(test_recv(sock, &address, sizeof(address)) &&
		     !shim_peer_add(ep, &address, &peers[i]));
	talk(ep, peers);

	MUST(!shim_recv(ep, SHIM_PEER_ANY, NULL, 0, NULL));
	used = cpu_ns();
	if (rank % 2)
		idle_in_epoll(ep);
	else
		MUST(!shim_wait(ep, &done, 1, IDLE_MS));
	used = cpu_ns() - used;
	test_send(sock, &used, sizeof(used));
	test_await(sock);
}

TEST(take_under_one_percent_of_a_core_each)
{
	struct shim_address addresses[PROCESSES];
	struct test_child ranks[PROCESSES];
	uint64_t used, most = 0;

	for (int i = 0; i < PROCESSES; i++) {
		ranks[i] = test_child_start(run_rank, &i);
		ASSERT_TRUE(test_recv(ranks[i].sock, &addresses[i],
				      sizeof(*addresses)));
	}
	for (int i = 0; i < PROCESSES; i++)
		for (int side = -1; side <= 1; side += 2)
			test_send(ranks[i].sock,
				  &addresses[(i + PROCESSES + side) % PROCESSES],
				  sizeof(*addresses));
	for (int i = 0; i < PROCESSES; i++) {
		ASSERT_TRUE(test_recv(ranks[i].sock, &used, sizeof(used)));
		most = max_u64(most, used);
	}
	TH_LOG("the busiest took %.3f%%", 100.0 * most / (IDLE_MS * NS_PER_MS));
	EXPECT_LT(most, IDLE_MS * NS_PER_MS / 100);
	for (int i = 0; i < PROCESSES; i++)
		test_child_kill(&ranks[i]);
}

TEST_HARNESS_MAIN
