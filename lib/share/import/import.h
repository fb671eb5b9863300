/* SPDX-License-Identifier: MIT */
/*
 * The importer's objects. An exporter is another context whose handles were
 * imported. An entry is one of its exports, fetched and mapped. An import is
 * one use of an entry. An entry with no import is idle, and stays in the cache.
 *
 * A large import cache does not fit the CPU's caches, so a hit touches only one
 * cache line per entry: its first import. That is allocated apart from the
 * entry, in the index, and lives as long as the entry. A second import at the
 * same time is a struct extra_import.
 */
#ifndef SHIM_SHARE_IMPORT_H
#define SHIM_SHARE_IMPORT_H

#include <string.h>

#include "share/holds.h"
#include "share/socket.h"

#define GROUP_SLOTS 32
/* In shim_import.bytes, this says that the size is too large to fit. */
#define BYTES_IN_ENTRY UINT32_MAX

struct exporter {
	struct hash_node node;
	uint8_t id[EXPORTER_ID_SIZE];
	/* The magic and the version in its handles. */
	uint8_t format[offsetof(struct handle_key, kind)];
	struct share *share;
	/* See index.c. NULL where no slot of a group has an entry. */
	struct import_group **groups;
	uint32_t first_group;
	uint32_t group_count;
	/* Entries in use, plus calls that are working on it. */
	size_t busy;
	/*
	 * An idle exporter is on this bounded list if it holds a descriptor or
	 * has no entries.
	 */
	struct list idle_link;
	struct list entries;
	/* Set once, by the first route that reaches it. */
	const struct table_page *table;
	size_t table_size;
	/* -1 until a route needs them, and again once it is @gone. */
	int liveness_pipe;
	int pidfd;
	bool gone;
	enum watched watched;
	/* See holds.h. NULL and -1 until an import needs them. */
	struct hold_table *holds;
	int holds_sock;
	/* How much of the table's log of ended exports has been read. */
	uint64_t ended_seen;
	/* Why the pidfd route cannot reach it; 0 and NULL if it may. */
	int pidfd_error;
	char *pidfd_cause;
	/*
	 * While an internal import awaits its answer, others wait for it until
	 * this time. Otherwise it is 0.
	 */
	uint64_t queue_deadline;
};

struct shim_import {
	/* NULL if this place in the index is unused. */
	struct entry *entry;
	void *ptr;
	struct exporter *exporter;
	/* The first import of another entry of the same slot. */
	struct shim_import *next;
	/* These four are the handle's. */
	uint64_t generation;
	uint8_t token[SECRET_SIZE];
	uint8_t kind;
	uint8_t offered_access;

	/* These never change, so they can be read without the lock. */
	struct {
		uint8_t access : 2;
		/* SHIM_IMPORT_* */
		uint8_t flags : 2;
		bool counted : 1;
		/* It is in a struct extra_import. */
		bool extra : 1;
		/* A driver may end it unannounced, so each hit checks. */
		bool checked : 1;
		/* Its export has SHIM_EXPORT_STREAM. */
		bool ordered : 1;
	} fixed;

	bool in_use : 1;
	/* It is internal, so it gets no event. */
	bool silent : 1;
	bool has_user_data : 1;
	/* The rest describe the entry, and are valid in its first import. */
	bool has_extra : 1;
	/* Another import of the same handle may use it. */
	bool reusable : 1;
	/* It may stay in the cache when idle. */
	bool cacheable : 1;
	bool on_lru : 1;
	/* It has been used since eviction last passed it. */
	bool referenced : 1;
	uint32_t bytes;
};

_Static_assert(sizeof(struct shim_import) <= CACHE_LINE, "one line per hit");

struct import_group {
	struct shim_import places[GROUP_SLOTS];
};

/* The fields of an import that a cache hit seldom needs. */
struct import_cold {
	struct shim_import *imp;
	/* Only if the import has_user_data. */
	void *user_data;
	/* The module's id for this use of a counted entry, or 0. */
	uint64_t use_id;
	/* This use of a counted entry is in the hold table instead. */
	bool held;
	struct event_node event;
};

/* A use of an entry whose first import is in use already. */
struct extra_import {
	struct shim_import imp;
	struct import_cold cold;
	/* In the entry's extra imports, or the spare ones. */
	struct list link;
};

/* A request on the socket route, which may outlast the call that made it. */
struct socket_call {
	/* 0 while there is none. */
	uint64_t deadline;
	/* -1 while it has yet to be sent. */
	int sock;
	struct request request;
};

