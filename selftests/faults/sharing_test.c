// SPDX-License-Identifier: GPL-2.0
/* Failing each call while a buffer is shared by each route. */
#include <kselftest_harness.h>
#include <poll.h>

#include "fake/fake.h"
#include "faults/sweep/sweep.h"

#define SIZE (16 * KIB)
#define METADATA "planes and strides"

struct plan {
	enum shim_route route;
	/* SHIM_MEM_AUTO stands for ordinary memory. */
	enum shim_mem_kind kind;
	uint32_t export_flags;
	bool runtime_dir;
};

static char pattern[SIZE], copy[SIZE];
static char ordinary[SIZE] __aligned(64 * KIB);

static void check_import(struct shim_import *imp, const struct plan *plan)
{
	struct shim_import_info info = { .struct_size = sizeof(info) };

	REQUIRE(!shim_import_query(imp, &info));
	REQUIRE(info.route == plan->route && info.len == SIZE);
	REQUIRE(info.metadata_len == sizeof(METADATA));
	REQUIRE(!memcmp(info.metadata, METADATA, sizeof(METADATA)));
	memset(copy, 0, SIZE);
	STEP(shim_import_read(imp, 0, copy, SIZE));
	REQUIRE(!memcmp(copy, pattern, SIZE));
}

/* Sleeps as an event loop does, so that a lost wake-up fails. */
static void await_event(struct shim_context *ctx, struct shim_import *imp,
			enum shim_event_type type)
{
	struct pollfd wake = { .fd = STEP(shim_event_fd(ctx)),
			       .events = POLLIN };
	struct shim_event event = { .struct_size = sizeof(event) };

	REQUIRE(poll(&wake, 1, SWEEP_PATIENCE_MS) == 1);
	STEP(shim_event_read(ctx, &event, SWEEP_PATIENCE_MS));
	REQUIRE(event.type == type && event.imp == imp);
}

static void share(const struct plan *plan)
{
	const struct shim_context_opts context = {
		.struct_size = sizeof(context),
		.routes = plan->route,
	};
	const struct shim_mem_opts memory = { .struct_size = sizeof(memory),
					      .kind = plan->kind };
	const struct shim_export_opts exporting = {
		.struct_size = sizeof(exporting),
		.flags = plan->export_flags | SHIM_EXPORT_WIDEN_RANGE,
		.metadata = METADATA,
		.metadata_len = sizeof(METADATA),
	};
	const struct shim_import_opts importing = {
		.struct_size = sizeof(importing),
		.timeout_ms = SWEEP_PATIENCE_MS,
	};
	struct shim_context *exporter, *importer;
	struct shim_import *imp, *again;
	struct shim_export *exp;
	struct shim_handle handle;
	void *ptr = ordinary;

	/* One kind's runs are enough for this, which is the same for all. */
	sweep_pause();
	REQUIRE(!shim_context_open(&context, &importer));
	if (plan->kind == SHIM_MEM_HOST)
		STEP(shim_context_open(&context, &exporter));
	else
		REQUIRE(!shim_context_open(&context, &exporter));

	if (plan->kind)
		STEP(shim_mem_alloc(exporter, SIZE, &memory, &ptr));
	STEP(shim_mem_copy(exporter, ptr, pattern, SIZE));
	STEP(shim_export_mem(exporter, ptr, SIZE, &exporting, &exp));
	handle = *shim_export_handle(exp);

	STEP(shim_import_open(importer, &handle, &importing, &imp));
	check_import(imp, plan);
	STEP(shim_import_open(importer, &handle, &importing, &again));
	STEP(shim_import_release(again));

	STEP(shim_export_revoke(exp));
	await_event(importer, imp, SHIM_EVENT_REVOKED);
	sweep_pause();
	REQUIRE(shim_import_open(importer, &handle, NULL, &again) == -ESTALE);

	STEP(shim_import_release(imp));
	STEP(shim_context_close(importer));
	STEP(shim_export_release(exp));
	if (plan->kind)
		STEP(shim_mem_free(exporter, ptr));
	STEP(shim_context_close(exporter));
}

/* The next listener removes a socket that could not be unlinked. */
static void listen_once(void)
{
	struct shim_support support = { .struct_size = sizeof(support) };
	struct shim_context *ctx;

	REQUIRE(!shim_context_open(NULL, &ctx));
	REQUIRE(!shim_route_support(ctx, SHIM_ROUTE_SOCKET, &support));
	REQUIRE(!shim_context_close(ctx));
}

