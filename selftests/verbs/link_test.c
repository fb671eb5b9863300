// SPDX-License-Identifier: GPL-2.0
/* Connections and frames on the verbs path. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "path/verbs/layout.h"
#include "path/verbs/verbs.h"

#include "harness.h"

#define BURST 3000
#define LAST_WORDS 20
#define CROWD 40

TEST(support_depends_on_the_interface)
{
	struct shim_support support = { .struct_size = sizeof(support) };
	struct shim_context *ctx;

	ASSERT_EQ(0, setenv("SHIM_TCP_IFACE", getenv("TEST_RDMA_IFACE"), 1));
	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	ASSERT_EQ(0, shim_path_support(ctx, SHIM_PATH_VERBS, &support));
	EXPECT_EQ(0, support.error);
	ASSERT_EQ(0, shim_context_close(ctx));

	if (!getenv("TEST_SOFT_ROCE"))
		SKIP(return, "an InfiniBand port would suit loopback too");
	ASSERT_EQ(0, unsetenv("SHIM_TCP_IFACE"));
	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	ASSERT_EQ(0, shim_path_support(ctx, SHIM_PATH_VERBS, &support));
	EXPECT_EQ(ENODEV, support.error);
	EXPECT_STREQ("no active RDMA port has the address 127.0.0.1",
		     support.detail);
	EXPECT_NE(NULL, strstr(support.remedy, "SHIM_TCP_IFACE"));
	EXPECT_EQ(0, shim_context_close(ctx));
	EXPECT_EQ(0, spy.objects);
}

TEST(every_size_crosses_both_ways)
{
	static const size_t sizes[] = { 0,     1,     32,    33,    8192,
					32768, 32769, 65536, 65537, MIB + 1 };
	struct side a, b;

	pair_open(&a, &b);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		must_exchange(&a, sizes[i]);
		must_exchange(&b, sizes[i]);
	}
	EXPECT_EQ(SHIM_PATH_VERBS, side_info(&a).path);
	pair_close(&a, &b);
}

TEST(an_endpoint_sends_to_itself)
{
	static char source[MIB], sink[MIB];
	struct side side;

	side_open(&side, NULL);
	ASSERT_EQ(0, shim_peer_add(side.ep, shim_endpoint_address(side.ep),
				   &side.peer));
	side_fill(&side, source, MIB, 1);
	ASSERT_EQ(0, shim_send(side.ep, side.peer, source, MIB, NULL));
	ASSERT_EQ(0, shim_recv(side.ep, side.peer, sink, MIB, NULL));
	EXPECT_EQ(0, side_next(&side).error);
	EXPECT_EQ(0, side_next(&side).error);
	EXPECT_TRUE(side_holds(&side, sink, MIB, 1));
	EXPECT_EQ(SHIM_PATH_VERBS, side_info(&side).path);
	side_close(&side);
}

/* The queue pairs allow no retry, so one missing receive would end the link. */
TEST(two_bursts_outlast_rings_and_credits)
{
	static uint64_t words[BURST + 32], got[32];
	struct side sides[2];

	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = i;
	pair_open(&sides[0], &sides[1]);
	must_exchange(&sides[0], 1);

	/* Polling after each send spends one credit on each, until none is left. */
	for (int s = 0; s < 2; s++)
		for (int i = 0; i < BURST; i++) {
			ASSERT_EQ(0,
				  shim_send(sides[s].ep, sides[s].peer,
					    &words[i], 8 + i % 32 * 8, NULL));
			MUST(i >= 200 || !shim_poll(sides[s].ep, NULL, 0));
		}
	for (int s = 0; s < 2; s++)
		for (int i = 0; i < BURST; i++)
			ASSERT_EQ(0, side_next(&sides[s]).error);
	for (int s = 0; s < 2; s++)
		for (int i = 0; i < BURST; i++) {
			ASSERT_EQ(0, shim_recv(sides[s].ep, sides[s].peer, got,
					       sizeof(got), NULL));
			ASSERT_EQ(8 + i % 32 * 8, side_next(&sides[s]).len);
			ASSERT_EQ(0, memcmp(got, &words[i], 8 + i % 32 * 8));
		}
	pair_close(&sides[0], &sides[1]);
}

static void first_exchange(struct side *side)
{
	char byte = 0;

	MUST(!shim_send(side->ep, side->peer, &byte, 1, NULL));
	MUST(!side_next(side).error);
	MUST(!shim_recv(side->ep, side->peer, &byte, 1, NULL));
	MUST(!side_next(side).error);
}

