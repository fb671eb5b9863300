// SPDX-License-Identifier: GPL-2.0
/* What any number of threads may use at once. See "Threads" in shim/common.h. */
#include <fcntl.h>
#include <shim/drm.h>
#include <shim/ipc.h>
#include <stdatomic.h>

#include "common/dmabuf.h"
#include "share/routes.h"
#include "threads/crew.h"

#define ROUNDS (getenv("HMEM_SHIM_KO") ? 4 : 50)
#define CARD "/dev/dri/card0"

struct shared {
	struct shim_context *ctx;
	struct shim_context *importer;
	void *buf;
	struct shim_export *exp;
	struct shim_import *imp;
	struct shim_drm *drm;
	int dmabuf;
	atomic_int events;
};

static void use_no_object(int index, void *unused)
{
	struct shim_handle handle;
	char text[SHIM_HANDLE_TEXT_MAX];

	(void)unused;
	for (int round = 0; round < ROUNDS; round++) {
		struct shim_context *ctx = open_context(0);
		struct shim_export *exp = must_export(ctx, NULL, 0, NULL);

		MUST(!shim_handle_format(shim_export_handle(exp), text,
					 sizeof(text)));
		MUST(!shim_handle_parse(text, &handle));
		MUST(!shim_export_release(exp) && !shim_context_close(ctx));

		MUST(shim_handle_parse(index % 2 ? "" : "x", &handle));
		sched_yield();
		MUST(error_says(index % 2 ? "is empty" : "must start with"));
	}
}

TEST(calls_without_an_object_are_safe_and_errors_are_per_thread)
{
	crew_run(use_no_object, NULL);
}

static void use_in_child(int channel, void *unused)
{
	(void)channel;
	crew_run(use_no_object, unused);
}

TEST(a_forked_child_inherits_no_lock)
{
	struct shim_context *ctx = open_context(0);
	struct test_child child = test_child_start(use_in_child, NULL);

	EXPECT_EQ(0, test_child_wait(&child));
	EXPECT_EQ(0, shim_context_close(ctx));
}

static void use_memory(int index, void *arg)
{
	const struct shared *shared = arg;
	struct shim_context *ctx = shared->ctx;
	struct shim_mem_info info = { .struct_size = sizeof(info) };

	for (int round = 0; round < ROUNDS; round++) {
		void *own = alloc_filled(ctx, SHIM_MEM_HOST, PAGE, index),
		     *view;
		struct shim_ipc_handle handle;
		struct shim_copy *copy;
		int fd;

		MUST(!shim_mem_query(ctx, shared->buf, &info));
		MUST(info.base == shared->buf);
		MUST(!shim_ipc_get(ctx, shared->buf, PAGE, &handle, &fd));
		MUST(!shim_ipc_open(ctx, &handle, fd, &view, NULL));
		MUST(!shim_copy_start(ctx, own, view, PAGE, &copy));
		MUST(!shim_copy_wait(copy, -1) && matches(own, PAGE, CREW));
		MUST(!shim_ipc_close(ctx, view) && !close(fd));
		MUST(!shim_mem_free(ctx, own));
	}
}

TEST(threads_share_a_context_and_its_memory)
{
	struct shared shared = { .ctx = open_context(0) };

	shared.buf = alloc_filled(shared.ctx, SHIM_MEM_HOST, PAGE, CREW);
	crew_run(use_memory, &shared);
	EXPECT_EQ(0, shim_mem_free(shared.ctx, shared.buf));
	EXPECT_EQ(0, shim_context_close(shared.ctx));
}

/* The importer's cache is so small that each thread evicts the others' entries. */
static void share_page(struct shared *shared, struct shim_context *ctx,
		       uint32_t route)
{
	shared->ctx = ctx;
	shared->importer = open_context_with((struct shim_context_opts){
		.routes = route, .cache_entries = 1 });
	shared->buf = alloc_filled(ctx, SHIM_MEM_HOST, PAGE, CREW);
	shared->exp = must_export(ctx, shared->buf, PAGE, NULL);
	shared->imp = must_import(shared->importer,
				  shim_export_handle(shared->exp));
}

