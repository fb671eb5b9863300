// SPDX-License-Identifier: MIT
#include "base/pool.h"

#define SLAB_SIZE (32 * KIB)
/* A pool this small is not worth the cost of growing it again. */
#define SLABS_KEPT 128

bool pool_grow(struct pool *pool)
{
	struct pool_link *slab = aligned_alloc(CACHE_LINE, SLAB_SIZE);
	size_t count = (SLAB_SIZE - CACHE_LINE) / pool->object_size;

	if (!slab)
		return false;
	slab->next = pool->slabs;
	pool->slabs = slab;
	pool->slab_count++;

	while (count--) {
		struct pool_link *object = (void *)((char *)slab + CACHE_LINE +
						    count * pool->object_size);

		object->next = pool->free;
		pool->free = object;
	}
	return true;
}

void pool_destroy(struct pool *pool)
{
	while (pool->slabs) {
		struct pool_link *slab = pool->slabs;

		pool->slabs = slab->next;
		free(slab);
	}
	pool_init(pool, pool->object_size);
}

void pool_shrink(struct pool *pool)
{
	if (!pool->in_use && pool->slab_count > SLABS_KEPT)
		pool_destroy(pool);
}
