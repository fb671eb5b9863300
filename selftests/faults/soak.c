// SPDX-License-Identifier: GPL-2.0
/* The chaos test at length: soak SECONDS [SEED] */
#include <stdio.h>

#include "faults/chaos/fleet.h"
#include "net/hosts.h"

#define SECONDS_MAX 86400
/* The blows come over 1.5 times as fast as this needs. */
#define KILLS_PER_10_MINUTES 1000
#define PAUSE_MS 140

int main(int argc, char **argv)
{
	struct storm storm = { .pause_ms = PAUSE_MS, .long_cuts = true };
	uint64_t ms, seed = scramble(clock_ns()) % 1000000;
	struct fleet fleet;

	if (argc < 2 || argc > 3 ||
	    shim_value_parse(SHIM_VALUE_TIME, argv[1], 0, SECONDS_MAX * 1000,
			     &ms) ||
	    (argc == 3 && shim_value_parse(SHIM_VALUE_COUNT, argv[2], 0,
					   UINT64_MAX, &seed))) {
		fprintf(stderr, "usage: soak SECONDS [SEED], up to %d s\n",
			SECONDS_MAX);
		return 2;
	}
	storm.milliseconds = ms;
	storm.kills = ms * KILLS_PER_10_MINUTES / 600000;

	if (!fleet_open(&fleet, SEATS_MAX, seed)) {
		fprintf(stderr, "soak: " NO_NAMESPACES "\n");
		return 1;
	}
	fleet_add_dmabufs(&fleet);
	fleet_add_gpus(&fleet);
	storm_run(&fleet, &storm);
	fleet_close(&fleet);
	fleet_print_totals(&fleet);
	printf("passed\n");
	return 0;
}
