// SPDX-License-Identifier: MIT
/*
 * Where the first imports of an exporter's entries lie. An exporter's slots are
 * dense, so each has a place of its own, whose address follows from the handle
 * without a cache miss. Other entries of the same slot are chained from there.
 */
#include <stdlib.h>

#include "share/import/import.h"

/* It spans only the slots seen, so that one import of many exports is cheap. */
static bool grow_directory(struct exporter *exporter, uint32_t group)
{
	const uint32_t old_count = exporter->group_count;
	const uint32_t old_first = old_count ? exporter->first_group : group;
	uint32_t first = old_first, end = old_first + old_count;
	struct import_group **groups;

	if (group < first)
		first = min_u64(group, first - min_u64(first, old_count));
	else
		end = max_u64(group + 1, end + old_count);
	groups = calloc(end - first, sizeof(void *));
	if (!groups)
		return false;
	for (uint32_t i = 0; i < old_count; i++)
		groups[old_first - first + i] = exporter->groups[i];
	free(exporter->groups);
	exporter->groups = groups;
	exporter->first_group = first;
	exporter->group_count = end - first;
	return true;
}

static bool add_group(struct exporter *exporter, uint64_t generation)
{
	struct import_group *group;

	if (group_of(exporter, generation) >= exporter->group_count &&
	    !grow_directory(exporter, slot_of(generation) / GROUP_SLOTS))
		return false;
	group = pool_get(&exporter->share->import_groups);
	if (group)
		*group = (struct import_group){};
	exporter->groups[group_of(exporter, generation)] = group;
	return group;
}

struct shim_import *index_add(struct exporter *exporter, uint64_t generation)
{
	struct shim_import *place, *first;

	if (!index_place(exporter, generation) &&
	    !add_group(exporter, generation))
		return NULL;
	place = index_place(exporter, generation);
	if (!place->entry)
		return place;

	first = calloc(1, sizeof(*first));
	if (first) {
		first->next = place->next;
		place->next = first;
	}
	return first;
}

static void drop_if_empty(struct exporter *exporter, uint32_t index)
{
	struct import_group *group = exporter->groups[index];

	for (int i = 0; i < GROUP_SLOTS; i++)
		if (group->places[i].entry || group->places[i].next)
			return;
	exporter->groups[index] = NULL;
	pool_put(&exporter->share->import_groups, group);
	pool_shrink(&exporter->share->import_groups);
}

void index_unchain(struct entry *entry)
{
	const uint64_t generation = entry->handle.key.generation;
	struct shim_import *place = index_place(entry->exporter, generation);

	if (place == entry->first)
		return;
	while (place->next != entry->first)
		place = place->next;
	place->next = entry->first->next;
	drop_if_empty(entry->exporter, group_of(entry->exporter, generation));
}

void index_remove(struct entry *entry)
{
	const uint64_t generation = entry->handle.key.generation;
	struct shim_import *place = index_place(entry->exporter, generation);

	if (place == entry->first) {
		*place = (struct shim_import){ .next = place->next };
		drop_if_empty(entry->exporter,
			      group_of(entry->exporter, generation));
		return;
	}
	if (!entry->ended)
		index_unchain(entry);
	free(entry->first);
}
