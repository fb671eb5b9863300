// SPDX-License-Identifier: GPL-2.0
/* shm and tcp side by side: which one is used, why, and waiting for both. */
#include <kselftest_harness.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "endpoint/endpoint.h"
#include "net/hosts.h"
#include "net/node.h"

#define NOBODY 65534
#define SHM_AND_TCP (SHIM_PATH_SHM | SHIM_PATH_TCP)

static struct node open_on(uint32_t paths)
{
	return node_open((struct shim_endpoint_opts){ .paths = paths });
}

static uint64_t total(const uint64_t counts[8])
{
	uint64_t sum = 0;

	for (int i = 0; i < 8; i++)
		sum += counts[i];
	return sum;
}

FIXTURE(report){};

FIXTURE_VARIANT(report)
{
	const char *setting;
	uint32_t ours, theirs, used;
	const char *why;
};

#define REPORT(name, ...)                 \
	FIXTURE_VARIANT_ADD(report, name) \
	{                                 \
		__VA_ARGS__               \
	}

REPORT(by_default, "", 0, 0, SHIM_PATH_SHM, "");
REPORT(by_setting, "tcp", 0, 0, SHIM_PATH_TCP, "shm: SHIM_PATH leaves it out");
REPORT(by_option, "", SHIM_PATH_TCP, 0, SHIM_PATH_TCP,
       "shm: the endpoint's options leave it out");
REPORT(by_the_peer, "", 0, SHIM_PATH_TCP, SHIM_PATH_TCP,
       "shm: the peer does not listen on it");

FIXTURE_SETUP(report)
{
	setenv("SHIM_PATH", variant->setting, 1);
}

FIXTURE_TEARDOWN(report)
{
}

TEST_F(report, names_the_path_the_bytes_and_the_reason)
{
	struct node a = open_on(variant->ours), b = open_on(variant->theirs);
	struct shim_peer_info sender, receiver;

	node_pair(&a, &b);
	node_transfer(&a, &b, 16 * MIB);
	sender = node_query(&a, a.peer);
	receiver = node_query(&b, b.peer);
	EXPECT_EQ(variant->used, sender.path);
	EXPECT_EQ(variant->used, receiver.path);
	EXPECT_EQ(16 * MIB, total(sender.sent));
	EXPECT_EQ(16 * MIB, total(receiver.received));
	EXPECT_SAYS(variant->why, sender.reason);
	node_close(&a);
	node_close(&b);
}

TEST(a_required_path_fails_and_never_degrades)
{
	struct node a = open_on(SHIM_PATH_SHM), b = open_on(SHIM_PATH_TCP);

	node_pair(&a, &b);
	EXPECT_EQ(-EHOSTUNREACH, shim_send(a.ep, a.peer, "x", 1, NULL));
	EXPECT_SAYS("shm: the peer does not listen on it", shim_last_error());
	EXPECT_EQ(-EHOSTUNREACH, shim_send(b.ep, b.peer, "x", 1, NULL));
	EXPECT_SAYS("tcp: the peer does not listen on it", shim_last_error());
	EXPECT_EQ(0, total(node_query(&a, a.peer).sent));
	node_close(&a);
	node_close(&b);
}

FIXTURE(memlock){};

FIXTURE_VARIANT(memlock)
{
	uint32_t path;
	rlim_t limit;
};

#define MEMLOCK(name, ...)                 \
	FIXTURE_VARIANT_ADD(memlock, name) \
	{                                  \
		__VA_ARGS__                \
	}

MEMLOCK(shm_64_kib, SHIM_PATH_SHM, 64 * KIB);
MEMLOCK(shm_8_mib, SHIM_PATH_SHM, 8 * MIB);
MEMLOCK(tcp_64_kib, SHIM_PATH_TCP, 64 * KIB);
MEMLOCK(tcp_8_mib, SHIM_PATH_TCP, 8 * MIB);

