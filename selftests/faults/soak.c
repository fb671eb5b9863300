// SPDX-License-Identifier: GPL-2.0
/* The chaos test at length: soak SECONDS [SEED] */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "faults/chaos/fleet.h"
#include "net/hosts.h"

#define SECONDS_MAX 86400
/* The blows come over 1.5 times as fast as this needs. */
#define KILLS_PER_10_MINUTES 1000
#define PAUSE_MS 140

static bool parse(const char *text, uint64_t *value)
{
	char *end;

	errno = 0;
	*value = strtoull(text, &end, 10);
	return *text >= '0' && *text <= '9' && !*end && !errno;
}

int main(int argc, char **argv)
{
	struct storm storm = { .pause_ms = PAUSE_MS, .long_cuts = true };
	uint64_t seconds, seed = scramble(clock_ns()) % 1000000;
	struct fleet fleet;

	if (argc < 2 || argc > 3 || !parse(argv[1], &seconds) ||
	    seconds > SECONDS_MAX || (argc == 3 && !parse(argv[2], &seed))) {
		fprintf(stderr, "usage: soak SECONDS [SEED], up to %d s\n",
			SECONDS_MAX);
		return 2;
	}
	storm.milliseconds = seconds * 1000;
	storm.kills = seconds * KILLS_PER_10_MINUTES / 600;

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
