/* SPDX-License-Identifier: MIT */
/* Exports, and the files, allocations and pins behind them. */
#ifndef SHIM_SHARE_EXPORT_H
#define SHIM_SHARE_EXPORT_H

#include "share/holds.h"
#include "share/socket.h"

/* Routes on which the exporter must keep the file open. */
#define FD_ROUTES (SHIM_ROUTE_PIDFD | SHIM_ROUTE_SOCKET)

#define FILE_KEY_WORDS 4

/* One backing, held open for all the exports that need it. */
struct held_file {
	struct hash_node node;
	/* What identifies the allocation, or the caller's file. */
	uint64_t key[FILE_KEY_WORDS];
	size_t refs;
	/* @backing is from hmem_get_backing(), rather than a duplicate. */
	bool from_hmem;
	struct hmem_backing backing;
	struct deferred_free deferred;
};

/* An allocation that has exports. */
struct allocation {
	struct hash_node node;
	struct shim_mem_info info;
	/* A range that joins several allocations is also on a list of those. */
	struct list joined_link;
	/* Each export holds one, from before it is published until it ends. */
	size_t refs;
	bool freed;
	struct list exports;
	/* Those of @exports that grant writing. */
	size_t writers;
	struct shim_export *cached;
};

/* A pinned range of ordinary memory. Exports of one range share its pages. */
struct pin {
	/* Of the exports on one @sharers list, at most one is in the table. */
	struct hash_node node;
	bool listed;
	struct list sharers;
	uint64_t address;
	uint64_t len;
};

/* A context that imports by the pidfd or socket route; see holds.h. */
struct importer {
	enum watched watched;
	struct list link;
	int sock;
	struct hold_table *table;
	/* How much of the table's log has been read. */
	uint32_t log_seen;
};

/* As in struct shim_export_info. */
struct counts {
	uint64_t done;
	uint64_t died;
	uint64_t holders;
	uint64_t adopters;
};

struct shim_export {
	struct share *share;
	/* Published, and not yet revoked, released or freed. */
	bool live;
	/* The export cache owns it, and has it on @cache_link. */
	bool cached;
	struct list cache_link;
	uint32_t routes;
	/* The module's id, or 0. */
	uint64_t grant;
	/* NULL unless FD_ROUTES are offered. */
	struct held_file *file;
	/* NULL for a caller's fd and for ordinary memory. */
	struct allocation *allocation;
	struct list allocation_link;
	struct pin pin;
	/* The F_SEAL_* that @file has yet to get. */
	int seals_due;
	/*
	 * @file is sealed, and the routes are being set up again; see seal().
	 */
	bool sealed;

	struct event_node event;
	void *user_data;
	/* What the hold tables of importers that have gone last said. */
	uint64_t done;
	uint64_t died;
	/* The sum of done and died in its last SHIM_EVENT_IDLE. */
	uint64_t reported;

	/* These never change once it is published. */
	/* Marks its counts in hold tables; 0 if it has none. */
	uint64_t hold_tag;
	/* Only with SHIM_EXPORT_STREAM. */
	struct export_points *points;
	uint32_t point_index;
	uint32_t exposed_access;
	uint64_t exposed_len;
	uint8_t token[SECRET_SIZE];
	struct shim_handle handle;
	/* These two have the layout of a struct buffer_desc. */
	struct description description;
	uint8_t metadata[];
};

/* What is being exported. */
struct source {
	/* Where it lies in this process; NULL for a caller's fd. */
	const void *ptr;
	uint64_t len;
	/* The allocation that holds it; @info.id is 0 if there is none. */
	struct shim_mem_info info;
	/* A caller's file and the range's start in it, or -1. */
	int fd;
	uint64_t offset;
	/* The library made @fd, and may seal it. */
	bool own_fd;
	/* Gets the handle of an export that is for the export cache; else NULL. */
	struct shim_handle *cached_handle;
};

static inline int export_check(const struct shim_export *exp)
{
	return exp ? fork_check(exp->share->ctx->epoch) :
		     fail(EINVAL, "the export is NULL");
}

/*
 * Returns whether importers must ask if the memory was freed. They need not for
 * a cached export, since a sender identifies its buffer on every send.
 */
