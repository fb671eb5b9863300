// SPDX-License-Identifier: MIT
/*
 * A record of the descriptors, mappings and registrations that the library has
 * returned, so that a put or a close of anything else is refused.
 */
#include <stdlib.h>

#include "hmem/ops.h"

struct issued {
	struct hash_node node;
	unsigned int type;
	uintptr_t key;
};

/* An alias is part of an import, which may only be in the cache. */
static bool is_users(unsigned int type)
{
	return type != HMEM_ISSUED_ALIAS;
}

int hmem_issued_add(struct hmem *hmem, unsigned int type, uintptr_t key)
{
	struct issued *record = malloc(sizeof(*record));

	if (!record)
		return fail_no_memory();
	record->type = type;
	record->key = key;
	pthread_mutex_lock(&hmem->lock);
	hash_insert(&hmem->issued, &record->node, hash_mix(key, type));
	pthread_mutex_unlock(&hmem->lock);
	hmem->held += is_users(type);
	return 0;
}

bool hmem_issued_remove(struct hmem *hmem, unsigned int type, uintptr_t key)
{
	bool found = false;

	pthread_mutex_lock(&hmem->lock);
	hash_for_each_possible(node, &hmem->issued, hash_mix(key, type)) {
		struct issued *record = container_of(node, struct issued, node);

		if (record->type == type && record->key == key) {
			hash_remove(&hmem->issued, node);
			free(record);
			found = true;
			break;
		}
	}
	pthread_mutex_unlock(&hmem->lock);
	hmem->held -= found && is_users(type);
	return found;
}
