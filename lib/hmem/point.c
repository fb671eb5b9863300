// SPDX-License-Identifier: MIT
/* Points on the program's streams, in this process and in others. */
#include <stdlib.h>
#include <string.h>

#include "hmem/ops.h"

/**
 * struct hmem_point - a vendor's event, which is pooled if it is this process's
 * @node: in backend->idle_points
 * @shared_node: in shared_points, from its first record to its free
 * @backend: its vendor
 * @queue: the vendor's number for the streams that it can be recorded on
 * @origin: how it came about
 * @handle: names it, if it is shared or an alias
 * @state: the vendor's
 */
struct hmem_point {
	struct list node;
	struct list shared_node;
	struct hmem_backend *backend;
	uint32_t queue;
	enum origin {
		POINT_PRIVATE,
		POINT_SHARED,
		POINT_OPENED,
		/* Opened, but one of shared_points. */
		POINT_ALIAS,
	} origin;
	struct hmem_point_handle handle;
	max_align_t state[];
};

/* Those of all contexts, since a driver will not open its own process's handle. */
static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list shared_points = { &shared_points, &shared_points };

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
				    uint32_t queue, enum origin origin)
{
	struct hmem_point *point =
		calloc(1, sizeof(*point) + ops_of(backend)->point_size);

	if (!point)
		return NULL;
	list_init(&point->shared_node);
	point->backend = backend;
	point->queue = queue;
	point->origin = origin;
	return point;
}

static void point_free(struct hmem_point *point)
{
	pthread_mutex_lock(&shared_lock);
	list_del(&point->shared_node);
	pthread_mutex_unlock(&shared_lock);
	ops_of(point->backend)->free(point->backend, point->state);
	free(point);
}

void hmem_points_drain(struct hmem_backend *backend)
{
	list_for_each_safe(node, &backend->idle_points)
		point_free(container_of(node, struct hmem_point, node));
}

/* Takes the oldest, which is the most likely to have passed. */
static struct hmem_point *take_idle(struct hmem_backend *backend,
				    uint32_t queue, enum origin origin)
{
	struct hmem_point *found = NULL;

	pthread_mutex_lock(&backend->hmem->lock);
	list_for_each(node, &backend->idle_points) {
		struct hmem_point *point = container_of(node, struct hmem_point,
							node);

		if (point->queue == queue && point->origin == origin) {
			list_del(node);
			found = point;
			break;
		}
	}
	pthread_mutex_unlock(&backend->hmem->lock);
	return found;
}

/* A shared point is kept too: an importer may not use one that was destroyed. */
void hmem_point_put(struct hmem_point *point)
{
	if (!point)
		return;
	if (point->origin == POINT_OPENED || point->origin == POINT_ALIAS) {
		point_free(point);
		return;
	}
	if (ops_of(point->backend)->idle)
		ops_of(point->backend)->idle(point->backend, point->state);
	pthread_mutex_lock(&point->backend->hmem->lock);
	list_add_tail(&point->node, &point->backend->idle_points);
	pthread_mutex_unlock(&point->backend->hmem->lock);
}

static int record(struct hmem_point *point, const struct hmem_stream *stream)
{
	const bool shared = point->origin == POINT_SHARED;
	struct hmem_point_handle handle = point->handle;
	const int err = ops_of(point->backend)
				->record(point->backend, point->queue, stream,
					 point->state,
					 shared ? handle.blob : NULL);

	if (shared) {
		pthread_mutex_lock(&shared_lock);
		point->handle = handle;
		point->handle.kind = point->backend->kind;
		list_move_tail(&point->shared_node, &shared_points);
		pthread_mutex_unlock(&shared_lock);
	}
	if (err)
		hmem_point_put(point);
	return err;
}

int hmem_point_record(struct shim_context *ctx,
		      const struct hmem_stream *stream,
		      struct hmem_point_handle *handle, struct hmem_point **out)
{
	struct hmem_backend *backend;
	struct hmem_point *point;
	uint32_t kind, queue;
	enum origin origin;
	int err;

	err = vendor_of(ctx->hmem, stream, &kind) ?:
		      hmem_backend(ctx->hmem, kind, &backend);
	err = err ?: ops_of(backend)->locate(backend, stream, &queue);
	if (err)
		return err;

	origin = handle && ops_of(backend)->open ? POINT_SHARED : POINT_PRIVATE;
	point = take_idle(backend, queue, origin);
	err = point ? record(point, stream) : -EBUSY;
	if (err == -EBUSY) {
		point = point_new(backend, queue, origin);
		err = point ? record(point, stream) : fail_no_memory();
	}
	if (err)
		return err;
	if (handle)
		*handle = point->handle;
	*out = point;
	return 0;
}

/* Needs shared_lock. */
static struct hmem_point *find_shared(const struct hmem_point_handle *handle)
{
	list_for_each(node, &shared_points) {
		struct hmem_point *point = container_of(node, struct hmem_point,
							shared_node);

		if (!memcmp(&point->handle, handle, sizeof(*handle)))
			return point;
	}
	return NULL;
}

int hmem_point_open(struct shim_context *ctx,
		    const struct hmem_point_handle *handle,
		    const struct shim_mem_info *mem, struct hmem_point **out)
{
	struct hmem_backend *backend;
	struct hmem_point *point;
	bool own;
	int err = hmem_backend(ctx->hmem, handle->kind, &backend);

	if (err)
		return err;
	if (!backend->ops->vendor || !ops_of(backend)->open)
		return fail(EPROTO, "%s has no stream points to share",
			    shim_mem_kind_name(handle->kind));

	pthread_mutex_lock(&shared_lock);
	own = find_shared(handle);
	pthread_mutex_unlock(&shared_lock);
	point = point_new(backend, 0, own ? POINT_ALIAS : POINT_OPENED);
	if (!point)
		return fail_no_memory();
	point->handle = *handle;
	if (!own)
		err = ops_of(backend)->open(backend, handle->blob, mem,
					    point->state);
	if (err)
		point_free(point);
	else
		*out = point;
	return err;
}

/* Makes *@stream wait for the point, or else polls it. */
static int use(struct hmem_point *point, void *const *stream)
{
	const struct hmem_stream_ops *ops = ops_of(point->backend);

	return stream ? ops->wait(point->backend, point->state, *stream) :
			ops->poll(point->backend, point->state);
}

static int use_alias(const struct hmem_point *alias, void *const *stream)
{
	struct hmem_point *point;
	int err;

	pthread_mutex_lock(&shared_lock);
	point = find_shared(&alias->handle);
	err = point ? use(point, stream) :
		      fail(ESTALE, "the stream point's context was closed");
	pthread_mutex_unlock(&shared_lock);
	return err;
}

int hmem_point_poll(struct hmem_point *point)
{
	return point->origin == POINT_ALIAS ? use_alias(point, NULL) :
					      use(point, NULL);
}

int hmem_point_wait(struct hmem_point *point, void *stream)
{
	return point->origin == POINT_ALIAS ? use_alias(point, &stream) :
					      use(point, &stream);
}
