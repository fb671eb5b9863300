// SPDX-License-Identifier: MIT
#include "base/multimap.h"

struct list *multimap_lookup(struct multimap *map, const void *key)
{
	struct buckets *buckets = &map->buckets;

	if (buckets_outgrown(buckets, map->count)) {
		for (size_t i = 0; i < buckets->count; i++)
			list_splice_init(&buckets->lists[i], &map->unhashed);
		buckets_fit(buckets, map->count);
	}
	if (!buckets->count)
		return &map->unhashed;
	list_for_each_safe(pos, &map->unhashed)
		list_move_tail(pos, bucket_of(buckets, 0,
					      (uintptr_t)map->key_of(pos)));
	return bucket_of(buckets, 0, (uintptr_t)key);
}
