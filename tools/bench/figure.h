/* SPDX-License-Identifier: MIT */
/* The figures of a run: what each measures, and what it came to. */
#ifndef BENCH_FIGURE_H
#define BENCH_FIGURE_H

#include "loops.h"

#define ROUNDS_MAX 99

enum unit {
	/* Half a turn. */
	UNIT_ONE_WAY_NS,
	UNIT_NS,
	UNIT_MILLION_PER_S,
	UNIT_GB_PER_S,
};

struct figure {
	/* Its key in JSON, and its line in the table. */
	char key[32];
	char title[48];
	enum unit unit;
	loop_fn *loop;
	struct workload work;
	/* The key of the bare loop that it is compared with, or NULL. */
	const char *versus;

	/* Why it could not be measured; empty if it was. */
	char failure[64];
	uint64_t turns;
	double samples[ROUNDS_MAX];
};

struct run {
	struct figure *figures;
	size_t count;
	unsigned int rounds;
	const char *path;
	int cpus[2];
};

void print_table(const struct run *run);
void print_json(const struct run *run);

#endif
