// SPDX-License-Identifier: MIT
/*
 * Host memory through which device memory reaches a link. Each connection has its
 * own share of chunks in each direction, so a stopped peer starves no other.
 */
#include "proto/staging.h"

#include "base/pages.h"

#define CHUNKS_PER_CONN 16
#define IDLE_CHUNKS_MAX 32

static struct chunk *chunk_new(struct proto *proto)
{
	struct chunk *chunk = calloc(1, sizeof(*chunk));

	if (!chunk)
		return NULL;
	chunk->bytes = pages_for_device(CHUNK_SIZE);
	if (!chunk->bytes) {
		free(chunk);
		return NULL;
	}
	chunk->pin.base = chunk->bytes;
	chunk->pin.size = CHUNK_SIZE;
	proto->chunk_count++;
	return chunk;
}

static void chunk_free(struct proto *proto, struct chunk *chunk)
{
	for (uint32_t kinds = chunk->registered; kinds; kinds &= kinds - 1)
		hmem_host_unregister(proto->memory.ctx, __builtin_ctz(kinds),
				     chunk->bytes);
	rdma_unpin(&chunk->pin);
	munmap(chunk->bytes, CHUNK_SIZE);
	free(chunk);
	proto->chunk_count--;
}

static struct chunk *chunk_get(struct proto *proto)
{
	if (!proto->idle_chunk_count)
		return chunk_new(proto);
	proto->idle_chunk_count--;
	return container_of(list_pop(&proto->idle_chunks), struct chunk, node);
}

/* Adds a chunk for the bytes up to @limit, if one is due. Returns how many. */
static int add_chunk(struct request *req, struct staging *staging,
		     uint64_t limit)
{
	unsigned int *share = &req->conn->chunks[req->type->source];
	struct chunk *chunk;

	if (staging->end >= limit || staging->count == STAGING_DEPTH ||
	    *share == CHUNKS_PER_CONN)
		return 0;
	chunk = chunk_get(req->proto);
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

int chunk_copy(struct request *req, struct chunk *chunk)
{
	const struct extent user = buffer_at(&req->buf, chunk->offset);
	struct shim_context *ctx = req->proto->memory.ctx;
	const uint32_t kind = user.mem->kind;

	/* A chunk that cannot be registered is only slower. */
	if (!(user.mem->flags & SHIM_MEM_CPU_ACCESS) &&
	    !(chunk->registered & 1u << kind) &&
	    !hmem_host_register(ctx, kind, chunk->bytes, CHUNK_SIZE))
		chunk->registered |= 1u << kind;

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
	struct chunk *chunk = staging->chunks[0];
	struct proto *proto = req->proto;

	staging->count--;
	for (unsigned int i = 0; i < staging->count; i++)
		staging->chunks[i] = staging->chunks[i + 1];
	if (req->conn)
		req->conn->chunks[req->type->source]--;
	if (proto->idle_chunk_count == IDLE_CHUNKS_MAX) {
		chunk_free(proto, chunk);
		return;
	}
	list_add(&chunk->node, &proto->idle_chunks);
	proto->idle_chunk_count++;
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
	struct chunk *chunk;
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

void chunks_destroy(struct proto *proto)
{
	list_for_each_safe(pos, &proto->idle_chunks)
		chunk_free(proto, container_of(pos, struct chunk, node));
}
