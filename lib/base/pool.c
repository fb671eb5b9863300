// SPDX-License-Identifier: MIT
#include "base/pool.h"

#include <stdatomic.h>
#include <sys/mman.h>

/* The first few slabs are small, and stay. */
#define SMALL_SLAB (32 * KIB)
#define SMALL_SLABS 8
/* The rest are mapped, since malloc() seldom returns memory to the kernel. */
#define LARGE_SLAB (256 * KIB)
/* A pool keeps about 4 MiB, so that it need not grow again for each burst. */
#define SLABS_KEPT (SMALL_SLABS + 15)

static atomic_size_t mapped_bytes;

size_t pool_mapped_bytes(void)
{
	return mapped_bytes;
}

static struct pool_link *slab_new(size_t size)
{
	void *slab;

	if (size == SMALL_SLAB)
		return aligned_alloc(CACHE_LINE, size);
	slab = mmap(NULL, size, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (slab == MAP_FAILED)
		return NULL;
	mapped_bytes += size;
	return slab;
}

bool pool_grow(struct pool *pool)
{
	const size_t size = pool->slab_count < SMALL_SLABS ? SMALL_SLAB :
							     LARGE_SLAB;
	struct pool_link *slab = slab_new(size);
	size_t count = (size - CACHE_LINE) / pool->object_size;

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
		if (pool->slab_count-- > SMALL_SLABS) {
			munmap(slab, LARGE_SLAB);
			mapped_bytes -= LARGE_SLAB;
		} else {
			free(slab);
		}
	}
	pool_init(pool, pool->object_size);
}

void pool_shrink(struct pool *pool)
{
	if (!pool->in_use && pool->slab_count > SLABS_KEPT)
		pool_destroy(pool);
}

bool pool_has_spare(const struct pool *pool)
{
	return !pool->in_use && pool->slab_count > SMALL_SLABS;
}

void pool_trim(struct pool *pool)
{
	if (pool_has_spare(pool))
		pool_destroy(pool);
}
