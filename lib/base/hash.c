// SPDX-License-Identifier: MIT
#include "base/hash.h"

#include <stdlib.h>

#include "base/error.h"

#define FIRST_BUCKETS 64

int hash_init(struct hash_table *table)
{
	table->buckets = calloc(FIRST_BUCKETS, sizeof(struct hash_node *));
	table->mask = FIRST_BUCKETS - 1;
	table->count = 0;
	return table->buckets ? 0 : fail_no_memory();
}

void hash_destroy(struct hash_table *table)
{
	free(table->buckets);
	table->buckets = NULL;
}

void hash_grow(struct hash_table *table)
{
	size_t mask = table->mask * 2 + 1;
	struct hash_node **buckets;

	buckets = calloc(mask + 1, sizeof(struct hash_node *));
	if (!buckets)
		return;

	for (size_t i = 0; i <= table->mask; i++) {
		while (table->buckets[i]) {
			struct hash_node *node = table->buckets[i];

			table->buckets[i] = node->next;
			node->next = buckets[node->hash & mask];
			buckets[node->hash & mask] = node;
		}
	}
	free(table->buckets);
	table->buckets = buckets;
	table->mask = mask;
}
