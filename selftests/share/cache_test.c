// SPDX-License-Identifier: GPL-2.0
/* The import and export caches, and running short of descriptors or memory. */
#include <fcntl.h>
#include <sys/syscall.h>

#include "common/allocations.h"
#include "common/syscalls.h"
#include "share/internal.h"

#include "routes.h"

struct hits {
	struct shim_context *ctx;
	struct shim_handle handle;
	struct shim_mem_info info;
};

static void import_again(void *arg)
{
	unsigned long allocations = test_allocation_count();
	struct hits *hits = arg;
	struct shim_import *imps[2];

	for (int i = 0; i < 1000; i++) {
		imps[0] = must_import(hits->ctx, &hits->handle);
		imps[1] = must_import(hits->ctx, &hits->handle);
		MUST(shim_import_ptr(imps[0]) == shim_import_ptr(imps[1]));
		MUST(!shim_import_release_batch(imps, 2));
	}
	MUST(allocations == test_allocation_count());
}

static void import_first(void *arg)
{
	unsigned long allocations = test_allocation_count();
	struct hits *hits = arg;
	struct shim_import *imp = must_import(hits->ctx, &hits->handle);

	MUST(!try_import(hits->ctx, &hits->handle));
	MUST(!shim_import_release(imp));
	MUST(allocations < test_allocation_count());
}

TEST_F(route, a_cached_import_makes_no_system_call_and_no_allocation)
{
	struct exporting_child exporter = exporter_start((struct offer){});
	struct exporting_child other = exporter_start((struct offer){});
	struct hits hits = { self->ctx, .handle = exporter.handle };

	/* The cache's thread must not start under the counter's filter. */
	EXPECT_EQ(0, try_import(self->ctx, &other.handle));
	/* This also shows that both counters work. */
	EXPECT_LT(0, test_count_syscalls(import_first, &hits));
	EXPECT_EQ(0, test_count_syscalls(import_again, &hits));
	EXPECT_EQ(0, test_child_wait(&other.child));
	EXPECT_EQ(0, test_child_wait(&exporter.child));
}

/* Exports every other page, so that no two mappings merge. */
static char *export_pages(struct shim_context *ctx, struct shim_export **exps,
			  size_t count)
{
	char *ptr = alloc_filled(ctx, SHIM_MEM_HOST, 2 * count * PAGE, 0);

	for (size_t i = 0; i < count; i++) {
		memcpy(ptr + 2 * i * PAGE, &i, sizeof(i));
		exps[i] = must_export(
			ctx, ptr + 2 * i * PAGE, PAGE,
			EXPORT_OPTS(.flags = SHIM_EXPORT_WIDEN_RANGE));
	}
	return ptr;
}

TEST_F(route, the_cache_is_bounded_in_entries_and_bytes)
{
	const struct {
		struct shim_context_opts opts;
		int kept;
	} cases[] = {
		{ { .cache_entries = 4 }, 4 },
		{ { .cache_bytes = 3 * PAGE }, 3 },
		{ { .cache_bytes = PAGE - 1 }, 0 },
		{ { .flags = SHIM_CONTEXT_NO_IMPORT_CACHE }, 0 },
	};
	struct shim_export *exps[12];
	char *ptr = export_pages(self->ctx, exps, ARRAY_SIZE(exps));
	int mappings = test_mapping_count(HOST_MAPPING), fds = test_fd_count(0);

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct shim_context *ctx = open_context_with(cases[i].opts);
		struct shim_import *held =
			must_import(ctx, shim_export_handle(exps[0]));

		for (size_t j = 1; j < ARRAY_SIZE(exps); j++)
			EXPECT_EQ(0,
				  try_import(ctx, shim_export_handle(exps[j])));
		EXPECT_EQ(mappings + 1 + cases[i].kept,
			  test_mapping_count(HOST_MAPPING));
		EXPECT_FALSE(faults(shim_import_ptr(held), false));
		shim_import_release(held);
		EXPECT_EQ(mappings + cases[i].kept,
			  test_mapping_count(HOST_MAPPING));

		EXPECT_EQ(0, shim_context_close(ctx));
		EXPECT_EQ(mappings, test_mapping_count(HOST_MAPPING));
		EXPECT_TRUE(fds_return_to(fds));
	}
	shim_export_release_batch(exps, ARRAY_SIZE(exps));
	shim_mem_free(self->ctx, ptr);
}

#define HELD 5000
#define BATCH 300

