// SPDX-License-Identifier: MIT
/* Points and gates on the program's streams. Both are pooled. */
#include <stdlib.h>

#include "hmem/ops.h"

struct hmem_point {
	/* In backend->idle_points. */
	struct list node;
	struct hmem_backend *backend;
	/* The vendor's number for the streams that it can be put on. */
	uint32_t queue;
	bool gate;
	max_align_t state[];
};

static const struct hmem_stream_ops *ops_of(const struct hmem_backend *backend)
{
	return backend->ops->vendor->streams;
}

static int vendor_of(struct hmem *hmem, const struct hmem_stream *stream,
		     uint32_t *kind)
{
	enum hmem_claim best = HMEM_UNUSED;
	uint32_t rival = 0;

	*kind = stream->mem && hmem_is_vendor(stream->mem->kind) ?
			stream->mem->kind :
			stream->kind;
	if (hmem_is_vendor(*kind))
		return 0;
	if (!hmem->vendor_calls)
		return fail(
			EPERM,
			"a stream needs vendor calls, which are off; open the context without SHIM_CONTEXT_NO_VENDOR_CALLS");

	hmem_notice_vendors(hmem->ctx);
	for (unsigned int left = hmem->active; left; left &= left - 1) {
		struct hmem_backend *backend =
			&hmem->backends[__builtin_ctz(left)];
		const enum hmem_claim claim = ops_of(backend)->claim(backend,
								     stream);

		if (claim == best)
			rival = backend->kind;
		if (claim > best) {
			best = claim;
			rival = 0;
			*kind = backend->kind;
		}
	}
	if (best == HMEM_UNUSED)
		return fail(
			EINVAL,
			"a stream is named, but the program has started neither CUDA, Level Zero nor HIP");
	if (rival)
		return fail(
			EINVAL,
			"the stream could be one of %s or of %s; name its vendor as the memory's kind",
			shim_mem_kind_name(*kind), shim_mem_kind_name(rival));
	return 0;
}

static struct hmem_point *point_new(struct hmem_backend *backend,
				    uint32_t queue, bool gate)
{
	struct hmem_point *point =
		calloc(1, sizeof(*point) + ops_of(backend)->point_size);

	if (point) {
		point->backend = backend;
		point->queue = queue;
		point->gate = gate;
	}
	return point;
}

void hmem_points_drain(struct hmem_backend *backend)
{
	list_for_each_safe(node, &backend->idle_points) {
		struct hmem_point *point = container_of(node, struct hmem_point,
							node);

		ops_of(backend)->free(backend, point->state);
		free(point);
	}
}

/* Takes the oldest, which is the most likely to have been passed. */
static struct hmem_point *take_idle(struct hmem_backend *backend,
				    uint32_t queue, bool gate)
{
	struct hmem_point *found = NULL;

	pthread_mutex_lock(&backend->hmem->lock);
	list_for_each(node, &backend->idle_points) {
		struct hmem_point *point = container_of(node, struct hmem_point,
							node);

		if (point->queue == queue && point->gate == gate) {
			list_del(node);
			found = point;
			break;
		}
	}
	pthread_mutex_unlock(&backend->hmem->lock);
	return found;
}

void hmem_point_put(struct hmem_point *point)
{
	struct hmem_backend *backend;

	if (!point)
		return;
	backend = point->backend;
	if (ops_of(backend)->idle)
		ops_of(backend)->idle(backend, point->state);
	pthread_mutex_lock(&backend->hmem->lock);
	list_add_tail(&point->node, &backend->idle_points);
	pthread_mutex_unlock(&backend->hmem->lock);
}

static int enqueue(struct hmem_point *point, const struct hmem_stream *stream)
{
	const struct hmem_stream_ops *ops = ops_of(point->backend);
	const int err = (point->gate ? ops->add_gate :
				       ops->record)(point->backend,
						    point->queue, stream,
						    point->state);

	if (err)
		hmem_point_put(point);
	return err;
}

static int add(struct hmem *hmem, const struct hmem_stream *stream, bool gate,
	       struct hmem_point **out)
{
	struct hmem_backend *backend;
	struct hmem_point *point;
	uint32_t kind, queue;
	int err;

	err = vendor_of(hmem, stream, &kind) ?:
					       hmem_backend(hmem, kind, &backend);
	err = err ?: ops_of(backend)->locate(backend, stream, &queue);
	if (err)
		return err;

	point = take_idle(backend, queue, gate);
	err = point ? enqueue(point, stream) : -EBUSY;
	if (err == -EBUSY) {
		point = point_new(backend, queue, gate);
		err = point ? enqueue(point, stream) : fail_no_memory();
	}
	if (!err)
		*out = point;
	return err;
}

int hmem_point_record(struct shim_context *ctx,
		      const struct hmem_stream *stream,
		      struct hmem_point **point)
{
	return add(ctx->hmem, stream, false, point);
}

int hmem_point_poll(struct hmem_point *point)
{
	return ops_of(point->backend)->poll(point->backend, point->state);
}

int hmem_gate_add(struct shim_context *ctx, const struct hmem_stream *stream,
		  struct hmem_point **gate)
{
	return add(ctx->hmem, stream, true, gate);
}

void hmem_gate_open(struct hmem_point *gate)
{
	ops_of(gate->backend)->open_gate(gate->backend, gate->state);
	hmem_point_put(gate);
}
