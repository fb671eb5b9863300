// SPDX-License-Identifier: GPL-2.0
/* Whoever ends, and whatever is reused, nothing leaks or goes stale. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>

#include "routes.h"

static void import_on_request(int sock, void *route)
{
	struct shim_context *ctx = open_context(*(const uint32_t *)route);
	struct shim_handle handle;

	MUST(test_recv(sock, &handle, sizeof(handle)));
	test_notify(sock);
	MUST(test_await(sock));
	MUST(matches(shim_import_ptr(must_import(ctx, &handle)), PAGE, 2));
	test_notify(sock);
	test_await(sock);
}

TEST_F(route, unopened_and_orphaned_handles_are_freed_once)
{
	struct test_child importers[3];
	struct shim_handle handles[3];
	struct shim_export *exps[3];
	void *ptrs[3];
	int fds;

	shim_export_release(must_export(self->ctx, NULL, 0, NULL));
	fds = test_fd_count(0);
	for (int i = 0; i < 3; i++) {
		ptrs[i] = alloc_filled(self->ctx, SHIM_MEM_HOST, PAGE, i);
		exps[i] = must_export(self->ctx, ptrs[i], PAGE, NULL);
		handles[i] = *shim_export_handle(exps[i]);
	}
	for (int i = 1; i < 3; i++) {
		importers[i] = test_child_start(import_on_request,
						(void *)&variant->route);
		test_send(importers[i].sock, &handles[i], sizeof(handles[i]));
		ASSERT_TRUE(test_await(importers[i].sock));
	}
	test_notify(importers[2].sock);
	ASSERT_TRUE(test_await(importers[2].sock));
	test_child_kill(&importers[1]);
	test_child_kill(&importers[2]);

	for (int i = 0; i < 3; i++) {
		EXPECT_EQ(0, shim_export_release(exps[i]));
		EXPECT_EQ(0, shim_mem_free(self->ctx, ptrs[i]));
	}
	EXPECT_TRUE(fds_return_to(fds));
	EXPECT_EQ(0, test_mapping_count(HOST_MAPPING));
	if (variant->route == SHIM_ROUTE_MODULE)
		EXPECT_EQ(0, count_holders(self->ctx, getpid(), 0));
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(-ESTALE, try_import(self->ctx, &handles[i]));
}

static void *kill_soon(void *child)
{
	usleep(2000);
	test_child_kill(child);
	return NULL;
}

TEST_F(route, held_data_outlives_an_exporter_killed_during_reads)
{
	struct exporting_child exporter =
		exporter_start((struct offer){ .len = MIB, .seed = 1 });
	struct shim_handle held = exporter.handle;
	struct shim_event event;
	struct shim_import *imp;
	pthread_t killer;

	ASSERT_EQ(0, shim_import_open(self->ctx, &held,
				      IMPORT_OPTS(.user_data = &held), &imp));
	exporter_order(&exporter, ORDER_EXPORT, 2);
	EXPECT_EQ(0, next_event(self->ctx, 0).type);

	ASSERT_EQ(0, pthread_create(&killer, NULL, kill_soon, &exporter.child));
	do {
		EXPECT_TRUE(matches(shim_import_ptr(imp), MIB, 1));
	} while (pthread_tryjoin_np(killer, NULL));

	event = next_event(self->ctx, PATIENCE_MS);
	EXPECT_EQ(SHIM_EVENT_EXPORTER_GONE, event.type);
	EXPECT_EQ(imp, event.imp);
	EXPECT_EQ(&held, event.user_data);
	EXPECT_EQ(0, next_event(self->ctx, 0).type);
	EXPECT_TRUE(matches(shim_import_ptr(imp), MIB, 1));
	EXPECT_EQ(-ESTALE, try_import(self->ctx, &held));
	EXPECT_EQ(-ESTALE, try_import(self->ctx, &exporter.handle));

	shim_import_release(imp);
	EXPECT_EQ(0, test_mapping_count(HOST_MAPPING));
	EXPECT_EQ(-ESTALE, try_import(self->ctx, &exporter.handle));
}

TEST_F(route, held_data_outlives_an_exporter_that_exits)
{
	struct exporting_child exporter =
		exporter_start((struct offer){ .seed = 1 });
	struct shim_import *imp = must_import(self->ctx, &exporter.handle);
	char copy[PAGE];

	EXPECT_EQ(0, test_child_wait(&exporter.child));
	EXPECT_EQ(SHIM_EVENT_RELEASED, next_event(self->ctx, PATIENCE_MS).type);
	EXPECT_EQ(0, next_event(self->ctx, 0).type);
	EXPECT_EQ(0, shim_import_read(imp, 0, copy, PAGE));
	EXPECT_TRUE(matches(copy, PAGE, 1));
	EXPECT_EQ(-ESTALE, try_import(self->ctx, &exporter.handle));
	shim_import_release(imp);
}

TEST_F(route, a_forked_child_hides_neither_exec_nor_death)
{
	for (int exec = 0; exec < 2; exec++) {
		struct exporting_child exporter =
			exporter_start((struct offer){});
		struct shim_import *imp = must_import(self->ctx,
						      &exporter.handle);

		exporter_order(&exporter, ORDER_EXPORT, 1);
		exporter_order(&exporter, ORDER_FORK, 0);
		EXPECT_EQ(0, next_event(self->ctx, 0).type);
		if (exec)
			exporter_order(&exporter, ORDER_EXEC, 0);
		else
			kill(exporter.child.pid, SIGKILL);

		EXPECT_EQ(SHIM_EVENT_EXPORTER_GONE,
			  next_event(self->ctx, PATIENCE_MS).type);
		shim_import_release(imp);
		EXPECT_EQ(-ESTALE, try_import(self->ctx, &exporter.handle));
		EXPECT_EQ(exec ? 0 : 128 + SIGKILL,
			  test_child_wait(&exporter.child));
	}
}

/* A raw clone() runs no fork handler, so the child keeps every descriptor. */
TEST(a_cloned_child_does_not_hide_death_from_a_pidfd)
{
	struct exporting_child exporter = exporter_start((struct offer){});
	struct shim_context *ctx = open_context(SHIM_ROUTE_PIDFD);
	struct shim_import *imp;

	if (!route_works(SHIM_ROUTE_PIDFD))
		SKIP(return, "the pidfd route does not work here");
	imp = must_import(ctx, &exporter.handle);
	exporter_order(&exporter, ORDER_CLONE, 0);
	kill(exporter.child.pid, SIGKILL);
	EXPECT_EQ(SHIM_EVENT_EXPORTER_GONE, next_event(ctx, PATIENCE_MS).type);
	test_child_wait(&exporter.child);
	shim_import_release(imp);
	EXPECT_EQ(0, shim_context_close(ctx));
}

