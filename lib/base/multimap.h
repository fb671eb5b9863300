/* SPDX-License-Identifier: MIT */
/*
 * Elements by a pointer that many of them may share. An element is hashed only
 * by the next lookup, so a map that is never searched costs no more than a list.
 */
#ifndef SHIM_BASE_MULTIMAP_H
#define SHIM_BASE_MULTIMAP_H

#include "base/buckets.h"

typedef const void *multimap_key_fn(struct list *link);

struct multimap {
	struct list unhashed;
	size_t count;
	struct buckets buckets;
	multimap_key_fn *key_of;
};

static inline void multimap_init(struct multimap *map, multimap_key_fn *key_of)
{
	*map = (struct multimap){ .key_of = key_of };
	list_init(&map->unhashed);
}

static inline void multimap_add(struct multimap *map, struct list *link)
{
	list_add_tail(link, &map->unhashed);
	map->count++;
}

static inline void multimap_remove(struct multimap *map, struct list *link)
{
	list_del_init(link);
	map->count--;
}

/* A list that has all elements with @key, oldest first, and maybe others. */
struct list *multimap_lookup(struct multimap *map, const void *key);

static inline void multimap_destroy(struct multimap *map)
{
	buckets_destroy(&map->buckets);
}

#endif
