// SPDX-License-Identifier: GPL-2.0
/* A short storm. "make soak" runs a long one. */
#include <kselftest_harness.h>

#include "faults/chaos/fleet.h"
#include "net/hosts.h"

/* A guest is slow, and is there for the module and for dma-bufs. */
static bool is_guest(void)
{
	return getenv("HMEM_SHIM_KO");
}

FIXTURE(chaos)
{
	struct fleet fleet;
};

FIXTURE_VARIANT(chaos)
{
	uint32_t flags;
};

FIXTURE_VARIANT_ADD(chaos, one_thread){ 0 };
FIXTURE_VARIANT_ADD(chaos, thread_safe){ SHIM_ENDPOINT_THREAD_SAFE };
FIXTURE_VARIANT_ADD(chaos, auto_progress){ SHIM_ENDPOINT_AUTO_PROGRESS };

FIXTURE_SETUP(chaos)
{
	if (is_guest() && variant->flags)
		SKIP(return, "too slow for a guest; it runs natively");
	if (!fleet_open(&self->fleet,
			is_guest() || variant->flags ? 4 : SEATS_MAX,
			fleet_test_seed()))
		SKIP(return, NO_NAMESPACES);
	self->fleet.board->thread_flags = variant->flags;
}

FIXTURE_TEARDOWN(chaos)
{
}

TEST_F_TIMEOUT(chaos, workers_outlast_kills_stops_and_cuts, FLEET_TIMEOUT_S)
{
	const bool in_guest = is_guest();
	const struct storm storm = {
		.milliseconds = variant->flags ? 700 : 2000,
		.kills = in_guest || variant->flags ? 3 : 12,
		.pause_ms = in_guest ? 200 : 60
	};
	struct fleet *fleet = &self->fleet;

	fleet_add_dmabufs(fleet);
	if (!in_guest)
		fleet_add_gpus(fleet);
	storm_run(fleet, &storm);
	fleet_close(fleet);
	fleet_print_totals(fleet);
}

TEST_HARNESS_MAIN
