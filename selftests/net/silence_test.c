// SPDX-License-Identifier: GPL-2.0
/* Telling a cut link from a peer that only does not read. */
#include <kselftest_harness.h>

#include "net/hosts.h"
#include "net/raw.h"
#include "path/inet/inet.h"

#define LARGE (32 * MIB)
/* The documented bound for a timeout of 1 s, and a second for a busy machine. */
#define LOST_WITHIN_MS 5000
/* By then the kernel's window probes are further apart than the limit. */
#define STOPPED_MS 7000

enum role {
	IDLES,
	GETS_A_LATE_MESSAGE,
	SENDS_LARGE,
	RECEIVES_LARGE,
	ROLES,
};

/* A peer starts its part, and then makes no call until it is told to. */
static void play(int sock, void *arg)
{
	const enum role role = *(enum role *)arg;
	struct node node = node_open_tcp(WIRE);
	char *bytes = role == SENDS_LARGE ? pattern_new(LARGE, 0) :
					    calloc(1, LARGE);

	node_meet(&node, sock);
	if (role == SENDS_LARGE)
		MUST(!shim_send(node.ep, node.peer, bytes, LARGE, NULL));
	if (role == RECEIVES_LARGE)
		MUST(!shim_recv(node.ep, node.peer, bytes, LARGE, NULL));
	/* The large transfer is agreed on once this has come. */
	node_recv_pattern(&node, 1, 1);
	test_notify(sock);

	MUST(test_await(sock));
	if (role >= SENDS_LARGE) {
		MUST(!node_await(&node).error);
		MUST(pattern_matches(bytes, LARGE, 0));
	}
	node_send_pattern(&node, 1, 2);
	node_close(&node);
	free(bytes);
}

FIXTURE(peers)
{
	struct node node;
	struct test_child children[ROLES];
	shim_peer_t ids[ROLES];
	char *out, *in;
};

FIXTURE_SETUP(peers)
{
	struct node *node = &self->node;

	if (!hosts_make("192.0.2."))
		SKIP(return, NO_NAMESPACES);
	setenv("SHIM_PEER_TIMEOUT", "1", 1);
	for (enum role role = 0; role < ROLES; role++)
		self->children[role] = test_child_start(play, &role);
	host_enter(1);
	*node = node_open_tcp(WIRE);
	self->out = pattern_new(LARGE, 0);
	self->in = calloc(1, LARGE);

	for (enum role role = 0; role < ROLES; role++) {
		self->ids[role] = node_meet(node, self->children[role].sock);
		if (role == RECEIVES_LARGE)
			MUST(!shim_send(node->ep, node->peer, self->out, LARGE,
					NULL));
		node_send_pattern(node, 1, 1);
		MUST(test_await(self->children[role].sock));
		if (role == SENDS_LARGE)
			MUST(!shim_recv(node->ep, node->peer, self->in, LARGE,
					NULL));
	}
	node_run_for(node, 300);
}

FIXTURE_TEARDOWN(peers)
{
	if (self->node.ep)
		node_close(&self->node);
	free(self->out);
	free(self->in);
}

static void expect_last_words(struct node *node, const shim_peer_t *ids,
			      char *words)
{
	for (enum role role = 0; role < ROLES; role++)
		MUST(!shim_trecv(node->ep, ids[role], &words[role], 1, 2, 0,
				 NULL));
}

TEST_F_TIMEOUT(peers, that_are_stopped_with_a_full_window_are_not_lost, 120)
{
	struct node unmet = node_open_tcp(WIRE);
	struct shim_completion done;
	char words[ROLES];

	/* This one has yet to accept, and makes no call either. */
	node_add(&self->node, node_address(&unmet));
	ASSERT_EQ(0, shim_send(self->node.ep, self->node.peer, "", 1, NULL));
	expect_last_words(&self->node, self->ids, words);
	for (enum role role = 0; role < ROLES; role++)
		test_child_stop(&self->children[role]);
	ASSERT_EQ(0, shim_wait(self->node.ep, &done, 1, STOPPED_MS));
	host_run("ss -Hton | grep -q persist");
	self->node.partner = &unmet;
	EXPECT_EQ(0, node_await(&self->node).error);
	self->node.partner = NULL;
	node_close(&unmet);

	for (enum role role = 0; role < ROLES; role++) {
		test_child_resume(&self->children[role]);
		test_notify(self->children[role].sock);
	}
	for (int i = 0; i < ROLES + 2; i++)
		EXPECT_EQ(0, node_await(&self->node).error);
	EXPECT_TRUE(pattern_matches(self->in, LARGE, 0));
	for (enum role role = 0; role < ROLES; role++)
		EXPECT_EQ(0, test_child_wait(&self->children[role]));
}

TEST_F_TIMEOUT(peers, behind_a_cut_link_are_lost_in_time, 120)
{
	struct node *node = &self->node, later;
	const int fds = test_fd_count(0);
	char words[ROLES];
	uint64_t start;

	expect_last_words(node, self->ids, words);
	host_enter(0);
	host_run("ip link set " WIRE " down");
	start = clock_ns();
	ASSERT_EQ(0, shim_send(node->ep, self->ids[GETS_A_LATE_MESSAGE], "x", 1,
			       NULL));
	EXPECT_EQ(0, node_await(node).error);

	for (int i = 0; i < ROLES + 2; i++)
		EXPECT_EQ(ETIMEDOUT, node_await(node).error);
	EXPECT_LT(ms_since(start), LOST_WITHIN_MS);
	for (enum role role = 0; role < ROLES; role++) {
		const struct shim_peer_info info = node_query(node,
							      self->ids[role]);

		EXPECT_SAYS("192.0.2.1 port", info.reason);
		EXPECT_SAYS("the link is cut", info.reason);
	}
	EXPECT_EQ(fds - 2 * ROLES, test_fd_count(0));

	host_run("ip link set " WIRE " up");
	later = node_open_tcp(WIRE);
	host_enter(1);
	host_run("ip neighbour flush all");
	node_add(node, node_address(&later));
	node_transfer(node, &later, MIB);
	node_close(&later);
	for (enum role role = 0; role < ROLES; role++)
		test_child_kill(&self->children[role]);
}

TEST_F_TIMEOUT(peers, that_are_killed_are_lost_within_a_second, 120)
{
	char words[ROLES];
	uint64_t start;

	expect_last_words(&self->node, self->ids, words);
	for (enum role role = 0; role < ROLES; role++)
		test_child_kill(&self->children[role]);
	start = clock_ns();
	for (int i = 0; i < ROLES + 2; i++)
		EXPECT_EQ(ECONNRESET, node_await(&self->node).error);
	EXPECT_LT(ms_since(start), 1000);
}

static void fill(int sock)
{
	static const char bytes[64 * KIB];

	while (send(sock, bytes, sizeof(bytes), MSG_DONTWAIT) > 0)
		;
}

/* As when both ends have much to send, and poll only once a minute. */
TEST(silence_behind_our_own_shut_window_does_not_count)
{
	struct address address = {};
	const int listener = raw_listen(&address);
	const int ours = raw_connect_address(&address);
	struct path_host host = { .peer_timeout_ns = NS_PER_S };
	struct link link = { .host = &host };
	struct inet_liveness liveness = {};

	fill(accept(listener, NULL, NULL));
	fill(ours);
	for (uint64_t minute = 1; minute < 100; minute++)
		ASSERT_EQ(1, inet_check_liveness(&link, ours, &liveness,
						 minute * 60 * NS_PER_S));
}

TEST_HARNESS_MAIN
