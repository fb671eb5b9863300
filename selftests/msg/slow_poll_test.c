// SPDX-License-Identifier: GPL-2.0
/* A program that stops spinning, and polls every 100 ms, misses nothing. */
#include "fixture.h"

#define POLLS_MAX 3

/* Leaves b as a busy program would: a's link is its usual one, but quiet. */
static void spin(FIXTURE_DATA(pair) * self, int extra_polls)
{
	for (int i = 0; i < 8; i++)
		rig_connect(self->rig, self->a, self->b);
	for (const uint64_t until = rig_now_ms() + 60; rig_now_ms() < until;)
		for (int i = 0; i < 100; i++)
			node_step(self->b);
	while (extra_polls--)
		node_step(self->b);
}

static int polls_until_completion(struct node *node, int error)
{
	struct shim_completion done;
	int polls = 0;

	do {
		usleep(100000);
		polls++;
	} while (!shim_poll(node->ep, &done, 1) && polls < 40);
	MUST(polls == 40 || done.error == error);
	return polls;
}

PAIR_TEST(a_message_shows_within_three_polls)
{
	for (int phase = 0; phase < POLLS_MAX; phase++) {
		spin(self, phase);
		ASSERT_EQ(0, shim_recv(self->b->ep, self->to_a, NULL, 0, NULL));
		ASSERT_EQ(0, shim_send(self->a->ep, self->to_b, NULL, 0, NULL));
		self->b->paused = true;
		EXPECT_EQ(0, rig_await(self->rig, self->a, NULL).error);
		self->b->paused = false;
		EXPECT_LE(polls_until_completion(self->b, 0), POLLS_MAX);
	}
}

PAIR_TEST(a_death_shows_within_three_polls)
{
	for (int phase = 0; phase < POLLS_MAX; phase++) {
		self->a = rig_add(self->rig, OPTS());
		self->to_a = rig_id(self->rig, self->b, self->a);
		spin(self, phase);
		ASSERT_EQ(0, shim_recv(self->b->ep, self->to_a, NULL, 0, NULL));
		ASSERT_EQ(0, shim_endpoint_shutdown(self->a->ep));
		EXPECT_LE(polls_until_completion(self->b, ECONNRESET),
			  POLLS_MAX);
	}
}

TEST_HARNESS_MAIN
