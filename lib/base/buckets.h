/* SPDX-License-Identifier: MIT */
/* Hash buckets, by two words, that keep their entries oldest first. */
#ifndef SHIM_BASE_BUCKETS_H
#define SHIM_BASE_BUCKETS_H

#include "base/hash.h"
#include "base/list.h"

/* A zeroed struct is an empty table. */
struct buckets {
	struct list *lists;
	size_t count;
};

bool buckets_outgrown(const struct buckets *buckets, size_t entries);
/*
 * Returns true if it has replaced the buckets by empty ones that suit
 * @entries. With no memory for them, the old ones stay, if there are any.
 */
bool buckets_fit(struct buckets *buckets, size_t entries);
void buckets_destroy(struct buckets *buckets);

static inline struct list *bucket_of(const struct buckets *buckets,
				     uint64_t high, uint64_t low)
{
	return &buckets->lists[hash_mix(low, high) & (buckets->count - 1)];
}

#endif
