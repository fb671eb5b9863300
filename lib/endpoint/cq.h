/* SPDX-License-Identifier: MIT */
/*
 * The completion queue, and the counters. An operation reserves its entry
 * before it is accepted, so completing it cannot fail.
 */
#ifndef SHIM_ENDPOINT_CQ_H
#define SHIM_ENDPOINT_CQ_H

#include <shim/message.h>

#include "base/util.h"

#define OP_COUNT (SHIM_OP_PEER_LOST + 1)

struct cq {
	struct shim_completion *ring;
	/* A power of two, and at least @reserved. */
	uint32_t size;
	/* Operations in flight plus entries not yet read. */
	uint32_t reserved;
	uint32_t head;
	uint32_t tail;
	/* What is left of a poller's array, which is filled ahead of the ring. */
	struct shim_completion *direct;
	uint32_t direct_room;
	/* By enum shim_op: those done, then those that failed. */
	uint64_t counters[OP_COUNT][2];
};

/* Gives -EAGAIN at SHIM_OPS_MAX, unless the entry is @urgent. */
int cq_grow(struct cq *cq, bool urgent);
/* Gives back what a burst made it grow by. */
bool cq_has_spare(const struct cq *cq);
void cq_trim(struct cq *cq);
void cq_destroy(struct cq *cq);

static inline bool cq_has_room(const struct cq *cq)
{
	return cq->reserved < cq->size && cq->reserved < SHIM_OPS_MAX;
}

/* Call only if there is room. */
static inline void cq_take_room(struct cq *cq)
{
	cq->reserved++;
}

static inline int cq_reserve(struct cq *cq, bool urgent)
{
	if (unlikely(!cq_has_room(cq))) {
		int err = cq_grow(cq, urgent);

		if (err)
			return err;
	}
	cq_take_room(cq);
	return 0;
}

static inline void cq_unreserve(struct cq *cq)
{
	cq->reserved--;
}

static inline void cq_count(struct cq *cq, enum shim_op op, int error)
{
	cq->counters[op][error != 0]++;
}

/*
 * Uses up a reservation. Returns the entry to fill in, or NULL if the operation
 * wants none.
 */
static inline struct shim_completion *cq_end(struct cq *cq, enum shim_op op,
					     uint32_t flags, int error)
{
	cq_count(cq, op, error);
	if (flags & SHIM_MSG_QUIET && !error) {
		cq_unreserve(cq);
		return NULL;
	}
	if (!cq->direct_room)
		return &cq->ring[cq->tail++ & (cq->size - 1)];
	cq_unreserve(cq);
	cq->direct_room--;
	return cq->direct++;
}

static inline void cq_complete(struct cq *cq,
			       const struct shim_completion *completion)
{
	struct shim_completion *entry = cq_end(cq, completion->op,
					       completion->flags,
					       completion->error);

	if (entry)
		*entry = *completion;
}

static inline bool cq_empty(const struct cq *cq)
{
	return cq->head == cq->tail;
}

static inline int cq_read(struct cq *cq, struct shim_completion *out,
			  unsigned int max)
{
	const uint32_t count = min_u64(cq->tail - cq->head, max);

	for (uint32_t i = 0; i < count; i++)
		out[i] = cq->ring[(cq->head + i) & (cq->size - 1)];
	cq->head += count;
	cq->reserved -= count;
	/* Starting over keeps a large ring from sweeping through the cache. */
	if (cq_empty(cq))
		cq->head = cq->tail = 0;
	return (int)count;
}

/*
 * Between these two, completions go straight to @out while it has room, after
 * those that were waiting. The second returns how many it holds.
 */
static inline void cq_lend(struct cq *cq, struct shim_completion *out,
			   unsigned int max)
{
	const int count = cq_empty(cq) ? 0 : cq_read(cq, out, max);

	cq->direct = count ? out + count : out;
	cq->direct_room = max - count;
}

static inline int cq_return(struct cq *cq, const struct shim_completion *out)
{
	cq->direct_room = 0;
	return (int)(cq->direct - out);
}

#endif
