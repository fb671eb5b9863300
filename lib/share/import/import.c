// SPDX-License-Identifier: MIT
/* Opening and releasing imports. A cache hit stays within this file. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/module.h"
#include "base/sized.h"
#include "share/internal.h"
#include "share/route/route.h"

/* The flags in which entries differ, and all of them. */
#define ENTRY_FLAGS (SHIM_IMPORT_FD | SHIM_IMPORT_NO_MAP)
#define IMPORT_FLAGS (ENTRY_FLAGS | SHIM_IMPORT_NO_WAIT)
#define DEFAULT_TIMEOUT_MS 800
#define SPARE_IMPORTS_MAX 4096

_Static_assert(ENTRY_FLAGS < 4 && ALL_ACCESS < 4,
	       "an import has two bits each");

#define KEY_FIELD(handle, field) \
	(&(handle)->bytes[offsetof(struct handle_key, field)])

static inline uint64_t generation_of(const struct shim_handle *handle)
{
	uint64_t generation;

	memcpy(&generation, KEY_FIELD(handle, generation), sizeof(generation));
	return le64toh(generation);
}

static inline bool is_live(const struct exporter *exporter, uint64_t generation)
{
	return atomic_load_explicit(&exporter->table->slots[slot_of(generation)],
				    memory_order_acquire) == generation;
}

/* The first import of a live entry that suits the request, or NULL. */
static inline struct shim_import *find(const struct share *share,
				       const struct shim_handle *handle,
				       const struct shim_import_opts *opts)
{
	const struct exporter *exporter =
		exporter_find(share, KEY_FIELD(handle, exporter));
	const uint8_t offered = *KEY_FIELD(handle, access);
	const uint64_t generation = generation_of(handle);
	struct shim_import *first;

	if (!exporter || !exporter->table ||
	    memcmp(exporter->format, handle, sizeof(exporter->format)) != 0 ||
	    !is_live(exporter, generation) ||
	    robust_futex_owner_died(&exporter->table->robust_futex))
		return NULL;
	for (first = index_place(exporter, generation); first;
	     first = first->next)
		if (first->generation == generation &&
		    secret_equal(first->token, KEY_FIELD(handle, token)) &&
		    first->kind == *KEY_FIELD(handle, kind) &&
		    first->offered_access == offered && first->reusable &&
		    first->fixed.access == (opts->access ?: offered) &&
		    first->fixed.flags == (opts->flags & ~SHIM_IMPORT_NO_WAIT))
			break;
	return first;
}

void import_prefetch(struct share *share, const struct shim_import_item *items,
		     size_t count)
{
	share_lock(share);
	for (size_t i = 0; i < count && items[i].handle; i++) {
		const struct exporter *exporter =
			exporter_find(share,
				      KEY_FIELD(items[i].handle, exporter));
		const uint64_t generation = generation_of(items[i].handle);

		if (!exporter || !exporter->table)
			continue;
		__builtin_prefetch(index_place(exporter, generation), 1);
		__builtin_prefetch(
			&exporter->table->slots[slot_of(generation)]);
	}
	share_unlock(share);
}

static inline uint64_t cached_bytes(const struct shim_import *first)
{
	return likely(first->bytes != BYTES_IN_ENTRY) ? first->bytes :
							first->entry->bytes;
}

static __noinline struct shim_import *add_extra(struct share *share,
						struct shim_import *first)
{
	struct extra_import *extra;

	if (share->spare_count) {
		share->spare_count--;
		extra = container_of(list_pop(&share->spare_imports),
				     struct extra_import, link);
	} else {
		extra = malloc(sizeof(*extra));
		if (!extra)
			return NULL;
	}
	extra->imp = *first;
	extra->imp.fixed.extra = true;
	extra->cold = (struct import_cold){ .imp = &extra->imp };
	list_add_tail(&extra->link, &first->entry->extra);
	first->has_extra = true;
	return &extra->imp;
}

static __noinline void drop_extra(struct share *share,
				  struct extra_import *extra)
{
	struct entry *entry = extra->imp.entry;

	list_del(&extra->link);
	entry->first->has_extra = !list_empty(&entry->extra);
	if (share->spare_count == SPARE_IMPORTS_MAX) {
		free(extra);
		return;
	}
	share->spare_count++;
	list_add(&extra->link, &share->spare_imports);
}

