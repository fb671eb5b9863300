/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What a random run's workers believe that the kernel holds, in memory that
 * they all share. A worker records its intent before a call and the outcome
 * after it, so that what a race or a kill leaves open is known too.
 */
#ifndef SELFTESTS_KERNEL_MODEL_H
#define SELFTESTS_KERNEL_MODEL_H

#include <stdatomic.h>

#include "raw.h"

#define WORKERS 4
#define SLOTS 12
#define MAX_GRANTS 65536
#define BUFFER_PAGES 2
#define BUFFER_SIZE (BUFFER_PAGES * PAGE)

struct model_grant {
	struct hmem_shim_export export;
	/* The grant that brought the buffer, which stands for it. */
	struct model_grant *buffer;
	/* Its worker's @doomed, in this life of that worker. */
	const atomic_bool *doomed;
	atomic_bool published, ending, ended, revoking, revoked;
	/* Successful imports of any type, counted ones, and releases of those. */
	atomic_uint uses, imported, released;
	/* Imports or releases that were under way when their worker was killed. */
	unsigned int unknown;
};

/* A grant, an import, an adoption or a mapping. Free if @grant is NULL. */
struct model_slot {
	struct model_grant *grant;
	enum hmem_shim_entry_type type;
	_Atomic __u64 id;
	bool notify, heard;
	char *map;
};

struct model_worker {
	struct model_slot handles[SLOTS], maps[SLOTS];
	struct model_grant *_Atomic busy_with;
	/* Set before the worker is killed. */
	atomic_bool *doomed;
};

struct model {
	struct model_worker workers[WORKERS];
	atomic_bool doomed[MAX_GRANTS];
	atomic_uint nr_grants;
	atomic_ulong imports, reads, refusals;
	struct model_grant grants[MAX_GRANTS];
};

static inline bool model_is_cut(const struct model_grant *grant)
{
	return grant->revoked && (grant->export.flags & ENFORCED);
}

/* What a worker can be told to do. It posts when it has. */
enum {
	ORDER_RUN = 'r',
	ORDER_PROBE = 'p',
	ORDER_CHECK = 'c'
};

void run_worker(struct model *model, int index, unsigned int seed,
		struct peer *parent) __attribute__((noreturn));

#endif
