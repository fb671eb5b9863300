/* SPDX-License-Identifier: MIT */
/*
 * The importer's objects. A peer is an exporter. An entry is one of its exports,
 * fetched and mapped. An import is one use of an entry; an entry with none is
 * idle, and stays in the cache.
 *
 * A large cache outgrows the CPU's, so a hit touches only one line of an entry:
 * its first import, which lives as long as the entry, apart from it.
 */
#ifndef SHIM_SHARE_IMPORT_H
#define SHIM_SHARE_IMPORT_H

#include <string.h>

#include "share/socket.h"

#define GROUP_SLOTS 32
/* In struct shim_import: the entry has the real weight. */
#define BYTES_IN_ENTRY UINT32_MAX

struct peer {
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
	/* Idle peers are bounded, unless they cost nothing but their entries. */
	struct list idle_link;
	struct list entries;
	/* Set once, by the first route that reaches it. */
	const struct table_page *table;
	/* -1 until a route needs them, and again once it is @gone. */
	int lifeline;
	int pidfd;
	bool gone;
	/* How much of the table's log of ended exports has been read. */
	uint64_t ended_seen;
	/* Why the pidfd route cannot reach it; 0 and NULL if it may. */
	int pidfd_error;
	char *pidfd_cause;
	/* Until when others queue behind a borrow that awaits its answer, or 0. */
	uint64_t borrow_deadline;
};

struct shim_import {
	/* NULL in a place that is vacant. */
	struct entry *entry;
	void *ptr;
	struct peer *peer;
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
		/* It is in a struct further_import. */
		bool further : 1;
		/* A driver may end it unannounced, so each hit checks. */
		bool checked : 1;
	} fixed;

	bool in_use : 1;
	/* The library's own, so it gets no event. */
	bool silent : 1;
	bool has_user_data : 1;
	/* The rest are of the entry, and are kept in its first import. */
	bool has_further : 1;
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

/* What an import seldom needs. */
struct import_rest {
	struct shim_import *imp;
	/* Only if the import has_user_data. */
	void *user_data;
	/* The module's id for this use of a counted entry, or 0. */
	uint64_t use_id;
	struct event_node event;
};

/* A use of an entry whose first import is taken. */
struct further_import {
	struct shim_import imp;
	struct import_rest rest;
	/* In the entry's further imports, or the spare ones. */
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
	struct peer *peer;
	/* The export's slot in the peer's table; NULL until it is in the cache. */
	const _Atomic uint64_t *slot;
	void *ptr;
	/* What a forked child would inherit of it; empty if nothing. */
	struct iovec inherited;
	/* Its weight in the cache, whether mapped or not. */
	uint64_t bytes;
	uint8_t access;
	/* SHIM_IMPORT_* */
	uint8_t flags;
	/* Each use is an import of its own in the module. */
	bool counted;
	/* The event that ended its export, or 0. */
	uint8_t ended;
	struct shim_import *first;
	struct import_rest first_rest;
	struct list further;

	struct list lru_link;
	struct list peer_link;
	/* In the share's @device_files, or on no list. */
	struct list file_link;
	enum shim_route route;
	/* The module's import or adoption, or 0. */
	uint64_t module_id;
	/* Kept only if it was asked for, or is the only way to the bytes. */
	int fd;
	/* share_borrow() made it. */
	bool borrowed;
	struct hmem_fd_source fd_source;
	struct doomed doomed;
	unsigned int timeout_ms;
	/* For callers that must not wait. Once cached, @call_taken guards it. */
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
	struct parcel parcel;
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
	return entry->handle.care & HANDLE_BUNDLE && !entry->borrowed;
}

/* For a descriptor that came from the entry's exporter. */
static inline void entry_close_file(const struct entry *entry, int fd)
{
	if (entry_has_bundle(entry))
		unix_close_received(fd);
	else
		fd_close(fd);
}

static inline struct further_import *further_of(struct shim_import *imp)
{
	return container_of(imp, struct further_import, imp);
}

static inline struct import_rest *import_rest(struct shim_import *imp)
{
	return imp->fixed.further ? &further_of(imp)->rest :
				    &imp->entry->first_rest;
}

