/* SPDX-License-Identifier: MIT */
/* Blocks from malloc() that are kept for reuse, for objects of varying size. */
#ifndef SHIM_BASE_SPARES_H
#define SHIM_BASE_SPARES_H

#include <stddef.h>

#define SPARE_CLASSES 24

/* It starts as zeros, and has no lock. */
struct spares {
	/* By the power of two that their size is under. */
	struct spare *classes[SPARE_CLASSES];
	size_t bytes;
	/* Calls of spares_trim() since one was last put. */
	unsigned int idle;
};

/* Gives a block that free() also takes, and that is less than twice too large. */
void *spare_get(struct spares *spares, size_t size);
/* Keeps a block from malloc(), or frees it if there are enough. */
void spare_put(struct spares *spares, void *block, size_t size);
/* Frees them all once none has been put for a few calls. */
void spares_trim(struct spares *spares);
void spares_clear(struct spares *spares);

#endif
