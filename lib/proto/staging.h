/* SPDX-License-Identifier: MIT */
/* Host chunks through which device memory reaches a link, in order of offset. */
#ifndef SHIM_PROTO_STAGING_H
#define SHIM_PROTO_STAGING_H

#include "path/rdma.h"
#include "proto/request.h"

#define CHUNK_SIZE (256 * KIB)

/* A step that gives 0 once no copy is in flight, or the copy's error. */
int copy_poll(struct hmem_copy **copy);
/* Starts the device copy into the chunk, or out of it for a sink. */
int chunk_copy(struct request *req, struct hmem_chunk *chunk);

/* A source's step: starts copies ahead, and gives 0 once @offset is loaded. */
int staging_load(struct request *req, struct staging *staging, uint64_t offset);
void staging_put_sent(struct request *req, struct staging *staging);
/*
 * A sink's step: swaps the emptied chunks that end by @free_up_to for new ones.
 * Gives 0 if it awaits only the peer.
 */
int staging_restock(struct request *req, struct staging *staging,
		    uint64_t free_up_to);
/* As a protocol's release(). */
int staging_release(struct request *req, struct staging *staging);

/* NULL if the byte at @offset is in none. Earlier chunks may be gone. */
static inline struct hmem_chunk *staging_at(const struct staging *staging,
					    uint64_t offset)
{
	for (unsigned int i = 0; i < staging->count; i++)
		if (offset <
		    staging->chunks[i]->offset + staging->chunks[i]->len)
			return staging->chunks[i];
	return NULL;
}

/* The bytes from @offset where the CPU has them: in a chunk, or the buffer. */
static inline struct extent staging_extent(const struct request *req,
					   const struct staging *staging,
					   uint64_t offset)
{
	const struct hmem_chunk *chunk;

	if (!req->buf.staged)
		return buffer_at(&req->buf, offset);
	chunk = staging_at(staging, offset);
	return (struct extent){ chunk->bytes + (offset - chunk->offset),
				chunk->offset + chunk->len - offset, NULL };
}

#endif
