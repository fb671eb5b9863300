// SPDX-License-Identifier: GPL-2.0
/* Peers that exit, are killed or sleep, as real processes. */
#include <sys/epoll.h>

#include "fixture.h"

#define STAGES 12

struct victim {
	struct rig *rig;
	enum carriage carriage;
	bool sends;
};

/* Posts one operation, and makes progress once each time that it is told to. */
static void run_victim(int sock, void *arg)
{
	const struct victim *victim = arg;
	const shim_peer_t parent = child_join(victim->rig, sock);
	struct node *node = victim->rig->nodes;
	uint8_t *buf = node_buffer(node, victim->carriage, 9);
	const size_t len = carriage_size(victim->carriage);

	MUST(!(victim->sends ?
		       shim_tsend(node->ep, parent, buf, len, 1, NULL) :
		       shim_trecv(node->ep, parent, buf, len, 1, 0, NULL)));
	for (test_notify(sock); test_await(sock); test_notify(sock))
		node_step(node);
}

/* Returns whether the parent's operation failed. */
static bool kill_at(FIXTURE_DATA(pair) * self, enum carriage carriage,
		    bool victim_sends, int stage)
{
	struct victim victim = { self->rig, carriage, victim_sends };
	struct test_child child = test_child_start(run_victim, &victim);
	const shim_peer_t peer = rig_adopt(self->b, &child);
	const size_t len = carriage_size(carriage);
	uint8_t *buf = node_buffer(self->b, carriage, 0);
	struct shim_completion done;

	MUST(test_await(child.sock));
	MUST(!(victim_sends ?
		       shim_trecv(self->b->ep, peer, buf, len, 1, 0, buf) :
		       shim_tsend(self->b->ep, peer, buf, len, 1, buf)));
	MUST(!shim_trecv(self->b->ep, peer, NULL, 0, 2, 0, &child));
	for (int i = 0; i < stage; i++) {
		test_notify(child.sock);
		MUST(test_await(child.sock));
		node_step(self->b);
	}
	test_child_kill(&child);

	MUST(rig_await_promptly(self->rig, self->b, &child).error);
	done = rig_await_promptly(self->rig, self->b, buf);
	if (victim_sends && !done.error)
		MUST(pattern_holds(buf, len, 9));
	node_buffer_free(self->b, carriage, buf);
	MUST(*node_peer(self->b, peer).reason);
	MUST(!shim_peer_remove(self->b->ep, peer));
	return done.error;
}

PAIR_TEST(a_peer_killed_at_any_step_fails_only_its_own_operations)
{
	struct node *third = rig_add(self->rig, OPTS());
	int failures = 0;

	ASSERT_EQ(0,
		  shim_trecv(self->b->ep, SHIM_PEER_ANY, NULL, 0, 3, 0, self));
	for_each_carriage(carriage) {
		for (int stage = 0; stage < STAGES;
		     stage += rig_emulated() ? 3 : 1) {
			failures += kill_at(self, carriage, true, stage);
			failures += kill_at(self, carriage, false, stage);
			rig_connect(self->rig, self->a, self->b);
			rig_connect(self->rig, self->b, third);
		}
	}
	EXPECT_GE(failures, 2 * CARRIAGES);

	/* The wildcard receive has stayed posted through it all. */
	EXPECT_EQ(0, self->b->done_count);
	ASSERT_EQ(0, shim_tsend(self->a->ep, self->to_b, NULL, 0, 3, NULL));
	EXPECT_EQ(self->to_a, rig_await(self->rig, self->b, self).peer);
	EXPECT_EQ(0, rig_await(self->rig, self->a, NULL).error);
}

static void send_and_vanish(int sock, void *arg)
{
	const struct victim *victim = arg;
	const shim_peer_t parent = child_join(victim->rig, sock);
	struct node *node = victim->rig->nodes;

	MUST(!shim_send(node->ep, parent,
			node_buffer(node, victim->carriage, 8),
			carriage_size(victim->carriage), NULL));
	MUST(!rig_await(victim->rig, node, NULL).error);
	_exit(0);
}