/* Returns NULL only if @first is in use already and there is no memory. */
static inline struct shim_import *use(struct share *share,
				      struct shim_import *first,
				      void *user_data, bool silent)
{
	struct shim_import *imp = first;

	if (is_idle(first)) {
		share->idle_entries--;
		share->idle_bytes -= cached_bytes(first);
		exporter_hold(share, first->exporter);
	} else if (first->in_use) {
		imp = add_extra(share, first);
		if (!imp)
			return NULL;
	}
	imp->in_use = true;
	imp->silent = silent;
	imp->has_user_data = user_data;
	if (user_data)
		import_cold(imp)->user_data = user_data;
	share->held++;
	return imp;
}

static inline void make_idle(struct share *share, struct shim_import *first)
{
	struct exporter *exporter = first->exporter;

	share->idle_entries++;
	share->idle_bytes += cached_bytes(first);
	if (unlikely(!first->cacheable ||
		     !is_live(exporter, first->generation))) {
		cache_evict(first->entry);
	} else {
		if (!first->on_lru)
			list_add_tail(&first->entry->lru_link, &share->lru);
		first->on_lru = true;
		first->referenced = true;
		if (unlikely(share->idle_entries > share->idle_entries_max ||
			     share->idle_bytes > share->idle_bytes_max))
			cache_shrink(share, share->idle_entries_max,
				     share->idle_bytes_max);
	}
	exporter_put(share, exporter);
}

static __noinline int count_use(struct shim_import *imp)
{
	struct entry *entry = imp->entry;
	int err;

	if (entry->route == SHIM_ROUTE_MODULE)
		return module_route_count(imp);
	share_lock(entry->share);
	err = hold_get(entry);
	import_cold(imp)->held = !err;
	share_unlock(entry->share);
	return err;
}

static __noinline void uncount_use(struct shim_import *imp)
{
	struct import_cold *cold = import_cold(imp);
	struct share *share = imp->exporter->share;

	module_release(share->ctx, cold->use_id);
	cold->use_id = 0;
	if (!cold->held)
		return;
	share_lock(share);
	cold->held = false;
	hold_put(imp->entry);
	share_unlock(share);
}

int shim_import_release(struct shim_import *imp)
{
	struct shim_import *first;
	struct share *share;

	if (!imp)
		return 0;
	share = imp->exporter->share;
	if (unlikely(fork_check(share->ctx->epoch)))
		return -ECHILD;
	if (unlikely(imp->fixed.counted))
		uncount_use(imp);
	first = unlikely(imp->fixed.extra) ? imp->entry->first : imp;

	share_lock(share);
	/* An entry that has ended is not reusable, and no other has events. */
	if (unlikely(!first->reusable))
		event_discard(share, &import_cold(imp)->event);
	imp->in_use = false;
	if (imp != first)
		drop_extra(share, extra_of(imp));
	share->held--;
	if (is_idle(first))
		make_idle(share, first);
	share_unlock(share);
	return 0;
}

int shim_import_abandon(struct shim_import *imp)
{
	struct import_cold *cold;
	struct entry *entry;
	uint64_t *id;
	int err = imp ? import_check(imp) : 0;

	if (err || !imp)
		return err;
	entry = imp->entry;
	cold = import_cold(imp);
	/* A single-use import is counted with its entry. */
	id = entry->counted ? &cold->use_id : &entry->module_id;

	share_lock(entry->share);
	if (cold->held)
		hold_abandon(entry);
	else if (entry->handle.flags & SHIM_EXPORT_NOTIFY_IDLE)
		err = module_route_abandon(entry->share->ctx, id);
	cold->held = false;
	share_unlock(entry->share);
	return err ?: shim_import_release(imp);
}

/* Checks what it can before a single-use handle is used up. */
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
	struct entry *entry = malloc(sizeof(*entry));

	if (!entry)
		return NULL;
	*entry = (struct entry){
		.share = share,
		.access = opts->access ?: handle->key.access,
		.flags = opts->flags & ENTRY_FLAGS,
		.counted = (handle->flags & SHIM_EXPORT_NOTIFY_IDLE) &&
			   !single_use,
		.fd = -1,
		.timeout_ms = opts->timeout_ms ?: DEFAULT_TIMEOUT_MS,
		.handle = *handle,
	};
	memcpy(&entry->key, bytes, sizeof(entry->key));
	list_init(&entry->extra);
	return entry;
}

