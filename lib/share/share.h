/* SPDX-License-Identifier: MIT */
/*
 * A context's sharing state. One lock guards all of it. It is never held while
 * waiting for another process, pinning or copying, nor across a call into hmem,
 * which may call back.
 */
#ifndef SHIM_SHARE_SHARE_H
#define SHIM_SHARE_SHARE_H

#include <pthread.h>
#include <shim/context.h>
#include <shim/event.h>

#include "base/hash.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/pool.h"
#include "share/poller.h"
#include "share/table.h"

/*
 * An object that has been unlinked under the lock. Freeing it may block or call
 * hmem, so share_unlock() does that after unlocking.
 */
struct deferred_free {
	struct deferred_free *next;
	void (*destroy)(struct shim_context *ctx,
			struct deferred_free *deferred);
};

/* The unread event of an export or an import. */
struct event_node {
	struct list link;
	/* 0 while it is not queued. */
	enum shim_event_type type;
	/* The object is internal, so the user gets no event for it. */
	bool silent;
};

/* The epoll data in @progress_fd points to one of these, or is NULL. */
enum watched {
	WATCHED_EXPORTER,
	WATCHED_IMPORTER,
	WATCHED_REGISTRATION,
};

/* The contexts that import from this one; see holds.h. */
struct importers {
	struct list list;
	/* Watches for registrations and hang-ups; -1 until an export needs it. */
	atomic_int epoll_fd;
	/* This end receives, and the other is for importers to take. */
	int registration[2];
	enum watched watched;
};

struct import_thread {
	bool running;
	pthread_t thread;
	int stop_fd;
	/* The thread holds this until it has unmapped what it evicted. */
	pthread_mutex_t pass_lock;
};

struct share {
	struct lock lock;
	struct deferred_free *deferred;
	struct shim_context *ctx;
	/* Counts unreleased exports and imports, except cached exports. */
	size_t held;

	/*
	 * The import cache. Every idle entry is on @lru, and some in use are.
	 */
	struct pool import_groups;
	struct list lru;
	size_t idle_entries;
	size_t idle_entries_max;
	uint64_t idle_bytes;
	uint64_t idle_bytes_max;
	/* Entries whose driver keeps a descriptor, oldest first. */
	struct list device_files;
	size_t device_file_count;
	size_t device_files_max;
	struct list spare_imports;
	size_t spare_count;
	struct import_thread import_thread;
	struct fork_guard fork_guard;

	/* The exporters that this context imports from. */
	struct hash_table exporters;
	struct list idle_exporters;
	size_t idle_exporter_count;
	size_t idle_exporters_max;

	/* This context as an exporter. */
	struct table table;
	struct server *server;
	struct importers importers;
	struct hash_table files;
	struct hash_table pins;
	/* The allocations that have exports. */
	struct hash_table allocations;
	/* Those of them that are joined ranges, which may overlap. */
	struct list joined;
	/* The export cache, least recently used first. */
	struct list cached_exports;
	size_t cached_export_count;
	size_t cached_exports_max;

	/* Stream points. The first poller's lock guards the three after it. */
	struct poller point_poller;
	struct list spare_points;
	uint32_t points_used;
	uint64_t point_serial;
	struct poller gate_poller;

	/* This epoll watches the module, the exporters and the importers. */
	int progress_fd;
	bool module_watched;
	struct list events;
	/*
	 * The user polls @event_fd, an epoll of @progress_fd and the eventfd
	 * @queued_fd. Both are -1 until the user asks.
	 */
	int event_fd;
	int queued_fd;

	/* These never change. */
	uint8_t id[EXPORTER_ID_SIZE];
	uint8_t boot_id[BOOT_ID_SIZE];
	uint64_t pid_ns;
	pid_t pid;
};

static inline void share_lock(struct share *share)
{
	lock_acquire(&share->lock);
}

static inline void share_unlock(struct share *share)
{
	struct deferred_free *deferred = share->deferred;

	share->deferred = NULL;
	lock_release(&share->lock);
	while (unlikely(deferred)) {
		struct deferred_free *next = deferred->next;

		deferred->destroy(share->ctx, deferred);
		deferred = next;
	}
}

static inline void share_defer_free(struct share *share,
				    struct deferred_free *deferred)
{
	deferred->next = share->deferred;
	share->deferred = deferred;
}

static inline int context_check(const struct shim_context *ctx)
{
	if (unlikely(!ctx))
		return fail(EINVAL, "the context is NULL");
	return fork_check(ctx->epoch);
}

/* Whether an error says that this process is short of something for now. */
static inline bool is_shortage(int err)
{
	return err == -EMFILE || err == -ENFILE || err == -ENOMEM;
}

static inline bool is_device_kind(uint32_t kind)
{
	return kind > SHIM_MEM_DMABUF;
}

/* These are for lib/context.c. The lock must not be held. */
int share_open(struct shim_context *ctx, const struct shim_context_opts *opts);
/* Returns how many exports and imports have not been released. */
size_t share_in_use(struct shim_context *ctx);
void share_close(struct shim_context *ctx);

/* Events. All need the lock. */
void event_queue(struct share *share, struct event_node *node,
		 enum shim_event_type type);
void event_discard(struct share *share, struct event_node *node);
int event_watch_module(struct share *share);

/* Handles what the module and the exporters have reported. Needs the lock. */
void share_progress(struct share *share);

#endif
