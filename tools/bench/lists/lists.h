/* SPDX-License-Identifier: MIT */
/* A paged cache in the child, which the parent reads block by block. */
#ifndef BENCH_LISTS_H
#define BENCH_LISTS_H

#include "../pair.h"
#include "../timing.h"

#define LAYERS 80
#define BLOCK_SIZE (8 * KIB)

/* One block to copy: from a place in a layer, to the reader's memory. */
struct block {
	char *to;
	size_t layer;
	size_t offset;
};

struct cache {
	/* Ordinary memory, layer after layer. The reader's is for memcpy(). */
	char *layers;
	size_t layer_size;
	/* The reader's, and as large. */
	char *target;
	/* Shuffled at both ends. */
	struct block *blocks;
	size_t count;
};

/* lists.c. Page-aligned, and with its pages in place. */
void *allocate(size_t size);

/* ucx.c */
const char *ucx_version(void);
/* Both processes call each of these. */
struct ucx *ucx_open(struct pair *pair, const struct cache *cache,
		     enum shim_path path);
/* The owner polls meanwhile. Gives the reader its time. */
double ucx_read(struct ucx *ucx);
void ucx_close(struct ucx *ucx);

#endif
