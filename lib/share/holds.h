/* SPDX-License-Identifier: MIT */
/*
 * How imports by the pidfd and socket routes are counted. Each pair of an
 * importer and an exporter has:
 *
 * - A hold table, a memfd in which the importer counts what it holds. No other
 *   importer has it, and the exporter trusts nothing in it.
 * - A connection. It is the doorbell for the table, and hangs up when the
 *   importer exits, is killed or calls exec.
 *
 * On the socket route, the exporter sends the table and keeps the request's
 * connection. On the pidfd route, the importer makes both and queues them on
 * the exporter's registration socket, which needs no answer. The exporter
 * empties that socket before it believes any count.
 */
#ifndef SHIM_SHARE_HOLDS_H
#define SHIM_SHARE_HOLDS_H

#include <sys/mman.h>

#include "base/fork.h"
#include "base/memfd.h"
#include "share/table.h"

/* Most contexts that import from one exporter at once. */
#define IMPORTERS_MAX 4096
#define HOLD_LOG_SIZE 1024

/* A count is the releases so far, in the bits above the imports now held. */
#define HELD_BITS 20
#define HELD_MAX ((UINT64_C(1) << HELD_BITS) - 1)
#define ONE_DONE (UINT64_C(1) << HELD_BITS)

struct hold {
	/* Says whose @count it is; see hold_tag(). */
	_Atomic uint64_t tag;
	_Atomic uint64_t count;
	/* These stay among the held in @count, so that each change is one store. */
	_Atomic uint64_t abandoned;
};

/**
 * struct hold_table - what one importer holds of one exporter
 * @rung: the importer has rung the doorbell, and need not until this is cleared
 * @log_count: times so far that it let go of a SHIM_EXPORT_NOTIFY_IDLE export
 * @log: the slots of the last of those
 * @holds: one for each slot of the exporter's table
 */
struct hold_table {
	_Atomic uint32_t rung;
	_Atomic uint32_t log_count;
	_Atomic uint32_t log[HOLD_LOG_SIZE];
	struct hold holds[SLOTS_MAX];
};

/* Needs the token, so nobody can count against an export without its handle. */
static inline uint64_t hold_tag(const uint8_t token[SECRET_SIZE])
{
	uint8_t digest[SECRET_SIZE];
	uint64_t tag;

	secret_mac(token, "hold", strlen("hold"), digest);
	memcpy(&tag, digest, sizeof(tag));
	return tag | 1;
}

/* Returns the descriptor of a new table, which is mapped at @table. */
static inline int hold_table_new(struct hold_table **table)
{
	int fd = memfd_new("hmem-shim-holds", sizeof(**table));
	int err = fd < 0 ? fd :
			   memfd_map(fd, sizeof(**table),
				     PROT_READ | PROT_WRITE, (void **)table);

	if (err)
		fd_close(fd);
	return err ?: fd;
}

static inline int fail_too_many_importers(void)
{
	return fail(EUSERS, "an exporter serves at most %d contexts at once",
		    IMPORTERS_MAX);
}

#endif