static int add_first(struct entry *entry)
{
	struct shim_import *first = index_add(entry->exporter,
					      entry->handle.key.generation);

	if (!first)
		return fail_no_memory();
	*first = (struct shim_import){
		.entry = entry,
		.exporter = entry->exporter,
		.next = first->next,
		.generation = entry->handle.key.generation,
		.kind = entry->key.kind,
		.offered_access = entry->key.access,
		.fixed = { entry->access, entry->flags, entry->counted, false,
			   entry->handle.form == FORM_BLOB ||
				   entry->handle.hints & HANDLE_WATCHED,
			   entry->handle.flags & SHIM_EXPORT_STREAM },
	};
	memcpy(first->token, entry->key.token, SECRET_SIZE);
	entry->first = first;
	entry->first_cold.imp = first;
	return 0;
}

/* Counts the entry as a whole, or prepares to count each of its uses. */
static int count_entry(struct entry *entry)
{
	int err;

	if (entry->route == SHIM_ROUTE_MODULE || !entry->exporter->holds ||
	    !entry_wants_holds(entry))
		return 0;
	entry->hold_tag = hold_tag(entry->key.token);
	if (entry->counted)
		return 0;
	err = hold_get(entry);
	entry->held = !err;
	return err;
}

static int publish(struct entry *entry, void *user_data, bool silent,
		   struct shim_import **imp)
{
	const struct handle *handle = &entry->handle;
	struct shim_import *first = entry->first;
	/* Such an import only points at memory that its driver may reuse. */
	bool own_blob = handle->form == FORM_BLOB &&
			(pid_t)handle->pid == entry->share->pid &&
			handle->pid_ns == entry->share->pid_ns;
	int err;

	if (entry->ended)
		return entry->ended == SHIM_EVENT_EXPORTER_GONE ? fail_gone() :
								  fail_stale();
	err = first->fixed.ordered ? entry_check_point(entry) : 0;
	err = err ?: exporter_check(entry->exporter, handle->key.generation);
	err = err ?: count_entry(entry);
	if (err)
		return err;

	first->ptr = entry->ptr;
	first->bytes = min_u64(entry->bytes, BYTES_IN_ENTRY);
	/*
	 * Without the robust futex, a hit could not see the exporter's death.
	 */
	first->reusable =
		!own_blob &&
		robust_futex_has_owner(&entry->exporter->table->robust_futex) &&
		!(handle->flags & SHIM_EXPORT_SINGLE_USE);
	first->cacheable = import_thread_start(entry->share) &&
			   first->reusable && entry->fd < 0 &&
			   !(handle->hints & HANDLE_NO_CACHE) &&
			   entry->bytes <= entry->share->idle_bytes_max;
	cache_add(entry);
	*imp = use(entry->share, first, user_data, silent);
	return 0;
}

/* Publishes a loaded entry, or frees one that has failed with @err. */
static int end_miss(struct entry *entry, int err, void *user_data,
		    struct shim_import **imp)
{
	struct share *share = entry->share;

	share_lock(share);
	err = err ?: publish(entry, user_data, entry->internal, imp);
	if (err)
		entry_free_later(entry);
	if (entry->exporter) {
		if (entry->internal)
			entry->exporter->queue_deadline = 0;
		exporter_put(share, entry->exporter);
	}
	share_unlock(share);
	return err;
}

/* Makes an entry, for entry_load() and then end_miss(). */
static int begin_miss(struct share *share, const struct shim_handle *bytes,
		      const struct shim_import_opts *opts, struct entry **out)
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
	share_progress(share);
	err = exporter_get(share, handle.key.exporter, &entry->exporter);
	err = err ?: exporter_check(entry->exporter, handle.key.generation);
	err = err ?: add_first(entry);
	share_unlock(share);
	if (err)
		end_miss(entry, err, NULL, NULL);
	else
		*out = entry;
	return err;
}

static __noinline int import_miss(struct share *share,
				  const struct shim_handle *bytes,
				  const struct shim_import_opts *opts,
				  struct shim_import **imp)
{
	struct entry *entry;

	return begin_miss(share, bytes, opts, &entry) ?:
		       end_miss(entry, entry_load(entry), opts->user_data, imp);
}

