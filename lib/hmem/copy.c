// SPDX-License-Identifier: MIT
/* Copies between any kinds: sorting their pieces into batches, and running those. */
#include <string.h>

#include "hmem/batch.h"

/* Stands for a copy that has only pieces between kinds of host memory. */
static const struct hmem_copy landed;

static struct hmem_copy *first_batch(struct hmem_copy *copy)
{
	return copy == &landed ? NULL : copy;
}

static struct hmem_side side_of(const struct shim_mem_info *info)
{
	if (!info)
		return (struct hmem_side){ .kind = SHIM_MEM_HOST };
	return (struct hmem_side){
		.kind = info->kind,
		.device = info->device,
		.flags = info->flags & HMEM_SIDE_FLAGS,
		.id = info->id,
	};
}

static bool same_side(const struct hmem_side *a, const struct hmem_side *b)
{
	return a->kind == b->kind && a->device == b->device &&
	       a->flags == b->flags;
}

static int add_piece(struct hmem *hmem, struct hmem_copy **copy, void *dst,
		     const struct hmem_side *to, const void *src,
		     const struct hmem_side *from, size_t len)
{
	struct hmem_copy *batch = first_batch(*copy);

	while (batch && !(same_side(&batch->pieces.dst, to) &&
			  same_side(&batch->pieces.src, from)))
		batch = batch->next;
	if (!batch) {
		batch = hmem_batch_get(hmem, to, from);
		if (!batch)
			return fail_no_memory();
		batch->next = first_batch(*copy);
		*copy = batch;
	}
	if (batch->pieces.dst.id != to->id)
		batch->pieces.dst.id = 0;
	if (batch->pieces.src.id != from->id)
		batch->pieces.src.id = 0;
	return hmem_batch_append(batch, dst, src, len);
}

void hmem_copy_drop(struct hmem_copy *copy)
{
	struct hmem_copy *next;

	for (copy = first_batch(copy); copy; copy = next) {
		next = copy->next;
		hmem_batch_put(copy);
	}
}

int hmem_copy_add(struct shim_context *ctx, struct hmem_copy **copy, void *dst,
		  const struct shim_mem_info *dst_info, const void *src,
		  const struct shim_mem_info *src_info, size_t len)
{
	const struct hmem_side to = side_of(dst_info), from = side_of(src_info);
	int err = 0;

	*copy = *copy ?: (struct hmem_copy *)&landed;
	if (!len)
		return 0;
	if (to.flags & SHIM_MEM_READ_ONLY)
		err = fail(EACCES, "the memory at %p is read-only", dst);
	else if (hmem_is_vendor(to.kind) || hmem_is_vendor(from.kind))
		err = add_piece(ctx->hmem, copy, dst, &to, src, &from, len);
	else
		memmove(dst, src, len);
	if (err) {
		hmem_copy_drop(*copy);
		*copy = NULL;
	}
	return err;
}

/* Returns whether the batch is still running. */
static bool advance(struct hmem_copy *batch)
{
	if (batch->state == BATCH_NEW) {
		batch->state = BATCH_DIRECT;
		hmem_batch_submit(batch);
		/* It cannot have ended yet, so spare the driver the question. */
		if (batch->event)
			return true;
	}
	if (batch->state == BATCH_DIRECT) {
		const int err = hmem_batch_poll(batch);

		if (err == -EAGAIN)
			return true;
		if (err == -EXDEV) {
			batch->state = BATCH_STAGED;
			batch->staged = (struct hmem_staged){ 0 };
			batch->error = 0;
		}
	}
	if (batch->state == BATCH_STAGED && hmem_staged_poll(batch) == -EAGAIN)
		return true;
	batch->state = BATCH_ENDED;
	return false;
}

/* A failure is reported only once no batch can touch the buffers any more. */
int hmem_copy_poll(struct hmem_copy *copy)
{
	const struct hmem_copy *failed = NULL;
	bool running = false, stale_text = false;
	int err;

	for (struct hmem_copy *at = first_batch(copy); at; at = at->next) {
		const int earlier = at->error;

		running |= advance(at);
		if (at->error && (!failed || at->error != earlier)) {
			failed = at;
			stale_text = at->error == earlier;
		}
	}
	if (running)
		return -EAGAIN;
	if (stale_text)
		error_set("a copy from %s to %s memory failed: %s",
			  shim_mem_kind_name(failed->pieces.src.kind) ?: "zero",
			  shim_mem_kind_name(failed->pieces.dst.kind),
			  error_name(-failed->error));
	err = failed ? failed->error : 0;
	hmem_copy_drop(copy);
	return err;
}

int hmem_copy_submit(struct hmem_copy **copy)
{
	const int err = hmem_copy_poll(*copy);

	if (err == -EAGAIN)
		return 0;
	*copy = err ? NULL : (struct hmem_copy *)&landed;
	return err;
}

int hmem_copy_start(struct shim_context *ctx, void *dst,
		    const struct shim_mem_info *dst_info, const void *src,
		    const struct shim_mem_info *src_info, size_t len,
		    struct hmem_copy **copy)
{
	*copy = NULL;
	return hmem_copy_add(ctx, copy, dst, dst_info, src, src_info, len) ?:
		       hmem_copy_submit(copy);
}

int hmem_zero_start(struct shim_context *ctx, const struct shim_mem_info *info,
		    struct hmem_copy **copy)
{
	static const struct shim_mem_info zeros = { .kind = HMEM_ZEROS };

	/* The source's address is ignored. */
	return hmem_copy_start(ctx, info->base, info, info->base, &zeros,
			       info->size, copy);
}