static void send_and_die(int sock, void *unused)
{
	static char bytes[2 * KIB];
	struct side side;

	(void)unused;
	side_meet(&side, sock);
	first_exchange(&side);
	side_fill(&side, bytes, sizeof(bytes), 1);
	MUST(test_await(sock));
	for (int i = 0; i < LAST_WORDS; i++)
		MUST(!shim_send(side.ep, side.peer, bytes, sizeof(bytes),
				NULL));
	for (int i = 0; i < LAST_WORDS; i++)
		MUST(!side_next(&side).error);
	raise(SIGKILL);
}

TEST(completed_sends_outlive_their_sender)
{
	struct test_child child = test_child_start(send_and_die, NULL);
	char bytes[2 * KIB];
	struct side side;

	side_meet(&side, child.sock);
	first_exchange(&side);
	test_notify(child.sock);
	ASSERT_EQ(128 + SIGKILL, test_child_wait(&child));

	TURN_UNTIL(&side, side_info(&side).state == SHIM_PEER_LOST);
	EXPECT_EQ(ECONNRESET, side_info(&side).error);
	for (int i = 0; i < LAST_WORDS; i++) {
		ASSERT_EQ(0, shim_recv(side.ep, side.peer, bytes, sizeof(bytes),
				       NULL));
		ASSERT_EQ(0, side_next(&side).error);
		ASSERT_TRUE(side_holds(&side, bytes, sizeof(bytes), 1));
	}
	side_close(&side);
}

TEST(a_frame_wakes_a_sleeper)
{
	struct pollfd sleeper = { .events = POLLIN };
	struct side a, b;
	char byte;

	pair_open(&a, &b);
	must_exchange(&a, 1);
	sleeper.fd = shim_endpoint_fd(b.ep);
	a.other = NULL;
	for (int round = 0; round < 20; round++) {
		ASSERT_EQ(0, shim_recv(b.ep, b.peer, &byte, 1, NULL));
		TURN_UNTIL(&b,
			   !shim_endpoint_arm(b.ep) && !poll(&sleeper, 1, 0));
		ASSERT_EQ(0, shim_send(a.ep, a.peer, "", 1, NULL));
		ASSERT_EQ(0, side_next(&a).error);
		ASSERT_EQ(1, poll(&sleeper, 1, 10000));
		ASSERT_EQ(0, side_next(&b).error);
	}
	pair_close(&a, &b);
}

/* More than the completion queues hold at first. */
TEST(a_crowd_of_peers_connects)
{
	static struct side crowd[CROWD];
	struct side hub;

	side_open(&hub, NULL);
	for (int i = 0; i < CROWD; i++) {
		side_open(&crowd[i], NULL);
		pair_connect(&crowd[i], &hub);
		must_exchange(&crowd[i], 8);
	}
	for (int i = 0; i < CROWD; i++) {
		pair_connect(&crowd[i], &hub);
		must_exchange(&hub, 8);
		side_close(&crowd[i]);
	}
	side_close(&hub);
	EXPECT_EQ(0, spy.objects);
}

static void count_descriptors(int sock, void *unused)
{
	const int count = test_fd_count(0);

	(void)unused;
	test_send(sock, &count, sizeof(count));
	test_await(sock);
}

static int descriptors_of_a_child(struct test_child *child)
{
	int count;

	*child = test_child_start(count_descriptors, NULL);
	MUST(test_recv(child->sock, &count, sizeof(count)));
	return count;
}

TEST(a_fork_inherits_nothing_and_moves_no_page)
{
	static char source[MIB], sink[MIB];
	struct test_child child;
	const int before = descriptors_of_a_child(&child);
	struct side a, b;

	ASSERT_EQ(0, test_child_wait(&child));
	pair_open(&a, &b);
	must_move(&a, source, sink, MIB);

	side_fill(&a, source, MIB, 99);
	ASSERT_EQ(0, shim_send(a.ep, a.peer, source, MIB, NULL));
	ASSERT_EQ(0, shim_recv(b.ep, b.peer, sink, MIB, NULL));
	b.other = NULL;
	TURN_UNTIL(&b, spy.regions == 3);
	EXPECT_EQ(before, descriptors_of_a_child(&child));
	/* If the pinned pages were shared, this would leave them to the child. */
	memset(sink, 0, MIB);

	EXPECT_EQ(0, side_next(&a).error);
	EXPECT_EQ(0, side_next(&b).error);
	EXPECT_TRUE(side_holds(&b, sink, MIB, 99));
	EXPECT_EQ(0, test_child_wait(&child));
	pair_close(&a, &b);
}

