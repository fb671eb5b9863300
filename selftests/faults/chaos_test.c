// SPDX-License-Identifier: GPL-2.0
/* A short storm, and restarts after every process was killed. */
#include <kselftest_harness.h>

#include "faults/chaos/fleet.h"
#include "net/hosts.h"

#define TIMEOUT_S 400
#define ROUNDS 100
#define RESTARTED_SEATS 4
/* A worker listens for peers and for importers. */
#define SOCKETS_PER_WORKER 2

FIXTURE(chaos)
{
	struct fleet fleet;
	uint64_t seed;
};

FIXTURE_SETUP(chaos)
{
	self->seed = strtoull(getenv("SEED") ?: "1", NULL, 0);
}

FIXTURE_TEARDOWN(chaos)
{
}

TEST_F_TIMEOUT(chaos, eight_workers_outlast_kills_stops_and_cuts, TIMEOUT_S)
{
	const struct storm storm = { .milliseconds = 2000,
				     .kills = 12,
				     .pause_ms = 60 };
	struct fleet *fleet = &self->fleet;

	if (!fleet_open(fleet, SEATS_MAX, self->seed))
		SKIP(return, NO_NAMESPACES);
	fleet_add_kinds(fleet);
	storm_run(fleet, &storm);
	fleet_close(fleet);
	fleet_print_totals(fleet);
	EXPECT_TRUE(fleet_tried_everything(fleet));
}

/* One in three is killed again while it starts. */
static void kill_and_restart(struct fleet *fleet, unsigned int seat)
{
	do {
		fleet_watch(fleet, random_below(&fleet->random, 1500));
		fleet_kill(fleet, seat);
		fleet_start(fleet, seat);
	} while (!random_below(&fleet->random, 3));
}

TEST_F_TIMEOUT(chaos, every_restart_works_and_nothing_piles_up, TIMEOUT_S)
{
	struct fleet *fleet = &self->fleet;

	if (!fleet_open(fleet, RESTARTED_SEATS, self->seed))
		SKIP(return, NO_NAMESPACES);
	/* Each successor needs its predecessor's port at once. */
	fleet->board->first_port = 7000;
	fleet->board->nap_us = 300;
	for (unsigned int seat = 0; seat < RESTARTED_SEATS; seat++)
		fleet_start(fleet, seat);

	for (int round = 0; round < ROUNDS; round++) {
		const unsigned int first = random_below(&fleet->random,
							RESTARTED_SEATS);

		for (unsigned int i = 0; i < RESTARTED_SEATS; i++)
			kill_and_restart(fleet, (first + i) % RESTARTED_SEATS);
		fleet_await_contact(fleet);
		ASSERT_EQ(RESTARTED_SEATS / HOSTS * SOCKETS_PER_WORKER,
			  fleet_count_sockets(fleet));
	}
	fleet_close(fleet);
	fleet_print_totals(fleet);
}

TEST_HARNESS_MAIN
