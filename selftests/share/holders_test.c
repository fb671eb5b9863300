// SPDX-License-Identifier: GPL-2.0
/* Counting holders, and SHIM_EVENT_IDLE, on every route. */
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>

#include "common/syscalls.h"
#include "share/import/import.h"

#include "routes.h"

enum request_to_importer {
	IMPORT,
	RELEASE,
	/* Import and release for ever. */
	CHURN,
	FORK,
	EXEC,
};

struct task {
	struct shim_handle handle;
	uint32_t routes;
};

static void run_importer(int sock, void *arg)
{
	const struct task *task = arg;
	struct shim_context *ctx = open_context(task->routes);
	struct shim_import *imps[4];
	int held = 0, what;

	while (test_recv(sock, &what, sizeof(what))) {
		if (what == IMPORT)
			imps[held++] = must_import(ctx, &task->handle);
		if (what == RELEASE)
			shim_import_release(imps[--held]);
		if (what == FORK && !fork())
			_exit(poll(&(struct pollfd){ sock, POLLRDHUP, 0 }, 1,
				   -1) != 1);
		if (what == EXEC && dup2(sock, 0) == 0 && dup2(sock, 1) == 1)
			execl("/bin/sh", "sh", "-c", "echo; read -r _; exit 0",
			      NULL);
		test_notify(sock);
		while (what == CHURN)
			MUST(!try_import(ctx, &task->handle));
	}
}

static void ask(const struct test_child *child, int what)
{
	test_send(child->sock, &what, sizeof(what));
	MUST(test_await(child->sock));
}

static struct test_child importer_of(struct shim_export *exp, uint32_t routes)
{
	struct task task = { *shim_export_handle(exp), routes };

	return test_child_start(run_importer, &task);
}

/* Unlike test_child_kill(), leaves its socket open, on which its children wait. */
static void kill_alone(const struct test_child *child)
{
	MUST(!kill(child->pid, SIGKILL) &&
	     waitpid(child->pid, NULL, 0) == child->pid);
}

static struct shim_export *export_new(struct shim_context *ctx, uint32_t flags)
{
	return must_export(ctx, NULL, 0, EXPORT_OPTS(.flags = flags));
}

#define EXPECT_COUNTS(exp, held, released, killed)                     \
	do {                                                           \
		const struct shim_export_info info = export_info(exp); \
                                                                       \
		EXPECT_EQ((uint32_t)(held), info.holders);             \
		EXPECT_EQ((uint64_t)(released), info.done);            \
		EXPECT_EQ((uint64_t)(killed), info.died);              \
	} while (0)

/* Waits as a program with an event loop does. */
static bool becomes_idle(struct shim_context *ctx, struct shim_export *exp,
			 uint64_t done, uint64_t died)
{
	struct pollfd ready = { shim_event_fd(ctx), POLLIN, 0 };
	struct shim_event event = {};

	while (!event.type && poll(&ready, 1, PATIENCE_MS) == 1)
		event = next_event(ctx, 0);
	return event.type == SHIM_EVENT_IDLE && event.exp == exp &&
	       event.done == done && event.died == died &&
	       !next_event(ctx, 0).type;
}

TEST_F(route, each_import_counts_until_its_release)
{
	struct shim_export *exp = export_new(self->ctx,
					     SHIM_EXPORT_NOTIFY_IDLE);
	struct test_child child = importer_of(exp, variant->route);

	for (int round = 0; round < 3; round++) {
		ask(&child, IMPORT);
		ask(&child, IMPORT);
		EXPECT_COUNTS(exp, 2, 2 * round, 0);
		ask(&child, RELEASE);
		EXPECT_EQ(0, next_event(self->ctx, 0).type);
		ask(&child, RELEASE);
		EXPECT_TRUE(becomes_idle(self->ctx, exp, 2 * round + 2, 0));
	}

	/* An event that a later import has outdated is not delivered. */
	ask(&child, IMPORT);
	ask(&child, RELEASE);
	ask(&child, IMPORT);
	EXPECT_EQ(0, next_event(self->ctx, 0).type);

	EXPECT_EQ(0, shim_export_revoke(exp));
	EXPECT_COUNTS(exp, 1, 7, 0);
	ask(&child, RELEASE);
	EXPECT_TRUE(becomes_idle(self->ctx, exp, 8, 0));
	EXPECT_EQ(0, test_child_wait(&child));
	EXPECT_COUNTS(exp, 0, 8, 0);
	EXPECT_EQ(0, next_event(self->ctx, 0).type);
	shim_export_release(exp);
}

