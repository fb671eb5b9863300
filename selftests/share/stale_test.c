// SPDX-License-Identifier: GPL-2.0
/* The import cache keeps nothing of an export that has ended. */
#include <pthread.h>
#include <sys/syscall.h>

#include "common/syscalls.h"

#include "routes.h"

static void deny_threads(void)
{
	test_deny_syscall(SYS_clone3, EPERM);
	test_deny_syscall(SYS_clone, EPERM);
}

static void deny_robust_futexes(void)
{
	test_deny_syscall(SYS_set_robust_list, ENOSYS);
}

TEST_F(route, idle_imports_go_with_no_call_when_their_export_ends)
{
	struct exporting_child exporter =
		exporter_start((struct offer){ .routes = variant->route });
	const enum order ends[] = { ORDER_FREE, ORDER_REVOKE, ORDER_RELEASE };
	int fds;

	/* This opens the module, if there is one. */
	count_holders(self->ctx, 0, 0);
	fds = test_fd_count(0);
	for (size_t i = 0; i <= ARRAY_SIZE(ends); i++) {
		exporter_order(&exporter, ORDER_EXPORT, 1);
		EXPECT_EQ(0, try_import(self->ctx, &exporter.handle));
		EXPECT_EQ(1, test_mapping_count(HOST_MAPPING));
		if (i < ARRAY_SIZE(ends))
			exporter_order(&exporter, ends[i], 0);
		else
			test_child_kill(&exporter.child);
		EXPECT_TRUE(mappings_return_to(HOST_MAPPING, 0));
	}
	/* The thread's descriptor has come, and the exporter's socket gone. */
	EXPECT_TRUE(fds_return_to(fds));
	EXPECT_EQ(0, next_event(self->ctx, 0).type);
}

TEST_F(route, the_thread_leaves_a_held_import_and_its_event_alone)
{
	struct exporting_child exporter =
		exporter_start((struct offer){ .seed = 1 });
	struct shim_import *imp = must_import(self->ctx, &exporter.handle);

	exporter_order(&exporter, ORDER_EXPORT, 2);
	EXPECT_EQ(0, try_import(self->ctx, &exporter.handle));
	test_child_kill(&exporter.child);
	EXPECT_TRUE(mappings_return_to(HOST_MAPPING, 1));
	EXPECT_TRUE(matches(shim_import_ptr(imp), PAGE, 1));
	EXPECT_EQ(SHIM_EVENT_EXPORTER_GONE,
		  next_event(self->ctx, PATIENCE_MS).type);
	shim_import_release(imp);
	EXPECT_EQ(0, test_mapping_count(HOST_MAPPING));
}

struct confined {
	struct shim_context *ctx;
	struct shim_handle handle;
};

static void *import_confined(void *arg)
{
	const struct confined *confined = arg;
	const int fds = test_fd_count(0);

	deny_threads();
	for (int i = 0; i < 2; i++) {
		struct shim_import *imp = must_import(confined->ctx,
						      &confined->handle);

		MUST(matches(shim_import_ptr(imp), PAGE, 1));
		shim_import_release(imp);
		MUST(!test_mapping_count(HOST_MAPPING));
		MUST(test_fd_count(0) == fds);
	}
	return NULL;
}

/* The filter ends with its thread, since LeakSanitizer needs clone() at exit. */
TEST_F(route, an_importer_that_may_have_no_thread_keeps_nothing)
{
	struct exporting_child exporter =
		exporter_start((struct offer){ .seed = 1 });
	struct confined confined = { self->ctx, exporter.handle };
	pthread_t thread;

	count_holders(self->ctx, 0, 0);
	ASSERT_EQ(0, pthread_create(&thread, NULL, import_confined, &confined));
	pthread_join(thread, NULL);
	EXPECT_EQ(0, test_child_wait(&exporter.child));
}

/* Whether @held or idle, the import gets no time to hear of the death. */
static void kill_and_import(struct shim_context *ctx, struct offer offer,
			    bool held, bool cached)
{
	struct exporting_child exporter = exporter_start(offer);
	struct shim_import *imp = held ? must_import(ctx, &exporter.handle) :
					 NULL;

	MUST(!try_import(ctx, &exporter.handle));
	MUST(!try_import(ctx, &exporter.handle));
	MUST(test_mapping_count(HOST_MAPPING) == (held || cached));
	test_child_kill(&exporter.child);
	MUST(try_import(ctx, &exporter.handle) == -ESTALE);
	shim_import_release(imp);
	MUST(mappings_return_to(HOST_MAPPING, 0));
}

TEST_F_TIMEOUT(route, a_dead_exporters_handle_never_hits, LONG_TIMEOUT)
{
	for (int i = 0; i < 10; i++)
		kill_and_import(self->ctx,
				(struct offer){ .routes = variant->route },
				i & 1, true);
}

TEST_F(route, an_exporter_that_cannot_show_its_death_is_not_cached)
{
	struct offer offer = { .routes = variant->route };

	for (int held = 0; held < 2; held++) {
		offer.prepare = deny_robust_futexes;
		kill_and_import(self->ctx, offer, held, false);
		offer.prepare = deny_threads;
		if (variant->route != SHIM_ROUTE_SOCKET)
			kill_and_import(self->ctx, offer, held, false);
	}
}

TEST_HARNESS_MAIN
