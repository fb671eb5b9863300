// SPDX-License-Identifier: MIT
/* A multiset of what was handed out, so that only that can be handed back. */
#include <stdlib.h>

#include "hmem/ops.h"

struct ticket {
	struct hash_node node;
	unsigned int type;
	uintptr_t key;
};

/* An alias belongs to an import, which may just be cached. */
static bool is_users(unsigned int type)
{
	return type != HMEM_TICKET_ALIAS;
}

int hmem_ticket_add(struct hmem *hmem, unsigned int type, uintptr_t key)
{
	struct ticket *ticket = malloc(sizeof(*ticket));

	if (!ticket)
		return fail_no_memory();
	ticket->type = type;
	ticket->key = key;
	pthread_mutex_lock(&hmem->lock);
	hash_insert(&hmem->tickets, &ticket->node, hash_mix(key, type));
	pthread_mutex_unlock(&hmem->lock);
	hmem->held += is_users(type);
	return 0;
}

bool hmem_ticket_take(struct hmem *hmem, unsigned int type, uintptr_t key)
{
	bool found = false;

	pthread_mutex_lock(&hmem->lock);
	hash_for_each_possible(node, &hmem->tickets, hash_mix(key, type)) {
		struct ticket *ticket = container_of(node, struct ticket, node);

		if (ticket->type == type && ticket->key == key) {
			hash_remove(&hmem->tickets, node);
			free(ticket);
			found = true;
			break;
		}
	}
	pthread_mutex_unlock(&hmem->lock);
	hmem->held -= found && is_users(type);
	return found;
}
