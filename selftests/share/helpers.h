/* SPDX-License-Identifier: GPL-2.0 */
/* Contexts, buffers and exporting processes. A helper that fails exits. */
#ifndef SELFTESTS_SHARE_HELPERS_H
#define SELFTESTS_SHARE_HELPERS_H

#include <errno.h>
#include <shim/shim.h>

#include "base/util.h"
#include "common/process.h"

/* How long to wait for what must happen, on a slow and loaded machine. */
#define PATIENCE_MS 20000
#define PAGE ((size_t)4096)
#define READ_WRITE (SHIM_ACCESS_READ | SHIM_ACCESS_WRITE)

#define EXPORT_OPTS(...)                                              \
	(&(struct shim_export_opts){ sizeof(struct shim_export_opts), \
				     __VA_ARGS__ })
#define IMPORT_OPTS(...)                                              \
	(&(struct shim_import_opts){ sizeof(struct shim_import_opts), \
				     .timeout_ms = PATIENCE_MS, __VA_ARGS__ })

bool have_module(void);
bool route_works(enum shim_route route);

struct shim_context *open_context(uint32_t routes);
struct shim_context *open_context_with(struct shim_context_opts opts);
/*
 * Replaces @ctx with one that belongs to @uid, which this process then acts as
 * until seteuid(0). It needs root and the module.
 */
struct shim_context *reopen_as(struct shim_context *ctx, uid_t uid);

/* A pattern that differs for each seed, and from page to page. */
void fill(void *bytes, size_t len, unsigned int seed);
bool matches(const void *bytes, size_t len, unsigned int seed);

void *alloc_filled(struct shim_context *ctx, enum shim_mem_kind kind,
		   size_t len, unsigned int seed);
struct shim_export *must_export(struct shim_context *ctx, const void *ptr,
				size_t len,
				const struct shim_export_opts *opts);
struct shim_import *must_import(struct shim_context *ctx,
				const struct shim_handle *handle);
/* Imports and releases, and returns the import's result. */
int try_import(struct shim_context *ctx, const struct shim_handle *handle);

struct shim_import_info import_info(const struct shim_import *imp);
struct shim_export_info export_info(const struct shim_export *exp);

/* Waits for an event, or only looks if @timeout_ms is 0. Type 0 means none. */
struct shim_event next_event(struct shim_context *ctx, int timeout_ms);

/* Whether shim_last_error() holds @words. If not, it is printed. */
bool error_says(const char *words);

/* Those of host memory from shim_mem_alloc(), here or in an exporter. */
#define HOST_MAPPING "/memfd:shim "

/* Waits for this process to have @count descriptors, as a thread may lag. */
bool fds_return_to(int count);
/* The same for the mappings whose name contains @name. */
bool mappings_return_to(const char *name, int count);

/* Counts what the module lists for @pid, in @role or in any if that is 0. */
int count_holders(struct shim_context *ctx, pid_t pid,
		  enum shim_holder_role role);

/* Whether reading, or writing, the byte raises SIGBUS or SIGSEGV. */
bool faults(void *byte, bool write);

/* Writes a number to a file in /proc or /sys, and returns the old one. */
long swap_setting(const char *path, long value);

/**
 * struct offer - what an exporting process exports
 * @kind: of the allocation; host by default
 * @len: of the allocation, which is exported whole; a page by default
 * @seed: of its pattern
 * @routes: of the export
 * @flags: of the export
 * @prepare: runs first in the process, if set
 */
struct offer {
	enum shim_mem_kind kind;
	size_t len;
	unsigned int seed;
	uint32_t routes;
	uint32_t flags;
	void (*prepare)(void);
};

struct exporting_child {
	struct test_child child;
	struct shim_handle handle;
};

enum order {
	/* Check that the buffer has the pattern of the seed given. */
	ORDER_VERIFY,
	ORDER_FILL,
	ORDER_REVOKE,
	ORDER_RELEASE,
	ORDER_FREE,
	/* Export a new allocation with the seed given, and update the handle. */
	ORDER_EXPORT,
	/* Leave a child that lives until the socket closes: by fork, or by clone. */
	ORDER_FORK,
	ORDER_CLONE,
	/* Become another program, which lives until the socket closes. */
	ORDER_EXEC,
};

/* When it is waited for, it closes its context, which must then be unused. */
struct exporting_child exporter_start(struct offer offer);
void exporter_order(struct exporting_child *exporter, enum order order,
		    unsigned int seed);

#endif