struct inherited {
	struct shim_context *ctx;
	struct shim_export *exp;
	struct shim_import *imp;
	uint32_t route;
};

static void use_inherited(int sock, void *arg)
{
	const struct inherited *parent = arg;
	const struct shim_handle *handle = shim_export_handle(parent->exp);
	struct shim_event event = { .struct_size = sizeof(event) };
	struct shim_export *exp;
	char byte;

	(void)sock;
	MUST(try_import(parent->ctx, handle) == -ECHILD);
	MUST(shim_export_mem(parent->ctx, NULL, 0, NULL, &exp) == -ECHILD);
	MUST(shim_import_read(parent->imp, 0, &byte, 1) == -ECHILD);
	MUST(shim_import_release(parent->imp) == -ECHILD);
	MUST(shim_export_revoke(parent->exp) == -ECHILD);
	MUST(shim_export_release(parent->exp) == -ECHILD);
	MUST(shim_event_read(parent->ctx, &event, 0) == -ECHILD);
	MUST(shim_context_close(parent->ctx) == -ECHILD);
	MUST(!try_import(open_context(parent->route), handle));
}

TEST_F(route, a_forked_child_cannot_use_or_harm_inherited_objects)
{
	void *ptr = alloc_filled(self->ctx, SHIM_MEM_HOST, PAGE, 1);
	struct inherited objects = { self->ctx, .route = variant->route };
	struct test_child child;

	objects.exp = must_export(self->ctx, ptr, PAGE, NULL);
	objects.imp = must_import(self->ctx, shim_export_handle(objects.exp));
	child = test_child_start(use_inherited, &objects);
	EXPECT_EQ(0, test_child_wait(&child));

	EXPECT_EQ(0, next_event(self->ctx, 0).type);
	EXPECT_TRUE(matches(shim_import_ptr(objects.imp), PAGE, 1));
	shim_import_release(objects.imp);
	shim_export_release(objects.exp);
	shim_mem_free(self->ctx, ptr);
}

TEST_F(route, a_reused_descriptor_or_slot_never_gives_the_new_buffer)
{
	const size_t file_fd_at = 80;

	for (int cached = 0; cached < 2; cached++) {
		struct exporting_child exporter =
			exporter_start((struct offer){ .seed = 1 });
		struct shim_handle old = exporter.handle;
		struct shim_import *imp;

		if (cached)
			EXPECT_EQ(0, try_import(self->ctx, &old));
		exporter_order(&exporter, ORDER_RELEASE, 0);
		exporter_order(&exporter, ORDER_FREE, 0);
		exporter_order(&exporter, ORDER_EXPORT, 2);
		if (!cached)
			ASSERT_EQ(old.bytes[file_fd_at],
				  exporter.handle.bytes[file_fd_at]);

		EXPECT_EQ(-ESTALE, try_import(self->ctx, &old));
		imp = must_import(self->ctx, &exporter.handle);
		EXPECT_TRUE(matches(shim_import_ptr(imp), PAGE, 2));
		EXPECT_EQ(-ESTALE, try_import(self->ctx, &old));
		shim_import_release(imp);
		EXPECT_EQ(0, test_child_wait(&exporter.child));
	}
}