static void run_without_streams(int sock, void *unused)
{
	struct side a, b;

	(void)sock;
	(void)unused;
	for (int fd = 0; fd < 3; fd++)
		close(fd);
	pair_open(&a, &b);
	must_exchange(&a, MIB);
	for (int fd = 0; fd < 3; fd++)
		MUST(fcntl(fd, F_GETFD) < 0);
	pair_close(&a, &b);
}

TEST(closed_standard_streams_stay_closed)
{
	struct test_child child = test_child_start(run_without_streams, NULL);

	EXPECT_EQ(0, test_child_wait(&child));
}

TEST(opening_survives_each_failure)
{
	struct side side;
	int before, err, step = 0;

	side_open(&side, NULL);
	side_close(&side);
	before = test_fd_count(0);
	do {
		spy.fail_call = ++step;
		err = side_try_open(&side, NULL);
		EXPECT_EQ(!spy.fail_call, err < 0);
		side_close(&side);
		EXPECT_EQ(0, spy.objects);
		EXPECT_EQ(before, test_fd_count(0));
	} while (!spy.fail_call);
	EXPECT_GT(step, 6);
}

/* Both ends are in this process, so the steps of both fail in turn. */
TEST(connecting_survives_each_failure)
{
	struct side a, b;
	int descriptors, step = 0;
	long objects;
	char byte;

	pair_open(&a, &b);
	descriptors = test_fd_count(0);
	objects = spy.objects;
	for (;;) {
		spy.fail_call = ++step;
		ASSERT_EQ(0, shim_send(a.ep, a.peer, "", 1, NULL));
		if (!side_next(&a).error)
			break;
		EXPECT_EQ(0, spy.fail_call);
		EXPECT_NE(NULL, strstr(side_info(&a).reason, "verbs: "));
		TURN_UNTIL(&a, test_fd_count(0) == descriptors);
		EXPECT_EQ(objects, spy.objects);
		EXPECT_EQ(SHIM_PEER_IDLE, side_info(&b).state);
		pair_connect(&a, &b);
	}
	EXPECT_GT(step, 10);
	ASSERT_EQ(0, shim_recv(b.ep, b.peer, &byte, 1, NULL));
	EXPECT_EQ(0, side_next(&b).error);
	pair_close(&a, &b);
}

/* The listener takes each step of the handshake up to one, and then no more. */
TEST(a_listener_that_falls_silent_meets_the_deadline)
{
	const struct shim_endpoint_opts hasty = { .connect_timeout_ms = 700 };
	struct side a, b;
	long objects;
	int before;

	side_open(&a, &hasty);
	side_open(&b, NULL);
	before = test_fd_count(0);
	objects = spy.objects;
	for (int queue_pairs = 0; queue_pairs <= 2; queue_pairs++) {
		const long wanted = spy.queue_pairs + queue_pairs;

		pair_connect(&a, &b);
		ASSERT_EQ(0, shim_send(a.ep, a.peer, "", 1, NULL));
		TURN_UNTIL(&a, spy.queue_pairs >= wanted ||
				       side_info(&a).state == SHIM_PEER_LOST);
		a.other = NULL;
		EXPECT_EQ(ETIMEDOUT, side_next(&a).error);
		/* The second is for a client that it had yet to accept. */
		EXPECT_EQ(0, shim_wait(b.ep, NULL, 0, 50));
		TURN_UNTIL(&b, test_fd_count(0) == before);
		EXPECT_EQ(objects, spy.objects);
	}
	pair_connect(&a, &b);
	must_exchange(&b, 8);
	pair_close(&a, &b);
}

TEST(a_fabric_that_does_not_reach_the_peer_is_passed_over)
{
	const struct shim_endpoint_opts opts = {
		.paths = SHIM_PATH_TCP,
		.flags = SHIM_ENDPOINT_PEER_EVENTS,
	};
	struct side a, b;

	side_open(&a, &opts);
	side_open(&b, &opts);
	pair_connect(&a, &b);
	spy.misroute = true;
	must_exchange(&a, 8);
	EXPECT_EQ(SHIM_PATH_TCP, side_info(&a).path);
	EXPECT_NE(NULL, strstr(side_info(&a).reason, "fabric does not reach"));
	pair_close(&a, &b);
}

