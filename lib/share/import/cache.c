// SPDX-License-Identifier: MIT
/*
 * The import cache's bookkeeping. A hit moves nothing on the LRU list, since
 * its neighbours there are seldom in the CPU's cache. Instead, eviction skips
 * entries that are in use, and gives a second chance to those used lately.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "base/module.h"
#include "share/import/import.h"

static void destroy(struct shim_context *ctx, struct deferred_free *deferred)
{
	struct entry *entry = container_of(deferred, struct entry, deferred);

	if (entry->ptr)
		hmem_detach(ctx, entry->ptr);
	socket_call_end(&entry->call);
	entry_close_file(entry, entry->fd);
	free(entry->metadata);
	free(entry);
}

void entry_free_later(struct entry *entry)
{
	/* The lock ensures that no event with its cookie is being handled. */
	module_release(entry->share->ctx, entry->module_id);
	if (entry->held)
		hold_put(entry);
	/* Another thread may fork before it is unmapped. */
	if (entry->inherited.iov_len)
		madvise(entry->inherited.iov_base, entry->inherited.iov_len,
			MADV_DONTFORK);
	if (entry->first)
		index_remove(entry);
	entry->deferred.destroy = destroy;
	share_defer_free(entry->share, &entry->deferred);
}

/* Keeps idle device imports from filling the descriptor table. */
static void add_device_file(struct share *share, struct entry *entry)
{
	struct list *link = share->device_files.next;

	while (share->device_file_count >= share->device_files_max &&
	       link != &share->device_files) {
		struct entry *old = container_of(link, struct entry, file_link);

		link = link->next;
		if (is_idle(old->first)) {
			/* That may evict others too, so start again. */
			cache_evict(old);
			link = share->device_files.next;
		}
	}
	list_add_tail(&entry->file_link, &share->device_files);
	share->device_file_count++;
}

void cache_add(struct entry *entry)
{
	const struct handle_key *key = &entry->handle.key;
	struct share *share = entry->share;

	list_init(&entry->file_link);
	if (is_device_kind(key->kind) && entry->handle.form == FORM_FILE)
		add_device_file(share, entry);
	entry->slot = &entry->exporter->table->slots[slot_of(key->generation)];
	memcpy(entry->exporter->format, &entry->key,
	       sizeof(entry->exporter->format));
	list_add_tail(&entry->exporter_link, &entry->exporter->entries);
	share->idle_entries++;
	share->idle_bytes += entry->bytes;
}

void cache_evict(struct entry *entry)
{
	struct share *share = entry->share;
	struct exporter *exporter = entry->exporter;

	if (entry->first->on_lru)
		list_del(&entry->lru_link);
	share->idle_entries--;
	share->idle_bytes -= entry->bytes;
	list_del(&entry->exporter_link);
	share->device_file_count -= !list_empty(&entry->file_link);
	list_del(&entry->file_link);
	entry_free_later(entry);

	if (!exporter->busy && list_empty(&exporter->idle_link))
		exporter_set_idle(share, exporter);
}

void cache_shrink(struct share *share, size_t entries, uint64_t bytes)
{
	while (share->idle_entries > entries || share->idle_bytes > bytes) {
		struct entry *entry = list_first_entry(&share->lru,
						       struct entry, lru_link);

		if (!is_idle(entry->first)) {
			list_del(&entry->lru_link);
			entry->first->on_lru = false;
		} else if (entry->first->referenced) {
			entry->first->referenced = false;
			list_move_tail(&entry->lru_link, &share->lru);
		} else {
			cache_evict(entry);
		}
	}
}

void cache_empty(struct share *share)
{
	cache_shrink(share, 0, 0);
	exporter_shrink(share, 0);
	list_for_each_safe(link, &share->spare_imports)
		free(container_of(link, struct extra_import, link));
	list_init(&share->spare_imports);
	share->spare_count = 0;
}

/*
 * A hit and a release make no system call, so a mapping cannot get
 * MADV_DONTFORK when it becomes idle. Nor can the parent set that just for one
 * fork, since it cannot be undone on a device's mapping.
 */
void cache_unmap_in_child(struct fork_guard *guard)
{
	struct share *share = container_of(guard, struct share, fork_guard);

	list_for_each(link, &share->lru) {
		const struct entry *entry = container_of(link, struct entry,
							 lru_link);

		if (is_idle(entry->first) && entry->inherited.iov_len)
			munmap(entry->inherited.iov_base,
			       entry->inherited.iov_len);
	}
}

static void notify_import(struct shim_import *imp, enum shim_event_type why)
{
	if (imp->in_use && !imp->silent)
		event_queue(imp->exporter->share, &import_cold(imp)->event,
			    why);
}

void entry_end(struct entry *entry, enum shim_event_type why)
{
	if (entry->ended)
		return;
	entry->ended = why;
	entry->first->reusable = false;
	entry->first->cacheable = false;
	index_unchain(entry);
	/* An entry that is still loading sees @ended when it is published. */
	if (!entry->slot)
		return;

	notify_import(entry->first, why);
	list_for_each(link, &entry->extra)
		notify_import(
			&container_of(link, struct extra_import, link)->imp,
			why);
	if (is_idle(entry->first))
		cache_evict(entry);
}