TEST_F(route, a_plain_export_counts_contexts_until_their_caches_let_go)
{
	struct shim_export *exp = export_new(self->ctx, 0);
	struct shim_context *other = open_context(variant->route);
	struct test_child child = importer_of(exp, variant->route);

	EXPECT_COUNTS(exp, 0, 0, 0);
	ask(&child, IMPORT);
	ask(&child, IMPORT);
	EXPECT_COUNTS(exp, 1, 0, 0);
	EXPECT_EQ(0, try_import(other, shim_export_handle(exp)));
	EXPECT_COUNTS(exp, 2, 0, 0);
	EXPECT_EQ(0, shim_context_close(other));
	EXPECT_COUNTS(exp, 1, 1, 0);
	test_child_kill(&child);
	EXPECT_COUNTS(exp, 0, 1, 1);
	EXPECT_EQ(0, next_event(self->ctx, 0).type);
	shim_export_release(exp);
}

TEST_F(route, death_and_exec_are_seen_although_a_child_lives_on)
{
	struct shim_export *exp = export_new(self->ctx,
					     SHIM_EXPORT_NOTIFY_IDLE);
	struct test_child killed = importer_of(exp, variant->route), replaced;

	ask(&killed, IMPORT);
	ask(&killed, IMPORT);
	ask(&killed, FORK);
	kill_alone(&killed);
	EXPECT_TRUE(becomes_idle(self->ctx, exp, 0, 2));

	replaced = importer_of(exp, variant->route);
	ask(&replaced, IMPORT);
	ask(&replaced, FORK);
	ask(&replaced, EXEC);
	EXPECT_TRUE(becomes_idle(self->ctx, exp, 0, 3));
	EXPECT_EQ(0, test_child_wait(&replaced));
	close(killed.sock);
	shim_export_release(exp);
}

TEST_F(route, an_abandoned_import_counts_as_dead)
{
	struct shim_export *exp = export_new(self->ctx,
					     SHIM_EXPORT_NOTIFY_IDLE);
	const struct shim_handle *handle = shim_export_handle(exp);
	struct shim_context *other = open_context(variant->route);
	struct shim_import *kept = must_import(other, handle);

	EXPECT_EQ(0, shim_import_abandon(must_import(other, handle)));
	EXPECT_COUNTS(exp, 1, 0, 1);
	shim_import_release(kept);
	EXPECT_TRUE(becomes_idle(self->ctx, exp, 1, 1));
	EXPECT_EQ(0, shim_import_abandon(must_import(other, handle)));
	EXPECT_TRUE(becomes_idle(self->ctx, exp, 1, 2));
	EXPECT_EQ(0, shim_context_close(other));
	EXPECT_COUNTS(exp, 0, 1, 2);
	shim_export_release(exp);
}

TEST_F(route, an_importer_killed_at_any_point_leaves_no_holder)
{
	struct shim_export *exp = export_new(self->ctx,
					     SHIM_EXPORT_NOTIFY_IDLE);
	const int fds = (shim_event_fd(self->ctx), test_fd_count(0));
	const int rounds = getenv("HMEM_SHIM_KO") ? 2 : 40;

	for (int i = 0; i < rounds; i++) {
		struct test_child child = importer_of(exp, variant->route);
		const uint64_t died = export_info(exp).died;

		ask(&child, CHURN);
		usleep(i * 10);
		EXPECT_GE(1, export_info(exp).holders);
		test_child_kill(&child);
		EXPECT_EQ(0, export_info(exp).holders);
		EXPECT_GE(died + 1, export_info(exp).died);
	}
	EXPECT_TRUE(fds_return_to(fds));
	shim_export_release(exp);
}

