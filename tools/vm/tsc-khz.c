// SPDX-License-Identifier: MIT
/*
 * Prints the rate of this machine's time-stamp counter, in kHz. An emulated
 * guest reads the same counter, but is too unsteady to measure it.
 */
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <x86intrin.h>

struct reading {
	uint64_t ticks;
	uint64_t nanoseconds;
};

/* The tightest of many tries, since any one of them may be interrupted. */
static struct reading read_both_clocks(void)
{
	struct reading best = { 0 };
	uint64_t best_gap = UINT64_MAX;

	for (int i = 0; i < 100; i++) {
		uint64_t before = __rdtsc();
		struct timespec now;
		uint64_t gap;

		clock_gettime(CLOCK_MONOTONIC, &now);
		gap = __rdtsc() - before;
		if (gap >= best_gap)
			continue;
		best_gap = gap;
		best.ticks = before + gap / 2;
		best.nanoseconds = now.tv_sec * 1000000000ULL + now.tv_nsec;
	}
	return best;
}

int main(void)
{
	const struct timespec interval = { .tv_nsec = 100000000 };
	struct reading first, last;

	first = read_both_clocks();
	nanosleep(&interval, NULL);
	last = read_both_clocks();
	printf("%.0f\n",
	       1e6 * (double)(last.ticks - first.ticks) /
		       (double)(last.nanoseconds - first.nanoseconds));
	return 0;
}
