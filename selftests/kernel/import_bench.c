// SPDX-License-Identifier: GPL-2.0
/*
 * Guest instructions per buffer, for tools/vm/run --icount, whose clock counts
 * one nanosecond per instruction. Every figure includes giving the buffer up.
 */
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

#include "raw.h"

#define BATCH 64
#define BUFFERS_PER_RUN 6400
#define RUNS 5
#define FEW 1000
#define MANY 100000
#define FD_LIMIT 64

static struct hmem_shim_export grants[MANY];
static int exporter, importer, pidfd, source;
static unsigned int nr_grants, last_pick;
static bool missed;

/* Strides through all the grants, so that no figure comes from one bucket. */
static const struct hmem_shim_export *pick(void)
{
	last_pick = (last_pick + 7919) % nr_grants;
	return &grants[last_pick];
}

static inline void check(bool holds)
{
	if (!holds)
		MUST(holds);
}

static int fetch_one(__u32 flags)
{
	int fd = (int)syscall(SYS_pidfd_getfd, pidfd, source, flags);

	check(fd >= 0 && !close(fd));
	return 1;
}

static void give_up(const struct hmem_shim_import *import)
{
	if (import->out_fd >= 0)
		check(!close(import->out_fd));
}

static int import_one(__u32 flags)
{
	static struct hmem_shim_import import = { .size = sizeof(import) };

	import.flags = flags;
	memcpy(import.token, pick()->out_token, sizeof(import.token));
	check(!CALL(importer, &import));
	give_up(&import);
	if (import.out_id)
		check(!TRY(importer, release, .id = import.out_id));
	return 1;
}

static int import_batch(__u32 flags)
{
	static struct hmem_shim_release releases[BATCH];
	static struct hmem_shim_import imports[BATCH];

	for (int i = 0; i < BATCH; i++) {
		imports[i].size = sizeof(*imports);
		imports[i].flags = flags;
		memcpy(imports[i].token, pick()->out_token,
		       HMEM_SHIM_TOKEN_SIZE);
	}
	check(!TRY(importer, batch, .command = HMEM_SHIM_IMPORT, .count = BATCH,
		   .items = address_of(imports),
		   .item_size = sizeof(*imports)));
	for (int i = 0; i < BATCH; i++) {
		give_up(&imports[i]);
		releases[i] = REQUEST(release, .id = imports[i].out_id);
	}
	if (imports[0].out_id)
		check(!TRY(importer, batch, .command = HMEM_SHIM_RELEASE,
			   .count = BATCH, .items = address_of(releases),
			   .item_size = sizeof(*releases)));
	return BATCH;
}

static int export_one(__u32 flags)
{
	check(!TRY(exporter, release,
		   .id = export_fd(exporter, source, flags, RW).out_id));
	return 1;
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double measure(int (*step)(__u32), __u32 flags)
{
	double runs[RUNS];

	for (int run = 0; run < RUNS; run++) {
		double start = now();
		int done = 0;

		while (done < BUFFERS_PER_RUN)
			done += step(flags);
		runs[run] = (now() - start) / done;
	}
	qsort(runs, RUNS, sizeof(*runs), compare);
	return runs[RUNS / 2];
}

/* Each export is of a buffer of its own, whose fd is closed. */
static void grow_to(unsigned int count)
{
	set_limit(RLIMIT_NOFILE, FD_LIMIT);
	for (; nr_grants < count; nr_grants++) {
		int fd = make_memfd(PAGE);

		grants[nr_grants] = export_fd(exporter, fd, 0, RW);
		close(fd);
	}
	set_limit(RLIMIT_NOFILE, FD_LIMIT + BATCH);
}

static void report(double ratio, double target)
{
	printf(" %6.2f", ratio);
	if (target)
		printf(" %s %.2f", ratio <= target ? "<=" : "> ", target);
	else
		printf("%8s", "");
	missed |= target && ratio > target;
}

int main(void)
{
	static const struct {
		const char *name;
		int (*step)(__u32 flags);
		__u32 flags;
		double target;
	} rows[] = {
		{ "pidfd_getfd, close", fetch_one, 0, 0 },
		{ "import, release", import_one, 0, 1.25 },
		{ "import fd only, close", import_one, HMEM_SHIM_IMPORT_FD_ONLY,
		  1.25 },
		{ "import with fd, close, release", import_one,
		  HMEM_SHIM_IMPORT_FD, 0 },
		{ "batch: import, release", import_batch, 0, 0.65 },
		{ "batch: import fd only, close", import_batch,
		  HMEM_SHIM_IMPORT_FD_ONLY, 0.65 },
		{ "batch: with fd, close, release", import_batch,
		  HMEM_SHIM_IMPORT_FD, 0 },
		{ "export, release", export_one, 0, 0 },
	};
	double few[sizeof(rows) / sizeof(*rows)];
	size_t count = sizeof(few) / sizeof(*few);
	struct peer owner;

	/* Another process: on itself, pidfd_getfd skips its permission checks. */
	source = make_dmabuf(PAGE);
	if (peer_fork(&owner))
		peer_linger(&owner);
	peer_wait(&owner);
	pidfd = (int)syscall(SYS_pidfd_open, owner.pid, 0);
	exporter = open_device();
	importer = open_device();

	grow_to(FEW);
	for (size_t i = 0; i < count; i++)
		few[i] = measure(rows[i].step, rows[i].flags);
	grow_to(MANY);

	printf("%-31s %7s %14s %7s %14s\n",
	       "instructions, with exports:", "1,000", "/ pidfd_getfd",
	       "100,000", "/ 1,000");
	for (size_t i = 0; i < count; i++) {
		double many = measure(rows[i].step, rows[i].flags);

		printf("%-31s %7.0f", rows[i].name, few[i]);
		report(few[i] / few[0], rows[i].target);
		printf(" %7.0f", many);
		report(many / few[i], i ? 1.3 : 0);
		putchar('\n');
	}
	peer_kill(&owner);
	return missed;
}