static inline bool export_is_watched(const struct shim_export *exp)
{
	return exp->routes & SHIM_ROUTE_SOCKET && exp->file->backing.watched &&
	       !exp->cached;
}

static inline bool export_grants_writing(const struct shim_export *exp)
{
	return !exp->pin.len && (exp->description.access & SHIM_ACCESS_WRITE);
}

static inline bool export_notifies(const struct shim_export *exp)
{
	return exp->description.flags & SHIM_EXPORT_NOTIFY_IDLE;
}

/* Unless stated, the rest need the lock. */

/* The module's part of a revocation, which comes before export_end(). */
int export_revoke_grant(struct shim_export *exp);

/* Makes the handle stale, and drops the references to the memory. */
void export_end(struct shim_export *exp, bool revoke);
void export_destroy(struct shim_export *exp);

/* Gives counts that were all true at one moment, or else too many holders. */
int export_count(const struct shim_export *exp, struct counts *counts);
/* Returns 1 if a SHIM_EVENT_IDLE is due, 0 if not, or a negative errno. */
int export_is_newly_idle(struct shim_export *exp, struct counts *counts);

/* Each of these two does its work only once. importers_open() comes first. */
int importers_open(struct share *share);
int importers_open_registration(struct share *share);
void importers_close(struct share *share);
/* Takes up the importers that have registered, and ends those that have hung up. */
int importers_update(struct share *share);

/* Takes over @table. @sock becomes the importer's if that is made. */
struct importer *importer_add(struct share *share, int sock,
			      struct hold_table *table, int *err);
/* Undoes importer_add(), and leaves the socket open. */
void importer_remove(struct share *share, struct importer *importer);
/* Acts on its doorbell or its hang-up. */
void importer_wake_up(struct share *share, struct importer *importer);

/* Gives @exp its first stream point. Call without the lock. */
int points_open(struct shim_export *exp, const struct source *source,
		void *stream);
void points_release(struct shim_export *exp);
/* Call without the lock, once every export is released. */
void points_close(struct share *share);

/* These two take the lock themselves. */
int file_get_allocation(struct share *share, const struct shim_mem_info *info,
			struct held_file **file);
int file_get_fd(struct share *share, int fd, struct held_file **file);
void file_put(struct share *share, struct held_file *file);

/* Finds or creates the record of @info, and takes a reference to it. */
int allocation_get(struct share *share, const struct shim_mem_info *info,
		   struct allocation **allocation);
void allocation_put(struct share *share, struct allocation *allocation);
struct allocation *allocation_find(struct share *share,
				   const struct shim_mem_info *info);
/* Ends its exports, and those of the joined ranges that it is part of. */
void allocation_freed(struct share *share, const struct shim_mem_info *info);

/* Returns a live export whose pinned pages @exp could share, or NULL. */
struct shim_export *pin_find_same(const struct shim_export *exp);
/* @shared says that @exp's grant uses the pages of an existing export. */
void pin_add(struct shim_export *exp, bool shared);
void pin_remove(struct shim_export *exp);

/*
 * Copies out the handle of the cached export of @info, and returns whether there
 * is one. Takes the lock itself.
 */
bool export_cache_find(struct share *share, const struct shim_mem_info *info,
		       struct shim_handle *handle);
void export_cache_add(struct shim_export *exp, struct shim_handle *handle);
/* Evicts from the export cache until it has @count entries at most. */
void export_cache_shrink(struct share *share, size_t count);

/*
 * These decide @exp's form, rights and exposed range, or refuse the export.
 * plan_file() takes the lock, and sets @exp->seals_due.
 */
int plan_file(struct shim_export *exp, const struct source *source,
	      const struct shim_export_opts *opts);
int plan_pages(struct shim_export *exp, const struct source *source,
	       const struct shim_export_opts *opts);

/* The module grants read-only access to a memfd only once it is sealed. */
static inline bool grant_awaits_seals(const struct shim_export *exp)
{
	return exp->seals_due && exp->exposed_access == SHIM_ACCESS_READ &&
	       exp->description.form == FORM_FILE;
}

/*
 * Makes the module's grant, and sets the token. Takes the lock. While seals are
 * due, the grant is a placeholder that only shows that the module has room.
 */
int grant_create(struct shim_export *exp, const struct shim_export_opts *opts,
		 bool *shared_pin);

#endif
