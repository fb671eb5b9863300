// SPDX-License-Identifier: MIT
/*
 * ROCr has no allocation ids, but announces frees. An allocation gets an id when
 * it is first seen, and loses it in the deallocation callback.
 *
 * This state is the process's, not a context's: removing a callback from an
 * address removes it for everyone who registered that function.
 */
#include <stdlib.h>

#include "hmem/backend/rocr/rocr.h"

struct allocation {
	struct range range;
	uint64_t id;
};

/* Read-held while listeners are told, so that none leaves meanwhile. */
static pthread_rwlock_t listeners_lock = PTHREAD_RWLOCK_INITIALIZER;
static struct list listeners = { &listeners, &listeners };

/* Nests inside listeners_lock. ROCr holds no lock when it calls back. */
static pthread_mutex_t ids_lock = PTHREAD_MUTEX_INITIALIZER;
static struct range_tree allocations;
static uint64_t last_id;

static void forget(struct range *range)
{
	range_remove(&allocations, range);
	free(container_of(range, struct allocation, range));
}

static void on_free(void *base, void *unused)
{
	struct range *range;

	(void)unused;
	pthread_mutex_lock(&ids_lock);
	range = range_find(&allocations, (uintptr_t)base, 1);
	if (range)
		forget(range);
	pthread_mutex_unlock(&ids_lock);

	pthread_rwlock_rdlock(&listeners_lock);
	list_for_each(node, &listeners) {
		struct rocr *rocr = container_of(node, struct rocr, node);

		hmem_watch_freed(rocr->backend->hmem, base, 1);
	}
	pthread_rwlock_unlock(&listeners_lock);
}

static int remember(struct rocr *rocr, void *base, size_t size, uint64_t *id)
{
	struct allocation *allocation = malloc(sizeof(*allocation));
	hsa_status_t status;

	if (!allocation)
		return fail_no_memory();
	allocation->range = (struct range){ (uintptr_t)base, size };
	allocation->id = *id = ++last_id;
	if (!range_insert(&allocations, &allocation->range)) {
		free(allocation);
		return fail_no_memory();
	}
	status = rocr->hsa_amd_register_deallocation_callback(base, on_free,
							      NULL);
	if (!status)
		return 0;
	forget(&allocation->range);
	if (status == HSA_STATUS_ERROR_INVALID_ALLOCATION)
		return -ENOENT;
	return fail(ENOMEM, "ROCr cannot watch another allocation (%#x)",
		    status);
}

int rocr_id_of(struct rocr *rocr, void *base, size_t size, uint64_t *id)
{
	struct range *range;
	int err = 0;

	pthread_mutex_lock(&ids_lock);
	/* Some ways to free memory run no callback. */
	while ((range = range_find(&allocations, (uintptr_t)base, size)) &&
	       (range->start != (uintptr_t)base || range->len != size))
		forget(range);
	if (range)
		*id = container_of(range, struct allocation, range)->id;
	else
		err = remember(rocr, base, size, id);
	pthread_mutex_unlock(&ids_lock);
	return err;
}

void rocr_ids_join(struct rocr *rocr)
{
	pthread_rwlock_wrlock(&listeners_lock);
	list_add(&rocr->node, &listeners);
	pthread_rwlock_unlock(&listeners_lock);
}

void rocr_ids_leave(struct rocr *rocr)
{
	struct range *range;

	pthread_rwlock_wrlock(&listeners_lock);
	list_del(&rocr->node);
	/* The library may be unloaded next, so leave no callback behind. */
	pthread_mutex_lock(&ids_lock);
	while (list_empty(&listeners) && (range = range_any(&allocations))) {
		rocr->hsa_amd_deregister_deallocation_callback(
			(void *)range->start, on_free);
		forget(range);
	}
	pthread_mutex_unlock(&ids_lock);
	pthread_rwlock_unlock(&listeners_lock);
}
