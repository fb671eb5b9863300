/* SPDX-License-Identifier: MIT */
/*
 * Address ranges that do not overlap, in a sorted array of sorted arrays. A
 * lookup among 100,000 touches a few cache lines, where a binary tree would
 * touch dozens. Zeros are an empty tree, which holds no memory. The caller locks.
 */
#ifndef SHIM_HMEM_RANGE_H
#define SHIM_HMEM_RANGE_H

#include <stdatomic.h>

#include "base/util.h"

struct range {
	uintptr_t start;
	/* Must not be zero. */
	size_t len;
};

struct range_tree {
	struct range_slot *leaves;
	size_t leaf_count;
	/* May be read without the lock. */
	atomic_size_t count;
};

static inline size_t range_count(const struct range_tree *tree)
{
	return atomic_load_explicit(&tree->count, memory_order_relaxed);
}

/* Returns @range, or one that it overlaps instead, or NULL without memory. */
struct range *range_insert(struct range_tree *tree, struct range *range);
void range_remove(struct range_tree *tree, struct range *range);

/* The highest that overlaps the given range, or NULL. */
struct range *range_find(const struct range_tree *tree, uintptr_t start,
			 size_t len);

static inline struct range *range_any(const struct range_tree *tree)
{
	return range_find(tree, 0, SIZE_MAX);
}

#endif
