// SPDX-License-Identifier: MIT
/* Giving a batch to its driver. Batches and their events are pooled. */
#include "hmem/batch.h"

#include <stdlib.h>

#define FIRST_CAPACITY 16

struct hmem_event {
	struct list node;
	struct hmem_backend *backend;
	uint32_t device;
	max_align_t state[];
};

static struct list *take_idle(struct hmem *hmem, struct list *idle)
{
	struct list *node;

	pthread_mutex_lock(&hmem->lock);
	node = list_empty(idle) ? NULL : list_pop(idle);
	pthread_mutex_unlock(&hmem->lock);
	return node;
}

static void put_idle(struct hmem *hmem, struct list *node, struct list *idle)
{
	pthread_mutex_lock(&hmem->lock);
	list_add(node, idle);
	pthread_mutex_unlock(&hmem->lock);
}

static struct hmem_event *event_get(struct hmem_backend *backend,
				    uint32_t device)
{
	struct list *node = take_idle(backend->hmem,
				      &backend->idle_events[device]);
	struct hmem_event *event;

	if (node)
		return container_of(node, struct hmem_event, node);
	event = calloc(1, sizeof(*event) + backend->ops->vendor->event_size);
	if (event) {
		event->backend = backend;
		event->device = device;
	}
	return event;
}

static void event_put(struct hmem_event *event)
{
	put_idle(event->backend->hmem, &event->node,
		 &event->backend->idle_events[event->device]);
}

static void event_free(struct hmem_event *event)
{
	event->backend->ops->vendor->event_free(event->backend, event->device,
						event->state);
	free(event);
}

void hmem_events_drain(struct hmem_backend *backend)
{
	for (uint32_t device = 0; device < backend->device_count; device++)
		list_for_each_safe(node, &backend->idle_events[device])
			event_free(container_of(node, struct hmem_event, node));
}

struct hmem_copy *hmem_batch_get(struct hmem *hmem, const struct hmem_side *dst,
				 const struct hmem_side *src)
{
	struct list *node = take_idle(hmem, &hmem->idle_copies);
	struct hmem_copy *batch = node ? container_of(node, struct hmem_copy,
						      node) :
					 calloc(1, sizeof(*batch));

	if (!batch)
		return NULL;
	batch->hmem = hmem;
	batch->next = NULL;
	batch->pieces.dst = *dst;
	batch->pieces.src = *src;
	batch->pieces.count = 0;
	batch->error = 0;
	batch->state = BATCH_NEW;
	return batch;
}

void hmem_batch_put(struct hmem_copy *batch)
{
	put_idle(batch->hmem, &batch->node, &batch->hmem->idle_copies);
}

void hmem_batches_drain(struct hmem *hmem)
{
	list_for_each_safe(node, &hmem->idle_copies) {
		struct hmem_copy *batch = container_of(node, struct hmem_copy,
						       node);

		free(batch->pieces.dsts);
		free(batch->pieces.srcs);
		free(batch->pieces.lens);
		free(batch);
	}
}

static bool grow(struct hmem_copy *batch)
{
	const size_t capacity = 2 * batch->capacity ?: FIRST_CAPACITY;
	struct hmem_pieces *pieces = &batch->pieces;
	void **dsts = reallocarray(pieces->dsts, capacity, sizeof(*dsts));
	void **srcs = reallocarray(pieces->srcs, capacity, sizeof(*srcs));
	size_t *lens = reallocarray(pieces->lens, capacity, sizeof(*lens));

	pieces->dsts = dsts ?: pieces->dsts;
	pieces->srcs = srcs ?: pieces->srcs;
	pieces->lens = lens ?: pieces->lens;
	if (!dsts || !srcs || !lens)
		return false;
	batch->capacity = capacity;
	return true;
}

int hmem_batch_append(struct hmem_copy *batch, void *dst, const void *src,
		      size_t len)
{
	struct hmem_pieces *pieces = &batch->pieces;

	if (unlikely(pieces->count == batch->capacity) && !grow(batch))
		return fail_no_memory();
	pieces->dsts[pieces->count] = dst;
	pieces->srcs[pieces->count] = (void *)src;
	pieces->lens[pieces->count++] = len;
	return 0;
}

static int submit_on(struct hmem_copy *batch, const struct hmem_side *side)
{
	struct hmem_backend *backend = &batch->hmem->backends[side->kind];
	struct hmem_event *event = event_get(backend, side->device);
	bool running = false;
	int err;

	if (!event)
		return fail_no_memory();
	err = backend->ops->vendor->copy(backend, side->device, &batch->pieces,
					 event->state, &running);
	if (running)
		batch->event = event;
	else
		event_put(event);
	return err;
}

/* A driver can pin neither a dma-buf's mapping nor read-only pages. */
static bool driver_reaches(uint32_t kind, const struct hmem_side *side)
{
	return side->kind == kind || side->kind == HMEM_ZEROS ||
	       (side->kind == SHIM_MEM_HOST &&
		!(side->flags & SHIM_MEM_READ_ONLY));
}

void hmem_batch_submit(struct hmem_copy *batch)
{
	const struct hmem_side *dst = &batch->pieces.dst;
	const struct hmem_side *src = &batch->pieces.src;
	/* Access to a peer's memory is checked for each of its allocations. */
	const bool push = !hmem_is_vendor(dst->kind) ||
			  (src->kind == dst->kind && dst->id && !src->id);
	const struct hmem_side *own = push ? src : dst;
	const struct hmem_side *other = push ? dst : src;

	batch->error = driver_reaches(own->kind, other) ?
			       submit_on(batch, own) :
			       -EXDEV;
	/* Access may have been granted in one direction only. */
	if (batch->error == -EXDEV && !batch->event &&
	    other->kind == own->kind && other->device != own->device)
		batch->error = submit_on(batch, other);
}

int hmem_batch_poll(struct hmem_copy *batch)
{
	struct hmem_event *event = batch->event;
	int err;

	if (!event)
		return batch->error;
	err = event->backend->ops->vendor->poll(event->backend, event->device,
						event->state);
	if (err == -EAGAIN)
		return err;
	batch->event = NULL;
	/* An event that saw a failure may keep reporting it. */
	if (err && err != -EXDEV)
		event_free(event);
	else
		event_put(event);
	batch->error = err ?: batch->error;
	return batch->error;
}
