// SPDX-License-Identifier: MIT
#include "base/buckets.h"

#include <stdlib.h>

#define FIRST_BUCKETS 64
/* Small tables are sparse for speed. Huge ones are dense, for memory. */
#define SPARSE_BUCKETS_MAX (1 << 17)
#define DENSE_LOAD 4

static bool suit(size_t count, size_t entries)
{
	return count * (count < SPARSE_BUCKETS_MAX ? 1 : DENSE_LOAD) >= entries;
}

bool buckets_outgrown(const struct buckets *buckets, size_t entries)
{
	return !suit(buckets->count, entries);
}

bool buckets_fit(struct buckets *buckets, size_t entries)
{
	size_t count = buckets->count ?: FIRST_BUCKETS;
	struct list *lists;

	while (!suit(count, entries))
		count *= 2;
	if (count == buckets->count)
		return false;
	lists = malloc(count * sizeof(*lists));
	if (!lists)
		return false;

	for (size_t i = 0; i < count; i++)
		list_init(&lists[i]);
	free(buckets->lists);
	*buckets = (struct buckets){ lists, count };
	return true;
}

void buckets_destroy(struct buckets *buckets)
{
	free(buckets->lists);
	*buckets = (struct buckets){};
}
