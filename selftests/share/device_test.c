// SPDX-License-Identifier: GPL-2.0
/* What the import cache does for device memory, on the fake drivers. */
#include "fake/fake.h"

#include "routes.h"

#define BUFFERS 40

static enum shim_mem_kind kind;

static void export_buffers(int sock, void *route)
{
	struct shim_context *ctx = open_context(*(const uint32_t *)route);
	const struct shim_mem_opts opts = { sizeof(opts), .kind = kind };
	void *ptr = NULL;
	char byte;

	/* A byte of 1 frees the last buffer first, so its address is reused. */
	for (char n = 0; test_recv(sock, &byte, 1); n++) {
		MUST(!byte || !shim_mem_free(ctx, ptr));
		MUST(!shim_mem_alloc(ctx, PAGE, &opts, &ptr));
		MUST(!shim_mem_copy(ctx, ptr, &n, 1));
		test_send(sock,
			  shim_export_handle(must_export(ctx, ptr, PAGE, NULL)),
			  SHIM_HANDLE_SIZE);
	}
}

/* Has the next buffer exported, imports it, and returns its first byte. */
static char read_next(struct shim_context *ctx,
		      const struct test_child *exporter, char replace)
{
	struct shim_handle handle;
	struct shim_import *imp;
	char first;

	test_send(exporter->sock, &replace, 1);
	MUST(test_recv(exporter->sock, &handle, sizeof(handle)));
	imp = must_import(ctx, &handle);
	MUST(import_info(imp).kind == kind);
	MUST(!shim_import_read(imp, 0, &first, 1));
	MUST(!shim_import_release(imp));
	return first;
}

TEST_F(route, idle_device_imports_leave_descriptors_free)
{
	struct test_child exporter;
	struct shim_context *ctx;
	int fds = 0;

	kind = SHIM_MEM_ZE;
	if (!fake_gpu_load(kind))
		SKIP(return, "the Level Zero backend is not built");
	exporter = test_child_start(export_buffers, (void *)&variant->route);
	test_fd_limit(64);
	ctx = open_context(variant->route);
	for (int i = 0; i < BUFFERS; i++) {
		EXPECT_EQ(i, read_next(ctx, &exporter, 0));
		if (i == 64 / 8)
			fds = test_fd_count(0);
	}
	EXPECT_EQ(fds, test_fd_count(0));
	EXPECT_EQ(0, shim_context_close(ctx));
	EXPECT_EQ(0, test_child_wait(&exporter));
}

TEST_F(route, an_ipc_handle_crosses_and_replaces_its_cached_predecessor)
{
	struct test_child exporter;
	struct shim_context *ctx;

	kind = SHIM_MEM_CUDA;
	if (!fake_gpu_load(kind))
		SKIP(return, "the CUDA backend is not built");
	exporter = test_child_start(export_buffers, (void *)&variant->route);
	ctx = open_context(variant->route);
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(i, read_next(ctx, &exporter, !!i));
	EXPECT_EQ(0, shim_context_close(ctx));
	EXPECT_EQ(0, test_child_wait(&exporter));
}

TEST_HARNESS_MAIN
