// SPDX-License-Identifier: MIT
/*
 * Batches that no single driver can copy. They go through two staging chunks, so
 * that one is filled from the source while the other is copied to the target.
 * A chunk is taken from the pool when first needed.
 */
#include <string.h>

#include "hmem/batch.h"

static bool in_flight(const struct hmem_slot *slot)
{
	return slot->chunk && slot->chunk->copy;
}

/* Copies the slot's bytes, or adds them to @part. Gives the cursor after them. */
static int walk(const struct hmem_pieces *pieces, const struct hmem_slot *slot,
		struct hmem_copy *part, struct hmem_cursor *at)
{
	const struct hmem_chunk *chunk = slot->chunk;
	size_t done = 0;
	int err = 0;

	*at = slot->start;
	while (!err && done < chunk->size && at->piece < pieces->count) {
		const size_t len = min_u64(pieces->lens[at->piece] - at->offset,
					   chunk->size - done);
		char *dst = (char *)pieces->dsts[at->piece] + at->offset;
		char *src = (char *)pieces->srcs[at->piece] + at->offset;

		*(slot->filling ? &dst : &src) = chunk->bytes + done;
		if (part)
			err = hmem_batch_append(part, dst, src, len);
		else
			memcpy(dst, src, len);
		done += len;
		at->offset += len;
		if (at->offset == pieces->lens[at->piece])
			*at = (struct hmem_cursor){ .piece = at->piece + 1 };
	}
	return err;
}

/* Starts filling or emptying the chunk. The CPU does its side at once. */
static int start_copy(struct hmem_copy *batch, struct hmem_slot *slot,
		      struct hmem_cursor *end)
{
	static const struct hmem_side host = { .kind = SHIM_MEM_HOST };
	const struct hmem_pieces *pieces = &batch->pieces;
	const struct hmem_side *user = slot->filling ? &pieces->src :
						       &pieces->dst;
	struct hmem_copy *part;
	int err;

	if (!hmem_is_vendor(user->kind))
		return walk(pieces, slot, NULL, end);
	err = hmem_chunk_register(&batch->hmem->staging, slot->chunk,
				  user->kind);
	if (err)
		return err;
	part = hmem_batch_get(batch->hmem, slot->filling ? &host : user,
			      slot->filling ? user : &host);
	if (!part)
		return fail_no_memory();
	err = walk(pieces, slot, part, end);
	if (err) {
		hmem_batch_put(part);
		return err;
	}
	hmem_batch_submit(part);
	slot->chunk->copy = part;
	return 0;
}

static int poll_slot(struct hmem_slot *slot)
{
	const int err = hmem_batch_poll(slot->chunk->copy);

	if (err == -EAGAIN)
		return err;
	hmem_batch_put(slot->chunk->copy);
	slot->chunk->copy = NULL;
	if (err == -EXDEV)
		return fail(EIO, "the device cannot reach pinned host memory");
	return err;
}

static int fill(struct hmem_copy *batch, struct hmem_slot *slot)
{
	slot->chunk = slot->chunk ?: hmem_chunk_get(&batch->hmem->staging);
	if (!slot->chunk)
		return fail_no_memory();
	slot->filling = true;
	slot->start = batch->staged.next;
	return start_copy(batch, slot, &batch->staged.next);
}

/* Moves at most one chunk's worth of bytes, to keep each poll short. */
static int advance(struct hmem_copy *batch, struct hmem_slot *slot)
{
	struct hmem_cursor end;
	bool filled = false;
	int err = 0;

	while (!err) {
		if (in_flight(slot)) {
			err = poll_slot(slot);
		} else if (!batch->error && slot->filling) {
			slot->filling = false;
			err = start_copy(batch, slot, &end);
		} else if (!batch->error && !filled &&
			   batch->staged.next.piece < batch->pieces.count) {
			filled = true;
			err = fill(batch, slot);
		} else {
			break;
		}
	}
	return err == -EAGAIN ? 0 : err;
}

int hmem_staged_poll(struct hmem_copy *batch)
{
	struct hmem_slot *slots = batch->staged.slots;
	bool running = false;

	for (int i = 0; i < STAGED_SLOTS; i++) {
		const int err = advance(batch, &slots[i]);

		batch->error = batch->error ?: err;
		running |= in_flight(&slots[i]);
	}
	if (running ||
	    (!batch->error && batch->staged.next.piece < batch->pieces.count))
		return -EAGAIN;
	for (int i = 0; i < STAGED_SLOTS; i++)
		if (slots[i].chunk)
			hmem_chunk_put(&batch->hmem->staging, slots[i].chunk);
	return batch->error;
}
