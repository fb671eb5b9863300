// SPDX-License-Identifier: GPL-2.0
/* Killing every process at random moments, and restarting it at once. */
#include <kselftest_harness.h>

#include "faults/chaos/fleet.h"
#include "net/hosts.h"

/* A killed process reports no leak, and a sanitized one is slow to start. */
#ifdef __SANITIZE_ADDRESS__
#define ROUNDS 10
#else
#define ROUNDS 100
#endif
#define SEATS 4
/* A worker listens for peers and for importers. */
#define SOCKETS_PER_WORKER 2

FIXTURE(restarts)
{
	struct fleet fleet;
};

FIXTURE_SETUP(restarts)
{
	if (!fleet_open(&self->fleet, SEATS, fleet_test_seed()))
		SKIP(return, NO_NAMESPACES);
}

FIXTURE_TEARDOWN(restarts)
{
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

TEST_F_TIMEOUT(restarts, all_work_and_nothing_piles_up, FLEET_TIMEOUT_S)
{
	struct fleet *fleet = &self->fleet;

	/* Each successor needs its predecessor's port at once. */
	fleet->board->first_port = 7000;
	fleet->board->nap_us = 300;
	for (unsigned int seat = 0; seat < SEATS; seat++)
		fleet_start(fleet, seat);

	for (int round = 0; round < ROUNDS; round++) {
		const unsigned int first = random_below(&fleet->random, SEATS);

		for (unsigned int i = 0; i < SEATS; i++)
			kill_and_restart(fleet, (first + i) % SEATS);
		fleet_await_contact(fleet);
		ASSERT_EQ(SEATS / HOSTS * SOCKETS_PER_WORKER,
			  fleet_count_sockets(fleet));
	}
	fleet_close(fleet);
	fleet_print_totals(fleet);
}

TEST_HARNESS_MAIN
