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

static void destroy(struct shim_context *ctx, struct doomed *doomed)
{
	struct entry *entry = container_of(doomed, struct entry, doomed);

	if (entry->ptr)
		hmem_detach(ctx, entry->ptr);
	socket_call_end(&entry->call);
	entry_close_file(entry, entry->fd);
	free(entry->metadata);
	free(entry);
}

void entry_doom(struct entry *entry)
{
	/* Under the lock, so that no event with its cookie is being handled. */
	module_release(entry->share->ctx, entry->module_id);
	/* Another thread may fork before it is unmapped. */
	if (entry->inherited.iov_len)
		madvise(entry->inherited.iov_base, entry->inherited.iov_len,
			MADV_DONTFORK);
	if (entry->first)
		index_remove(entry);
	entry->doomed.destroy = destroy;
	share_doom(entry->share, &entry->doomed);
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
	entry->slot = &entry->peer->table->slots[slot_of(key->generation)];
	memcpy(entry->peer->format, &entry->key, sizeof(entry->peer->format));
	list_add_tail(&entry->peer_link, &entry->peer->entries);
	share->idle_entries++;
	share->idle_bytes += entry->bytes;
}

void cache_evict(struct entry *entry)
{
	struct share *share = entry->share;
	struct peer *peer = entry->peer;

	if (entry->first->on_lru)
		list_del(&entry->lru_link);
	share->idle_entries--;
	share->idle_bytes -= entry->bytes;
	list_del(&entry->peer_link);
	share->device_file_count -= !list_empty(&entry->file_link);
	list_del(&entry->file_link);
	entry_doom(entry);

	if (!peer->busy && list_empty(&peer->idle_link))
		peer_settle(share, peer);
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
	peer_shrink(share, 0);
	list_for_each_safe(link, &share->spare_imports)
		free(container_of(link, struct further_import, link));
	list_init(&share->spare_imports);
	share->spare_count = 0;
}

/*
 * A hit and a release make no system call, so mappings cannot be marked as they
 * become idle. Nor can the parent do it for one fork: that is for good on a
 * device's mapping.
 */
void cache_disinherit(struct fork_guard *guard)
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

static void tell_holder(struct shim_import *imp, enum shim_event_type why)
{
	if (imp->in_use && !imp->silent)
		event_queue(imp->peer->share, &import_rest(imp)->event, why);
}

void entry_end(struct entry *entry, enum shim_event_type why)
{
	if (entry->ended)
		return;
	entry->ended = why;
	entry->first->reusable = false;
	entry->first->cacheable = false;
	index_unchain(entry);
	/* One that is still loading finds out when it is done. */
	if (!entry->slot)
		return;

	tell_holder(entry->first, why);
	list_for_each(link, &entry->further)
		tell_holder(
			&container_of(link, struct further_import, link)->imp,
			why);
	if (is_idle(entry->first))
		cache_evict(entry);
}
