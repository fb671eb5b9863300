/* SPDX-License-Identifier: MIT */
/* Exports, and the files, allocations and pins behind them. */
#ifndef SHIM_SHARE_EXPORT_H
#define SHIM_SHARE_EXPORT_H

#include "share/share.h"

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
	struct doomed doomed;
};

/* An allocation that has exports. Those in the tree never overlap. */
struct allocation {
	struct shim_mem_info info;
	/* A joined range is in the share's list of those, and not in the tree. */
	struct list joined_link;
	/* Each export holds one, from before it is published until it ends. */
	size_t refs;
	bool freed;
	struct list exports;
	/* Those of @exports that grant writing. */
	size_t writers;
	struct shim_export *lent;
};

/* Ordinary memory under a grant. Exports of one range share their pins. */
struct pin {
	/* In the table if @listed, which one of the @twins is at most. */
	struct hash_node node;
	bool listed;
	struct list twins;
	uint64_t address;
	uint64_t len;
	/* For a lent range, module_pin_epoch() when it was last found good. */
	uint64_t epoch;
};

struct shim_export {
	struct share *share;
	/* Published, and not yet revoked, released or freed. */
	bool live;
	/* The export cache owns it, and has it on @lent_link. */
	bool lent;
	struct list lent_link;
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
	/* It has got them, and the routes are offered again; see seal(). */
	bool sealed;

	struct event_node event;
	void *user_data;
	uint64_t done;
	uint64_t died;

	/* These never change once it is published. */
	uint32_t exposed_access;
	uint64_t exposed_len;
	uint8_t token[SECRET_SIZE];
	struct shim_handle handle;
	/* Laid out as a struct parcel, with only the metadata in use. */
	struct description description;
	uint8_t metadata[];
};

/* What share_lend() wants of a new export. */
struct loan {
	struct shim_handle *handle;
	uint64_t pin_epoch;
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
	/* Set if the export is for the export cache. */
	struct loan *loan;
};

static inline int export_check(const struct shim_export *exp)
{
	return exp ? fork_check(exp->share->ctx->epoch) :
		     fail(EINVAL, "the export is NULL");
}

/* A sender looks at what it lends each time, so nobody need ask about that. */
static inline bool export_is_watched(const struct shim_export *exp)
{
	return exp->routes & SHIM_ROUTE_SOCKET && exp->file->backing.watched &&
	       !exp->lent;
}

/* Reads and checks options, and then makes and publishes an export. */
int export_create(struct share *share, const struct source *source,
		  const struct shim_export_opts *opts,
		  struct shim_export **exp);

/* Unless stated, the rest need the lock. */

/* The module's part of a revocation, which comes before export_end(). */
int export_revoke_grant(struct shim_export *exp);

/* Makes the handle stale, and lets go of the memory. */
void export_end(struct shim_export *exp, bool revoke);
void export_destroy(struct shim_export *exp);

/* These two take the lock themselves. */
int file_get_allocation(struct share *share, const struct shim_mem_info *info,
			struct held_file **file);
int file_get_fd(struct share *share, int fd, struct held_file **file);
void file_put(struct share *share, struct held_file *file);

/* Also ends the exports of any older allocation at the same addresses. */
int allocation_get(struct share *share, const struct shim_mem_info *info,
		   struct allocation **allocation);
void allocation_put(struct share *share, struct allocation *allocation);
struct allocation *allocation_find(struct share *share,
				   const struct shim_mem_info *info);
/* Ends its exports, and those of the joined ranges that it is part of. */
void allocation_freed(struct share *share, const struct shim_mem_info *info);

/* A live export that has pinned exactly this range, or NULL. */
struct shim_export *pin_find(struct share *share, uint64_t address,
			     uint64_t len, uint32_t access, bool lent);
/* @shared says that @exp's grant was made from that of a twin. */
void pin_add(struct shim_export *exp, bool shared);
void pin_remove(struct shim_export *exp);

void lend_add(struct shim_export *exp, struct loan *loan);
void lend_drop_pins(struct share *share);
/* Evicts from the export cache until it has @count entries at most. */
void lend_shrink(struct share *share, size_t count);

/*
 * Decide @exp's form, rights and exposure, or refuse. The first takes the lock
 * and sets @exp->seals_due.
 */
int plan_file(struct shim_export *exp, const struct source *source,
	      const struct shim_export_opts *opts);
int plan_pages(struct shim_export *exp, const struct source *source,
	       const struct shim_export_opts *opts);

/* The module grants only reading of a memfd once that has its seals. */
static inline bool grant_awaits_seals(const struct shim_export *exp)
{
	return exp->seals_due && exp->exposed_access == SHIM_ACCESS_READ &&
	       exp->description.form == FORM_FILE;
}

/*
 * Makes the module's grant, and sets the token. Takes the lock. One that awaits
 * seals is a stand-in, which only shows that the module has room for it.
 */
int grant_create(struct shim_export *exp, const struct shim_export_opts *opts,
		 bool *shared_pin);

#endif