struct entry {
	/* As in the handle's bytes. */
	struct handle_key key;
	struct share *share;
	struct exporter *exporter;
	/* The export's slot in the exporter's table; NULL until it is in the cache. */
	const _Atomic uint64_t *slot;
	void *ptr;
	/* What a forked child would inherit of it; empty if nothing. */
	struct iovec inherited;
	/* What it counts against the cache's limit, whether mapped or not. */
	uint64_t bytes;
	uint8_t access;
	/* SHIM_IMPORT_* */
	uint8_t flags;
	/* Each use is counted on its own, by the module or in the hold table. */
	bool counted;
	/* The entry as a whole is in the hold table. */
	bool held;
	/* 0 unless it or its uses are counted in the hold table. */
	uint64_t hold_tag;
	/* The event that ended its export, or 0. */
	uint8_t ended;
	struct shim_import *first;
	struct import_cold first_cold;
	struct list extra;

	struct list lru_link;
	struct list exporter_link;
	/* In the share's @device_files, or on no list. */
	struct list file_link;
	enum shim_route route;
	/* The module's import or adoption, or 0. */
	uint64_t module_id;
	/* Kept only if it was asked for, or is the only way to the bytes. */
	int fd;
	/* share_import_internal() made it. */
	bool internal;
	struct hmem_fd_source fd_source;
	struct deferred_free deferred;
	unsigned int timeout_ms;
	/*
	 * This is for callers that must not wait. Once the entry is in the
	 * cache, @call_taken guards it.
	 */
	struct socket_call call;
	atomic_bool call_taken;
	struct handle handle;
	struct description description;
	void *metadata;
};

/* What a route brings back. */
struct fetched {
	/* Tracked, or -1. */
	int fd;
	struct buffer_desc desc;
	/* Where to leave a request that has no answer yet; NULL to wait for it. */
	struct socket_call *call;
};

static inline void socket_call_end(struct socket_call *call)
{
	if (call->deadline)
		unix_close(call->sock);
	call->deadline = 0;
}

static inline bool entry_has_bundle(const struct entry *entry)
{
	return entry->handle.hints & HANDLE_BUNDLE && !entry->internal;
}

/* Whether the entry is to be counted in a hold table, unless the module does. */
static inline bool entry_wants_holds(const struct entry *entry)
{
	return entry->counted || !entry->internal;
}

/* Whether its first fetch must set the hold table up. Needs the lock. */
static inline bool entry_lacks_holds(const struct entry *entry)
{
	return !entry->route && !entry->exporter->holds &&
	       entry_wants_holds(entry);
}

/* Closes a descriptor that came from the entry's exporter. */
static inline void entry_close_file(const struct entry *entry, int fd)
{
	if (entry_has_bundle(entry))
		unix_close_received(fd);
	else
		fd_close(fd);
}

static inline struct extra_import *extra_of(struct shim_import *imp)
{
	return container_of(imp, struct extra_import, imp);
}

static inline struct import_cold *import_cold(struct shim_import *imp)
{
	return imp->fixed.extra ? &extra_of(imp)->cold :
				  &imp->entry->first_cold;
}

/* @first is the first import of the entry in question. */
static inline bool is_idle(const struct shim_import *first)
{
	return !first->in_use && !first->has_extra;
}

static inline int import_check(const struct shim_import *imp)
{
	return imp ? fork_check(imp->entry->share->ctx->epoch) :
		     fail(EINVAL, "the import is NULL");
}

static inline int fail_stale(void)
{
	return fail(
		ESTALE,
		"the handle is stale: its export was released or revoked; ask for a new one");
}

static inline int fail_gone(void)
{
	return fail(ESTALE, "the handle is stale: its exporter has ended");
}

/* Exporters. All need the lock. */

/* An id is random, so a part of it is a hash. */
static inline uint64_t exporter_hash(const uint8_t id[EXPORTER_ID_SIZE])
{
	uint64_t word;

	memcpy(&word, id, sizeof(word));
	return word;
}

static inline struct exporter *exporter_find(const struct share *share,
					     const uint8_t id[EXPORTER_ID_SIZE])
{
	hash_for_each_possible(node, &share->exporters, exporter_hash(id)) {
		struct exporter *exporter = container_of(node, struct exporter,
							 node);

		if (!memcmp(exporter->id, id, EXPORTER_ID_SIZE))
			return exporter;
	}
	return NULL;
}

/* Finds or creates an exporter, and takes a reference to it. */
int exporter_get(struct share *share, const uint8_t id[EXPORTER_ID_SIZE],
		 struct exporter **exporter);
void exporter_set_idle(struct share *share, struct exporter *exporter);

static inline void exporter_hold(struct share *share, struct exporter *exporter)
{
	if (!exporter->busy++ && !list_empty(&exporter->idle_link)) {
		list_del_init(&exporter->idle_link);
		share->idle_exporter_count--;
	}
}

/* May free this exporter or another idle one, with their entries. */
static inline void exporter_put(struct share *share, struct exporter *exporter)
{
	if (!--exporter->busy)
		exporter_set_idle(share, exporter);
}

