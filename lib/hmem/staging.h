/* SPDX-License-Identifier: MIT */
/*
 * Staging: chunks of host memory that device memory is copied through. A pool
 * keeps idle chunks with their registrations, so that reuse registers nothing.
 *
 * The context has a pool for its copies. An endpoint has its own, because a
 * registration with its NIC may be used and dropped only by that endpoint.
 */
#ifndef SHIM_HMEM_STAGING_H
#define SHIM_HMEM_STAGING_H

#include <pthread.h>

#include "base/list.h"
#include "hmem/hmem.h"

/* A pool has a few chunks of this size too, for batches of many small pieces. */
#define HMEM_LARGE_CHUNK_SIZE (16 * MIB)
#define HMEM_LARGE_CHUNKS_MAX 4

struct hmem_chunk {
	struct list node;
	char *bytes;
	size_t size;
	/* A mask of the memory kinds that it is registered with. */
	uint32_t kinds;
	/* Its registration with a NIC, or NULL. The path sets both. */
	void *registration;
	void (*deregister)(void *registration);

	/* Its user's: which bytes of a transfer it holds, and their copy. */
	uint64_t offset;
	size_t len;
	struct hmem_copy *copy;
};

struct hmem_staging {
	struct shim_context *ctx;
	size_t chunk_size;
	/* Guards the rest. No other lock is taken under it. */
	pthread_mutex_t lock;
	struct list idle;
	unsigned int idle_count;
	unsigned int in_use;
	/* Large chunks stay until the end: unpinning may wait for the device. */
	struct list idle_large;
	unsigned int large_count;
};

void hmem_staging_init(struct hmem_staging *pool, struct shim_context *ctx,
		       size_t chunk_size);
/* Call with no chunk in use. */
void hmem_staging_destroy(struct hmem_staging *pool);
struct hmem_staging *hmem_staging_of(struct shim_context *ctx);

/* Returns NULL if memory has run out. */
struct hmem_chunk *hmem_chunk_get(struct hmem_staging *pool);
/* Also returns NULL if all large chunks are in use. */
struct hmem_chunk *hmem_chunk_get_large(struct hmem_staging *pool);
/* Call once no copy and no NIC uses the chunk. */
void hmem_chunk_put(struct hmem_staging *pool, struct hmem_chunk *chunk);
/* Pins the chunk for copies to and from @kind, unless that has been done. */
int hmem_chunk_register(struct hmem_staging *pool, struct hmem_chunk *chunk,
			uint32_t kind);

#endif
