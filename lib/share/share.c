// SPDX-License-Identifier: MIT
/* Setting up and tearing down a context's sharing state. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "share/export/export.h"
#include "share/import/import.h"
#include "share/socket.h"

#define CACHE_ENTRIES 8192
#define CACHE_BYTES (UINT64_C(16) << 30)

/* The caches may take one part in @parts of the descriptor limit. */
static size_t share_of_fds(unsigned int parts, size_t most)
{
	struct rlimit limit = {};

	getrlimit(RLIMIT_NOFILE, &limit);
	return max_u64(4, min_u64(limit.rlim_cur / parts, most));
}

static void share_free(struct share *share)
{
	table_destroy(&share->table);
	fd_close(share->event_fd);
	fd_close(share->queued_fd);
	fd_close(share->progress_fd);
	pool_destroy(&share->import_groups);
	hash_destroy(&share->exporters);
	hash_destroy(&share->files);
	hash_destroy(&share->pins);
	hash_destroy(&share->allocations);
	pthread_mutex_destroy(&share->import_thread.pass_lock);
	free(share);
}

static void memory_freed(struct shim_context *ctx,
			 const struct shim_mem_info *info)
{
	share_lock(ctx->share);
	if (info)
		allocation_freed(ctx->share, info);
	else
		cache_shrink(ctx->share, 0, 0);
	share_unlock(ctx->share);
}

int share_open(struct shim_context *ctx, const struct shim_context_opts *opts)
{
	struct share *share = malloc(sizeof(*share));
	int err;

	if (!share)
		return fail_no_memory();
	*share = (struct share){
		.ctx = ctx,
		.fork_guard = { .lock = &share->lock,
				.in_child = cache_unmap_in_child },
		.import_thread.pass_lock = PTHREAD_MUTEX_INITIALIZER,
		.idle_entries_max = opts->cache_entries ?: CACHE_ENTRIES,
		.idle_bytes_max = opts->cache_bytes ?: CACHE_BYTES,
		.idle_exporters_max = share_of_fds(16, 256),
		.device_files_max = share_of_fds(8, CACHE_ENTRIES),
		.cached_exports_max = share_of_fds(4, 4096),
		.importers = { .epoll_fd = -1,
			       .registration = { -1, -1 },
			       .watched = WATCHED_REGISTRATION },
		.event_fd = -1,
		.queued_fd = -1,
		.pid_ns = namespace_id("pid"),
		.pid = getpid(),
	};
	if (opts->flags & SHIM_CONTEXT_NO_IMPORT_CACHE)
		share->idle_entries_max = 0;
	pool_init(&share->import_groups, sizeof(struct import_group));
	list_init(&share->lru);
	list_init(&share->device_files);
	list_init(&share->spare_imports);
	list_init(&share->idle_exporters);
	list_init(&share->importers.list);
	list_init(&share->joined);
	list_init(&share->cached_exports);
	list_init(&share->events);
	list_init(&share->spare_points);
	poller_init(&share->point_poller, "shim-points");
	poller_init(&share->gate_poller, "shim-gates");
	table_init(&share->table);
	host_boot_id(share->boot_id);

	share->progress_fd = fd_new(epoll_create1(EPOLL_CLOEXEC));
	if (share->progress_fd < 0)
		err = fail_errno("epoll_create1");
	else
		err = random_fill(share->id, sizeof(share->id));
	err = err ?: hash_init(&share->exporters);
	err = err ?: hash_init(&share->files);
	err = err ?: hash_init(&share->pins);
	err = err ?: hash_init(&share->allocations);
	if (err) {
		share_free(share);
		return err;
	}
	fork_guard_add(&share->fork_guard);
	ctx->share = share;
	hmem_watch_frees(ctx, memory_freed);
	return 0;
}

size_t share_in_use(struct shim_context *ctx)
{
	size_t held;

	share_lock(ctx->share);
	held = ctx->share->held;
	share_unlock(ctx->share);
	return held;
}

void share_close(struct shim_context *ctx)
{
	struct share *share = ctx->share;

	hmem_watch_frees(ctx, NULL);
	/* Importers must see the points that have passed before they see the end. */
	points_close(share);
	poller_stop(&share->gate_poller);
	server_stop(share);
	import_thread_stop(share);
	share_lock(share);
	export_cache_shrink(share, 0);
	cache_empty(share);
	importers_close(share);
	share_unlock(share);

	fork_guard_remove(&share->fork_guard);
	share_free(share);
}
