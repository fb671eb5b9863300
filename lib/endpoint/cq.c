// SPDX-License-Identifier: MIT
#include "endpoint/cq.h"

#include <stdlib.h>

#include "base/error.h"

#define FIRST_SIZE 256
/* What peers report cannot be tried again, so it may go past SHIM_OPS_MAX. */
#define URGENT_MAX (4 * SHIM_OPS_MAX)

_Static_assert(sizeof(struct shim_completion) <= CACHE_LINE, "one line each");

int cq_grow(struct cq *cq, bool urgent)
{
	const uint32_t size = cq->size ? 2 * cq->size : FIRST_SIZE;
	struct shim_completion *ring;
	int count;

	if (cq->reserved >= SHIM_OPS_MAX && !urgent)
		return -EAGAIN;
	if (cq->reserved < cq->size)
		return 0;
	if (size > URGENT_MAX)
		return fail(ENOBUFS, "%u completions are unread", cq->reserved);
	ring = aligned_alloc(CACHE_LINE,
			     align_up(size * sizeof(*ring), CACHE_LINE));
	if (!ring)
		return fail_no_memory();

	count = cq_read(cq, ring, size);
	free(cq->ring);
	cq->ring = ring;
	cq->size = size;
	cq->tail = count;
	cq->reserved += count;
	return 0;
}

void cq_destroy(struct cq *cq)
{
	free(cq->ring);
}