PAIR_TEST(a_sender_may_exit_as_soon_as_its_send_completes)
{
	for_each_carriage(carriage) {
		struct victim victim = { self->rig, carriage, true };
		struct test_child child = test_child_start(send_and_vanish,
							   &victim);
		const shim_peer_t peer = rig_adopt(self->b, &child);
		const size_t len = carriage_size(carriage);
		uint8_t *in = malloc(len);

		/* A small message is received only after its sender is gone. */
		if (carriage < RENDEZVOUS)
			RIG_STEP_UNTIL(self->rig,
				       node_peer(self->b, peer).error);
		ASSERT_EQ(0, shim_recv(self->b->ep, peer, in, len, in));
		EXPECT_EQ(0, rig_await(self->rig, self->b, in).error);
		EXPECT_TRUE(pattern_holds(in, len, 8));
		EXPECT_EQ(0, test_child_wait(&child));
		free(in);
	}
}

static void fork_and_wait(int sock, void *rig)
{
	const shim_peer_t parent = child_join(rig, sock);
	struct node *node = ((struct rig *)rig)->nodes;

	MUST(!shim_send(node->ep, parent, NULL, 0, NULL));
	MUST(!rig_await(rig, node, NULL).error);
	/* The grandchild lives until the test closes its socket. */
	if (fork())
		test_notify(sock);
	test_await(sock);
	_exit(0);
}

PAIR_TEST(a_sleeper_learns_of_a_death_that_a_forked_child_outlives)
{
	struct test_child child = test_child_start(fork_and_wait, self->rig);
	const shim_peer_t peer = rig_adopt(self->b, &child);
	struct shim_completion done;

	ASSERT_EQ(0, shim_recv(self->b->ep, peer, NULL, 0, NULL));
	EXPECT_EQ(0, rig_await(self->rig, self->b, NULL).error);
	ASSERT_EQ(0, shim_recv(self->b->ep, peer, NULL, 0, NULL));
	ASSERT_TRUE(test_await(child.sock));
	ASSERT_EQ(0, kill(child.pid, SIGKILL));

	ASSERT_EQ(1, shim_wait(self->b->ep, &done, 1,
			       rig_emulated() ? 5000 : 1000));
	EXPECT_EQ(ECONNRESET, done.error);
	EXPECT_EQ(128 + SIGKILL, test_child_wait(&child));
}

/* Never spins, so that every round races a send against arming. */
static void sleep_for_completion(struct node *node, int epoll)
{
	struct shim_completion done;
	struct epoll_event event;

	while (!shim_poll(node->ep, &done, 1))
		if (!shim_endpoint_arm(node->ep))
			MUST(epoll_wait(epoll, &event, 1, 30000) == 1);
	MUST(!done.error);
}

static void bounce(struct node *node, shim_peer_t peer, bool serves)
{
	const int rounds = rig_emulated() ? 2000 : 100000;
	const int epoll = epoll_create1(0);
	struct epoll_event event = { .events = EPOLLIN };
	/* Now and then a message too large for the link, to wait for room. */
	static char buf[2 * MIB];

	MUST(!epoll_ctl(epoll, EPOLL_CTL_ADD, shim_endpoint_fd(node->ep),
			&event));
	for (int step = 0; step < rounds; step++) {
		const size_t len = step % 997 ? 8 : sizeof(buf);

		if (step % 2 == serves)
			MUST(!shim_recv(node->ep, peer, buf, len, NULL));
		else
			MUST(!shim_send(node->ep, peer, buf, len, NULL));
		sleep_for_completion(node, epoll);
	}
	close(epoll);
}

static void bounce_back(int sock, void *arg)
{
	struct rig *rig = arg;

	bounce(rig->nodes, child_join(rig, sock), false);
	test_await(sock);
	_exit(0);
}

PAIR_TEST(no_wake_up_is_lost)
{
	struct test_child child = test_child_start(bounce_back, self->rig);

	bounce(self->b, rig_adopt(self->b, &child), true);
	EXPECT_EQ(0, test_child_wait(&child));
}

TEST_HARNESS_MAIN
