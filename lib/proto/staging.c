// SPDX-License-Identifier: MIT
/*
 * Host memory through which device memory reaches a link. Each connection has its
 * own share of chunks in each direction, so a stopped peer starves no other.
 */
#include "base/pages.h"
#include "proto/request.h"

/* Enough to keep the device and the link busy at the same time. */
#define CHUNKS_PER_REQUEST 4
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
	bulk_unpin(&chunk->pin);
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

int chunk_add(struct request *req, uint64_t limit, struct chunk **out)
{
	unsigned int *share = &req->conn->chunks[req->type->source];
	unsigned int count = 0;
	struct chunk *chunk;

	*out = NULL;
	list_for_each(pos, &req->chunks)
		count++;
	if (req->staged >= limit || count == CHUNKS_PER_REQUEST ||
	    *share == CHUNKS_PER_CONN)
		return 0;
	chunk = chunk_get(req->proto);
	if (!chunk)
		return fail_no_memory();

	chunk->offset = req->staged;
	chunk->len = min_u64(min_u64(limit - req->staged, CHUNK_SIZE),
			     buffer_at(&req->buf, req->staged).len);
	chunk->share = share;
	++*share;
	req->staged += chunk->len;
	list_add_tail(&chunk->node, &req->chunks);
	*out = chunk;
	return 0;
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

void chunk_put(struct request *req, struct chunk *chunk)
{
	struct proto *proto = req->proto;

	list_del(&chunk->node);
	if (chunk->share)
		--*chunk->share;
	if (proto->idle_chunk_count == IDLE_CHUNKS_MAX) {
		chunk_free(proto, chunk);
		return;
	}
	list_add(&chunk->node, &proto->idle_chunks);
	proto->idle_chunk_count++;
}

void chunks_destroy(struct proto *proto)
{
	list_for_each_safe(pos, &proto->idle_chunks)
		chunk_free(proto, container_of(pos, struct chunk, node));
}