FIXTURE_SETUP(memlock)
{
	const struct rlimit limit = { variant->limit, variant->limit };

	if (setrlimit(RLIMIT_MEMLOCK, &limit))
		SKIP(return, "the memlock limit is lower than that already");
}

FIXTURE_TEARDOWN(memlock)
{
}

static void receive_64_mib(int sock, void *path)
{
	struct node node = open_on(*(uint32_t *)path);

	node_meet(&node, sock);
	node_recv_pattern(&node, 64 * MIB, 0);
	node_close(&node);
}

static void send_64_mib_unprivileged(int sock, void *path)
{
	struct test_child receiver;
	struct node node;

	(void)sock;
	if (!geteuid())
		test_become(NOBODY);
	receiver = test_child_start(receive_64_mib, path);
	node = open_on(*(uint32_t *)path);
	node_meet(&node, receiver.sock);
	node_send_pattern(&node, 64 * MIB, 0);
	MUST(node_query(&node, node.peer).path == *(uint32_t *)path);
	node_close(&node);
	MUST(!test_child_wait(&receiver));
}

TEST_F_TIMEOUT(memlock, does_not_limit_a_message, 120)
{
	struct test_child sender = test_child_start(send_64_mib_unprivileged,
						    (void *)&variant->path);

	EXPECT_EQ(0, test_child_wait(&sender));
}

#define RANKS 4
#define HOST_OF(rank) ((rank) / 2)

static void exchange_with_all(struct node *node, int rank,
			      const shim_peer_t peers[RANKS], size_t len)
{
	char *out[RANKS], *in[RANKS];

	for (int i = 0; i < RANKS; i++) {
		out[i] = pattern_new(len, rank * RANKS + i);
		in[i] = calloc(1, len);
		MUST(!shim_trecv(node->ep, SHIM_PEER_ANY, in[i], len, len, 0,
				 NULL));
		MUST(!shim_tsend(node->ep, peers[i], out[i], len, len, NULL));
	}
	for (unsigned int seen = 0, left = 2 * RANKS; left; left--) {
		const struct shim_completion done = node_await(node);
		int from = 0;

		MUST(!done.error && done.len == len);
		if (done.op != SHIM_OP_RECV)
			continue;
		while (peers[from] != done.peer)
			MUST(++from < RANKS);
		MUST(!(seen & 1u << from));
		seen |= 1u << from;
		MUST(pattern_matches(done.buf, len, from * RANKS + rank));
	}
	for (int i = 0; i < RANKS; i++) {
		free(out[i]);
		free(in[i]);
	}
}

static void run_rank(int sock, void *arg)
{
	const int rank = *(int *)arg;
	struct shim_address addresses[RANKS];
	shim_peer_t peers[RANKS];
	struct node node;

	host_enter(HOST_OF(rank));
	node = open_on(0);
	test_send(sock, node_address(&node), sizeof(*addresses));
	MUST(test_recv(sock, addresses, sizeof(addresses)));
	for (int i = 0; i < RANKS; i++)
		peers[i] = node_add(&node, &addresses[i]);

	for (size_t len = 8; len < 8 * MIB; len = 3 * len + 1)
		exchange_with_all(&node, rank, peers, len);
	for (int i = 0; i < RANKS; i++)
		MUST(node_query(&node, peers[i]).path ==
		     (HOST_OF(i) == HOST_OF(rank) ? SHIM_PATH_SHM :
						    SHIM_PATH_TCP));
	node_close(&node);
}

FIXTURE(two_hosts){};

FIXTURE_VARIANT(two_hosts)
{
	const char *prefix;
};

#define NETWORK(name, prefix)                \
	FIXTURE_VARIANT_ADD(two_hosts, name) \
	{                                    \
		prefix                       \
	}

NETWORK(ipv4, "192.0.2.");
NETWORK(ipv6, "2001:db8::");

FIXTURE_SETUP(two_hosts)
{
	if (!hosts_make(variant->prefix))
		SKIP(return, NO_NAMESPACES);
	setenv("SHIM_TCP_IFACE", WIRE, 1);
}

