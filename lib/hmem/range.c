// SPDX-License-Identifier: MIT
#include "hmem/range.h"

#include <search.h>

/* Ranges that overlap compare equal. */
static int compare(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	if (a->start < b->start)
		return b->start - a->start < a->len ? 0 : -1;
	return a->start - b->start < b->len ? 0 : 1;
}

struct range *range_insert(struct range_tree *tree, struct range *range)
{
	struct range **found = tsearch(range, &tree->root, compare);

	if (!found)
		return NULL;
	if (*found == range)
		tree->count++;
	return *found;
}

void range_remove(struct range_tree *tree, struct range *range)
{
	tdelete(range, &tree->root, compare);
	tree->count--;
}

struct range *range_find(const struct range_tree *tree, uintptr_t start,
			 size_t len)
{
	const struct range key = { start, len };
	struct range **found = tfind(&key, &tree->root, compare);

	return found ? *found : NULL;
}
