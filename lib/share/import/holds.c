// SPDX-License-Identifier: MIT
/* The importer's side of share/holds.h. */
#include <sched.h>

#include "share/import/import.h"

#define RING_TRIES 64

int holds_attach(struct exporter *exporter, int fd, int sock)
{
	int err = 0;

	if (!exporter->holds) {
		err = memfd_map(fd, sizeof(*exporter->holds),
				PROT_READ | PROT_WRITE,
				(void **)&exporter->holds);
		if (!err)
			exporter->holds_sock = sock;
	}
	if (exporter->holds_sock != sock)
		unix_close(sock);
	fd_close(fd);
	return err;
}

int holds_register(struct exporter *exporter, int registration)
{
	struct hold_table *table;
	int ends[2], fd, err;

	if (exporter->table->importer_count >= IMPORTERS_MAX)
		return fail_too_many_importers();
	fd = hold_table_new(&table);
	if (fd < 0)
		return fd;
	err = unix_pair(ends);
	if (!err) {
		err = unix_send(registration, "", 1, (int[]){ ends[1], fd }, 2);
		fd_close(ends[1]);
		if (err)
			fd_close(ends[0]);
	}
	fd_close(fd);
	if (!err) {
		exporter->holds = table;
		exporter->holds_sock = ends[0];
		return 0;
	}
	munmap(table, sizeof(*table));
	if (err == -EAGAIN)
		return fail(
			EAGAIN,
			"too many new importers wait to be counted, as when the exporter is stopped, has no thread, or lacks descriptors or CPU time; try again once it has caught up");
	return err == -ECONNRESET ? fail_gone() : err;
}

void holds_detach(struct exporter *exporter)
{
	unix_close(exporter->holds_sock);
	exporter->holds_sock = -1;
}

static struct hold *hold_of(const struct entry *entry)
{
	return &entry->exporter->holds
			->holds[slot_of(entry->handle.key.generation)];
}

/* Makes no system call while the exporter has yet to answer the last ring. */
static void report_idle(const struct entry *entry)
{
	const struct exporter *exporter = entry->exporter;
	struct hold_table *table = exporter->holds;
	const uint32_t count = table->log_count;

	table->log[count % HOLD_LOG_SIZE] =
		slot_of(entry->handle.key.generation);
	table->log_count = count + 1;
	if (exporter->gone || atomic_exchange(&table->rung, 1))
		return;
	for (int i = 0; i < RING_TRIES; i++) {
		const int err = unix_send(exporter->holds_sock, "", 1, NULL, 0);

		if (err != -ENOMEM && err != -ENOBUFS)
			return;
		sched_yield();
	}
	table->rung = 0;
}

/* A context counts once unless each import does, so only its last is done. */
static void drop(const struct entry *entry, uint64_t done)
{
	struct hold *hold = hold_of(entry);
	const uint64_t count = hold->count - 1;
	const bool last = (count & HELD_MAX) == hold->abandoned;

	/* A later export has taken the slot. */
	if (hold->tag != entry->hold_tag)
		return;
	hold->count = count + (entry->counted || last ? done : 0);
	if (entry->counted && last)
		report_idle(entry);
}

int hold_get(struct entry *entry)
{
	const uint64_t generation = entry->handle.key.generation;
	struct hold *hold = hold_of(entry);
	int err = exporter_check(entry->exporter, generation);
	uint64_t count;

	if (err)
		return err;
	if (hold->tag != entry->hold_tag) {
		hold->count = 0;
		hold->abandoned = 0;
		hold->tag = entry->hold_tag;
	}
	count = hold->count;
	if ((count & HELD_MAX) == HELD_MAX ||
	    count >> HELD_BITS >= (UINT64_MAX >> HELD_BITS) - HELD_MAX)
		return fail(
			EOVERFLOW,
			"a context can have 1048575 held or abandoned imports of an export, and about 2^44 in all");
	hold->count = count + 1;

	/* Either this sees the export's end, or a count after that sees this. */
	err = exporter_check(entry->exporter, generation);
	if (err)
		drop(entry, 0);
	return err;
}

void hold_put(struct entry *entry)
{
	drop(entry, ONE_DONE);
}

void hold_abandon(struct entry *entry)
{
	struct hold *hold = hold_of(entry);

	if (hold->tag == entry->hold_tag &&
	    ++hold->abandoned == (hold->count & HELD_MAX))
		report_idle(entry);
}