TEST_F_TIMEOUT(route, thousands_of_mapped_imports_hold_no_descriptor,
	       LONG_TIMEOUT)
{
	static struct shim_import_item items[HELD];
	static struct shim_export *exps[HELD];
	static struct shim_import *imps[HELD];
	const struct shim_import_opts *opts = IMPORT_OPTS();
	/* A round trip takes milliseconds in an emulated guest. */
	size_t held = variant->route == SHIM_ROUTE_SOCKET &&
				      getenv("HMEM_SHIM_KO") ?
			      HELD / 10 :
			      HELD;
	char *ptr;
	int fds;

	test_fd_limit(256);
	/* These open the module, if there is one, and what an exporter needs. */
	count_holders(self->ctx, 0, 0);
	shim_export_release(must_export(self->ctx, NULL, 0, NULL));
	fds = test_fd_count(0);
	ptr = export_pages(self->ctx, exps, held);
	/* The allocation's own is the only one, however many exports it has. */
	EXPECT_EQ(fds + 1, test_fd_count(0));

	for (size_t i = 0; i < held; i++)
		items[i] = (struct shim_import_item){
			shim_export_handle(exps[i]), opts
		};
	ASSERT_EQ(0, shim_import_batch(self->ctx, items, BATCH, imps, NULL));
	for (size_t i = BATCH; i < held; i++)
		imps[i] = must_import(self->ctx, items[i].handle);
	for (size_t i = 0; i < held; i++)
		ASSERT_EQ(0, memcmp(shim_import_ptr(imps[i]), &i, sizeof(i)));
	/*
	 * The thread has one and the pidfd route a pidfd. Two routes have the
	 * liveness pipe, and both ends of the hold table's connection.
	 */
	EXPECT_TRUE(fds_return_to(fds + 2 +
				  (variant->route == SHIM_ROUTE_PIDFD) +
				  3 * (variant->route != SHIM_ROUTE_MODULE)));

	EXPECT_EQ(0, shim_import_release_batch(imps, held));
	EXPECT_EQ(0, shim_export_release_batch(exps, held));
	shim_mem_free(self->ctx, ptr);
}

/* Fills the descriptor table, and returns how many that took. */
static int fill_fd_table(int *fds)
{
	int count = 0;

	test_fd_limit(64);
	while ((fds[count] = open("/dev/null", O_RDONLY)) >= 0)
		count++;
	return count;
}

TEST_F(route, a_full_descriptor_table_is_a_passing_error)
{
	struct exporting_child exporter =
		exporter_start((struct offer){ .seed = 1 });
	void *ptr = alloc_filled(self->ctx, SHIM_MEM_HOST, PAGE, 1);
	int fds[65], count = fill_fd_table(fds), err;
	struct shim_import *imp;
	struct shim_export *exp;

	EXPECT_EQ(-EMFILE, try_import(self->ctx, &exporter.handle));
	while ((err = shim_import_open(self->ctx, &exporter.handle,
				       IMPORT_OPTS(), &imp))) {
		ASSERT_EQ(-EMFILE, err);
		EXPECT_TRUE(error_says("ulimit -n"));
		close(fds[--count]);
	}
	EXPECT_EQ(variant->route, import_info(imp).route);
	EXPECT_TRUE(matches(shim_import_ptr(imp), PAGE, 1));

	count += fill_fd_table(fds + count);
	while ((err = shim_export_mem(self->ctx, ptr, PAGE, NULL, &exp))) {
		ASSERT_EQ(-EMFILE, err);
		close(fds[--count]);
	}
	while (count)
		close(fds[--count]);
	EXPECT_EQ(0, try_import(self->ctx, shim_export_handle(exp)));
	shim_export_release(exp);
	shim_import_release(imp);
	shim_mem_free(self->ctx, ptr);
	EXPECT_EQ(0, test_child_wait(&exporter.child));
}

TEST_F_TIMEOUT(route, idle_exporters_take_a_bounded_number_of_descriptors,
	       LONG_TIMEOUT)
{
	struct exporting_child exporters[12];
	struct shim_context *ctx;
	int fds;

	for (size_t i = 0; i < ARRAY_SIZE(exporters); i++)
		exporters[i] = exporter_start((struct offer){});
	test_fd_limit(64);
	ctx = open_context(variant->route);
	fds = test_fd_count(0);
	for (size_t i = 0; i < 2 * ARRAY_SIZE(exporters); i++)
		EXPECT_EQ(0,
			  try_import(ctx, &exporters[i % ARRAY_SIZE(exporters)]
						   .handle));
	/* Three for each of four exporters, the thread and the module. */
	EXPECT_GE(fds + 14, test_fd_count(0));
	EXPECT_EQ(0, shim_context_close(ctx));
	for (size_t i = 0; i < ARRAY_SIZE(exporters); i++)
		EXPECT_EQ(0, test_child_wait(&exporters[i].child));
}

TEST(a_pidfd_is_opened_once_for_each_exporter)
{
	struct exporting_child exporter = exporter_start((struct offer){});
	struct shim_context *ctx = open_context(SHIM_ROUTE_PIDFD);

	if (!route_works(SHIM_ROUTE_PIDFD))
		SKIP(return, "the pidfd route does not work here");
	EXPECT_EQ(0, try_import(ctx, &exporter.handle));
	test_deny_syscall(SYS_pidfd_open, EPERM);
	for (int i = 0; i < 3; i++) {
		exporter_order(&exporter, ORDER_RELEASE, 0);
		exporter_order(&exporter, ORDER_FREE, 0);
		exporter_order(&exporter, ORDER_EXPORT, i);
		EXPECT_EQ(0, try_import(ctx, &exporter.handle));
	}
	EXPECT_EQ(0, shim_context_close(ctx));
	EXPECT_EQ(0, test_child_wait(&exporter.child));
}