/* The exporter must be held. */
void exporter_evict_idle(struct exporter *exporter);

/* Frees idle exporters, with their entries, until @count at most are left. */
void exporter_shrink(struct share *share, size_t count);

/* Frees the dead idle exporters whose death no descriptor would report. */
void exporter_drop_dead(struct share *share);

/* Each takes over @fd. -ESTALE means that it is not this exporter's. */
int exporter_set_table(struct exporter *exporter, int fd);
int exporter_set_pipe(struct share *share, struct exporter *exporter, int fd);
int exporter_set_pidfd(struct share *share, struct exporter *exporter, int fd);

/* Gives -ESTALE if the export is known to have ended. */
int exporter_check(const struct exporter *exporter, uint64_t generation);

/* Acts on a wake-up from the exporter's liveness pipe or pidfd. */
void exporter_wake_up(struct share *share, struct exporter *exporter,
		      bool hung_up);

/* The hold table. All need the lock. */

/* Takes over a table and its connection, which the socket route brought. */
int holds_attach(struct exporter *exporter, int fd, int sock);
/* Makes both, and queues them on the exporter's @registration socket. */
int holds_register(struct exporter *exporter, int registration);
/* Hangs up. The table stays mapped. */
void holds_detach(struct exporter *exporter);
/* Counts a hold. Gives -ESTALE, and counts nothing, if the export has ended. */
int hold_get(struct entry *entry);
void hold_put(struct entry *entry);
/* Instead of that, counts a use of a counted entry as dead. */
void hold_abandon(struct entry *entry);

/* The index. All need the lock. */

/* Returns an index in @exporter->groups, which may be out of range. */
static inline uint32_t group_of(const struct exporter *exporter,
				uint64_t generation)
{
	return slot_of(generation) / GROUP_SLOTS - exporter->first_group;
}

/* Returns the head of the chain of a slot's entries, or NULL. */
static inline struct shim_import *index_place(const struct exporter *exporter,
					      uint64_t generation)
{
	const uint32_t group = group_of(exporter, generation);

	if (group >= exporter->group_count || !exporter->groups[group])
		return NULL;
	return &exporter->groups[group]->places[generation % GROUP_SLOTS];
}

/* Gives a first import that is zero apart from @next; NULL with no memory. */
struct shim_import *index_add(struct exporter *exporter, uint64_t generation);
/*
 * Takes an entry out of its chain when its export ends. It may stay in use for
 * long, and must not slow the lookups of later exports in the same slot.
 */
void index_unchain(struct entry *entry);
void index_remove(struct entry *entry);

/* Has the CPU fetch what importing these would touch. Takes the lock itself. */
void import_prefetch(struct share *share, const struct shim_import_item *items,
		     size_t count);

/* The cache. All need the lock. */

/* Takes in a fetched entry. It starts out idle, and must be used at once. */
void cache_add(struct entry *entry);
/* Drops an idle entry. */
void cache_evict(struct entry *entry);
/* Evicts idle entries until they are within these bounds. */
void cache_shrink(struct share *share, size_t entries, uint64_t bytes);
/* Drops all that is idle. */
void cache_empty(struct share *share);
/* Unmaps all that is idle, in a forked child. */
void cache_unmap_in_child(struct fork_guard *guard);

/* Tells the entry's imports that its export has ended, or evicts it if idle. */
void entry_end(struct entry *entry, enum shim_event_type why);
/* Frees an entry that is not in the cache, once the lock is dropped. */
void entry_free_later(struct entry *entry);

/*
 * Starts the importer's thread, once, and returns whether it runs. If it does
 * not, nothing may be cached. Needs the lock.
 */
bool import_thread_start(struct share *share);
/*
 * Waits until the thread has unmapped what it evicted. Call without the lock.
 */
void import_thread_sync(struct share *share);
/* Joins the thread, if it runs. Call without the lock. */
void import_thread_stop(struct share *share);

/* Checks the handle's stream point against the table. Needs the lock. */
int entry_check_point(const struct entry *entry);
/* Waits for the latest stream point, if any. Call without the lock. */
int import_wait(const struct shim_import *imp, uint64_t deadline);

/* Entries. These take the lock themselves. */

/*
 * Fetches and maps a new entry, whose exporter is held. For an internal entry
 * it returns -EINPROGRESS instead of waiting, and must then be called again.
 */
int entry_load(struct entry *entry);
/* Gives -ESTALE if the exporter, when asked, finds the memory freed. */
int entry_confirm(struct entry *entry);
/* Returns a new, tracked descriptor of the entry's file. */
int entry_open_file(struct entry *entry);
/* Makes part of the range addressable. The caller detaches it. */
int entry_attach(struct entry *entry, int fd, uint64_t offset, uint64_t len,
		 void **ptr);

#endif
