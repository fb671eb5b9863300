// SPDX-License-Identifier: MIT
#include "hmem/copy_list.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "hmem/ops.h"

/* No driver's allocation shares a page of this size with ordinary memory. */
#define PLAIN_PAGE_MASK ((uintptr_t)4095)

struct list_allocation {
	struct shim_mem_info info;
	/* Its length is 0 unless it is in the tree. */
	struct range range;
	struct list_allocation *next;
};

static const struct shim_mem_info plain = { .struct_size = sizeof(plain),
					    .flags = SHIM_MEM_CPU_ACCESS,
					    .kind = SHIM_MEM_HOST };

static uint32_t access_of(bool written)
{
	return written ? SHIM_ACCESS_WRITE : SHIM_ACCESS_READ;
}

static bool holds(const struct shim_mem_info *info, uintptr_t start, size_t len)
{
	return info &&
	       range_fits(start - (uintptr_t)info->base, len, info->size);
}

static int remember(struct hmem_list *list, const struct shim_mem_info *info,
		    bool written)
{
	struct list_side *side = &list->sides[written];
	struct list_allocation *new = malloc(sizeof(*new));
	int err = new ? hmem_begin_access(list->ctx->hmem, info,
					  access_of(written), list->deadline) :
			fail_no_memory();

	if (err) {
		free(new);
		if (err == -EAGAIN)
			return fail(
				ETIMEDOUT,
				"a fence of the dma-buf has not signalled in time");
		return err;
	}
	*new = (struct list_allocation){ *info,
					 { (uintptr_t)info->base, info->size },
					 side->allocations };
	side->allocations = new;
	side->last = &new->info;
	/* One that overlaps another, as joined ranges may, is identified again. */
	if (!info->size ||
	    range_insert(&side->by_address, &new->range) != &new->range)
		new->range.len = 0;
	return 0;
}

/*
 * Describes the widest aligned block around @ptr that holds no region, which is
 * all ordinary memory unless a driver has allocations of its own.
 */
static struct shim_mem_info plain_around(struct hmem *hmem, const void *ptr)
{
	struct shim_mem_info info = plain;

	pthread_rwlock_rdlock(&hmem->registry_lock);
	for (info.size = SIZE_MAX / 2 + 1;; info.size /= 2) {
		const uintptr_t start = (uintptr_t)ptr & -info.size;

		info.base = (void *)start;
		if (info.size == 1 ||
		    !range_find(&hmem->regions, start, info.size))
			break;
	}
	pthread_rwlock_unlock(&hmem->registry_lock);
	return info;
}

static __noinline int look_up(struct hmem_list *list, const void *ptr,
			      size_t len, bool written,
			      const struct shim_mem_info **out)
{
	struct list_side *side = &list->sides[written];
	struct range *range = range_find(&side->by_address, (uintptr_t)ptr, 1);
	struct shim_mem_info info;
	int err;

	if (range) {
		*out = &container_of(range, struct list_allocation, range)->info;
		side->last = *out;
		if (holds(*out, (uintptr_t)ptr, len))
			return 0;
	}
	err = hmem_identify(list->ctx, ptr, len, SHIM_MEM_AUTO, true, &info);
	if (err)
		return err;
	if (!info.size && info.flags == plain.flags) {
		/* A list of one piece, the usual kind, is spared the search. */
		const bool first = !side->plain_page;

		side->plain_page = (uintptr_t)ptr | PLAIN_PAGE_MASK;
		*out = &plain;
		if (first || range || list->ctx->hmem->active)
			return 0;
		info = plain_around(list->ctx->hmem, ptr);
	}
	err = remember(list, &info, written);
	*out = side->last;
	return err;
}

int hmem_list_identify(struct hmem_list *list, const void *ptr, size_t len,
		       bool written, const struct shim_mem_info **info)
{
	const struct list_side *side = &list->sides[written];
	const uintptr_t start = (uintptr_t)ptr;

	if (holds(side->last, start, len))
		*info = side->last;
	else if ((start | PLAIN_PAGE_MASK) == side->plain_page &&
		 len <= UINTPTR_MAX - start)
		*info = &plain;
	else
		return look_up(list, ptr, len, written, info);
	return 0;
}

int hmem_list_set_plain(struct hmem_list *list, void *ptr, size_t len,
			bool written)
{
	struct shim_mem_info info = plain;

	info.base = ptr;
	info.size = len;
	return remember(list, &info, written);
}

int hmem_list_add(struct hmem_list *list, void *dst, const void *src,
		  size_t len)
{
	const uintptr_t distance = (uintptr_t)dst - (uintptr_t)src;
	const struct shim_mem_info *to, *from;
	const int err = hmem_list_identify(list, dst, len, true, &to) ?:
				hmem_list_identify(list, src, len, false,
						   &from);

	if (err)
		return err;
	if (!hmem_is_vendor(to->kind) && !hmem_is_vendor(from->kind)) {
		memmove(dst, src, len);
		return 0;
	}
	if (distance < len || -distance < len)
		return fail(EINVAL, "the two ranges of the copy overlap");
	return hmem_copy_add(list->ctx, &list->copy, dst, to, src, from, len);
}

int hmem_list_wait(struct hmem_list *list)
{
	const int err = list->copy ? hmem_copy_wait(list->copy, NO_DEADLINE) :
				     0;

	list->copy = NULL;
	return err;
}

void hmem_list_end(struct hmem_list *list)
{
	hmem_copy_drop(list->copy);
	for (int written = 0; written < 2; written++) {
		struct list_side *side = &list->sides[written];

		while (side->allocations) {
			struct list_allocation *old = side->allocations;

			side->allocations = old->next;
			hmem_end_access(list->ctx, &old->info,
					access_of(written));
			if (old->range.len)
				range_remove(&side->by_address, &old->range);
			free(old);
		}
	}
}
