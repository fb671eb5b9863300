// SPDX-License-Identifier: MIT
/*
 * Level Zero: points and gates on the program's immediate command lists. Both are
 * barriers. As with its memory, Intel's driver does not mind that a list is of
 * another context than ours.
 */
#include "hmem/backend/ze/ze.h"

struct ze_point {
	struct ze_event event;
	/* Until the list signals it, it may be neither reset nor destroyed. */
	bool pending;
	/* What a gate's barrier waits for. */
	struct ze_event opened;
};

static enum hmem_claim ze_claim(struct hmem_backend *backend,
				const struct hmem_stream *stream)
{
	ze_memory_allocation_properties_t properties = {
		.stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES,
	};
	const struct ze *ze = backend->state;

	if (!stream->handle || !ze_in_use(backend) ||
	    hmem_vendor_start(backend))
		return HMEM_UNUSED;
	if (stream->ptr)
		ze->zeMemGetAllocProperties(ze->context, stream->ptr,
					    &properties, NULL);
	return properties.type == ZE_MEMORY_TYPE_UNKNOWN ? HMEM_IN_USE :
							   HMEM_PINNED;
}

static int ze_locate(struct hmem_backend *backend,
		     const struct hmem_stream *stream, uint32_t *queue)
{
	const struct ze *ze = backend->state;
	ze_bool_t immediate = true;

	*queue = 0;
	if (stream->handle && ze->zeCommandListIsImmediate)
		ze->zeCommandListIsImmediate(stream->handle, &immediate);
	if (!stream->handle || !immediate)
		return fail(
			EINVAL,
			"a Level Zero stream must be an immediate command list, and there is no default one");
	return 0;
}

static int ze_point_poll(struct hmem_backend *backend, void *data)
{
	const struct ze *ze = backend->state;
	struct ze_point *point = data;
	const int err = ze_check(ze->zeEventQueryStatus(point->event.handle),
				 "the stream's work");

	point->pending = err == -EAGAIN;
	return err;
}

static bool is_pending(struct hmem_backend *backend, struct ze_point *point)
{
	return point->pending && ze_point_poll(backend, point) == -EAGAIN;
}

static int add_barrier(struct hmem_backend *backend, void *list,
		       struct ze_point *point, bool gate)
{
	const struct ze *ze = backend->state;
	int err;

	if (is_pending(backend, point))
		return -EBUSY;
	err = ze_event_prepare(ze, &point->event);
	if (!err && gate)
		err = ze_event_prepare(ze, &point->opened);
	err = err   ?:
		      ze_call(ze, zeCommandListAppendBarrier, list,
			      point->event.handle, gate,
			      gate ? &point->opened.handle : NULL);
	point->pending = !err;
	return err;
}

static int ze_record(struct hmem_backend *backend, uint32_t queue,
		     const struct hmem_stream *stream, void *point)
{
	(void)queue;
	return add_barrier(backend, stream->handle, point, false);
}

static int ze_add_gate(struct hmem_backend *backend, uint32_t queue,
		       const struct hmem_stream *stream, void *gate)
{
	(void)queue;
	return add_barrier(backend, stream->handle, gate, true);
}

static void ze_open_gate(struct hmem_backend *backend, void *data)
{
	const struct ze *ze = backend->state;
	const struct ze_point *gate = data;

	ze->zeEventHostSignal(gate->opened.handle);
}

/* The close of a context waits for no kernel, so a pending event has to stay. */
static void ze_point_free(struct hmem_backend *backend, void *data)
{
	struct ze *ze = backend->state;
	struct ze_point *point = data;

	if (is_pending(backend, point)) {
		ze->context_in_use = true;
		return;
	}
	ze_event_destroy(ze, &point->event);
	ze_event_destroy(ze, &point->opened);
}

const struct hmem_stream_ops ze_stream_ops = {
	.point_size = sizeof(struct ze_point),
	.claim = ze_claim,
	.locate = ze_locate,
	.record = ze_record,
	.poll = ze_point_poll,
	.free = ze_point_free,
	.add_gate = ze_add_gate,
	.open_gate = ze_open_gate,
};
