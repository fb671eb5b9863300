// SPDX-License-Identifier: MIT
/*
 * Learning that the program freed device memory that was exported.
 *
 * CUDA and Level Zero announce no free. One shows when another allocation turns
 * up at the address, when an importer asks, or in a sweep. Sweeps run when the
 * number of watched allocations has doubled and when a device is out of memory,
 * since a cached export's descriptor keeps freed memory alive.
 */
#include <stdlib.h>

#include "hmem/ops.h"

#define SWEEP_MIN 16

struct watched {
	struct range range;
	struct shim_mem_info info;
};

void hmem_watch_frees(struct shim_context *ctx,
		      void (*freed)(struct shim_context *ctx,
				    const struct shim_mem_info *info))
{
	pthread_rwlock_wrlock(&ctx->hmem->freed_lock);
	ctx->hmem->freed = freed;
	pthread_rwlock_unlock(&ctx->hmem->freed_lock);
}

void hmem_report_freed(struct hmem *hmem, const struct shim_mem_info *info)
{
	pthread_rwlock_rdlock(&hmem->freed_lock);
	if (hmem->freed)
		hmem->freed(hmem->ctx, info);
	pthread_rwlock_unlock(&hmem->freed_lock);
}

static struct watched *to_watched(struct range *range)
{
	return range ? container_of(range, struct watched, range) : NULL;
}

static int watch_one(struct hmem *hmem, const struct shim_mem_info *info)
{
	struct watched *watched = malloc(sizeof(*watched));
	struct range *found;

	if (!watched)
		return fail_no_memory();
	watched->range = (struct range){ (uintptr_t)info->base, info->size };
	watched->info = *info;

	pthread_rwlock_wrlock(&hmem->registry_lock);
	found = range_insert(&hmem->watched, &watched->range);
	pthread_rwlock_unlock(&hmem->registry_lock);

	if (found != &watched->range)
		free(watched);
	return found ? 0 : fail_no_memory();
}

int hmem_watch(struct hmem *hmem, const struct shim_mem_info *info)
{
	struct shim_mem_info piece;
	int err = 0;

	if (!hmem_is_joined(info))
		return watch_one(hmem, info);
	for (size_t at = 0; at < info->size && !err; at += piece.size)
		err = hmem_vendor_identify(hmem, info->kind, (char *)info->base + at, 0, false, &piece) ?:
			      watch_one(hmem, &piece);
	if (err == -ENOENT)
		return fail(ESTALE, "the memory was freed during its export");
	return err;
}

/* Copies out the highest watched allocation that overlaps the range. */
static bool peek(struct hmem *hmem, uintptr_t start, size_t len,
		 struct shim_mem_info *info)
{
	struct watched *watched;

	if (!range_count(&hmem->watched))
		return false;
	pthread_rwlock_rdlock(&hmem->registry_lock);
	watched = to_watched(range_find(&hmem->watched, start, len));
	if (watched)
		*info = watched->info;
	pthread_rwlock_unlock(&hmem->registry_lock);
	return watched;
}

/* Of several threads that learn of one free, one reports it. */
static void report(struct hmem *hmem, const struct shim_mem_info *info)
{
	struct watched *watched;

	pthread_rwlock_wrlock(&hmem->registry_lock);
	watched = to_watched(
		range_find(&hmem->watched, (uintptr_t)info->base, 1));
	if (watched && hmem_same_allocation(&watched->info, info))
		range_remove(&hmem->watched, &watched->range);
	else
		watched = NULL;
	pthread_rwlock_unlock(&hmem->registry_lock);

	if (watched)
		hmem_report_freed(hmem, info);
	free(watched);
}

void hmem_watch_freed(struct hmem *hmem, const void *base, size_t size)
{
	struct shim_mem_info old;

	while (peek(hmem, (uintptr_t)base, size, &old))
		report(hmem, &old);
}

/* Asks the drivers about each watched allocation in the range, highest first. */
static bool sweep(struct hmem *hmem, uintptr_t start, uintptr_t end)
{
	struct shim_mem_info old, now;
	bool any = false;

	for (; end > start && peek(hmem, start, end - start, &old);
	     end = (uintptr_t)old.base) {
		int err = hmem_vendor_identify(hmem, old.kind, old.base, 0,
					       false, &now);

		if (err == -ENOENT ||
		    (!err && !hmem_same_allocation(&old, &now))) {
			report(hmem, &old);
			any = true;
		}
	}
	return any;
}

void hmem_confirm(struct shim_context *ctx, const struct shim_mem_info *info)
{
	sweep(ctx->hmem, (uintptr_t)info->base,
	      (uintptr_t)info->base + info->size);
}

void hmem_watch_check(struct hmem *hmem, const struct shim_mem_info *live)
{
	struct shim_mem_info old;

	if (hmem_is_joined(live))
		hmem_confirm(hmem->ctx, live);
	else
		while (peek(hmem, (uintptr_t)live->base, live->size, &old) &&
		       !hmem_same_allocation(&old, live))
			report(hmem, &old);
	if (range_count(&hmem->watched) >= hmem->sweep_at + SWEEP_MIN)
		hmem_watch_sweep(hmem);
}

bool hmem_watch_sweep(struct hmem *hmem)
{
	const bool any = sweep(hmem, 0, UINTPTR_MAX);

	hmem->sweep_at = 2 * range_count(&hmem->watched);
	return any;
}

void hmem_watch_clear(struct hmem *hmem)
{
	hmem_watch_frees(hmem->ctx, NULL);
	hmem_watch_freed(hmem, NULL, SIZE_MAX);
}
