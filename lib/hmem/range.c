// SPDX-License-Identifier: MIT
#include "hmem/range.h"

#include <stdlib.h>
#include <string.h>

#define LEAF_SLOTS 128

/* The lowest start in a leaf, or the start of a range. */
struct range_slot {
	uintptr_t start;
	union {
		struct leaf *leaf;
		struct range *range;
	};
};

/* Never empty. */
struct leaf {
	size_t count;
	struct range_slot slots[LEAF_SLOTS];
};

/* The last slot that starts at or below @address, or else the first. */
static struct range_slot *search(struct range_slot *slots, size_t count,
				 uintptr_t address)
{
	while (count > 1) {
		size_t half = count / 2;

		slots += slots[half].start <= address ? half : 0;
		count -= half;
	}
	return slots;
}

static void slot_insert(struct range_slot *slots, size_t *count, size_t at,
			struct range_slot slot)
{
	memmove(slots + at + 1, slots + at, (*count - at) * sizeof(*slots));
	slots[at] = slot;
	++*count;
}

static void slot_remove(struct range_slot *slots, size_t *count,
			struct range_slot *slot)
{
	--*count;
	memmove(slot, slot + 1, (slots + *count - slot) * sizeof(*slots));
}

struct range *range_find(const struct range_tree *tree, uintptr_t start,
			 size_t len)
{
	uintptr_t last = start + min_u64(len - 1, UINTPTR_MAX - start);
	struct range_slot *slot;
	struct leaf *leaf;

	if (!tree->leaf_count || !len)
		return NULL;
	leaf = search(tree->leaves, tree->leaf_count, last)->leaf;
	slot = search(leaf->slots, leaf->count, last);
	if (slot->start > last ||
	    (slot->start < start && start - slot->start >= slot->range->len))
		return NULL;
	return slot->range;
}

/* Adds a leaf at @at, with the upper half of the one before it, if any. */
static bool add_leaf(struct range_tree *tree, size_t at)
{
	struct leaf *leaf = calloc(1, sizeof(*leaf));
	struct range_slot *leaves = leaf ? reallocarray(tree->leaves,
							tree->leaf_count + 1,
							sizeof(*leaves)) :
					   NULL;

	if (!leaves) {
		free(leaf);
		return false;
	}
	if (at) {
		struct leaf *full = leaves[at - 1].leaf;

		leaf->count = full->count = LEAF_SLOTS / 2;
		memcpy(leaf->slots, full->slots + full->count,
		       leaf->count * sizeof(*leaf->slots));
	}
	tree->leaves = leaves;
	slot_insert(leaves, &tree->leaf_count, at,
		    (struct range_slot){ leaf->slots[0].start, .leaf = leaf });
	return true;
}

struct range *range_insert(struct range_tree *tree, struct range *range)
{
	struct range *found = range_find(tree, range->start, range->len);
	struct range_slot *top, *below;
	struct leaf *leaf;

	if (found || (!tree->leaf_count && !add_leaf(tree, 0)))
		return found;
	top = search(tree->leaves, tree->leaf_count, range->start);
	if (top->leaf->count == LEAF_SLOTS) {
		if (!add_leaf(tree, top - tree->leaves + 1))
			return NULL;
		top = search(tree->leaves, tree->leaf_count, range->start);
	}

	leaf = top->leaf;
	below = search(leaf->slots, leaf->count, range->start);
	slot_insert(leaf->slots, &leaf->count,
		    below - leaf->slots +
			    (leaf->count && below->start < range->start),
		    (struct range_slot){ range->start, .range = range });
	top->start = leaf->slots[0].start;
	tree->count++;
	return range;
}

void range_remove(struct range_tree *tree, struct range *range)
{
	struct range_slot *top = search(tree->leaves, tree->leaf_count,
					range->start);
	struct leaf *leaf = top->leaf;

	slot_remove(leaf->slots, &leaf->count,
		    search(leaf->slots, leaf->count, range->start));
	top->start = leaf->slots[0].start;
	if (!leaf->count) {
		free(leaf);
		slot_remove(tree->leaves, &tree->leaf_count, top);
	}
	if (!--tree->count) {
		free(tree->leaves);
		tree->leaves = NULL;
	}
}
