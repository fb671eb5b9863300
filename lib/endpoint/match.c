// SPDX-License-Identifier: MIT
#include "endpoint/match.h"

void posted_init(struct posted_queue *queue)
{
	*queue = (struct posted_queue){};
	list_init(&queue->fresh);
	list_init(&queue->indexed);
	list_init(&queue->odd);
}

static struct shape *shape_for(struct posted_queue *queue,
			       const struct filter *filter)
{
	const bool directed = filter->peer != SHIM_PEER_ANY;
	struct shape *unused = NULL;

	if (!queue->buckets.count)
		return &queue->odd_shape;
	/* The first two are kept for exact tags. */
	if (!filter->ignore) {
		queue->shapes[directed].directed = directed;
		return &queue->shapes[directed];
	}
	for (int i = SHAPES_MAX - 1; i >= 2; i--) {
		struct shape *shape = &queue->shapes[i];

		if (!shape->count)
			unused = shape;
		else if (shape->ignore == filter->ignore &&
			 shape->directed == directed)
			return shape;
	}
	if (!unused)
		return &queue->odd_shape;
	*unused = (struct shape){ filter->ignore, directed, 0 };
	return unused;
}

static void file_posting(struct posted_queue *queue, struct posting *posting)
{
	const struct filter *filter = &posting->filter;

	list_add_tail(&posting->bucket,
		      posting->shape == &queue->odd_shape ?
			      &queue->odd :
			      bucket_of(&queue->buckets, filter->peer,
					filter->tag & ~filter->ignore));
}

static void make_room_for_one(struct posted_queue *queue)
{
	if (queue->indexed_count < queue->buckets.count ||
	    !buckets_fit(&queue->buckets, queue->indexed_count + 1))
		return;
	list_init(&queue->odd);
	list_for_each(pos, &queue->indexed)
		file_posting(queue, container_of(pos, struct posting, order));
}

/* In one pass, since each step along a long list may miss the CPU's cache. */
static void index_fresh_postings(struct posted_queue *queue)
{
	list_for_each_safe(pos, &queue->fresh) {
		struct posting *posting = container_of(pos, struct posting,
						       order);

		make_room_for_one(queue);
		posting->serial = ++queue->last_serial;
		posting->shape = shape_for(queue, &posting->filter);
		posting->shape->count++;
		file_posting(queue, posting);
		list_move_tail(pos, &queue->indexed);
		queue->indexed_count++;
	}
}

/* The lines of an entry, and of what it is part of, can travel together. */
static void prefetch_entry(const void *entry, size_t size)
{
	for (size_t at = 0; at < size + CACHE_LINE - 1; at += CACHE_LINE)
		prefetch_for_write((const char *)entry + min_u64(at, size - 1));
}

/* The older of @best and the first in @bucket that accepts the message. */
static struct posting *older_match(struct posting *best, struct list *bucket,
				   shim_peer_t peer, uint64_t tag)
{
	list_for_each(pos, bucket) {
		struct posting *posting = container_of(pos, struct posting,
						       bucket);

		prefetch_entry(posting, 2 * CACHE_LINE);
		if (best && best->serial < posting->serial)
			break;
		if (filter_accepts(&posting->filter, peer, tag))
			return posting;
	}
	return best;
}

static struct posting *search_indexed(struct posted_queue *queue,
				      shim_peer_t peer, uint64_t tag)
{
	struct posting *best = NULL;

	if (!queue->indexed_count)
		return NULL;
	for (int i = 0; i < SHAPES_MAX; i++) {
		const struct shape *shape = &queue->shapes[i];
		struct list *bucket;

		if (!shape->count)
			continue;
		bucket = bucket_of(&queue->buckets,
				   shape->directed ? peer : SHIM_PEER_ANY,
				   tag & ~shape->ignore);
		best = older_match(best, bucket, peer, tag);
	}
	return older_match(best, &queue->odd, peer, tag);
}

