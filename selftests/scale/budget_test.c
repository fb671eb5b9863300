// SPDX-License-Identifier: GPL-2.0
/* Senders that have gone quiet leave the budget for unexpected bytes to others. */
#include <kselftest_harness.h>

#include "base/clock.h"
#include "crowd.h"

#define SENDERS 150
#define BUDGET (32 * MIB)
#define FREE_EACH (64 * KIB)
#define PIECE (8 * KIB)
/* Longer than a sender may be quiet and keep its credit. */
#define QUIET_MS 200
/* On shm a step does all that can be done, so this many settle anything. */
#define STEPS 8

struct hall {
	struct shim_context *ctx;
	struct shim_endpoint *hub;
	struct shim_endpoint *senders[SENDERS + 1];
	shim_peer_t to_hub[SENDERS + 1];
	int count;
	/* Senders before this one make no progress. */
	int first_awake;
};

static char bytes[PIECE];

static void step(struct hall *hall, int first)
{
	/* Arming makes the poll ask the kernel, rather than wait for a tick. */
	shim_endpoint_arm(hall->hub);
	MUST(!shim_poll(hall->hub, NULL, 0));
	for (int i = first; i < hall->count; i++)
		MUST(!shim_poll(hall->senders[i], NULL, 0));
}

/* Returns whether the newest sender's piece completed with no receive for it. */
static bool send_eagerly(struct hall *hall)
{
	const int newest = hall->count - 1;
	struct shim_completion done;

	MUST(!shim_send(hall->senders[newest], hall->to_hub[newest], bytes,
			PIECE, NULL));
	for (int i = 0; i < STEPS; i++) {
		step(hall, newest);
		if (shim_poll(hall->senders[newest], &done, 1))
			return !done.error;
	}
	return false;
}

static void add_sender(struct hall *hall)
{
	struct shim_endpoint *ep = open_endpoint(hall->ctx, SHIM_PATH_SHM);
	const int newest = hall->count++;
	struct shim_completion done;

	hall->senders[newest] = ep;
	MUST(!shim_peer_add(ep, shim_endpoint_address(hall->hub),
			    &hall->to_hub[newest]));
	MUST(!shim_send(ep, hall->to_hub[newest], NULL, 0, NULL));
	MUST(!shim_recv(hall->hub, SHIM_PEER_ANY, NULL, 0, NULL));
	while (!shim_poll(hall->hub, &done, 1))
		step(hall, newest);
	await_success(ep);
}

static void come_and_go_quiet(struct hall *hall, size_t len)
{
	test_fd_limit(4096);
	MUST(!shim_context_open(NULL, &hall->ctx));
	hall->hub = open_endpoint(hall->ctx, SHIM_PATH_SHM);
	while (hall->count < SENDERS) {
		add_sender(hall);
		for (size_t sent = 0; sent < len; sent += PIECE) {
			MUST(!shim_recv(hall->hub, SHIM_PEER_ANY, bytes, PIECE,
					NULL));
			MUST(send_eagerly(hall));
			await_success(hall->hub);
		}
	}
	for (uint64_t until = deadline_in(QUIET_MS); clock_ns() < until;)
		step(hall, hall->first_awake);
}

/* How much one more sender gets rid of while the hub posts nothing. */
static size_t room_for_newcomer(struct hall *hall)
{
	size_t room = 0;

	add_sender(hall);
	for (; send_eagerly(hall); room += PIECE)
		step(hall, hall->first_awake);
	for (int i = 0; i < hall->count; i++)
		MUST(!shim_endpoint_close(hall->senders[i]));
	MUST(!shim_endpoint_close(hall->hub) && !shim_context_close(hall->ctx));
	return room;
}

TEST(one_time_senders_take_little_even_if_they_never_run_again)
{
	struct hall hall = { .first_awake = SENDERS };
	size_t room;

	come_and_go_quiet(&hall, PIECE);
	room = room_for_newcomer(&hall);
	EXPECT_GE(room, BUDGET / 2);
	EXPECT_LE(room, BUDGET + FREE_EACH);
}

TEST(senders_that_were_busy_return_their_credit)
{
	struct hall hall = {};
	size_t room;

	come_and_go_quiet(&hall, 512 * KIB);
	room = room_for_newcomer(&hall);
	EXPECT_GE(room, BUDGET - MIB);
	EXPECT_LE(room, BUDGET + FREE_EACH);
}

TEST_HARNESS_MAIN
