/* SPDX-License-Identifier: MIT */
/* Taking times, and summing up the rounds. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

double seconds_now(void);

/*
 * The median of @values, or of each one's ratio to @bases in the same round,
 * which cancels most of what the machine does in between.
 */
double median_ratio(const double *values, const double *bases,
		    unsigned int rounds);

#endif
