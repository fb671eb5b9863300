// SPDX-License-Identifier: GPL-2.0
/* "make bench-scale". The arguments name the parts to run; none means all. */
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROUNDS 9

static bool missed;

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(double values[ROUNDS])
{
	qsort(values, ROUNDS, sizeof(*values), by_value);
	return values[ROUNDS / 2];
}

void print_heading(const char *title, const char *first, const char *second)
{
	printf("\n%-40s %9s %9s %6s\n", title, first, second, "ratio");
}

void miss_target(void)
{
	missed = true;
}

double compare(const char *name, measure_fn *measure, void *arg, double target)
{
	double times[2][ROUNDS], ratios[ROUNDS], ratio;

	for (int round = 0; round < ROUNDS; round++) {
		times[0][round] = measure(arg, 0);
		times[1][round] = measure(arg, 1);
		ratios[round] = times[1][round] / times[0][round];
	}
	ratio = median(ratios);
	printf("  %-38s %9.1f %9.1f %6.2f", name, median(times[0]),
	       median(times[1]), ratio);
	if (ratio > target) {
		printf("  misses %.1f", target);
		miss_target();
	}
	putchar('\n');
	return median(times[1]);
}

void shuffle(uint32_t *order, size_t count)
{
	unsigned short seed[3] = { 1, 2, 3 };

	for (size_t i = 0; i < count; i++) {
		const size_t other = nrand48(seed) % (i + 1);

		order[i] = other < i ? order[other] : i;
		order[other] = i;
	}
}

static const struct part {
	const char *name;
	void (*run)(void);
} parts[] = {
	{ "peers", bench_peers },	{ "queues", bench_queues },
	{ "searches", bench_searches }, { "imports", bench_imports },
	{ "ring", bench_ring },
};

static const struct part *part_named(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (!strcmp(name, parts[i].name))
			return &parts[i];
	fputs("Usage: bench [peers|queues|searches|imports|ring]...\n", stderr);
	exit(2);
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	pin_to_cpu(0);
	for (size_t i = 0; argc == 1 && i < ARRAY_SIZE(parts); i++)
		parts[i].run();
	for (int i = 1; i < argc; i++)
		part_named(argv[i])->run();
	return missed;
}