static void run(const void *arg)
{
	static char setting[PATH_MAX];
	const struct plan *plan = arg;
	char *folder = setting + strlen("SHIM_RUNTIME_DIR=");

	if (!plan->runtime_dir) {
		share(plan);
		return;
	}
	snprintf(setting, sizeof(setting), "SHIM_RUNTIME_DIR=%s/sweep.XXXXXX",
		 getenv("TMPDIR") ?: "/tmp");
	REQUIRE(mkdtemp(folder) && !putenv(setting));
	share(plan);
	sweep_pause();
	if (!strcmp(sweep_failed_call() ?: "", "unlink"))
		listen_once();
	REQUIRE(!rmdir(folder));
}

static bool kind_works(enum shim_mem_kind kind)
{
	struct shim_support support = { .struct_size = sizeof(support) };
	struct shim_context *ctx;

	if (kind > SHIM_MEM_DMABUF)
		return fake_gpu_load(kind);
	REQUIRE(!shim_context_open(NULL, &ctx));
	REQUIRE(!shim_mem_kind_support(ctx, kind ?: SHIM_MEM_HOST, &support));
	REQUIRE(!shim_context_close(ctx));
	return !support.error;
}

FIXTURE(sharing){};

FIXTURE_VARIANT(sharing)
{
	struct plan plan;
};

#define PLAN(name, ...)                    \
	FIXTURE_VARIANT_ADD(sharing, name) \
	{                                  \
		{                          \
			__VA_ARGS__        \
		}                          \
	}

#ifdef WITH_MODULE
PLAN(enforced_pages, SHIM_ROUTE_MODULE, SHIM_MEM_AUTO, SHIM_EXPORT_ENFORCED);
PLAN(dmabuf, SHIM_ROUTE_MODULE, SHIM_MEM_DMABUF, SHIM_EXPORT_NOTIFY_IDLE);
#else
PLAN(pidfd, SHIM_ROUTE_PIDFD, SHIM_MEM_HOST);
PLAN(socket, SHIM_ROUTE_SOCKET, SHIM_MEM_HOST, .runtime_dir = true);
PLAN(cuda, SHIM_ROUTE_PIDFD, SHIM_MEM_CUDA);
PLAN(ze, SHIM_ROUTE_PIDFD, SHIM_MEM_ZE);
PLAN(rocr, SHIM_ROUTE_PIDFD, SHIM_MEM_ROCR);
#endif

FIXTURE_SETUP(sharing)
{
	for (size_t i = 0; i < SIZE; i++)
		pattern[i] = (char)(i + i / 251);
}

FIXTURE_TEARDOWN(sharing)
{
}

TEST_F_TIMEOUT(sharing, export_import_and_revoke, SWEEP_TIMEOUT_S)
{
	const struct plan *plan = &variant->plan;
	/* A driver does not work after a fork, so each run has to start it. */
	const struct sequence sequence = {
		run, plan->kind > SHIM_MEM_DMABUF ? run : NULL, plan
	};

	if (!kind_works(plan->kind))
		SKIP(return, "there is no %s memory here",
			   shim_mem_kind_name(plan->kind));
	EXPECT_GT(sweep(&sequence), 0);
}

#ifndef WITH_MODULE
static void nothing(const void *arg)
{
	(void)arg;
}

static void use_for_the_first_time(const void *arg)
{
	struct shim_ipc_handle handle;
	struct shim_context *ctx;
	void *ptr, *opened;
	int fd;

	(void)arg;
	STEP(shim_context_open(NULL, &ctx));
	STEP(shim_mem_alloc(ctx, 2 * MIB, NULL, &ptr));
	STEP(shim_ipc_get(ctx, ptr, SIZE, &handle, &fd));
	STEP(shim_ipc_open(ctx, &handle, fd, &opened, NULL));
	*(char *)ptr = 1;
	REQUIRE(*(char *)opened == 1);
	STEP(shim_ipc_close(ctx, opened));
	STEP(shim_mem_map_fd(ctx, fd, NULL, &opened));
	REQUIRE(*(char *)opened == 1 && !close(fd));
	STEP(shim_mem_free(ctx, opened));
	STEP(shim_mem_free(ctx, ptr));
	STEP(shim_context_close(ctx));
}

/* What a process does only once must not stay failed. */
TEST(first_use_of_the_library)
{
	const struct sequence sequence = { use_for_the_first_time, nothing,
					   NULL };

	EXPECT_GT(sweep(&sequence), 0);
}
#endif

TEST_HARNESS_MAIN