/* Takes an entry's first import. */
static inline bool is_idle(const struct shim_import *first)
{
	return !first->in_use && !first->has_further;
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

/* Peers. All need the lock. */

/* An id is random, so a part of it is a hash. */
static inline uint64_t peer_hash(const uint8_t id[EXPORTER_ID_SIZE])
{
	uint64_t word;

	memcpy(&word, id, sizeof(word));
	return word;
}

static inline struct peer *peer_find(const struct share *share,
				     const uint8_t id[EXPORTER_ID_SIZE])
{
	hash_for_each_possible(node, &share->peers, peer_hash(id)) {
		struct peer *peer = container_of(node, struct peer, node);

		if (!memcmp(peer->id, id, EXPORTER_ID_SIZE))
			return peer;
	}
	return NULL;
}

/* Finds or makes a peer, and holds it. */
int peer_get(struct share *share, const uint8_t id[EXPORTER_ID_SIZE],
	     struct peer **peer);
void peer_settle(struct share *share, struct peer *peer);

static inline void peer_hold(struct share *share, struct peer *peer)
{
	if (!peer->busy++ && !list_empty(&peer->idle_link)) {
		list_del_init(&peer->idle_link);
		share->idle_peer_count--;
	}
}

/* May free this peer or another idle one, with their entries. */
static inline void peer_put(struct share *share, struct peer *peer)
{
	if (!--peer->busy)
		peer_settle(share, peer);
}

/* The peer must be held. */
void peer_evict_idle(struct peer *peer);

/* Frees idle peers, with their entries, until @count at most are left. */
void peer_shrink(struct share *share, size_t count);

/* Frees the dead among those of which no lifeline or entry would tell. */
void peer_drop_dead(struct share *share);

/* Each takes over @fd. -ESTALE means that it is not this exporter's. */
int peer_set_table(struct peer *peer, int fd);
int peer_set_lifeline(struct share *share, struct peer *peer, int fd);
int peer_set_pidfd(struct share *share, struct peer *peer, int fd);

/* Gives -ESTALE if the export is known to have ended. */
int peer_check(const struct peer *peer, uint64_t generation);

/* Acts on a wake-up from the peer's lifeline or pidfd. */
void peer_notice(struct share *share, struct peer *peer, bool hung_up);

/* The index. All need the lock. */

/* An index in @peer->groups, unless it is too large. */
static inline uint32_t group_of(const struct peer *peer, uint64_t generation)
{
	return slot_of(generation) / GROUP_SLOTS - peer->first_group;
}

/* Where the chain of a slot's entries starts, or NULL if it has none. */
static inline struct shim_import *index_place(const struct peer *peer,
					      uint64_t generation)
{
	const uint32_t group = group_of(peer, generation);

	if (group >= peer->group_count || !peer->groups[group])
		return NULL;
	return &peer->groups[group]->places[generation % GROUP_SLOTS];
}

/* Gives a first import that is zero apart from @next; NULL with no memory. */
struct shim_import *index_add(struct peer *peer, uint64_t generation);
/*
 * For an entry that has just ended, but may be held for long. Its slot will be
 * reused, and lookups there must not have to pass all such entries.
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
void cache_disinherit(struct fork_guard *guard);

/* Tells the entry's imports that its export has ended, or evicts it if idle. */
void entry_end(struct entry *entry, enum shim_event_type why);
/* Lets go of an entry that nobody can find, and destroys it later. */
void entry_doom(struct entry *entry);

/*
 * Needs the lock. Returns whether the reaper runs. If not, nothing may be kept
 * of an exporter that is not in use.
 */
bool reaper_start(struct share *share);
/* Waits until what the reaper has evicted is unmapped. Needs the lock free. */
void reaper_sync(struct share *share);
/* Joins it, if there is one. Needs the lock to be free. */
void reaper_stop(struct share *share);

/* Entries. These take the lock themselves. */

/*
 * Fetches and maps a new entry, whose peer is held. A borrowed one gives
 * -EINPROGRESS rather than wait for its exporter; call again.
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