TEST_F(route, more_releases_than_the_log_holds_are_all_reported)
{
	static struct shim_export *exps[HOLD_LOG_SIZE + 10];
	const size_t count = getenv("HMEM_SHIM_KO") ? 10 : ARRAY_SIZE(exps);
	void *ptr = alloc_filled(self->ctx, SHIM_MEM_HOST, PAGE, 1);
	struct shim_context *other = open_context(variant->route);
	size_t events = 0;

	/* The second round reuses the slots, and must start from zero. */
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < count; i++) {
			exps[i] = must_export(
				self->ctx, ptr, PAGE,
				EXPORT_OPTS(.flags = SHIM_EXPORT_NOTIFY_IDLE));
			ASSERT_EQ(0, try_import(other,
						shim_export_handle(exps[i])));
		}
		while (next_event(self->ctx, 0).done == 1)
			events++;
		shim_export_release_batch(exps, count);
	}
	EXPECT_EQ(2 * count, events);
	EXPECT_EQ(0, shim_context_close(other));
	shim_mem_free(self->ctx, ptr);
}

TEST(importers_by_different_routes_are_counted_together)
{
	struct shim_context *ctx = open_context(0);
	struct shim_export *exp = export_new(ctx, SHIM_EXPORT_NOTIFY_IDLE);
	struct test_child children[3];
	int count = 0;

	for (uint32_t route = 1; route & ALL_ROUTES; route <<= 1)
		if (route_works(route))
			children[count++] = importer_of(exp, route);
	for (int last = 0; last < count; last++) {
		for (int i = 0; i < count; i++)
			ask(&children[i], IMPORT);
		for (int i = 1; i <= count; i++) {
			EXPECT_EQ(0, next_event(ctx, 0).type);
			EXPECT_COUNTS(exp, count - i + 1, last * count + i - 1,
				      0);
			ask(&children[(last + i) % count], RELEASE);
		}
		EXPECT_TRUE(becomes_idle(ctx, exp, (last + 1) * count, 0));
	}
	for (int i = 0; i < count; i++)
		ask(&children[i], IMPORT);
	for (int i = 0; i < count; i++)
		test_child_kill(&children[i]);
	EXPECT_TRUE(becomes_idle(ctx, exp, count * count, count));
	shim_export_release(exp);
	EXPECT_EQ(0, shim_context_close(ctx));
}

/* One of two contexts holds it at every moment. */
static void pass_back_and_forth(int sock, void *arg)
{
	const struct task *task = arg;
	struct shim_context *ctxs[] = { open_context(SHIM_ROUTE_SOCKET),
					open_context(0) };
	struct shim_import *imp = must_import(ctxs[0], &task->handle);

	test_notify(sock);
	for (unsigned int i = 1;; i++) {
		struct shim_import *next = must_import(ctxs[i % 2],
						       &task->handle);

		shim_import_release(imp);
		imp = next;
	}
}

TEST(a_buffer_that_changes_hands_is_never_idle)
{
	struct shim_context *ctx = open_context(0);
	struct shim_export *exp = export_new(ctx, SHIM_EXPORT_NOTIFY_IDLE);
	struct task task = { *shim_export_handle(exp), 0 };
	struct test_child child = test_child_start(pass_back_and_forth, &task);
	const uint64_t passes = getenv("HMEM_SHIM_KO") ? 200 : 200000;

	ASSERT_TRUE(test_await(child.sock));
	while (export_info(exp).done < passes) {
		ASSERT_NE(0, export_info(exp).holders);
		ASSERT_EQ(0, next_event(ctx, 0).type);
	}
	test_child_kill(&child);
	shim_export_release(exp);
	EXPECT_EQ(0, shim_context_close(ctx));
}