struct posting *posted_find(struct posted_queue *queue, shim_peer_t peer,
			    uint64_t tag)
{
	struct posting *posting = search_indexed(queue, peer, tag);
	int depth = 0;

	if (posting)
		return posting;
	list_for_each(pos, &queue->fresh) {
		posting = container_of(pos, struct posting, order);
		if (filter_accepts(&posting->filter, peer, tag))
			return posting;
		if (++depth == SCAN_DEPTH) {
			index_fresh_postings(queue);
			return search_indexed(queue, peer, tag);
		}
	}
	return NULL;
}

void unexpected_init(struct unexpected_queue *queue)
{
	*queue = (struct unexpected_queue){};
	list_init(&queue->order);
}

void unexpected_destroy(struct unexpected_queue *queue)
{
	for (size_t i = 0; i < ARRAY_SIZE(queue->index); i++)
		buckets_destroy(&queue->index[i].buckets);
}

static struct shim_claim *message_at(struct list *order)
{
	return container_of(order, struct shim_claim, order);
}

void unexpected_add(struct unexpected_queue *queue, struct shim_claim *message)
{
	message->bucket[0].next = NULL;
	message->bucket[1].next = NULL;
	list_add_tail(&message->order, &queue->order);
	queue->count++;
}

void unexpected_remove(struct unexpected_queue *queue,
		       struct shim_claim *message)
{
	list_del(&message->order);
	queue->count--;
	for (size_t i = 0; i < ARRAY_SIZE(queue->index); i++) {
		if (!message->bucket[i].next)
			continue;
		list_del(&message->bucket[i]);
		queue->index[i].count--;
	}
}

/*
 * Brings an index up to date if it can serve the filter. It serves those that
 * ignore no bit of its key, and takes the key of a more exact one.
 */
static bool prepare_index(struct unexpected_queue *queue, bool directed,
			  uint64_t ignore)
{
	struct unexpected_index *index = &queue->index[directed];
	struct list *pos = &queue->order;

	if (index->count && ignore & ~index->ignore)
		return false;
	if (index->count && ignore != index->ignore) {
		for (size_t i = 0; i < index->buckets.count; i++)
			list_init(&index->buckets.lists[i]);
		index->count = 0;
	}
	if (buckets_fit(&index->buckets, queue->count))
		index->count = 0;
	if (!index->buckets.count)
		return false;
	index->ignore = ignore;

	/* Those that are not indexed are the newest. */
	if (!index->count)
		pos = pos->next;
	for (size_t i = index->count; index->count && i < queue->count; i++)
		pos = pos->prev;
	for (; pos != &queue->order; pos = pos->next) {
		struct shim_claim *message = message_at(pos);

		list_add_tail(&message->bucket[directed],
			      bucket_of(&index->buckets,
					directed ? message->peer :
						   SHIM_PEER_ANY,
					message->tag & ~ignore));
	}
	index->count = queue->count;
	return true;
}

static struct shim_claim *search_index(struct unexpected_queue *queue,
				       bool directed,
				       const struct filter *filter)
{
	struct list *bucket = bucket_of(&queue->index[directed].buckets,
					filter->peer,
					filter->tag & ~filter->ignore);

	list_for_each(pos, bucket) {
		struct shim_claim *message =
			container_of(pos - directed, struct shim_claim, bucket);

		prefetch_entry(message, sizeof(*message));
		if (filter_accepts(filter, message->peer, message->tag))
			return message;
	}
	return NULL;
}

struct shim_claim *unexpected_find(struct unexpected_queue *queue,
				   const struct filter *filter)
{
	const bool directed = filter->peer != SHIM_PEER_ANY;
	size_t depth = 0;

	list_for_each(pos, &queue->order) {
		struct shim_claim *message = message_at(pos);

		if (filter_accepts(filter, message->peer, message->tag))
			return message;
		if (++depth == SCAN_DEPTH &&
		    prepare_index(queue, directed, filter->ignore))
			return search_index(queue, directed, filter);
	}
	return NULL;
}
