// SPDX-License-Identifier: GPL-2.0
/* Failing each call while a buffer is shared by each route. */
#include <fcntl.h>
#include <kselftest_harness.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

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

	/* Opening is swept once with a driver to load, and once without. */
	sweep_pause();
	REQUIRE(!shim_context_open(&context, &importer));
	if (plan->kind == SHIM_MEM_HOST || plan->kind == SHIM_MEM_CUDA)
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

static const char *make_runtime_dir(void)
{
	static char setting[PATH_MAX];
	char *folder = setting + strlen("SHIM_RUNTIME_DIR=");

	snprintf(setting, sizeof(setting), "SHIM_RUNTIME_DIR=%s/sweep.XXXXXX",
		 getenv("TMPDIR") ?: "/tmp");
	REQUIRE(mkdtemp(folder) && !putenv(setting));
	return folder;
}

static void run(const void *arg)
{
	const struct plan *plan = arg;
	const char *folder;

	if (!plan->runtime_dir) {
		share(plan);
		return;
	}
	folder = make_runtime_dir();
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

static void leave_a_dead_socket(const char *folder)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	const int sock = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	const int dir = open(folder, O_PATH);

	snprintf(name.sun_path, sizeof(name.sun_path),
		 "/proc/self/fd/%d/hmem-shim.dead", dir);
	REQUIRE(!bind(sock, (void *)&name, sizeof(name)));
	REQUIRE(!close(sock) && !close(dir));
}

static void share_files(const void *arg)
{
	const struct shim_export_opts read_only = {
		.struct_size = sizeof(read_only),
		.access = SHIM_ACCESS_READ,
	};
	const struct shim_import_opts unmapped = {
		.struct_size = sizeof(unmapped),
		.flags = SHIM_IMPORT_FD | SHIM_IMPORT_NO_MAP,
		.timeout_ms = SWEEP_PATIENCE_MS,
	};
	const int fd = memfd_create("swept", MFD_ALLOW_SEALING);
	const char *folder = make_runtime_dir();
	struct shim_export *file, *sealed;
	struct shim_context *ctx;
	struct shim_import *imp;
	struct shim_copy *copying;
	void *ptr, *empty;

	(void)arg;
	leave_a_dead_socket(folder);
	REQUIRE(write(fd, "bytes", 6) == 6);
	REQUIRE(!fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE));
	REQUIRE(!shim_context_open(NULL, &ctx));
	STEP(shim_export_fd(ctx, fd, 0, 0, &read_only, &file));
	STEP(shim_import_open(ctx, shim_export_handle(file), &unmapped, &imp));
	*copy = '\0';
	STEP(shim_import_read(imp, 0, copy, 6));
	REQUIRE(!strcmp(copy, "bytes"));

	STEP(shim_mem_alloc(ctx, 0, NULL, &empty));
	sweep_pause();
	REQUIRE(!shim_mem_alloc(ctx, SIZE, NULL, &ptr));
	STEP(shim_copy_start(ctx, ptr, "copied", 7, &copying));
	REQUIRE(!shim_copy_wait(copying, -1) && !strcmp(ptr, "copied"));
	STEP(shim_export_mem(ctx, ptr, SIZE, &read_only, &sealed));

	sweep_pause();
	REQUIRE(!shim_import_release(imp) && !shim_export_release(file));
	REQUIRE(!shim_export_release(sealed) && !close(fd));
	REQUIRE(!shim_mem_free(ctx, ptr) && !shim_mem_free(ctx, empty));
	REQUIRE(!shim_context_close(ctx));
	listen_once();
	REQUIRE(!rmdir(folder));
}

FIXTURE(calls){};

FIXTURE_SETUP(calls)
{
}

FIXTURE_TEARDOWN(calls)
{
}

TEST_F_TIMEOUT(calls, files_seals_and_a_dead_socket, SWEEP_TIMEOUT_S)
{
	EXPECT_GT(sweep(&(struct sequence){ .run = share_files }), 0);
}

/* What a process does only once must not stay failed. */
TEST_F_TIMEOUT(calls, first_use_of_the_library, SWEEP_TIMEOUT_S)
{
	const struct sequence sequence = { use_for_the_first_time, nothing,
					   NULL };

	EXPECT_GT(sweep(&sequence), 0);
}
#endif

TEST_HARNESS_MAIN
