/* SPDX-License-Identifier: MIT */
/*
 * A chained hash table, embedded in its elements. The caller hashes and
 * compares keys. Insertion cannot fail: with no memory to grow, chains get
 * longer.
 */
#ifndef SHIM_BASE_HASH_H
#define SHIM_BASE_HASH_H

#include "base/util.h"

struct hash_node {
	struct hash_node *next;
	uint64_t hash;
};

struct hash_table {
	struct hash_node **buckets;
	size_t mask;
	size_t count;
};

int hash_init(struct hash_table *table);
/* Frees the buckets, not the elements. Accepts a zeroed table. */
void hash_destroy(struct hash_table *table);
void hash_grow(struct hash_table *table);

/* Spreads two words over all bits of the result. */
static inline uint64_t hash_mix(uint64_t a, uint64_t b)
{
	uint64_t mixed = a + b * 0x9e3779b97f4a7c15;

	mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
	return mixed ^ mixed >> 32;
}

static inline void hash_insert(struct hash_table *table, struct hash_node *node,
			       uint64_t hash)
{
	struct hash_node **bucket = &table->buckets[hash & table->mask];

	node->hash = hash;
	node->next = *bucket;
	*bucket = node;
	if (unlikely(++table->count > table->mask))
		hash_grow(table);
}

/* The pointer to @node, which is in the table. */
static inline struct hash_node **hash_link(struct hash_table *table,
					   const struct hash_node *node)
{
	struct hash_node **link = &table->buckets[node->hash & table->mask];

	while (*link != node)
		link = &(*link)->next;
	return link;
}

static inline void hash_remove(struct hash_table *table, struct hash_node *node)
{
	*hash_link(table, node) = node->next;
	table->count--;
}

/* Puts @node, which has the same key, in the place of @old. */
static inline void hash_replace(struct hash_table *table, struct hash_node *old,
				struct hash_node *node)
{
	*hash_link(table, old) = node;
	*node = *old;
}

/* Walks a superset of the elements that were inserted with @hash. */
#define hash_for_each_possible(pos, table, hash)                               \
	for (struct hash_node *pos = (table)->buckets[(hash) & (table)->mask]; \
	     pos; pos = pos->next)

#endif
