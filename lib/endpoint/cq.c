// SPDX-License-Identifier: MIT
#include "endpoint/cq.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/release.h"

#define FIRST_SIZE 256
#define KEPT_SIZE 4096
/* What peers report cannot be tried again, so it may go past SHIM_OPS_MAX. */
#define URGENT_MAX (4 * SHIM_OPS_MAX)

_Static_assert(sizeof(struct shim_completion) <= CACHE_LINE, "one line each");

static bool resize(struct cq *cq, uint32_t size)
{
	struct shim_completion *ring =
		aligned_alloc(CACHE_LINE,
			      align_up(size * sizeof(*ring), CACHE_LINE));
	int count;

	if (!ring)
		return false;
	count = cq_read(cq, ring, size);
	free_with_pages(cq->ring, cq->size * sizeof(*ring));
	cq->ring = ring;
	cq->size = size;
	cq->tail = count;
	cq->reserved += count;
	return true;
}

int cq_grow(struct cq *cq, bool urgent)
{
	const uint32_t size = cq->size ? 2 * cq->size : FIRST_SIZE;

	if (cq->reserved >= SHIM_OPS_MAX && !urgent)
		return -EAGAIN;
	if (cq->reserved < cq->size)
		return 0;
	if (size > URGENT_MAX)
		return fail(ENOBUFS, "%u completions are unread", cq->reserved);
	return resize(cq, size) ? 0 : fail_no_memory();
}

bool cq_has_spare(const struct cq *cq)
{
	return cq->size > KEPT_SIZE && cq->reserved <= KEPT_SIZE / 2;
}

void cq_trim(struct cq *cq)
{
	if (cq_has_spare(cq))
		resize(cq, KEPT_SIZE);
}

void cq_destroy(struct cq *cq)
{
	free(cq->ring);
}
