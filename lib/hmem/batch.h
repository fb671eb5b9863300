/* SPDX-License-Identifier: MIT */
/* Batches: the pieces of a copy that have the same two sides. */
#ifndef SHIM_HMEM_BATCH_H
#define SHIM_HMEM_BATCH_H

#include "hmem/ops.h"

#define STAGED_SLOTS 2

/* How far a batch has got through the host; see copy_staged.c. */
struct hmem_staged {
	/* The first byte that no chunk has taken yet. */
	struct hmem_cursor {
		size_t piece;
		size_t offset;
	} next;
	struct hmem_slot {
		struct hmem_chunk *chunk;
		struct hmem_cursor start;
		/* The chunk's copy, if one is in flight, goes into the chunk. */
		bool filling;
	} slots[STAGED_SLOTS];
};

/**
 * struct hmem_copy - one batch. The first of a copy stands for all of them.
 * @node: in hmem->idle_copies
 * @hmem: its owner
 * @next: the copy's next batch
 * @pieces: what to copy
 * @capacity: of the arrays in @pieces, which stay with an idle batch
 * @event: set while a driver runs it
 * @error: its first failure. -EXDEV means that it has to be staged.
 * @state: for copy.c
 * @staged: for copy_staged.c
 */
struct hmem_copy {
	struct list node;
	struct hmem *hmem;
	struct hmem_copy *next;
	struct hmem_pieces pieces;
	size_t capacity;
	struct hmem_event *event;
	int error;
	enum {
		BATCH_NEW,
		BATCH_DIRECT,
		BATCH_STAGED,
		BATCH_ENDED,
	} state;
	struct hmem_staged staged;
};

/* batch.c */

/* Returns an empty batch, or NULL if memory has run out. */
struct hmem_copy *hmem_batch_get(struct hmem *hmem, const struct hmem_side *dst,
				 const struct hmem_side *src);
void hmem_batch_put(struct hmem_copy *batch);
int hmem_batch_append(struct hmem_copy *batch, void *dst, const void *src,
		      size_t len);
/* Gives the batch to its driver. hmem_batch_poll() has the result. */
void hmem_batch_submit(struct hmem_copy *batch);
/* -EAGAIN while the driver runs any of it, and then @batch->error. */
int hmem_batch_poll(struct hmem_copy *batch);

/* copy_staged.c: as hmem_batch_poll(), from a @batch->staged of zeros */

int hmem_staged_poll(struct hmem_copy *batch);

#endif
