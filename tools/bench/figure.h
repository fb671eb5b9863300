/* SPDX-License-Identifier: MIT */
/* The figures of a run: what each measures, and what it came to. */
#ifndef BENCH_FIGURE_H
#define BENCH_FIGURE_H

#include "bench.h"
#include "loops.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

enum unit {
	/* Half a turn. */
	UNIT_ONE_WAY_NS,
	UNIT_NS,
	UNIT_MILLION_PER_S,
	UNIT_GB_PER_S,
};

struct figure {
	/* Its key in JSON, and its line in the table. */
	char key[48];
	char title[48];
	enum unit unit;
	loop_fn *loop;
	struct workload work;
	/* The key of the figure that it is compared with, or NULL. */
	const char *versus;

	/* Why it could not be measured; empty if it was. */
	char failure[64];
	uint64_t turns;
	double samples[ROUNDS_MAX];
};

struct run {
	struct figure *figures;
	size_t count;
	/* What a figure is compared with, in words. */
	const char *versus_what;
	unsigned int rounds;
	const char *path;
	int cpus[2];
};

/* sweep.c */
void plan_sweep(struct run *run);

/* print.c */
void print_table(const struct run *run);
void print_json(const struct run *run);

#endif
