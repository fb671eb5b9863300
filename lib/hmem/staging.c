// SPDX-License-Identifier: MIT
#include "hmem/staging.h"

#include <stdlib.h>

#include "base/pages.h"
#include "hmem/ops.h"

/* A pool keeps this many idle chunks, or this many bytes if that is more. */
#define IDLE_CHUNKS 32
#define IDLE_BYTES (8 * MIB)

static struct hmem_chunk *chunk_new(size_t size)
{
	struct hmem_chunk *chunk = calloc(1, sizeof(*chunk));

	if (!chunk)
		return NULL;
	chunk->size = size;
	chunk->bytes = pages_for_device(size);
	if (!chunk->bytes) {
		free(chunk);
		return NULL;
	}
	return chunk;
}

static void chunk_free(struct hmem_staging *pool, struct hmem_chunk *chunk)
{
	for (uint32_t kinds = chunk->kinds; kinds; kinds &= kinds - 1)
		hmem_host_unregister(pool->ctx, __builtin_ctz(kinds),
				     chunk->bytes);
	if (chunk->registration)
		chunk->deregister(chunk->registration);
	munmap(chunk->bytes, chunk->size);
	free(chunk);
}

void hmem_staging_init(struct hmem_staging *pool, struct shim_context *ctx,
		       size_t chunk_size)
{
	*pool = (struct hmem_staging){ .ctx = ctx, .chunk_size = chunk_size };
	pthread_mutex_init(&pool->lock, NULL);
	list_init(&pool->idle);
	list_init(&pool->idle_large);
}

void hmem_staging_destroy(struct hmem_staging *pool)
{
	list_for_each_safe(pos, &pool->idle)
		chunk_free(pool, container_of(pos, struct hmem_chunk, node));
	list_for_each_safe(pos, &pool->idle_large)
		chunk_free(pool, container_of(pos, struct hmem_chunk, node));
	pthread_mutex_destroy(&pool->lock);
}

struct hmem_staging *hmem_staging_of(struct shim_context *ctx)
{
	return &ctx->hmem->staging;
}

struct hmem_chunk *hmem_chunk_get(struct hmem_staging *pool)
{
	struct hmem_chunk *chunk;

	pthread_mutex_lock(&pool->lock);
	if (pool->idle_count) {
		chunk = container_of(list_pop(&pool->idle), struct hmem_chunk,
				     node);
		pool->idle_count--;
	} else {
		chunk = chunk_new(pool->chunk_size);
	}
	pool->in_use += !!chunk;
	pthread_mutex_unlock(&pool->lock);
	return chunk;
}

struct hmem_chunk *hmem_chunk_get_large(struct hmem_staging *pool)
{
	struct hmem_chunk *chunk = NULL;

	pthread_mutex_lock(&pool->lock);
	if (!list_empty(&pool->idle_large)) {
		chunk = container_of(list_pop(&pool->idle_large),
				     struct hmem_chunk, node);
	} else if (pool->large_count < HMEM_LARGE_CHUNKS_MAX) {
		chunk = chunk_new(HMEM_LARGE_CHUNK_SIZE);
		pool->large_count += !!chunk;
	}
	pool->in_use += !!chunk;
	pthread_mutex_unlock(&pool->lock);
	return chunk;
}

void hmem_chunk_put(struct hmem_staging *pool, struct hmem_chunk *chunk)
{
	bool kept = true;

	pthread_mutex_lock(&pool->lock);
	pool->in_use--;
	if (chunk->size != pool->chunk_size) {
		list_add(&chunk->node, &pool->idle_large);
	} else if (pool->idle_count <
		   max_u64(IDLE_CHUNKS, IDLE_BYTES / chunk->size)) {
		list_add(&chunk->node, &pool->idle);
		pool->idle_count++;
	} else {
		kept = false;
	}
	pthread_mutex_unlock(&pool->lock);
	if (!kept)
		chunk_free(pool, chunk);
}

int hmem_chunk_register(struct hmem_staging *pool, struct hmem_chunk *chunk,
			uint32_t kind)
{
	int err;

	if (!hmem_is_vendor(kind) || chunk->kinds & 1u << kind)
		return 0;
	err = hmem_host_register(pool->ctx, kind, chunk->bytes, chunk->size);
	if (!err)
		chunk->kinds |= 1u << kind;
	return err;
}
