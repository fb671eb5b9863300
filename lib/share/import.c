// SPDX-License-Identifier: MIT
/* Taking and releasing imports. A cache hit stays within this file. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/module.h"
#include "base/sized.h"
#include "share/lend.h"
#include "share/route.h"

#define IMPORT_FLAGS (SHIM_IMPORT_FD | SHIM_IMPORT_NO_MAP)
#define DEFAULT_TIMEOUT_MS 800
#define SPARE_IMPORTS_MAX 4096

/* Takes the same time wherever the two differ, as they hold a token. */
static inline bool keys_equal(const struct handle_key *a, const void *b)
{
	uint64_t left, right, difference = 0;

	for (size_t at = 0; at < sizeof(*a); at += sizeof(left)) {
		memcpy(&left, (const char *)a + at, sizeof(left));
		memcpy(&right, (const char *)b + at, sizeof(right));
		difference |= left ^ right;
	}
	return !difference;
}

static inline bool entry_is_live(const struct entry *entry)
{
	return atomic_load_explicit(entry->slot, memory_order_acquire) ==
	       le64toh(entry->key.generation);
}

static inline struct entry *find(struct share *share,
				 const struct shim_handle *handle,
				 const struct shim_import_opts *opts)
{
	const uint8_t *bytes = handle->bytes;
	uint32_t access = opts->access ?:
				  bytes[offsetof(struct handle_key, access)];
	uint64_t generation, hash;

	memcpy(&generation, bytes + offsetof(struct handle_key, generation),
	       sizeof(generation));
	hash = entry_hash(bytes + offsetof(struct handle_key, exporter),
			  le64toh(generation));
	hash_for_each_possible(node, &share->entries, hash) {
		struct entry *entry = container_of(node, struct entry, node);

		/* A hit needs three lines, which can be on their way together. */
		__builtin_prefetch(&entry->share, 1);
		__builtin_prefetch(&entry->first, 1);
		if (node->hash == hash && keys_equal(&entry->key, bytes) &&
		    entry->reusable && entry->access == access &&
		    entry->flags == opts->flags)
			return entry;
	}
	return NULL;
}

static struct shim_import *take_spare(struct share *share)
{
	struct list *link = share->spare_imports.next;

	if (!share->spare_count)
		return malloc(sizeof(struct shim_import));
	share->spare_count--;
	list_del(link);
	return container_of(link, struct shim_import, link);
}

static void give_spare(struct share *share, struct shim_import *imp)
{
	if (share->spare_count == SPARE_IMPORTS_MAX) {
		free(imp);
		return;
	}
	share->spare_count++;
	list_add(&imp->link, &share->spare_imports);
}

/* Returns NULL only if the entry is in use already and there is no memory. */
static inline struct shim_import *use(struct entry *entry, void *user_data,
				      bool silent)
{
	struct shim_import *imp = &entry->first;
	struct share *share = entry->share;

	if (imp->entry) {
		imp = take_spare(share);
		if (!imp)
			return NULL;
	}
	if (list_empty(&entry->imports)) {
		share->idle_entries--;
		share->idle_bytes -= entry->bytes;
		peer_hold(share, entry->peer);
	}
	imp->entry = entry;
	imp->user_data = user_data;
	imp->use_id = 0;
	imp->event.type = 0;
	imp->event.silent = silent;
	list_add_tail(&imp->link, &entry->imports);
	share->held++;
	return imp;
}

static inline void make_idle(struct share *share, struct entry *entry)
{
	struct peer *peer = entry->peer;

	share->idle_entries++;
	share->idle_bytes += entry->bytes;
	if (unlikely(!entry->cacheable || !entry_is_live(entry))) {
		cache_evict(entry);
	} else {
		entry->referenced = true;
		if (!entry->on_lru)
			list_add_tail(&entry->lru_link, &share->lru);
		entry->on_lru = true;
		if (unlikely(share->idle_entries > share->idle_entries_max ||
			     share->idle_bytes > share->idle_bytes_max))
			cache_shrink(share, share->idle_entries_max,
				     share->idle_bytes_max);
	}
	peer_put(share, peer);
}

int shim_import_release(struct shim_import *imp)
{
	struct entry *entry;
	struct share *share;

	if (!imp)
		return 0;
	entry = imp->entry;
	share = entry->share;
	if (unlikely(fork_check(share->ctx->epoch)))
		return -ECHILD;
	if (unlikely(imp->use_id))
		module_release(share->ctx, imp->use_id);

	share_lock(share);
	if (unlikely(imp->event.type))
		event_discard(share, &imp->event);
	list_del(&imp->link);
	imp->entry = NULL;
	if (imp != &entry->first)
		give_spare(share, imp);
	share->held--;
	if (list_empty(&entry->imports))
		make_idle(share, entry);
	share_unlock(share);
	return 0;
}

/* Refuses what can be refused before a single-use handle is spent. */
static int check_request(const struct handle *handle,
			 const struct shim_import_opts *opts)
{
	int err = flags_check(opts->flags, IMPORT_FLAGS, "the import's flags");

	err = err ?: flags_check(opts->access, ALL_ACCESS, "the access");
	if (err)
		return err;
	if (opts->access & ~handle->key.access)
		return fail(EACCES,
			    "the export is read-only; ask for SHIM_ACCESS_READ");
	if ((opts->flags & SHIM_IMPORT_FD) && !form_has_file(handle->form))
		return fail(
			EMEDIUMTYPE,
			"this export hands out no file; import it without SHIM_IMPORT_FD");
	return 0;
}