/* If the memory is gone, stops caching the entry and returns NULL. */
static __noinline struct shim_import *check_hit(struct shim_import *imp,
						bool may_wait)
{
	struct entry *entry = imp->entry;

	if (hmem_is_attached(entry->share->ctx, entry->ptr) &&
	    !(may_wait && entry_confirm(entry)))
		return imp;
	share_lock(entry->share);
	entry->first->reusable = false;
	entry->first->cacheable = false;
	share_unlock(entry->share);
	shim_import_release(imp);
	return NULL;
}

static inline struct shim_import *hit(struct share *share,
				      const struct shim_handle *handle,
				      const struct shim_import_opts *opts,
				      bool silent)
{
	struct shim_import *imp;

	share_lock(share);
	imp = find(share, handle, opts);
	if (likely(imp))
		imp = use(share, imp, opts->user_data, silent);
	share_unlock(share);
	if (unlikely(imp && imp->fixed.checked))
		return check_hit(imp, !silent);
	return imp;
}

static inline int finish_open(struct shim_import *imp,
			      const struct shim_import_opts *opts,
			      struct shim_import **out)
{
	int err = 0;

	if (unlikely(imp->fixed.ordered) &&
	    !(opts->flags & SHIM_IMPORT_NO_WAIT))
		err = import_wait(imp, opts->timeout_ms ?
					       deadline_in(opts->timeout_ms) :
					       NO_DEADLINE);
	if (unlikely(imp->fixed.counted) && !err)
		err = count_use(imp);
	if (unlikely(err))
		shim_import_release(imp);
	else
		*out = imp;
	return err;
}

int shim_import_open(struct shim_context *ctx, const struct shim_handle *handle,
		     const struct shim_import_opts *opts,
		     struct shim_import **imp)
{
	static const struct shim_import_opts defaults;
	struct shim_import_opts copy;
	struct shim_import *found;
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
	found = hit(ctx->share, handle, opts, false);
	if (unlikely(!found))
		err = import_miss(ctx->share, handle, opts, &found);
	return err ?: finish_open(found, opts, imp);
}

static const struct shim_import_opts no_wait = { .flags = SHIM_IMPORT_NO_WAIT };

/* Internal imports take turns, so a stopped exporter costs one descriptor. */
static bool must_queue(struct share *share, const struct shim_handle *handle)
{
	const struct exporter *exporter;
	bool queue;

	share_lock(share);
	exporter = exporter_find(share, KEY_FIELD(handle, exporter));
	queue = exporter && exporter->queue_deadline > clock_ns();
	share_unlock(share);
	return queue;
}

static int resume_internal(struct entry **pending, struct shim_import **imp)
{
	struct entry *entry = *pending;
	struct shim_import *loaded;
	int err = entry_load(entry);

	if (err == -EINPROGRESS) {
		share_lock(entry->share);
		/*
		 * The others wait past this call's deadline, so it fails first.
		 */
		entry->exporter->queue_deadline = entry->call.deadline +
						  entry->timeout_ms * NS_PER_MS;
		share_unlock(entry->share);
		return err;
	}
	*pending = NULL;
	return end_miss(entry, err, NULL, &loaded) ?:
		       finish_open(loaded, &no_wait, imp);
}

int share_import_internal(struct shim_context *ctx,
			  const struct shim_handle *handle, bool vendor_calls,
			  unsigned int timeout_ms, struct entry **pending,
			  struct shim_import **imp)
{
	const struct shim_import_opts opts = { .access = SHIM_ACCESS_READ,
					       .timeout_ms = timeout_ms };
	struct shim_import *found;
	int err = fork_check(ctx->epoch);

	if (err || *pending)
		return err ?: resume_internal(pending, imp);
	if (!vendor_calls && is_device_kind(*KEY_FIELD(handle, kind)))
		return fail(
			EPERM,
			"importing device memory needs vendor API calls, which are not permitted");
	found = hit(ctx->share, handle, &opts, true);
	if (found)
		return finish_open(found, &no_wait, imp);
	if (must_queue(ctx->share, handle))
		return -EINPROGRESS;
	err = begin_miss(ctx->share, handle, &opts, pending);
	if (err)
		return err;
	(*pending)->internal = true;
	return resume_internal(pending, imp);
}

void share_import_cancel(struct entry *pending)
{
	end_miss(pending, -ECANCELED, NULL, NULL);
}

void *shim_import_ptr(const struct shim_import *imp)
{
	return imp ? imp->ptr : NULL;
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
