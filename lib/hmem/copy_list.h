/* SPDX-License-Identifier: MIT */
/* A blocking copy of many pieces, which identifies each allocation once. */
#ifndef SHIM_HMEM_COPY_LIST_H
#define SHIM_HMEM_COPY_LIST_H

#include "hmem/hmem.h"
#include "hmem/range.h"

/* The allocations, and the gaps between, that sources or destinations lie in. */
struct list_side {
	struct range_tree by_address;
	struct list_allocation *allocations;
	const struct shim_mem_info *last;
	/* The page of ordinary memory that was last seen, which has no bounds. */
	uintptr_t plain_page;
};

/* Starts as zeros, apart from the first two. */
struct hmem_list {
	struct shim_context *ctx;
	/* For a dma-buf's fences. */
	uint64_t deadline;
	struct list_side sides[2];
	struct hmem_copy *copy;
};

/*
 * Describes memory that the list will read or, if @written, write, and begins
 * CPU access to it. @info lasts until hmem_list_end().
 */
int hmem_list_identify(struct hmem_list *list, const void *ptr, size_t len,
		       bool written, const struct shim_mem_info **info);

/* Spares the drivers the question about the library's own host memory. */
int hmem_list_set_plain(struct hmem_list *list, void *ptr, size_t len,
			bool written);

/* A piece between kinds of host memory lands at once, and others by the wait. */
int hmem_list_add(struct hmem_list *list, void *dst, const void *src,
		  size_t len);
/* Submits the pieces, and waits for them. More may be added afterwards. */
int hmem_list_wait(struct hmem_list *list);
/* Drops the pieces that were not waited for, and ends CPU access. */
void hmem_list_end(struct hmem_list *list);

/* As hmem_copy_poll(), but waits until @deadline, unless that is 0. */
int hmem_copy_wait(struct hmem_copy *copy, uint64_t deadline);

#endif
