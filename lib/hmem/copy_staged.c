// SPDX-License-Identifier: MIT
/*
 * Copies that no one driver can make. They go through pooled, pinned host
 * chunks in two lanes, so that one chunk fills while the other drains.
 */
#include <stdlib.h>

#include "base/pages.h"
#include "hmem/ops.h"

#define CHUNK_SIZE (512 * KIB)
#define IDLE_CHUNKS_MAX 32
#define LANES 2

struct chunk {
	struct list node;
	void *bytes;
	/* A mask of the kinds that it is registered with. */
	unsigned int kinds;
};

struct lane {
	struct chunk *chunk;
	/* The step in flight, if any, which fills the chunk or drains it. */
	struct hmem_copy *step;
	bool filling;
	size_t offset;
	size_t len;
};

struct bounce {
	struct hmem_copy copy;
	struct hmem *hmem;
	struct hmem_end dst;
	struct hmem_end src;
	size_t len;
	/* Bytes that lanes have taken on. */
	size_t taken;
	int error;
	struct lane lanes[LANES];
};

static void chunk_free(struct hmem *hmem, struct chunk *chunk)
{
	for (int kind = HMEM_FIRST_VENDOR; kind < HMEM_KINDS; kind++)
		if (chunk->kinds & 1u << kind)
			hmem_host_unregister(hmem->ctx, kind, chunk->bytes);
	munmap(chunk->bytes, CHUNK_SIZE);
	free(chunk);
}

static struct chunk *chunk_get(struct hmem *hmem)
{
	struct chunk *chunk = NULL;

	pthread_mutex_lock(&hmem->lock);
	if (hmem->idle_chunk_count) {
		chunk = list_first_entry(&hmem->idle_chunks, struct chunk,
					 node);
		list_del(&chunk->node);
		hmem->idle_chunk_count--;
	}
	pthread_mutex_unlock(&hmem->lock);
	if (chunk)
		return chunk;

	chunk = calloc(1, sizeof(*chunk));
	if (!chunk)
		return NULL;
	chunk->bytes = pages_for_device(CHUNK_SIZE);
	if (!chunk->bytes) {
		free(chunk);
		return NULL;
	}
	return chunk;
}

static void chunk_put(struct hmem *hmem, struct chunk *chunk)
{
	bool kept;

	pthread_mutex_lock(&hmem->lock);
	kept = hmem->idle_chunk_count < IDLE_CHUNKS_MAX;
	if (kept) {
		list_add(&chunk->node, &hmem->idle_chunks);
		hmem->idle_chunk_count++;
	}
	pthread_mutex_unlock(&hmem->lock);
	if (!kept)
		chunk_free(hmem, chunk);
}

void hmem_chunk_pool_drain(struct hmem *hmem)
{
	list_for_each_safe(node, &hmem->idle_chunks)
		chunk_free(hmem, container_of(node, struct chunk, node));
}

static int chunk_register(struct hmem *hmem, struct chunk *chunk, uint32_t kind)
{
	int err;

	if (!hmem_is_vendor(kind) || chunk->kinds & 1u << kind)
		return 0;
	err = hmem_host_register(hmem->ctx, kind, chunk->bytes, CHUNK_SIZE);
	if (!err)
		chunk->kinds |= 1u << kind;
	return err;
}

static int start_step(struct bounce *bounce, struct lane *lane)
{
	struct hmem_end chunk = { .ptr = lane->chunk->bytes,
				  .kind = SHIM_MEM_HOST };
	struct hmem_end user = lane->filling ? bounce->src : bounce->dst;
	int err = chunk_register(bounce->hmem, lane->chunk, user.kind);

	if (err)
		return err;
	user.ptr = (char *)user.ptr + lane->offset;
	err = hmem_copy_direct(bounce->hmem, lane->filling ? &chunk : &user,
			       lane->filling ? &user : &chunk, lane->len,
			       &lane->step);
	if (err == -EXDEV)
		return fail(EIO,
			    "the %s device cannot reach pinned host memory",
			    shim_mem_kind_name(user.kind));
	return err;
}

/* Takes the lane to the end of at most one chunk, to keep each poll short. */
static int advance(struct bounce *bounce, struct lane *lane)
{
	while (lane->step) {
		int err = hmem_copy_poll(lane->step);

		if (err == -EAGAIN)
			return 0;
		lane->step = NULL;
		if (err || bounce->error || !lane->filling) {
			if (err)
				return err;
			break;
		}
		lane->filling = false;
		err = start_step(bounce, lane);
		if (err)
			return err;
	}
	if (bounce->error || bounce->taken == bounce->len)
		return 0;

	lane->chunk = lane->chunk ?: chunk_get(bounce->hmem);
	if (!lane->chunk)
		return fail_no_memory();
	lane->filling = true;
	lane->offset = bounce->taken;
	lane->len = min_u64(bounce->len - bounce->taken, CHUNK_SIZE);
	bounce->taken += lane->len;
	return start_step(bounce, lane);
}

/* Returns whether a step is in flight. */
static bool advance_all(struct bounce *bounce)
{
	bool running = false;

	for (struct lane *lane = bounce->lanes; lane < bounce->lanes + LANES;
	     lane++) {
		int err = advance(bounce, lane);

		bounce->error = bounce->error ?: err;
		running |= !!lane->step;
	}
	return running;
}

static int finish(struct bounce *bounce)
{
	int err = bounce->error;

	for (int i = 0; i < LANES; i++)
		if (bounce->lanes[i].chunk)
			chunk_put(bounce->hmem, bounce->lanes[i].chunk);
	free(bounce);
	return err;
}

/* A failure is reported only once neither lane can touch the buffers. */
static int poll_bounce(struct hmem_copy *copy)
{
	struct bounce *bounce = container_of(copy, struct bounce, copy);
	int earlier = bounce->error;

	if (advance_all(bounce))
		return -EAGAIN;
	if (earlier)
		error_set("a copy from %s to %s memory failed: %s",
			  shim_mem_kind_name(bounce->src.kind),
			  shim_mem_kind_name(bounce->dst.kind),
			  error_name(-earlier));
	return finish(bounce);
}

int hmem_copy_bounced(struct hmem *hmem, const struct hmem_end *dst,
		      const struct hmem_end *src, size_t len,
		      struct hmem_copy **copy)
{
	struct bounce *bounce = malloc(sizeof(*bounce));

	if (!bounce)
		return fail_no_memory();
	*bounce = (struct bounce){
		.copy.poll = poll_bounce,
		.hmem = hmem,
		.dst = *dst,
		.src = *src,
		.len = len,
	};
	if (!advance_all(bounce))
		return finish(bounce);
	*copy = &bounce->copy;
	return 0;
}