static struct entry *entry_new(struct share *share,
			       const struct shim_handle *bytes,
			       const struct handle *handle,
			       const struct shim_import_opts *opts)
{
	bool single_use = handle->flags & SHIM_EXPORT_SINGLE_USE;
	struct entry *entry =
		aligned_alloc(CACHE_LINE, align_up(sizeof(*entry), CACHE_LINE));

	if (!entry)
		return NULL;
	*entry = (struct entry){
		.share = share,
		.access = opts->access ?: handle->key.access,
		.flags = opts->flags,
		.counted = (handle->flags & SHIM_EXPORT_NOTIFY_IDLE) &&
			   !single_use,
		.fd = -1,
		.timeout_ms = opts->timeout_ms ?: DEFAULT_TIMEOUT_MS,
		.handle = *handle,
	};
	memcpy(&entry->key, bytes, sizeof(entry->key));
	list_init(&entry->imports);
	return entry;
}

static int publish(struct entry *entry, void *user_data, bool silent,
		   struct shim_import **imp)
{
	const struct handle *handle = &entry->handle;
	/* It only points at memory that its driver may free and hand out again. */
	bool own_blob = handle->form == FORM_BLOB &&
			(pid_t)handle->pid == entry->share->pid &&
			handle->pid_ns == entry->share->pid_ns;

	if (entry->ended)
		return entry->ended == SHIM_EVENT_EXPORTER_GONE ? fail_gone() :
								  fail_stale();
	if (peer_check(entry->peer, entry->handle.key.generation))
		return -ESTALE;

	entry->reusable = !own_blob &&
			  !(handle->flags & SHIM_EXPORT_SINGLE_USE);
	entry->cacheable = entry->reusable && entry->fd < 0 &&
			   entry->bytes <= entry->share->idle_bytes_max;
	cache_add(entry);
	*imp = use(entry, user_data, silent);
	return 0;
}

static __noinline int import_afresh(struct share *share,
				    const struct shim_handle *bytes,
				    const struct shim_import_opts *opts,
				    bool silent, struct shim_import **imp)
{
	struct handle handle;
	struct entry *entry;
	int err = handle_decode(bytes, &handle) ?: check_request(&handle, opts);

	if (err)
		return err;
	entry = entry_new(share, bytes, &handle, opts);
	if (!entry)
		return fail_no_memory();

	share_lock(share);
	event_progress(share);
	err = peer_get(share, handle.key.exporter, &entry->peer);
	err = err ?: peer_check(entry->peer, handle.key.generation);
	share_unlock(share);

	err = err ?: entry_load(entry);

	share_lock(share);
	err = err ?: publish(entry, opts->user_data, silent, imp);
	if (err)
		entry_doom(entry);
	if (entry->peer)
		peer_put(share, entry->peer);
	share_unlock(share);
	return err;
}

static inline int import(struct shim_context *ctx,
			 const struct shim_handle *handle,
			 const struct shim_import_opts *opts, bool silent,
			 struct shim_import **out)
{
	struct share *share = ctx->share;
	struct shim_import *imp = NULL;
	struct entry *entry;
	int err = 0;

	share_lock(share);
	entry = find(share, handle, opts);
	if (likely(entry && entry_is_live(entry)))
		imp = use(entry, opts->user_data, silent);
	share_unlock(share);

	if (unlikely(!imp))
		err = import_afresh(share, handle, opts, silent, &imp);
	if (unlikely(!err && imp->entry->counted)) {
		err = module_route_count(imp);
		if (err)
			shim_import_release(imp);
	}
	if (likely(!err))
		*out = imp;
	return err;
}

int shim_import_open(struct shim_context *ctx, const struct shim_handle *handle,
		     const struct shim_import_opts *opts,
		     struct shim_import **imp)
{
	static const struct shim_import_opts defaults;
	struct shim_import_opts copy;
	int err = context_check(ctx);

	if (unlikely(err))
		return err;
	if (unlikely(!handle || !imp))
		return fail(EINVAL,
			    "the handle or the place for the import is NULL");
	if (!opts) {
		opts = &defaults;
	} else if (unlikely(opts->struct_size != sizeof(copy))) {
		err = sized_read(&copy, sizeof(copy), opts);
		if (err)
			return err;
		opts = &copy;
	}
	return import(ctx, handle, opts, false, imp);
}

int share_borrow(struct shim_context *ctx, const struct shim_handle *handle,
		 bool vendor_calls, unsigned int timeout_ms,
		 struct shim_import **imp)
{
	const struct shim_import_opts opts = { .access = SHIM_ACCESS_READ,
					       .timeout_ms = timeout_ms };

	if (!vendor_calls &&
	    is_device_kind(handle->bytes[offsetof(struct handle_key, kind)]))
		return fail(
			EPERM,
			"importing device memory needs vendor API calls, which are not permitted");
	return fork_check(ctx->epoch) ?: import(ctx, handle, &opts, true, imp);
}

void *shim_import_ptr(const struct shim_import *imp)
{
	return imp ? imp->entry->ptr : NULL;
}

int shim_import_query(const struct shim_import *imp,
		      struct shim_import_info *out)
{
	struct shim_import_info info;
	const struct entry *entry;
	int err = import_check(imp);

	if (err)
		return err;
	entry = imp->entry;
	info = (struct shim_import_info){
		.kind = entry->key.kind,
		.access = entry->access,
		.route = entry->route,
		.len = entry->description.len,
		.fd_offset = entry->description.offset,
		.fd = entry->flags & SHIM_IMPORT_FD ? entry->fd : -1,
		.metadata_len = entry->description.metadata_len,
		.metadata = entry->metadata,
		.export_flags = entry->description.flags,
	};
	return sized_write(out, &info, sizeof(info));
}