TEST_F(route, freeing_an_allocation_stales_its_handles)
{
	struct exporting_child exporter =
		exporter_start((struct offer){ .seed = 1 });
	struct shim_import *imp = must_import(self->ctx, &exporter.handle);

	exporter_order(&exporter, ORDER_FREE, 0);
	EXPECT_EQ(-ESTALE, try_import(self->ctx, &exporter.handle));
	EXPECT_EQ(SHIM_EVENT_RELEASED, next_event(self->ctx, PATIENCE_MS).type);
	EXPECT_TRUE(matches(shim_import_ptr(imp), PAGE, 1));
	shim_import_release(imp);
	EXPECT_EQ(0, test_child_wait(&exporter.child));
}

static bool readable(int fd, int timeout_ms)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, timeout_ms) == 1;
}

TEST_F(route, revoking_tells_each_holder_through_one_descriptor)
{
	struct exporting_child exporter =
		exporter_start((struct offer){ .seed = 1 });
	int fd = shim_event_fd(self->ctx);
	struct shim_import *imps[3];
	struct shim_event event;

	for (int i = 0; i < 3; i++)
		imps[i] = must_import(self->ctx, &exporter.handle);
	ASSERT_FALSE(readable(fd, 0));
	exporter_order(&exporter, ORDER_REVOKE, 0);
	exporter_order(&exporter, ORDER_RELEASE, 0);

	for (int i = 0; i < 2; i++) {
		EXPECT_TRUE(readable(fd, PATIENCE_MS));
		event = next_event(self->ctx, 0);
		EXPECT_EQ(SHIM_EVENT_REVOKED, event.type);
		EXPECT_EQ(imps[i], event.imp);
	}
	EXPECT_EQ(-ESTALE, try_import(self->ctx, &exporter.handle));
	EXPECT_TRUE(matches(shim_import_ptr(imps[0]), PAGE, 1));

	/* This discards the third event. */
	EXPECT_EQ(0, shim_import_release_batch(imps, 3));
	EXPECT_FALSE(readable(fd, 0));
	EXPECT_EQ(0, next_event(self->ctx, 10).type);
	EXPECT_EQ(0, test_child_wait(&exporter.child));
}

TEST_F(route, no_event_is_lost_when_thousands_of_exports_end_unseen)
{
	void *ptr = alloc_filled(self->ctx, SHIM_MEM_HOST, PAGE, 1);
	struct shim_export *exp = must_export(self->ctx, ptr, PAGE, NULL);
	struct shim_import *imp = must_import(self->ctx,
					      shim_export_handle(exp));

	shim_export_release(exp);
	for (int i = 0; i < 1100; i++)
		shim_export_release(must_export(self->ctx, ptr, PAGE, NULL));
	EXPECT_EQ(imp, next_event(self->ctx, PATIENCE_MS).imp);
	shim_import_release(imp);
	shim_mem_free(self->ctx, ptr);
}

#define RACERS 4
#define ROUNDS 50

struct race {
	struct shim_context *ctx;
	pthread_mutex_t lock;
	struct shim_handle handle;
	unsigned int seed;
};

/* Each thread replaces the posted export, and imports that of any other. */
static void *race(void *arg)
{
	static _Atomic unsigned int seeds;
	struct race *shared = arg;

	for (int round = 0; round < ROUNDS; round++) {
		unsigned int mine = ++seeds, seed;
		void *ptr = alloc_filled(shared->ctx, SHIM_MEM_HOST, 64, mine);
		struct shim_export *exp = must_export(shared->ctx, ptr, 64,
						      NULL);
		struct shim_handle handle;

		pthread_mutex_lock(&shared->lock);
		handle = shared->handle;
		seed = shared->seed;
		shared->handle = *shim_export_handle(exp);
		shared->seed = mine;
		pthread_mutex_unlock(&shared->lock);

		for (int i = 0; i < 2 && seed; i++) {
			struct shim_import *imp = NULL;
			int err = shim_import_open(shared->ctx, &handle,
						   IMPORT_OPTS(), &imp);

			MUST(err == -ESTALE ||
			     (!err && matches(shim_import_ptr(imp), 64, seed)));
			MUST(!shim_import_release(imp));
		}
		MUST(!try_import(shared->ctx, shim_export_handle(exp)));
		next_event(shared->ctx, 0);
		MUST(!shim_mem_free(shared->ctx, ptr));
		MUST(!shim_export_release(exp));
	}
	return NULL;
}

TEST_F_TIMEOUT(route, racing_threads_get_the_right_buffer_or_estale,
	       LONG_TIMEOUT)
{
	struct race shared = { self->ctx, .lock = PTHREAD_MUTEX_INITIALIZER };
	pthread_t threads[RACERS];

	for (int i = 0; i < RACERS; i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, race, &shared));
	for (int i = 0; i < RACERS; i++)
		pthread_join(threads[i], NULL);
	EXPECT_EQ(0, next_event(self->ctx, 0).type);
	EXPECT_EQ(0, test_mapping_count(HOST_MAPPING));
}

TEST_HARNESS_MAIN
