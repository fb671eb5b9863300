// SPDX-License-Identifier: MIT
/* What an importer keeps for each exporter, and how it hears from it. */
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/memfd.h"
#include "share/import/import.h"

static struct entry *entry_at(struct list *link)
{
	return container_of(link, struct entry, peer_link);
}

int peer_get(struct share *share, const uint8_t id[EXPORTER_ID_SIZE],
	     struct peer **out)
{
	struct peer *peer = peer_find(share, id);

	if (peer)
		goto found;
	peer_drop_dead(share);
	peer = calloc(1, sizeof(*peer));
	if (!peer)
		return fail_no_memory();
	peer->share = share;
	list_init(&peer->idle_link);
	list_init(&peer->entries);
	peer->lifeline = -1;
	peer->pidfd = -1;
	memcpy(peer->id, id, EXPORTER_ID_SIZE);
	hash_insert(&share->peers, &peer->node, peer_hash(id));
found:
	peer_hold(share, peer);
	*out = peer;
	return 0;
}

/* Other processes share these files, so closing alone would not unwatch them. */
static void unwatch(struct share *share, int *fd)
{
	if (*fd < 0)
		return;
	epoll_ctl(share->progress_fd, EPOLL_CTL_DEL, *fd, NULL);
	fd_close(*fd);
	*fd = -1;
}

void peer_evict_idle(struct peer *peer)
{
	list_for_each_safe(link, &peer->entries)
		if (is_idle(entry_at(link)->first))
			cache_evict(entry_at(link));
}

static void peer_free(struct share *share, struct peer *peer)
{
	peer_hold(share, peer);
	peer_evict_idle(peer);
	unwatch(share, &peer->lifeline);
	unwatch(share, &peer->pidfd);
	if (peer->table)
		munmap((void *)peer->table, sizeof(*peer->table));
	hash_remove(&share->peers, &peer->node);
	free(peer->groups);
	free(peer->pidfd_cause);
	free(peer);
}

void peer_shrink(struct share *share, size_t count)
{
	while (share->idle_peer_count > count)
		peer_free(share, list_first_entry(&share->idle_peers,
						  struct peer, idle_link));
}

void peer_drop_dead(struct share *share)
{
	list_for_each_safe(link, &share->idle_peers) {
		struct peer *peer = container_of(link, struct peer, idle_link);

		if (peer->lifeline < 0 &&
		    sentinel_has_fallen(&peer->table->sentinel))
			peer_free(share, peer);
	}
}

/* Even with no cache, the last exporter's table stays if it takes no descriptor. */
static size_t peers_to_keep(const struct share *share, const struct peer *last)
{
	return share->reaper.running ? share->idle_peers_max :
				       last->lifeline < 0 && last->pidfd < 0;
}

void peer_settle(struct share *share, struct peer *peer)
{
	if (unlikely(peer->gone || !peer->table)) {
		peer_free(share, peer);
	} else if (peer->lifeline >= 0 || list_empty(&peer->entries)) {
		list_add_tail(&peer->idle_link, &share->idle_peers);
		if (unlikely(++share->idle_peer_count > share->idle_peers_max ||
			     !share->reaper.running))
			peer_shrink(share, peers_to_keep(share, peer));
	}
}

int peer_set_table(struct peer *peer, int fd)
{
	const struct table_page *table;
	void *mapping = NULL;
	int err = 0;

	if (!peer->table)
		err = memfd_map(fd, sizeof(*table), PROT_READ, &mapping);
	fd_close(fd);
	if (!mapping)
		return err == -EPROTO ? fail_gone() : err;

	table = mapping;
	if (memcmp(table->exporter, peer->id, EXPORTER_ID_SIZE)) {
		munmap(mapping, sizeof(*table));
		return fail_gone();
	}
	peer->table = table;
	return 0;
}

static int watch(struct share *share, struct peer *peer, int fd,
		 uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = peer };

	if (!epoll_ctl(share->progress_fd, EPOLL_CTL_ADD, fd, &event))
		return 0;
	fd_close(fd);
	return fail_errno("cannot watch the exporter");
}

int peer_set_lifeline(struct share *share, struct peer *peer, int fd)
{
	struct stat status;
	int err;

	if (fstat(fd, &status)) {
		fd_close(fd);
		return fail_errno("cannot examine the exporter's pipe");
	}
	if (peer->gone || !S_ISFIFO(status.st_mode) ||
	    status.st_ino != peer->table->lifeline_inode) {
		fd_close(fd);
		return fail_gone();
	}
	if (peer->lifeline >= 0) {
		fd_close(fd);
		return 0;
	}
	peer->ended_seen = peer->table->ended_count;
	err = watch(share, peer, fd, EPOLLIN | EPOLLET);
	if (!err)
		peer->lifeline = fd;
	return err;
}

/* It shows a death that a child made by a raw clone() hides from the lifeline. */
int peer_set_pidfd(struct share *share, struct peer *peer, int fd)
{
	int err = watch(share, peer, fd, EPOLLIN);

	if (!err)
		peer->pidfd = fd;
	return err;
}

int peer_check(const struct peer *peer, uint64_t generation)
{
	if (peer->gone ||
	    (peer->table && sentinel_has_fallen(&peer->table->sentinel)))
		return fail_gone();
	if (peer->table && table_read(peer->table, generation) != generation)
		return fail_stale();
	return 0;
}

/* @mark is the peer's word on an export, from its table or its log. */
static void end_if_stale(struct entry *entry, uint64_t mark)
{
	uint64_t generation = entry->handle.key.generation;

	if (*entry->slot != generation)
		entry_end(entry, mark == (generation | GENERATION_REVOKED) ?
					 SHIM_EVENT_REVOKED :
					 SHIM_EVENT_RELEASED);
}

static void end_logged(struct peer *peer, uint64_t mark)
{
	uint64_t generation = mark & ~GENERATION_REVOKED;
	struct shim_import *next = index_place(peer, generation);

	while (next) {
		struct entry *entry = next->entry;

		next = next->next;
		if (entry && entry->slot &&
		    entry->handle.key.generation == generation)
			end_if_stale(entry, mark);
	}
}

static void read_log(struct peer *peer)
{
	const struct table_page *table = peer->table;
	uint64_t first = peer->ended_seen, count = table->ended_count;

	peer->ended_seen = count;
	for (uint64_t n = min_u64(count - first, ENDED_LOG_SIZE); n; n--)
		end_logged(peer, table->ended[(count - n) % ENDED_LOG_SIZE]);

	/* The log has wrapped, perhaps while it was being read. */
	if (table->ended_count - first >= ENDED_LOG_SIZE)
		list_for_each_safe(link, &peer->entries)
			end_if_stale(entry_at(link), *entry_at(link)->slot);
}

void peer_notice(struct share *share, struct peer *peer, bool hung_up)
{
	peer_hold(share, peer);
	read_log(peer);
	if (hung_up) {
		peer->gone = true;
		unwatch(share, &peer->lifeline);
		unwatch(share, &peer->pidfd);
		list_for_each_safe(link, &peer->entries)
			entry_end(entry_at(link), SHIM_EVENT_EXPORTER_GONE);
	}
	peer_put(share, peer);
}
