// SPDX-License-Identifier: MIT
/*
 * Host memory through which device memory reaches a link. Each connection has its
 * own share of chunks in each direction, so a stopped peer starves no other.
 *
 * A chunk is packed with as many segments as fit, which go to the driver as one
 * batch. A long list of small ones takes large chunks while the endpoint has any.
 */
#include "proto/staging.h"

#define CHUNKS_PER_CONN 16
#define LONG_LIST 256
/* The least batches that let the device and the link overlap for the most part. */
#define LIST_PARTS 3
#define LARGE_DEPTH 2

static bool is_large(const struct hmem_chunk *chunk)
{
	return chunk->size > CHUNK_SIZE;
}

/* A NIC would have to pin large chunks too, out of a limit that is often small. */
static bool wants_large(const struct request *req)
{
	return req->buf.count >= LONG_LIST &&
	       req->buf.len / req->buf.count < CHUNK_SIZE &&
	       req->want > LIST_PARTS * CHUNK_SIZE && !req->conn->link->rdma;
}

static int append(struct staging *staging, struct hmem_chunk *chunk,
		  uint64_t len)
{
	chunk->offset = staging->end;
	chunk->len = min_u64(len, chunk->size);
	staging->end += chunk->len;
	staging->chunks[staging->count++] = chunk;
	return 1;
}

/*
 * Adds a chunk for the bytes up to @limit, if one is due. Returns how many. A
 * large one may reach past @limit, since no request ever waits for another's.
 */
static int add_chunk(struct request *req, struct staging *staging,
		     uint64_t limit)
{
	unsigned int *share = &req->conn->chunks[req->type->source];
	const bool large = wants_large(req);
	struct hmem_chunk *chunk;

	if (staging->end >= (large ? req->want : limit) ||
	    staging->count >= (large ? LARGE_DEPTH : STAGING_DEPTH))
		return 0;
	chunk = large ? hmem_chunk_get_large(&req->proto->staging) : NULL;
	if (chunk)
		return append(staging, chunk,
			      min_u64(req->want - staging->end,
				      req->want / LIST_PARTS + 1));

	if (staging->end >= limit || *share == CHUNKS_PER_CONN ||
	    (staging->count && is_large(staging->chunks[0])))
		return 0;
	chunk = hmem_chunk_get(&req->proto->staging);
	if (!chunk)
		return fail_no_memory();
	++*share;
	return append(staging, chunk, limit - staging->end);
}

int chunk_copy(struct request *req, struct hmem_chunk *chunk)
{
	/* A chunk that cannot be registered is only slower. */
	for (uint32_t kinds = req->buf.device_kinds; kinds; kinds &= kinds - 1)
		hmem_chunk_register(&req->proto->staging, chunk,
				    __builtin_ctz(kinds));
	return buffer_copy_start(&req->buf, req->proto->memory.ctx,
				 chunk->offset, chunk->len, chunk->bytes, NULL,
				 req->type->source, &chunk->copy);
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
	if (req->conn && !is_large(chunk))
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
