// SPDX-License-Identifier: MIT
/*
 * Host memory through which device memory reaches a link. Each connection has its
 * own share of chunks in each direction, so a stopped peer starves no other.
 */
#include "proto/staging.h"

#define CHUNKS_PER_CONN 16

/* Adds a chunk for the bytes up to @limit, if one is due. Returns how many. */
static int add_chunk(struct request *req, struct staging *staging,
		     uint64_t limit)
{
	unsigned int *share = &req->conn->chunks[req->type->source];
	struct hmem_chunk *chunk;

	if (staging->end >= limit || staging->count == STAGING_DEPTH ||
	    *share == CHUNKS_PER_CONN)
		return 0;
	chunk = hmem_chunk_get(&req->proto->staging);
	if (!chunk)
		return fail_no_memory();

	chunk->offset = staging->end;
	chunk->len = min_u64(min_u64(limit - staging->end, CHUNK_SIZE),
			     buffer_at(&req->buf, staging->end).len);
	++*share;
	staging->end += chunk->len;
	staging->chunks[staging->count++] = chunk;
	return 1;
}

int chunk_copy(struct request *req, struct hmem_chunk *chunk)
{
	const struct extent user = buffer_at(&req->buf, chunk->offset);
	struct shim_context *ctx = req->proto->memory.ctx;

	/* A chunk that cannot be registered is only slower. */
	if (!(user.mem->flags & SHIM_MEM_CPU_ACCESS))
		hmem_chunk_register(&req->proto->staging, chunk,
				    user.mem->kind);

	if (req->type->source)
		return hmem_copy_start(ctx, chunk->bytes, NULL, user.addr,
				       user.mem, chunk->len, &chunk->copy);
	return hmem_copy_start(ctx, user.addr, user.mem, chunk->bytes, NULL,
			       chunk->len, &chunk->copy);
}

int copy_poll(struct hmem_copy **copy)
{
	int err = *copy ? hmem_copy_poll(*copy) : 0;

	if (err == -EAGAIN)
		return STEP_WAIT;
	*copy = NULL;
	return err;
}

static void put_first(struct request *req, struct staging *staging)
{
	struct hmem_chunk *chunk = staging->chunks[0];

	staging->count--;
	for (unsigned int i = 0; i < staging->count; i++)
		staging->chunks[i] = staging->chunks[i + 1];
	if (req->conn)
		req->conn->chunks[req->type->source]--;
	hmem_chunk_put(&req->proto->staging, chunk);
}

static bool first_ends_by(const struct staging *staging, uint64_t offset)
{
	return staging->count &&
	       staging->chunks[0]->offset + staging->chunks[0]->len <= offset;
}

void staging_put_sent(struct request *req, struct staging *staging)
{
	while (first_ends_by(staging, req->moved))
		put_first(req, staging);
}

int staging_load(struct request *req, struct staging *staging, uint64_t offset)
{
	struct hmem_chunk *chunk;
	int result;

	staging_put_sent(req, staging);
	while ((result = add_chunk(req, staging, req->granted)) > 0) {
		result = chunk_copy(req, staging->chunks[staging->count - 1]);
		if (result)
			break;
	}
	if (result)
		return result;
	chunk = staging_at(staging, offset);
	return chunk ? copy_poll(&chunk->copy) : STEP_WAIT;
}

int staging_restock(struct request *req, struct staging *staging,
		    uint64_t free_up_to)
{
	int result = 0;

	while (!result && first_ends_by(staging, free_up_to) &&
	       staging->chunks[0]->copy) {
		result = copy_poll(&staging->chunks[0]->copy);
		if (!result)
			put_first(req, staging);
	}
	while (result >= 0 && (result = add_chunk(req, staging, req->want)))
		;
	if (result)
		return result;

	/* While the oldest chunk waits for the link, a frame brings us back. */
	if (staging->count)
		return staging->chunks[0]->copy ? STEP_WAIT : 0;
	return staging->end == req->want ? 0 : STEP_WAIT;
}

int staging_release(struct request *req, struct staging *staging)
{
	int result = 0;

	while (!result && staging->count) {
		result = copy_poll(&staging->chunks[0]->copy);
		if (result != STEP_WAIT)
			put_first(req, staging);
	}
	return result;
}
