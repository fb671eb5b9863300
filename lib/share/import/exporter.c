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
	return container_of(link, struct entry, exporter_link);
}

int exporter_get(struct share *share, const uint8_t id[EXPORTER_ID_SIZE],
		 struct exporter **out)
{
	struct exporter *exporter = exporter_find(share, id);

	if (exporter)
		goto found;
	exporter_drop_dead(share);
	exporter = calloc(1, sizeof(*exporter));
	if (!exporter)
		return fail_no_memory();
	exporter->share = share;
	list_init(&exporter->idle_link);
	list_init(&exporter->entries);
	exporter->liveness_pipe = -1;
	exporter->pidfd = -1;
	exporter->watched = WATCHED_EXPORTER;
	exporter->holds_sock = -1;
	memcpy(exporter->id, id, EXPORTER_ID_SIZE);
	hash_insert(&share->exporters, &exporter->node, exporter_hash(id));
found:
	exporter_hold(share, exporter);
	*out = exporter;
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

void exporter_evict_idle(struct exporter *exporter)
{
	list_for_each_safe(link, &exporter->entries)
		if (is_idle(entry_at(link)->first))
			cache_evict(entry_at(link));
}

static void exporter_free(struct share *share, struct exporter *exporter)
{
	exporter_hold(share, exporter);
	exporter_evict_idle(exporter);
	unwatch(share, &exporter->liveness_pipe);
	unwatch(share, &exporter->pidfd);
	holds_detach(exporter);
	if (exporter->holds)
		munmap(exporter->holds, sizeof(*exporter->holds));
	if (exporter->table)
		munmap((void *)exporter->table, exporter->table_size);
	hash_remove(&share->exporters, &exporter->node);
	free(exporter->groups);
	free(exporter->pidfd_cause);
	free(exporter);
}

void exporter_shrink(struct share *share, size_t count)
{
	while (share->idle_exporter_count > count)
		exporter_free(share,
			      list_first_entry(&share->idle_exporters,
					       struct exporter, idle_link));
}

void exporter_drop_dead(struct share *share)
{
	list_for_each_safe(link, &share->idle_exporters) {
		struct exporter *exporter = container_of(link, struct exporter,
							 idle_link);

		if (exporter->liveness_pipe < 0 &&
		    robust_futex_owner_died(&exporter->table->robust_futex))
			exporter_free(share, exporter);
	}
}

/* Even with no cache, the last exporter's table stays if it takes no descriptor. */
static size_t exporters_to_keep(const struct share *share,
				const struct exporter *last)
{
	return share->import_thread.running ?
		       share->idle_exporters_max :
		       last->liveness_pipe < 0 && last->pidfd < 0;
}

void exporter_set_idle(struct share *share, struct exporter *exporter)
{
	if (unlikely(exporter->gone || !exporter->table)) {
		exporter_free(share, exporter);
	} else if (exporter->liveness_pipe >= 0 ||
		   list_empty(&exporter->entries)) {
		list_add_tail(&exporter->idle_link, &share->idle_exporters);
		if (unlikely(++share->idle_exporter_count >
				     share->idle_exporters_max ||
			     !share->import_thread.running))
			exporter_shrink(share,
					exporters_to_keep(share, exporter));
	}
}

int exporter_set_table(struct exporter *exporter, int fd)
{
	const struct table_page *table;
	size_t size = sizeof(*table);
	void *mapping = NULL;
	struct stat status;
	int err = 0;

	if (!fstat(fd, &status) && (uint64_t)status.st_size < size)
		size = offsetof(struct table_page, points);
	if (!exporter->table)
		err = memfd_map(fd, size, PROT_READ, &mapping);
	fd_close(fd);
	if (!mapping)
		return err == -EPROTO ? fail_gone() : err;

	table = mapping;
	if (memcmp(table->exporter, exporter->id, EXPORTER_ID_SIZE)) {
		munmap(mapping, size);
		return fail_gone();
	}
	exporter->table = table;
	exporter->table_size = size;
	return 0;
}

static int watch(struct share *share, struct exporter *exporter, int fd,
		 uint32_t events)
{
	struct epoll_event event = { .events = events,
				     .data.ptr = &exporter->watched };

	if (!epoll_ctl(share->progress_fd, EPOLL_CTL_ADD, fd, &event))
		return 0;
	fd_close(fd);
	return fail_errno("cannot watch the exporter");
}

int exporter_set_pipe(struct share *share, struct exporter *exporter, int fd)
{
	struct stat status;
	int err;

	if (fstat(fd, &status)) {
		fd_close(fd);
		return fail_errno("cannot examine the exporter's pipe");
	}
	if (exporter->gone || !S_ISFIFO(status.st_mode) ||
	    status.st_ino != exporter->table->liveness_inode) {
		fd_close(fd);
		return fail_gone();
	}
	if (exporter->liveness_pipe >= 0) {
		fd_close(fd);
		return 0;
	}
	exporter->ended_seen = exporter->table->ended_count;
	err = watch(share, exporter, fd, EPOLLIN | EPOLLET);
	if (!err)
		exporter->liveness_pipe = fd;
	return err;
}

/* The pidfd reports a death even if a raw clone() keeps the pipe open. */
int exporter_set_pidfd(struct share *share, struct exporter *exporter, int fd)
{
	int err = watch(share, exporter, fd, EPOLLIN);

	if (!err)
		exporter->pidfd = fd;
	return err;
}

int exporter_check(const struct exporter *exporter, uint64_t generation)
{
	if (exporter->gone ||
	    (exporter->table &&
	     robust_futex_owner_died(&exporter->table->robust_futex)))
		return fail_gone();
	if (exporter->table &&
	    table_read(exporter->table, generation) != generation)
		return fail_stale();
	return 0;
}

/* @mark is the export's value in the exporter's table or log. */
static void end_if_stale(struct entry *entry, uint64_t mark)
{
	uint64_t generation = entry->handle.key.generation;

	if (*entry->slot != generation)
		entry_end(entry, mark == (generation | GENERATION_REVOKED) ?
					 SHIM_EVENT_REVOKED :
					 SHIM_EVENT_RELEASED);
}

static void end_logged(struct exporter *exporter, uint64_t mark)
{
	uint64_t generation = mark & ~GENERATION_REVOKED;
	struct shim_import *next = index_place(exporter, generation);

	while (next) {
		struct entry *entry = next->entry;

		next = next->next;
		if (entry && entry->slot &&
		    entry->handle.key.generation == generation)
			end_if_stale(entry, mark);
	}
}

static void read_log(struct exporter *exporter)
{
	const struct table_page *table = exporter->table;
	uint64_t first = exporter->ended_seen, count = table->ended_count;

	exporter->ended_seen = count;
	for (uint64_t n = min_u64(count - first, ENDED_LOG_SIZE); n; n--)
		end_logged(exporter,
			   table->ended[(count - n) % ENDED_LOG_SIZE]);

	/* The log has wrapped, perhaps while it was being read. */
	if (table->ended_count - first >= ENDED_LOG_SIZE)
		list_for_each_safe(link, &exporter->entries)
			end_if_stale(entry_at(link), *entry_at(link)->slot);
}

void exporter_wake_up(struct share *share, struct exporter *exporter,
		      bool hung_up)
{
	exporter_hold(share, exporter);
	read_log(exporter);
	if (hung_up) {
		exporter->gone = true;
		unwatch(share, &exporter->liveness_pipe);
		unwatch(share, &exporter->pidfd);
		holds_detach(exporter);
		list_for_each_safe(link, &exporter->entries)
			entry_end(entry_at(link), SHIM_EVENT_EXPORTER_GONE);
	}
	exporter_put(share, exporter);
}
