/* SPDX-License-Identifier: MIT */
/* The measurements behind "shimctl bench". */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <stdbool.h>

#define ROUNDS_MAX 99

struct bench_opts {
	/* 0 for the default. */
	unsigned int rounds;
	bool sweep;
	bool json;
};

/* Measures and prints. It forks, and exits with 1 on any failure. */
void bench_run(const struct bench_opts *opts);

#endif