static void unshare_page(const struct shared *shared)
{
	MUST(!shim_import_release(shared->imp));
	MUST(!shim_export_release(shared->exp));
	MUST(!shim_mem_free(shared->ctx, shared->buf));
	MUST(!shim_context_close(shared->importer));
}

static void read_shared_import(const struct shared *shared)
{
	char copy[PAGE];

	MUST(import_info(shared->imp).len == PAGE);
	MUST(export_info(shared->exp).len == PAGE);
	MUST(!shim_import_read(shared->imp, 0, copy, PAGE));
	MUST(matches(copy, PAGE, CREW));
}

static void export_and_import(int index, void *arg)
{
	const struct shared *shared = arg;

	for (int round = 0; round < ROUNDS; round++) {
		void *own = alloc_filled(shared->ctx, SHIM_MEM_HOST, PAGE,
					 index);
		struct shim_export *exps[] = {
			must_export(shared->ctx, own, PAGE, NULL),
			must_export(shared->ctx, shared->buf, PAGE, NULL),
		};
		const struct shim_import_item items[] = {
			{ shim_export_handle(exps[0]), IMPORT_OPTS() },
			{ shim_export_handle(exps[1]), IMPORT_OPTS() },
			{ shim_export_handle(shared->exp), IMPORT_OPTS() },
		};
		struct shim_import *imps[ARRAY_SIZE(items)];

		MUST(!shim_import_batch(shared->importer, items,
					ARRAY_SIZE(items), imps, NULL));
		MUST(matches(shim_import_ptr(imps[0]), PAGE, index));
		MUST(matches(shim_import_ptr(imps[2]), PAGE, CREW));
		read_shared_import(shared);
		MUST(!shim_mem_free(shared->ctx, own));
		MUST(!shim_export_release_batch(exps, ARRAY_SIZE(exps)));
		/* It may name another thread's import, so it is not followed. */
		next_event(shared->importer, 0);
		MUST(!shim_import_release_batch(imps, ARRAY_SIZE(imps)));
	}
}

TEST_F(route, threads_share_exports_imports_and_the_cache)
{
	struct shared shared = {};

	share_page(&shared, self->ctx, variant->route);
	crew_run(export_and_import, &shared);
	unshare_page(&shared);
}

static void race_a_revocation(int index, void *arg)
{
	struct shared *shared = arg;
	const struct shim_handle *handle = shim_export_handle(shared->exp);
	const int err = try_import(shared->importer, handle);
	struct shim_event event;

	MUST(!err || err == -ESTALE);
	MUST(shim_event_fd(shared->importer) >= 0);
	read_shared_import(shared);
	if (index % 2) {
		MUST(!shim_export_revoke(shared->exp));
		MUST(try_import(shared->importer, handle) == -ESTALE);
	}
	while ((event = next_event(shared->importer, 0)).type)
		shared->events += event.imp == shared->imp;
}

TEST_F(route, a_revocation_by_two_threads_is_heard_by_one)
{
	for (int round = 0; round < ROUNDS / 4; round++) {
		struct shared shared = {};

		share_page(&shared, self->ctx, variant->route);
		crew_run(race_a_revocation, &shared);
		EXPECT_EQ(1, (int)shared.events);
		unshare_page(&shared);
	}
}

static void count_gem_handles(int index, void *arg)
{
	const struct shared *shared = arg;

	(void)index;
	for (int round = 0; round < 50; round++) {
		uint32_t handle;

		MUST(!shim_drm_import(shared->drm, shared->dmabuf, &handle));
		MUST(!close(shim_drm_export(shared->drm, handle)));
		MUST(!shim_drm_release(shared->drm, handle));
	}
}

TEST(threads_share_a_drm_device)
{
	struct shared shared = { .ctx = open_context(0) };

	shared.dmabuf = test_dmabuf_create(TEST_DMABUF_ANY, PAGE, O_RDWR);
	ASSERT_LE(0, shared.dmabuf);
	ASSERT_EQ(0, shim_drm_open(shared.ctx, CARD, &shared.drm));
	crew_run(count_gem_handles, &shared);
	EXPECT_EQ(0, shim_drm_close(shared.drm));
	EXPECT_EQ(0, shim_context_close(shared.ctx));
}

TEST_HARNESS_MAIN
