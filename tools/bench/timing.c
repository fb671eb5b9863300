// SPDX-License-Identifier: MIT
#include "timing.h"

#include <stdlib.h>
#include <time.h>

#include "bench.h"

double seconds_now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int compare_doubles(const void *a, const void *b)
{
	const double x = *(const double *)a, y = *(const double *)b;

	return (x > y) - (x < y);
}

double median_ratio(const double *values, const double *bases,
		    unsigned int rounds)
{
	double ratios[ROUNDS_MAX];

	for (unsigned int i = 0; i < rounds; i++)
		ratios[i] = values[i] / (bases ? bases[i] : 1);
	qsort(ratios, rounds, sizeof(*ratios), compare_doubles);
	return (ratios[(rounds - 1) / 2] + ratios[rounds / 2]) / 2;
}
