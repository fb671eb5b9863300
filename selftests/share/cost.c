// SPDX-License-Identifier: GPL-2.0
/*
 * Compares each operation among 1,000 and among 100,000 exports. In a guest run
 * with --icount, its nanoseconds are instructions.
 */
#include <shim/shim.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"

#define MOST 100000
#define SAMPLE 200
#define REPEATS 15
#define EXPORTS_TARGET 1.3

static struct shim_export *exps[MOST];

static void check(int err)
{
	if (err >= 0)
		return;
	fprintf(stderr, "cost: %s\n", shim_last_error());
	exit(1);
}

static struct shim_context *open_context(uint32_t flags, uint32_t routes)
{
	const struct shim_context_opts opts = { sizeof(opts), flags, routes,
						.cache_entries = MOST };
	struct shim_context *ctx;

	check(shim_context_open(&opts, &ctx));
	return ctx;
}

static void import_and_release(struct shim_context *ctx,
			       const struct shim_handle *handle)
{
	struct shim_import *imp;

	check(shim_import_open(ctx, handle, NULL, &imp));
	check(shim_import_release(imp));
}

enum operation {
	EXPORT,
	IMPORT,
	QUERY,
	REVOKE,
	RELEASE,
	OPERATIONS
};

struct bench {
	struct shim_context *exporter;
	struct shim_context *importer;
	struct shim_export *sample[SAMPLE];
	int fds[8];
};

static int new_file(void)
{
	int fd = memfd_create("cost", MFD_ALLOW_SEALING);

	if (fd < 0 || ftruncate(fd, getpagesize())) {
		perror("cost: memfd");
		exit(1);
	}
	return fd;
}

static void operate(struct bench *bench, enum operation operation, size_t i)
{
	struct shim_export_info info = { .struct_size = sizeof(info) };
	struct shim_export **exp = &bench->sample[i];

	if (operation == EXPORT)
		check(shim_export_fd(bench->exporter,
				     bench->fds[i % ARRAY_SIZE(bench->fds)], 0,
				     0, NULL, exp));
	else if (operation == IMPORT)
		import_and_release(bench->importer, shim_export_handle(*exp));
	else if (operation == QUERY)
		check(shim_export_query(*exp, &info));
	else if (operation == REVOKE)
		check(shim_export_revoke(*exp));
	else
		check(shim_export_release(*exp));
}

static int compare(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void time_operations(struct bench *bench, double medians[OPERATIONS])
{
	uint64_t times[OPERATIONS][REPEATS];

	for (int repeat = 0; repeat < REPEATS; repeat++) {
		for (enum operation op = 0; op < OPERATIONS; op++) {
			uint64_t start = clock_ns();

			for (size_t i = 0; i < SAMPLE; i++)
				operate(bench, op, i);
			times[op][repeat] = clock_ns() - start;
		}
	}
	for (enum operation op = 0; op < OPERATIONS; op++) {
		const uint64_t *median = &times[op][REPEATS / 2];

		qsort(times[op], REPEATS, sizeof(times[op][0]), compare);
		medians[op] = (double)*median / SAMPLE;
	}
}

int main(void)
{
	static const char *const names[] = { "export", "import, map, release",
					     "query", "revoke", "release" };
	const struct rlimit limit = { 64, 64 };
	double few[OPERATIONS], many[OPERATIONS];
	struct bench bench;
	bool met = true;

	setrlimit(RLIMIT_NOFILE, &limit);
	bench.exporter = open_context(0, SHIM_ROUTE_MODULE);
	bench.importer = open_context(SHIM_CONTEXT_NO_IMPORT_CACHE,
				      SHIM_ROUTE_MODULE);
	for (size_t i = 0; i < ARRAY_SIZE(bench.fds); i++)
		bench.fds[i] = new_file();

	for (size_t i = 0; i < MOST; i++) {
		int fd = new_file();

		if (i == MOST / 100)
			time_operations(&bench, few);
		check(shim_export_fd(bench.exporter, fd, 0, 0, NULL, &exps[i]));
		close(fd);
	}
	time_operations(&bench, many);

	printf("%-22s %14s %16s %6s (target %.1f)\n", "operation",
	       "1,000 exports", "100,000 exports", "ratio", EXPORTS_TARGET);
	for (enum operation op = 0; op < OPERATIONS; op++) {
		printf("%-22s %14.0f %16.0f %6.2f\n", names[op], few[op],
		       many[op], many[op] / few[op]);
		met &= many[op] <= EXPORTS_TARGET * few[op];
	}
	return !met;
}
