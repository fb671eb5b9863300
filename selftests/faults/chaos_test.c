// SPDX-License-Identifier: GPL-2.0
/* A short storm. "make soak" runs a long one. */
#include <kselftest_harness.h>

#include "faults/chaos/fleet.h"
#include "net/hosts.h"

FIXTURE(chaos)
{
	struct fleet fleet;
};

FIXTURE_SETUP(chaos)
{
	if (!fleet_open(&self->fleet, SEATS_MAX, fleet_test_seed()))
		SKIP(return, NO_NAMESPACES);
}

FIXTURE_TEARDOWN(chaos)
{
}

TEST_F_TIMEOUT(chaos, workers_outlast_kills_stops_and_cuts, FLEET_TIMEOUT_S)
{
	/* A guest is slow, and is there for the module and for dma-bufs. */
	const bool in_guest = getenv("HMEM_SHIM_KO");
	const struct storm storm = { .milliseconds = 2000,
				     .kills = in_guest ? 4 : 12,
				     .pause_ms = in_guest ? 200 : 60 };
	struct fleet *fleet = &self->fleet;

	fleet_add_dmabufs(fleet);
	if (!in_guest)
		fleet_add_gpus(fleet);
	storm_run(fleet, &storm);
	fleet_close(fleet);
	fleet_print_totals(fleet);
}

TEST_HARNESS_MAIN