/* The Nth control message from now has its byte at @offset set to @value. */
static struct spoilt_ctrl {
	int countdown;
	size_t offset;
	uint8_t value;
} spoilt;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker's names */
int __real_inet_send(int sock, const void *record, size_t size);

int __wrap_inet_send(int sock, const void *record, size_t size)
{
	uint8_t ctrl[sizeof(struct verbs_ctrl)];

	if (size != sizeof(ctrl) || !spoilt.countdown || --spoilt.countdown)
		return __real_inet_send(sock, record, size);
	memcpy(ctrl, record, size);
	ctrl[spoilt.offset] = spoilt.value;
	return __real_inet_send(sock, ctrl, size);
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */

/* The second control message is the server's. */
TEST(a_link_that_is_described_wrongly_is_refused)
{
	static const struct spoilt_ctrl defects[] = {
		{ 2, offsetof(struct verbs_ctrl, type), 99 },
		{ 2, offsetof(struct verbs_ctrl, ring_size), 1 },
		{ 2, offsetof(struct verbs_ctrl, port.mtu), 0 },
	};
	struct side a, b;

	for (size_t i = 0; i < ARRAY_SIZE(defects); i++) {
		pair_open(&a, &b);
		spoilt = defects[i];
		ASSERT_EQ(0, shim_send(a.ep, a.peer, "", 1, NULL));
		EXPECT_EQ(EPROTO, side_next(&a).error);
		pair_close(&a, &b);
	}
}

/* A later version may say more there. */
TEST(the_spare_bytes_of_a_ctrl_are_ignored)
{
	struct side a, b;

	pair_open(&a, &b);
	spoilt = (struct spoilt_ctrl){ 1, sizeof(struct verbs_ctrl) - 1, 1 };
	must_exchange(&a, 1);
	EXPECT_EQ(0, spoilt.countdown);
	pair_close(&a, &b);
}

TEST(wrong_immediate_data_ends_the_link)
{
	/* A cut frame, then too many frames, too much room and too many credits. */
	static const unsigned int defects[] = {
		1,
		0xf00,
		0x800 << IMM_ROOM_SHIFT,
		0xc0u << IMM_CREDITS_SHIFT,
	};
	static char bytes[KIB];
	struct side a, b;

	for (size_t i = 0; i < ARRAY_SIZE(defects); i++) {
		pair_open(&a, &b);
		must_exchange(&a, 1);
		spy.spoil_immediate = defects[i];
		ASSERT_EQ(0, shim_recv(b.ep, b.peer, bytes, KIB, NULL));
		ASSERT_EQ(0, shim_send(a.ep, a.peer, bytes, KIB, NULL));
		EXPECT_EQ(EPROTO, side_next(&b).error);
		pair_close(&a, &b);
	}
}

static void set_interface(const char *state)
{
	const pid_t pid = fork();
	int status;

	if (!pid)
		_exit(execlp("ip", "ip", "link", "set",
			     getenv("TEST_RDMA_IFACE"), state, NULL));
	MUST(waitpid(pid, &status, 0) == pid && !status);
}

TEST(a_link_that_goes_down_fails_its_request)
{
	const size_t len = 64 * MIB;
	char *source = map_anonymous(NULL, len);
	char *sink = map_anonymous(NULL, len);
	struct shim_completion sent, received;
	uint64_t start, took;
	struct side a, b;

	if (!getenv("TEST_SOFT_ROCE"))
		SKIP(return, "the interface is not the test's own");
	pair_open(&a, &b);
	ASSERT_EQ(0, shim_send(a.ep, a.peer, source, len, NULL));
	ASSERT_EQ(0, shim_recv(b.ep, SHIM_PEER_ANY, sink, len, NULL));
	TURN_UNTIL(&a, spy.writes);

	set_interface("down");
	start = clock_ns();
	sent = side_next(&a);
	received = side_next(&b);
	took = clock_ns() - start;
	set_interface("up");
	EXPECT_NE(0, sent.error);
	EXPECT_NE(0, received.error);
	EXPECT_LT(took, 10 * NS_PER_S);

	/* The kernel gives the port its addresses again in the background. */
	do {
		pair_connect(&a, &b);
		ASSERT_EQ(0, shim_send(a.ep, a.peer, "", 1, NULL));
	} while (side_next(&a).error);
	ASSERT_EQ(0, shim_recv(b.ep, b.peer, sink, 1, NULL));
	ASSERT_EQ(0, side_next(&b).error);
	must_exchange(&a, MIB);
	pair_close(&a, &b);
}

TEST_HARNESS_MAIN
