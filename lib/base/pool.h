/* SPDX-License-Identifier: MIT */
/* Objects of one size for one thread, so that busy paths call no allocator. */
#ifndef SHIM_BASE_POOL_H
#define SHIM_BASE_POOL_H

#include <stdlib.h>

#include "base/util.h"

/* AddressSanitizer sees misuse only of what comes straight from malloc(). */
#ifdef __SANITIZE_ADDRESS__
#define POOL_BYPASS true
#elif defined(__has_feature)
#define POOL_BYPASS __has_feature(address_sanitizer)
#else
#define POOL_BYPASS false
#endif

struct pool_link {
	struct pool_link *next;
};

struct pool {
	struct pool_link *free;
	size_t in_use;
	size_t object_size;
	struct pool_link *slabs;
	size_t slab_count;
};

static inline void pool_init(struct pool *pool, size_t object_size)
{
	*pool = (struct pool){ .object_size = object_size };
}

/* Frees every object. The pool may be used again. */
void pool_destroy(struct pool *pool);

/* Gives back the memory of a burst, once none of it is in use. */
void pool_shrink(struct pool *pool);

/* The same for a smaller burst too. It is for calling now and then. */
bool pool_has_spare(const struct pool *pool);
void pool_trim(struct pool *pool);

/* What all pools of the process hold that malloc()'s statistics miss. */
size_t pool_mapped_bytes(void);

bool pool_grow(struct pool *pool);

/* As pool_get(), but gives NULL rather than grow. */
static inline void *pool_try_get(struct pool *pool)
{
	struct pool_link *object;

	if (POOL_BYPASS)
		return malloc(pool->object_size);
	if (unlikely(!pool->free))
		return NULL;
	object = pool->free;
	pool->free = object->next;
	pool->in_use++;
	return object;
}

/* Returns uninitialised memory, or NULL. */
static inline void *pool_get(struct pool *pool)
{
	if (!POOL_BYPASS && unlikely(!pool->free) && !pool_grow(pool))
		return NULL;
	return pool_try_get(pool);
}

static inline void pool_put(struct pool *pool, void *object)
{
	struct pool_link *link = object;

	if (POOL_BYPASS) {
		free(object);
		return;
	}
	link->next = pool->free;
	pool->free = link;
	pool->in_use--;
}

#endif
