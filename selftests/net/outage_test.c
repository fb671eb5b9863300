// SPDX-License-Identifier: GPL-2.0
/* Outages that are shorter than the peer timeout, and hosts that never answer. */
#include <kselftest_harness.h>
#include <sys/socket.h>

#include "net/hosts.h"
#include "net/raw.h"

#define LARGE (8 * MIB)
/* For a busy machine. */
#define SLACK_MS 1500

/* Commands for host 0 that cut it off, and that bring it back. */
static const struct outage {
	const char *start, *end;
} outages[] = {
	{ "ip neighbour replace 192.0.2.2 lladdr 2:0:0:0:0:9 dev " WIRE,
	  "ip neighbour delete 192.0.2.2 dev " WIRE },
	{ "ip link set " WIRE " down", "ip link set " WIRE " up" },
	{ "ip route delete 192.0.2.0/24",
	  "ip route add 192.0.2.0/24 dev " WIRE },
	{ "ip route add blackhole 192.0.2.2", "ip route delete 192.0.2.2" },
};

static const struct outage *const dropped = &outages[0];

static struct node open_on(int host, uint32_t timeout_ms)
{
	host_enter(host);
	return node_open((struct shim_endpoint_opts){
		.paths = SHIM_PATH_TCP,
		.iface = WIRE,
		.peer_timeout_ms = timeout_ms,
	});
}

/* Opens @near on host 0, where it leaves this process, and @far on host 1. */
static void open_pair(struct node *near, struct node *far, uint32_t timeout_ms)
{
	*far = open_on(1, timeout_ms);
	*near = open_on(0, timeout_ms);
	node_pair(near, far);
}

/* They mostly wait, so all run at once, each on two hosts of its own. */
static int count_failures(void (*run)(int sock, void *outage))
{
	struct test_child children[ARRAY_SIZE(outages)];
	int failures = 0;

	for (size_t i = 0; i < ARRAY_SIZE(outages); i++)
		children[i] = test_child_start(run, (void *)&outages[i]);
	for (size_t i = 0; i < ARRAY_SIZE(outages); i++)
		failures += !!test_child_wait(&children[i]);
	return failures;
}

enum {
	IDLE,
	SENDING,
	RECEIVING,
	CONNECTING,
	PAIRS
};

static void ride_out(int sock, void *arg)
{
	const struct outage *outage = arg;
	char *out = pattern_new(LARGE, 0), *in[PAIRS];
	struct node from[PAIRS], to[PAIRS];

	(void)sock;
	MUST(hosts_make("192.0.2."));
	for (int i = 0; i < PAIRS; i++) {
		if (i == RECEIVING)
			open_pair(&to[i], &from[i], 3000);
		else
			open_pair(&from[i], &to[i], 3000);
		if (i != CONNECTING)
			node_transfer(&from[i], &to[i], 1);
		in[i] = calloc(1, LARGE);
		if (i != SENDING && i != RECEIVING)
			continue;
		MUST(!shim_recv(to[i].ep, SHIM_PEER_ANY, in[i], LARGE, NULL));
		MUST(!shim_send(from[i].ep, from[i].peer, out, LARGE, NULL));
		NODE_RUN_UNTIL(&to[i], node_query(&to[i], to[i].peer).arrived >
					       64 * KIB)
			;
	}

	host_run("%s", outage->start);
	MUST(!shim_send(from[CONNECTING].ep, from[CONNECTING].peer, out, LARGE,
			NULL));
	for (const uint64_t end = deadline_in(2000); clock_ns() < end;
	     usleep(5000))
		for (int i = 0; i < PAIRS; i++)
			node_progress(&from[i]);
	MUST(node_query(&from[CONNECTING], from[CONNECTING].peer).unanswered);
	host_run("%s", outage->end);

	MUST(!shim_send(from[IDLE].ep, from[IDLE].peer, out, LARGE, NULL));
	/* The one whose deadline runs comes first. */
	for (int i = PAIRS - 1; i >= 0; i--) {
		if (i == IDLE || i == CONNECTING)
			MUST(!shim_recv(to[i].ep, SHIM_PEER_ANY, in[i], LARGE,
					NULL));
		MUST(!node_await(&from[i]).error && !node_await(&to[i]).error);
		MUST(pattern_matches(in[i], LARGE, 0));
		node_close(&from[i]);
		node_close(&to[i]);
		free(in[i]);
	}
	free(out);
}

