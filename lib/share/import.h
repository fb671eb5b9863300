/* SPDX-License-Identifier: MIT */
/*
 * The importer's objects. A peer is an exporter. An entry is one of its exports,
 * fetched and mapped. An import is one use of an entry; an entry with none is
 * idle, and stays in the cache.
 */
#ifndef SHIM_SHARE_IMPORT_H
#define SHIM_SHARE_IMPORT_H

#include "share/share.h"

struct peer {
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
	struct hash_node node;
	uint8_t id[EXPORTER_ID_SIZE];
};

struct shim_import {
	struct entry *entry;
	/* In the entry's imports, or the spare ones. */
	struct list link;
	void *user_data;
	/* The module's id for this use of a counted entry, or 0. */
	uint64_t use_id;
	struct event_node event;
};

/* What a cache hit touches comes first. */
struct entry {
	struct hash_node node;
	/* As in the handle's bytes. */
	struct handle_key key;

	struct share *share;
	struct peer *peer;
	/* The export's slot in the peer's table. */
	const _Atomic uint64_t *slot;
	void *ptr;
	/* Its weight in the cache, whether mapped or not. */
	uint64_t bytes;
	struct list imports;
	uint8_t access;
	/* SHIM_IMPORT_* */
	uint8_t flags;
	/* Another import of the same handle may use it. */
	bool reusable;
	/* It may stay in the cache when idle. */
	bool cacheable;
	/* Each use is an import of its own in the module. */
	bool counted;
	bool on_lru;
	/* It has been used since eviction last passed it. */
	bool referenced;
	/* The event that ended its export, or 0. */
	uint8_t ended;
	/* So that a lone use needs no allocation. Free while its entry is NULL. */
	struct shim_import first;

	struct list lru_link;
	struct list peer_link;
	/* In the share's @device_files, or on no list. */
	struct list file_link;
	enum shim_route route;
	/* The module's import or adoption, or 0. */
	uint64_t module_id;
	/* Kept only if it was asked for, or is the only way to the bytes. */
	int fd;
	/* The mapping that @ptr lies in, unless that is from hmem_attach(). */
	void *window;
	size_t window_len;
	struct hmem_fd_source fd_source;
	struct doomed doomed;
	unsigned int timeout_ms;
	struct handle handle;
	struct description description;
	void *metadata;
};

/* What a route brings back. */
struct fetched {
	/* Tracked, or -1. */
	int fd;
	struct parcel parcel;
};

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

/* Each takes over @fd. -ESTALE means that it is not this exporter's. */
int peer_set_table(struct peer *peer, int fd);
int peer_set_lifeline(struct share *share, struct peer *peer, int fd);
int peer_set_pidfd(struct share *share, struct peer *peer, int fd);

/* Gives -ESTALE if the export is known to have ended. */
int peer_check(const struct peer *peer, uint64_t generation);

/* Acts on a wake-up from the peer's lifeline or pidfd. */
void peer_notice(struct share *share, struct peer *peer, bool hung_up);

/* The cache. All need the lock. */

/* One exporter's slots are dense, so this spreads them with no collision. */
static inline uint64_t entry_hash(const uint8_t exporter[EXPORTER_ID_SIZE],
				  uint64_t generation)
{
	uint64_t word;

	__builtin_memcpy(&word, exporter, sizeof(word));
	return word + slot_of(generation);
}

/* Makes a fetched entry findable. It starts out idle, and must be used at once. */
void cache_add(struct entry *entry);
/* Drops an idle entry. */
void cache_evict(struct entry *entry);
/* Evicts idle entries until they are within these bounds. */
void cache_shrink(struct share *share, size_t entries, uint64_t bytes);
/* Drops all that is idle. */
void cache_empty(struct share *share);

/* Tells the entry's imports that its export has ended, or evicts it if idle. */
void entry_end(struct entry *entry, enum shim_event_type why);
/* Lets go of an entry that nobody can find, and destroys it later. */
void entry_doom(struct entry *entry);

/* Entries. These take the lock themselves. */

/* Fetches and maps a new entry, whose peer is held. */
int entry_load(struct entry *entry);
/* Returns a new, tracked descriptor of the entry's file. */
int entry_open_file(struct entry *entry);
/* Makes part of the range addressable. The caller detaches it. */
int entry_attach(struct entry *entry, int fd, uint64_t offset, uint64_t len,
		 void **ptr);

#endif
