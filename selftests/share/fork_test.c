// SPDX-License-Identifier: GPL-2.0
/* Which memory a forked child shares, and which it must not keep. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "share/internal.h"

#include "routes.h"

struct span {
	void *ptr;
	size_t len;
};

static bool is_mapped(void *ptr)
{
	return !msync((void *)align_down((uintptr_t)ptr, PAGE), PAGE, MS_ASYNC);
}

static void answer_in_place(int sock, void *arg)
{
	const struct span *span = arg;

	MUST(test_await(sock) && matches(span->ptr, span->len, 2));
	fill(span->ptr, span->len, 3);
}

/* Writes go both ways after the fork, so it is no copy. */
static bool is_shared_with_child(void *ptr, size_t len)
{
	struct test_child child = test_child_start(answer_in_place,
						   &(struct span){ ptr, len });

	fill(ptr, len, 2);
	test_notify(child.sock);
	return !test_child_wait(&child) && matches(ptr, len, 3);
}

static void expect_unmapped(int sock, void *ptr)
{
	(void)sock;
	MUST(!is_mapped(ptr));
}

static bool is_kept_from_child(void *ptr)
{
	struct test_child child = test_child_start(expect_unmapped, ptr);

	return !test_child_wait(&child) && is_mapped(ptr);
}

TEST(allocations_stay_shared)
{
	const size_t lens[] = { 100, 2 * MIB + 1 };
	int fd = memfd_create("mapped", MFD_ALLOW_SEALING);
	struct shim_context *ctx = open_context(0);
	void *ptr;

	for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
		ptr = alloc_filled(ctx, SHIM_MEM_HOST, lens[i], 1);
		EXPECT_TRUE(is_shared_with_child(ptr, lens[i]));
		EXPECT_EQ(0, shim_mem_free(ctx, ptr));
	}
	ASSERT_EQ(0, ftruncate(fd, PAGE));
	ASSERT_EQ(0, shim_mem_map_fd(ctx, fd, NULL, &ptr));
	EXPECT_TRUE(is_shared_with_child(ptr, PAGE));
	EXPECT_EQ(0, shim_mem_free(ctx, ptr));
	EXPECT_EQ(0, shim_context_close(ctx));
}

static void import_and_fork(struct shim_context *ctx, void *memory, size_t len)
{
	struct shim_export *exp = must_export(ctx, memory, len, NULL);

	/* The second round is a cache hit. */
	for (int round = 0; round < 2; round++) {
		struct shim_import *first, *second;
		void *ptr;

		first = must_import(ctx, shim_export_handle(exp));
		ptr = shim_import_ptr(first);
		fill(memory, len, 1);
		MUST(is_shared_with_child(ptr, len) && matches(memory, len, 3));
		second = must_import(ctx, shim_export_handle(exp));
		shim_import_release(first);
		MUST(is_shared_with_child(ptr, len));
		shim_import_release(second);
		MUST(is_kept_from_child(ptr));
	}
	shim_export_release(exp);
}

TEST_F(route, an_import_is_shared_only_while_it_is_held)
{
	void *ptr = alloc_filled(self->ctx, SHIM_MEM_HOST, 3 * PAGE, 1);

	import_and_fork(self->ctx, ptr, 3 * PAGE);
	shim_mem_free(self->ctx, ptr);
	if (variant->route == SHIM_ROUTE_MODULE) {
		ptr = aligned_alloc(PAGE, 3 * PAGE);
		import_and_fork(self->ctx, ptr, 3 * PAGE);
		free(ptr);
	}
}

TEST_F(route, so_is_a_dmabuf)
{
	const struct shim_mem_opts opts = { sizeof(opts),
					    .kind = SHIM_MEM_DMABUF };
	void *ptr;

	if (shim_mem_alloc(self->ctx, PAGE, &opts, &ptr))
		SKIP(return, "%s", shim_last_error());
	EXPECT_TRUE(is_shared_with_child(ptr, PAGE));
	import_and_fork(self->ctx, ptr, PAGE);
	shim_mem_free(self->ctx, ptr);
}

TEST_F(route, what_an_endpoint_has_mapped_is_not_inherited)
{
	struct exporting_child exporter = exporter_start((struct offer){});
	struct entry *pending = NULL;
	struct shim_import *imp;
	int err;

	do {
		err = share_import_internal(self->ctx, &exporter.handle, false,
					    PATIENCE_MS, &pending, &imp);
	} while (err == -EINPROGRESS);
	ASSERT_EQ(0, err);
	EXPECT_TRUE(is_kept_from_child(shim_import_ptr(imp)));
	shim_import_release(imp);
	EXPECT_EQ(0, test_child_wait(&exporter.child));
}

static void outlast_the_free(int sock, void *ptr)
{
	MUST(test_await(sock) && matches(ptr, PAGE, 1));
}

TEST(a_child_keeps_what_its_parent_frees)
{
	struct shim_context *ctx = open_context(0);
	void *ptr = alloc_filled(ctx, SHIM_MEM_HOST, PAGE, 1);
	struct test_child child = test_child_start(outlast_the_free, ptr);

	EXPECT_EQ(0, shim_mem_free(ctx, ptr));
	EXPECT_EQ(0, shim_context_close(ctx));
	test_notify(child.sock);
	EXPECT_EQ(0, test_child_wait(&child));
}

struct churn {
	struct shim_context *ctx;
	atomic_bool stop;
};

static void *churn(void *arg)
{
	struct churn *shared = arg;

	while (!shared->stop) {
		void *ptr = alloc_filled(shared->ctx, SHIM_MEM_HOST, PAGE, 2);
		struct shim_export *exp = must_export(shared->ctx, ptr, PAGE,
						      NULL);

		MUST(!try_import(shared->ctx, shim_export_handle(exp)));
		MUST(!shim_export_release(exp));
		MUST(!shim_mem_free(shared->ctx, ptr));
		MUST(!shim_context_close(open_context(0)));
	}
	return NULL;
}

static void check_held(int sock, void *held)
{
	(void)sock;
	MUST(matches(held, PAGE, 1));
}

static void fork_again(int sock, void *held)
{
	struct test_child child = test_child_start(check_held, held);

	check_held(sock, held);
	MUST(!test_child_wait(&child));
}

TEST_F_TIMEOUT(route, forking_beside_a_busy_cache_spares_what_is_held,
	       LONG_TIMEOUT)
{
	struct exporting_child exporter =
		exporter_start((struct offer){ .seed = 1 });
	struct shim_import *imp = must_import(self->ctx, &exporter.handle);
	struct churn shared = { .ctx = self->ctx };
	pthread_t thread;

	ASSERT_EQ(0, pthread_create(&thread, NULL, churn, &shared));
	for (int i = 0; i < 30; i++) {
		struct test_child child =
			test_child_start(fork_again, shim_import_ptr(imp));

		EXPECT_EQ(0, test_child_wait(&child));
	}
	shared.stop = true;
	pthread_join(thread, NULL);
	shim_import_release(imp);
	EXPECT_EQ(0, test_child_wait(&exporter.child));
}

TEST_HARNESS_MAIN
