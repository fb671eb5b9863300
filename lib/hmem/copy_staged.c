// SPDX-License-Identifier: MIT
/*
 * Copies that no single driver can make. They go through two staging chunks, so
 * that one is filled from the source while the other is copied to the target.
 */
#include <stdlib.h>

#include "hmem/ops.h"

#define SLOTS 2

/* One of the two chunks, which is taken from the pool when first needed. */
struct slot {
	struct hmem_chunk *chunk;
	/* The chunk's copy, if one is in flight, goes into the chunk. */
	bool filling;
};

struct staged_copy {
	struct hmem_copy copy;
	struct hmem *hmem;
	struct hmem_operand dst;
	struct hmem_operand src;
	size_t len;
	/* How many bytes have been given to a chunk so far. */
	size_t started;
	int error;
	struct slot slots[SLOTS];
};

static bool in_flight(const struct slot *slot)
{
	return slot->chunk && slot->chunk->copy;
}

static int start_copy(struct staged_copy *staged, struct slot *slot)
{
	struct hmem_chunk *chunk = slot->chunk;
	struct hmem_operand host = { .ptr = chunk->bytes,
				     .kind = SHIM_MEM_HOST };
	struct hmem_operand user = slot->filling ? staged->src : staged->dst;
	int err = hmem_chunk_register(&staged->hmem->staging, chunk, user.kind);

	if (err)
		return err;
	user.ptr = (char *)user.ptr + chunk->offset;
	err = hmem_copy_direct(staged->hmem, slot->filling ? &host : &user,
			       slot->filling ? &user : &host, chunk->len,
			       &chunk->copy);
	if (err == -EXDEV)
		return fail(EIO,
			    "the %s device cannot reach pinned host memory",
			    shim_mem_kind_name(user.kind));
	return err;
}

/* Moves at most one chunk's worth of bytes, to keep each poll short. */
static int advance(struct staged_copy *staged, struct slot *slot)
{
	while (in_flight(slot)) {
		int err = hmem_copy_poll(slot->chunk->copy);

		if (err == -EAGAIN)
			return 0;
		slot->chunk->copy = NULL;
		if (err)
			return err;
		if (staged->error || !slot->filling)
			break;
		slot->filling = false;
		err = start_copy(staged, slot);
		if (err)
			return err;
	}
	if (staged->error || staged->started == staged->len)
		return 0;

	slot->chunk = slot->chunk ?: hmem_chunk_get(&staged->hmem->staging);
	if (!slot->chunk)
		return fail_no_memory();
	slot->filling = true;
	slot->chunk->offset = staged->started;
	slot->chunk->len = min_u64(staged->len - staged->started,
				   slot->chunk->size);
	staged->started += slot->chunk->len;
	return start_copy(staged, slot);
}

/* Returns whether a copy is in flight. */
static bool advance_all(struct staged_copy *staged)
{
	bool running = false;

	for (int i = 0; i < SLOTS; i++) {
		int err = advance(staged, &staged->slots[i]);

		staged->error = staged->error ?: err;
		running |= in_flight(&staged->slots[i]);
	}
	return running;
}

static int finish(struct staged_copy *staged)
{
	int err = staged->error;

	for (int i = 0; i < SLOTS; i++)
		if (staged->slots[i].chunk)
			hmem_chunk_put(&staged->hmem->staging,
				       staged->slots[i].chunk);
	free(staged);
	return err;
}

/* A failure is reported only once no copy can touch the buffers any more. */
static int poll_staged(struct hmem_copy *copy)
{
	struct staged_copy *staged = container_of(copy, struct staged_copy,
						  copy);
	int earlier = staged->error;

	if (advance_all(staged))
		return -EAGAIN;
	if (earlier)
		error_set("a copy from %s to %s memory failed: %s",
			  shim_mem_kind_name(staged->src.kind),
			  shim_mem_kind_name(staged->dst.kind),
			  error_name(-earlier));
	return finish(staged);
}

int hmem_copy_staged(struct hmem *hmem, const struct hmem_operand *dst,
		     const struct hmem_operand *src, size_t len,
		     struct hmem_copy **copy)
{
	struct staged_copy *staged = malloc(sizeof(*staged));

	if (!staged)
		return fail_no_memory();
	*staged = (struct staged_copy){
		.copy.poll = poll_staged,
		.hmem = hmem,
		.dst = *dst,
		.src = *src,
		.len = len,
	};
	if (!advance_all(staged))
		return finish(staged);
	*copy = &staged->copy;
	return 0;
}
