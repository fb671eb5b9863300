/* SPDX-License-Identifier: MIT */
/* Hash buckets, by peer and tag, that keep their entries oldest first. */
#ifndef SHIM_ENDPOINT_BUCKETS_H
#define SHIM_ENDPOINT_BUCKETS_H

#include <shim/endpoint.h>

#include "base/hash.h"
#include "base/list.h"

/* Zeroed is empty. */
struct buckets {
	struct list *lists;
	size_t count;
};

/*
 * Returns true if it has replaced the buckets by empty ones that suit
 * @entries. With no memory for them, the old ones stay, if there are any.
 */
bool buckets_fit(struct buckets *buckets, size_t entries);
void buckets_destroy(struct buckets *buckets);

static inline struct list *bucket_of(const struct buckets *buckets,
				     shim_peer_t peer, uint64_t tag)
{
	return &buckets->lists[hash_mix(tag, peer) & (buckets->count - 1)];
}

#endif