/* Gives its handle, and then its counts on each request. */
static void report_counts(int sock, void *ctx_routes)
{
	struct shim_export *exp =
		export_new(open_context(*(uint32_t *)ctx_routes),
			   SHIM_EXPORT_NOTIFY_IDLE);

	test_send(sock, shim_export_handle(exp), SHIM_HANDLE_SIZE);
	while (test_await(sock)) {
		const struct shim_export_info info = export_info(exp);

		test_send(sock, &info, sizeof(info));
	}
}

TEST(imports_from_a_stopped_exporter_are_counted_up_to_a_limit)
{
	struct shim_context *ctx, *uncached;
	struct shim_export_info info;
	struct test_child exporter;
	struct shim_handle handle;
	struct shim_import *imp;
	uint64_t done = 0;
	int err;

	if (getenv("HMEM_SHIM_KO"))
		SKIP(return, "it runs natively, and is slow in a guest");
	if (!route_works(SHIM_ROUTE_PIDFD))
		SKIP(return, "the pidfd route does not work here");
	exporter = test_child_start(report_counts,
				    &(uint32_t){ SHIM_ROUTE_PIDFD });
	ASSERT_TRUE(test_recv(exporter.sock, &handle, sizeof(handle)));
	test_child_stop(&exporter);
	ctx = open_context(0);
	imp = must_import(ctx, &handle);
	/* With no cache, each import registers anew. */
	uncached = open_context_with((struct shim_context_opts){
		.flags = SHIM_CONTEXT_NO_IMPORT_CACHE });
	while (!(err = try_import(uncached, &handle)))
		done++;
	EXPECT_EQ(-EAGAIN, err);
	EXPECT_TRUE(error_says("wait to be counted"));
	EXPECT_LE(200, done);

	test_child_resume(&exporter);
	test_notify(exporter.sock);
	ASSERT_TRUE(test_recv(exporter.sock, &info, sizeof(info)));
	EXPECT_EQ(1, info.holders);
	EXPECT_EQ(done, info.done);
	EXPECT_EQ(0, info.died);
	shim_import_release(imp);
	test_child_kill(&exporter);
	EXPECT_EQ(0, shim_context_close(uncached));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST(an_exporter_without_descriptors_fails_rather_than_miscounts)
{
	struct shim_export_info info = { .struct_size = sizeof(info) };
	struct shim_context *ctx;
	struct shim_export *exp;
	struct test_child child;

	if (!route_works(SHIM_ROUTE_PIDFD))
		SKIP(return, "the pidfd route does not work here");
	ctx = open_context(SHIM_ROUTE_PIDFD);
	exp = export_new(ctx, 0);
	child = importer_of(exp, 0);
	test_fd_limit(64);
	test_use_up_fds(0);
	ask(&child, IMPORT);
	EXPECT_EQ(-EMFILE, shim_export_query(exp, &info));
	test_fd_limit(128);
	EXPECT_COUNTS(exp, 1, 0, 0);
	test_child_kill(&child);
	shim_export_release(exp);
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST(importers_that_have_gone_take_few_descriptors_to_count)
{
	struct shim_context *ctx, *uncached;
	struct shim_export *exp;

	if (!route_works(SHIM_ROUTE_PIDFD))
		SKIP(return, "the pidfd route does not work here");
	/* With no thread, they all wait for the query. */
	ctx = open_context_with((struct shim_context_opts){
		.flags = SHIM_CONTEXT_NO_IMPORT_CACHE,
		.routes = SHIM_ROUTE_PIDFD });
	uncached = open_context_with((struct shim_context_opts){
		.flags = SHIM_CONTEXT_NO_IMPORT_CACHE });
	exp = export_new(ctx, 0);
	for (int i = 0; i < 20; i++)
		ASSERT_EQ(0, try_import(uncached, shim_export_handle(exp)));
	test_fd_limit(64);
	test_use_up_fds(6);
	EXPECT_COUNTS(exp, 0, 20, 0);
	shim_export_release(exp);
	EXPECT_EQ(0, shim_context_close(uncached));
	EXPECT_EQ(0, shim_context_close(ctx));
}

struct reuse {
	struct shim_context *ctx;
	const struct shim_handle *handle;
};

static void reuse(void *arg)
{
	const struct reuse *args = arg;

	for (int i = 0; i < 1000; i++)
		MUST(!try_import(args->ctx, args->handle));
}

TEST(a_steady_stream_makes_no_system_call_and_keeps_its_mapping)
{
	struct shim_context *ctx = open_context(SHIM_ROUTE_SOCKET);
	struct shim_context *other = open_context(SHIM_ROUTE_SOCKET);
	void *ptr = alloc_filled(ctx, SHIM_MEM_HOST, PAGE, 1);
	struct shim_export *exp =
		must_export(ctx, ptr, PAGE,
			    EXPORT_OPTS(.flags = SHIM_EXPORT_NOTIFY_IDLE));
	struct reuse args = { other, shim_export_handle(exp) };

	EXPECT_EQ(0, try_import(other, args.handle));
	EXPECT_EQ(0, test_count_syscalls(reuse, &args));
	EXPECT_TRUE(becomes_idle(ctx, exp, 1001, 0));
	EXPECT_EQ(0, shim_context_close(other));
	shim_export_release(exp);
	shim_mem_free(ctx, ptr);
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST(without_sockets_a_plain_import_works_and_a_counted_one_is_refused)
{
	struct shim_export *plain, *counted;
	struct shim_context *ctx;

	if (!route_works(SHIM_ROUTE_PIDFD))
		SKIP(return, "the pidfd route does not work here");
	ctx = open_context(SHIM_ROUTE_PIDFD);
	plain = export_new(ctx, 0);
	counted = export_new(ctx, SHIM_EXPORT_NOTIFY_IDLE);
	test_deny_syscall(SYS_socketpair, EAFNOSUPPORT);
	EXPECT_EQ(0, try_import(ctx, shim_export_handle(plain)));
	EXPECT_EQ(-EAFNOSUPPORT, try_import(ctx, shim_export_handle(counted)));
	EXPECT_TRUE(error_says("Unix sockets"));
	shim_export_release(plain);
	shim_export_release(counted);
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST(a_damaged_hold_table_changes_no_other_count)
{
	struct shim_context *ctx = open_context(SHIM_ROUTE_SOCKET);
	struct shim_context *faulty = open_context(SHIM_ROUTE_SOCKET);
	struct shim_export *own = export_new(ctx, SHIM_EXPORT_NOTIFY_IDLE);
	struct shim_export *exp = export_new(ctx, SHIM_EXPORT_NOTIFY_IDLE);
	struct shim_import *imp = must_import(faulty, shim_export_handle(own));
	struct test_child child = importer_of(exp, 0);
	struct hold_table *table = imp->exporter->holds;

	ask(&child, IMPORT);
	memset(table, 0xff, offsetof(struct hold_table, holds[1]));
	table->holds[1].tag = imp->entry->hold_tag;
	table->holds[1].count = 5 * ONE_DONE + 3;
	ASSERT_EQ(0, unix_send(imp->exporter->holds_sock, "", 1, NULL, 0));
	EXPECT_EQ(0, next_event(ctx, 0).type);
	EXPECT_COUNTS(exp, 1, 0, 0);
	shim_import_release(imp);
	EXPECT_EQ(0, shim_context_close(faulty));
	EXPECT_COUNTS(exp, 1, 0, 0);
	test_child_kill(&child);
	shim_export_release(own);
	shim_export_release(exp);
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_HARNESS_MAIN