TEST(a_shorter_outage_loses_nothing)
{
	if (!host_isolate())
		SKIP(return, NO_NAMESPACES);
	EXPECT_EQ(0, count_failures(ride_out));
}

static void dial_in_vain(int sock, void *arg)
{
	const struct outage *outage = arg;
	struct shim_completion done;
	struct shim_peer_info info;
	struct node near, far;
	uint64_t start;

	(void)sock;
	MUST(hosts_make("192.0.2."));
	MUST(!setenv("SHIM_TCP_PORTS", "7000", 1));
	MUST(!setenv("SHIM_PEER_TIMEOUT", "1", 1));
	open_pair(&near, &far, 0);
	host_run("%s", outage->start);
	start = clock_ns();
	MUST(!shim_send(near.ep, near.peer, "", 1, NULL));
	MUST(shim_wait(near.ep, &done, 1, 1000 + SLACK_MS) == 1);
	MUST(done.error == ETIMEDOUT && ms_since(start) >= 1000);
	info = node_query(&near, near.peer);
	MUST(strstr(info.reason, "192.0.2.2 port 7000"));
	MUST(strstr(info.reason, outage == dropped ? "firewall" : "route"));
	node_close(&near);
	node_close(&far);
}

TEST(a_host_that_never_answers_fails_in_time_and_is_named)
{
	if (!host_isolate())
		SKIP(return, NO_NAMESPACES);
	EXPECT_EQ(0, count_failures(dial_in_vain));
}

static uint64_t id_of(const struct node *node)
{
	const struct address address = address_of(node_address(node));

	return address_id(&address);
}

/* The link from the lower id usually wins, but here it can never connect. */
TEST(either_end_may_be_the_only_one_that_is_reachable)
{
	struct node a, b, *hidden, *open;
	struct address address;
	struct shim_address bytes;

	if (!hosts_make("192.0.2."))
		SKIP(return, NO_NAMESPACES);
	a = open_on(0, 0);
	b = open_on(0, 0);
	node_pair(&a, &b);
	hidden = id_of(&a) > id_of(&b) ? &a : &b;
	open = hidden->partner;
	address = address_of(node_address(hidden));
	address.ip[15] = 99;
	bytes = bytes_of(&address);
	node_add(open, &bytes);
	ASSERT_EQ(0, shim_trecv(open->ep, open->peer, NULL, 0, 99, 0, NULL));
	node_transfer(hidden, open, 8);
	node_close(&a);
	node_close(&b);
}

TEST(a_listener_that_only_hangs_up_fails_in_time)
{
	struct node node = node_open((struct shim_endpoint_opts){
		.paths = SHIM_PATH_TCP, .peer_timeout_ms = 1000 });
	struct address address = address_of(node_address(&node));
	const int listener = raw_listen(&address);
	struct shim_completion done;
	struct shim_address bytes;

	address.id[1] ^= 1;
	bytes = bytes_of(&address);
	ASSERT_EQ(0, shim_send(node.ep, node_add(&node, &bytes), "", 1, NULL));
	NODE_RUN_UNTIL(&node, shim_wait(node.ep, &done, 1, 10))
		if (raw_readable(listener))
			close(accept(listener, NULL, NULL));
	EXPECT_EQ(ECONNRESET, done.error);
	EXPECT_SAYS("127.0.0.1 port", node_query(&node, node.peer).reason);
	node_close(&node);
}

static void restore_later(int sock, void *unused)
{
	(void)sock;
	(void)unused;
	usleep(1300000);
	host_run("%s", dropped->end);
}

TEST(closing_waits_out_an_outage)
{
	struct test_child restorer;
	struct node near, far;
	uint64_t start;

	if (!hosts_make("192.0.2."))
		SKIP(return, NO_NAMESPACES);
	open_pair(&near, &far, 10000);
	node_transfer(&near, &far, 1);
	host_run("%s", dropped->start);
	node_send_pattern(&near, 100, 1);
	start = clock_ns();
	restorer = test_child_start(restore_later, NULL);
	node_close(&near);
	EXPECT_GE(ms_since(start), 1300);
	EXPECT_EQ(0, test_child_wait(&restorer));
	/* As when a container ends. */
	host_run("ip link delete " WIRE);
	node_recv_pattern(&far, 100, 1);
	node_close(&far);
}

TEST_HARNESS_MAIN