static int share_once(uint32_t route, void *metadata)
{
	struct shim_import *imps[2] = {};
	struct shim_context *ctx = NULL;
	struct shim_export *exp = NULL;
	void *ptr = NULL;
	int err;

	err = shim_context_open(
		&(struct shim_context_opts){ sizeof(struct shim_context_opts),
					     .routes = route },
		&ctx);
	err = err ?: shim_mem_alloc(ctx, PAGE, NULL, &ptr);
	if (!err)
		err = shim_export_mem(ctx, ptr, PAGE,
				      EXPORT_OPTS(.metadata = metadata,
						  .metadata_len = 1),
				      &exp);
	for (int i = 0; i < 2 && !err; i++)
		err = shim_import_open(ctx, shim_export_handle(exp),
				       IMPORT_OPTS(), &imps[i]);
	MUST(!shim_import_release_batch(imps, 2) && !shim_export_release(exp));
	MUST(!ptr || !shim_mem_free(ctx, ptr));
	MUST(!shim_context_close(ctx));
	return err;
}

TEST_F(route, each_failed_allocation_leaves_nothing_behind)
{
	int fds = test_fd_count(0), failures = 0;
	unsigned long before, needed;

	MUST(!share_once(variant->route, "x"));
	before = test_allocation_count();
	MUST(!share_once(variant->route, "x"));
	needed = test_allocation_count() - before;

	/* AddressSanitizer cannot fail one, but checks the plain run. */
	for (unsigned long nth = 1; nth <= needed && test_fail_allocation(nth);
	     nth++) {
		int err = share_once(variant->route, "x");

		test_fail_allocation(0);
		EXPECT_TRUE(!err || err == -ENOMEM);
		failures += !!err;
	}
	EXPECT_EQ(test_fail_allocation(0), failures > 10);
	EXPECT_EQ(fds, test_fd_count(0));
	EXPECT_EQ(0, test_mapping_count("/memfd:"));
}

static void export_again(void *arg)
{
	struct hits *hits = arg;
	struct shim_handle handle;

	MUST(!share_export_cached(hits->ctx, &hits->info, &handle));
	MUST(!memcmp(&handle, &hits->handle, sizeof(handle)));
}

static struct hits export_new(struct shim_context *ctx, unsigned int seed)
{
	struct hits cached = { ctx, .info.struct_size = sizeof(cached.info) };

	MUST(!shim_mem_query(ctx, alloc_filled(ctx, SHIM_MEM_HOST, 100, seed),
			     &cached.info));
	MUST(!share_export_cached(ctx, &cached.info, &cached.handle));
	return cached;
}

TEST_F(route, an_allocation_stays_in_the_export_cache_until_it_is_freed)
{
	struct hits cached = export_new(self->ctx, 1), next;
	struct entry *pending = NULL;
	struct shim_import *imp;
	int err;

	EXPECT_EQ(0, test_count_syscalls(export_again, &cached));
	do {
		err = share_import_internal(self->ctx, &cached.handle, false,
					    PATIENCE_MS, &pending, &imp);
	} while (err == -EINPROGRESS);
	ASSERT_EQ(0, err);
	EXPECT_TRUE(faults(shim_import_ptr(imp), true));
	/* The export cache has not sealed it. */
	shim_export_release(
		must_export(self->ctx, cached.info.base, 100, NULL));

	EXPECT_EQ(0, shim_mem_free(self->ctx, cached.info.base));
	next = export_new(self->ctx, 2);
	EXPECT_EQ(-ESTALE, try_import(self->ctx, &cached.handle));
	EXPECT_EQ(0, try_import(self->ctx, &next.handle));
	EXPECT_EQ(0, next_event(self->ctx, 0).type);
	EXPECT_TRUE(matches(shim_import_ptr(imp), 100, 1));
	shim_import_release(imp);
	shim_mem_free(self->ctx, next.info.base);
}

TEST_F(route, the_export_cache_evicts_the_least_recently_used)
{
	struct shim_context *ctx;
	struct hits cached[17];

	test_fd_limit(64);
	ctx = open_context(variant->route);
	for (size_t i = 0; i < ARRAY_SIZE(cached); i++) {
		cached[i] = export_new(ctx, i);
		export_again(&cached[0]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(cached); i++) {
		EXPECT_EQ(i == 1 ? -ESTALE : 0,
			  try_import(self->ctx, &cached[i].handle));
		shim_mem_free(ctx, cached[i].info.base);
	}
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_HARNESS_MAIN
