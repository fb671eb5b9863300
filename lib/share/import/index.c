// SPDX-License-Identifier: MIT
/*
 * Where the first imports of a peer's entries lie. An exporter's slots are
 * dense, so each has a place of its own, whose address follows from the handle
 * without a cache miss. Other entries of the same slot are chained from there.
 */
#include <stdlib.h>

#include "share/import/import.h"

/* It spans only the slots seen, so that one import of many exports is cheap. */
static bool grow_directory(struct peer *peer, uint32_t group)
{
	const uint32_t old_count = peer->group_count;
	const uint32_t old_first = old_count ? peer->first_group : group;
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
		groups[old_first - first + i] = peer->groups[i];
	free(peer->groups);
	peer->groups = groups;
	peer->first_group = first;
	peer->group_count = end - first;
	return true;
}

static bool add_group(struct peer *peer, uint64_t generation)
{
	struct import_group *group;

	if (group_of(peer, generation) >= peer->group_count &&
	    !grow_directory(peer, slot_of(generation) / GROUP_SLOTS))
		return false;
	group = pool_get(&peer->share->import_groups);
	if (group)
		*group = (struct import_group){};
	peer->groups[group_of(peer, generation)] = group;
	return group;
}

struct shim_import *index_add(struct peer *peer, uint64_t generation)
{
	struct shim_import *place, *first;

	if (!index_place(peer, generation) && !add_group(peer, generation))
		return NULL;
	place = index_place(peer, generation);
	if (!place->entry)
		return place;

	first = calloc(1, sizeof(*first));
	if (first) {
		first->next = place->next;
		place->next = first;
	}
	return first;
}

static void drop_if_empty(struct peer *peer, uint32_t index)
{
	struct import_group *group = peer->groups[index];

	for (int i = 0; i < GROUP_SLOTS; i++)
		if (group->places[i].entry || group->places[i].next)
			return;
	peer->groups[index] = NULL;
	pool_put(&peer->share->import_groups, group);
	pool_shrink(&peer->share->import_groups);
}

void index_unchain(struct entry *entry)
{
	const uint64_t generation = entry->handle.key.generation;
	struct shim_import *place = index_place(entry->peer, generation);

	if (place == entry->first)
		return;
	while (place->next != entry->first)
		place = place->next;
	place->next = entry->first->next;
	drop_if_empty(entry->peer, group_of(entry->peer, generation));
}

void index_remove(struct entry *entry)
{
	const uint64_t generation = entry->handle.key.generation;
	struct shim_import *place = index_place(entry->peer, generation);

	if (place == entry->first) {
		*place = (struct shim_import){ .next = place->next };
		drop_if_empty(entry->peer, group_of(entry->peer, generation));
		return;
	}
	if (!entry->ended)
		index_unchain(entry);
	free(entry->first);
}
