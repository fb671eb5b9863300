/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SELFTESTS_SCALE_BENCH_H
#define SELFTESTS_SCALE_BENCH_H

#include "base/clock.h"
#include "crowd.h"

/* The most that ten times the size may cost, as a factor. */
#define SCALE_TARGET 1.5

/* Gives the nanoseconds per operation of case 0 or case 1. */
typedef double measure_fn(void *arg, int which);

void print_heading(const char *title, const char *first, const char *second);

/*
 * Measures the two cases in turn, and prints their medians and the median of
 * their ratios. One above @target fails the run. Returns the second median.
 */
double compare(const char *name, measure_fn *measure, void *arg, double target);

void miss_target(void);

/* Fills @order with the numbers below @count, shuffled the same in each run. */
void shuffle(uint32_t *order, size_t count);

void bench_peers(void);
void bench_queues(void);
void bench_searches(void);
void bench_imports(void);
void bench_ring(void);

#endif