FIXTURE_TEARDOWN(two_hosts)
{
}

TEST_F_TIMEOUT(two_hosts, exchange_all_to_all_over_shm_and_tcp, 120)
{
	struct shim_address addresses[RANKS];
	struct test_child ranks[RANKS];

	for (int i = 0; i < RANKS; i++) {
		ranks[i] = test_child_start(run_rank, &i);
		ASSERT_TRUE(test_recv(ranks[i].sock, &addresses[i],
				      sizeof(*addresses)));
	}
	for (int i = 0; i < RANKS; i++)
		test_send(ranks[i].sock, addresses, sizeof(addresses));
	for (int i = 0; i < RANKS; i++)
		EXPECT_EQ(0, test_child_wait(&ranks[i]));
}

#define ROUNDS 100000

static int epoll_fd;

/* The endpoint's timer would end a sleep that should have ended sooner. */
static void watch_without_timer(struct node *node)
{
	struct epoll_event event = { .events = EPOLLIN };
	struct loop *loop = &node->ep->proto.conns.host.loop;

	loop_remove(loop, &loop->timer);
	epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	MUST(!epoll_ctl(epoll_fd, EPOLL_CTL_ADD, shim_endpoint_fd(node->ep),
			&event));
}

/* Never spins, and fails if the descriptor stays quiet. */
static struct shim_completion sleep_for_completion(struct node *node)
{
	struct shim_completion done;
	struct epoll_event wake;

	do {
		const int err = shim_endpoint_arm(node->ep);

		MUST(err == -EAGAIN || (!err && epoll_wait(epoll_fd, &wake, 1,
							   PATIENCE_MS) == 1));
	} while (!shim_poll(node->ep, &done, 1));
	MUST(!done.error);
	return done;
}

static void echo(int sock, void *path)
{
	struct node node = open_on(*(uint32_t *)path);
	uint64_t round = 1;

	node_meet(&node, sock);
	watch_without_timer(&node);
	while (round) {
		MUST(!shim_recv(node.ep, node.peer, &round, 8, NULL));
		sleep_for_completion(&node);
		MUST(!shim_send(node.ep, node.peer, &round, 8, NULL));
		sleep_for_completion(&node);
	}
	node_close(&node);
}

static bool echoes(struct node *node, shim_peer_t peer, uint64_t round)
{
	uint64_t answer = ~round;

	MUST(!shim_recv(node->ep, SHIM_PEER_ANY, &answer, 8, NULL));
	MUST(!shim_send(node->ep, peer, &round, 8, NULL));
	sleep_for_completion(node);
	return sleep_for_completion(node).peer == peer && answer == round;
}

FIXTURE(one_descriptor){};

FIXTURE_SETUP(one_descriptor)
{
}

FIXTURE_TEARDOWN(one_descriptor)
{
}

TEST_F_TIMEOUT(one_descriptor, wakes_for_shm_and_tcp, 300)
{
	uint32_t paths[] = { SHIM_PATH_SHM, SHIM_PATH_TCP };
	struct node node = open_on(SHM_AND_TCP);
	struct test_child children[2];
	unsigned int seed = 1;
	shim_peer_t peers[2];

	for (int i = 0; i < 2; i++) {
		children[i] = test_child_start(echo, &paths[i]);
		peers[i] = node_meet(&node, children[i].sock);
		ASSERT_EQ(paths[i], node_query(&node, peers[i]).path);
	}
	watch_without_timer(&node);
	for (uint64_t round = ROUNDS; round; round--) {
		/* A spell of spinning changes how each path looks for frames. */
		if (round % (ROUNDS / 10) == 0)
			node_run_for(&node, 50);
		ASSERT_TRUE(echoes(&node, peers[rand_r(&seed) % 2], round));
	}
	for (int i = 0; i < 2; i++) {
		EXPECT_TRUE(echoes(&node, peers[i], 0));
		EXPECT_EQ(0, test_child_wait(&children[i]));
	}
	node_close(&node);
}

TEST_HARNESS_MAIN
