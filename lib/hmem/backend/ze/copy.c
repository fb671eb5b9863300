// SPDX-License-Identifier: MIT
/*
 * Level Zero's copies. One piece goes on an immediate list, which is quickest.
 * Such a list submits each command by itself, so a batch has a regular list.
 */
#include "hmem/backend/ze/ze.h"

static const ze_command_queue_desc_t queue_desc = {
	.stype = ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
	.mode = ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
};

int ze_event_prepare(const struct ze *ze, struct ze_event *event)
{
	const ze_event_pool_desc_t pool_desc = {
		.stype = ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
		.flags = ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
		.count = 1,
	};
	const ze_event_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_EVENT_DESC,
		.signal = ZE_EVENT_SCOPE_FLAG_HOST,
		.wait = ZE_EVENT_SCOPE_FLAG_HOST,
	};
	struct ze_event made;
	int err;

	if (event->handle)
		return ze_call(ze, zeEventHostReset, event->handle);
	err = ze_call(ze, zeEventPoolCreate, ze->context, &pool_desc, 0, NULL,
		      &made.pool);
	if (err)
		return err;
	err = ze_call(ze, zeEventCreate, made.pool, &desc, &made.handle);
	if (err)
		ze->zeEventPoolDestroy(made.pool);
	else
		*event = made;
	return err;
}

void ze_event_destroy(const struct ze *ze, struct ze_event *event)
{
	if (event->handle) {
		ze->zeEventDestroy(event->handle);
		ze->zeEventPoolDestroy(event->pool);
	}
}

void ze_copy_free(struct hmem_backend *backend, uint32_t device, void *data)
{
	const struct ze *ze = backend->state;
	struct ze_copy *copy = data;

	(void)device;
	ze_event_destroy(ze, &copy->event);
	if (copy->fence)
		ze->zeFenceDestroy(copy->fence);
	if (copy->list)
		ze->zeCommandListDestroy(copy->list);
}

static int append(const struct ze *ze, ze_command_list_handle_t list,
		  const struct hmem_pieces *pieces, size_t i,
		  ze_event_handle_t event)
{
	static const uint8_t zero;

	if (pieces->src.kind == HMEM_ZEROS)
		return ze_call(ze, zeCommandListAppendMemoryFill, list,
			       pieces->dsts[i], &zero, sizeof(zero),
			       pieces->lens[i], event, 0, NULL);
	return ze_call(ze, zeCommandListAppendMemoryCopy, list, pieces->dsts[i],
		       pieces->srcs[i], pieces->lens[i], event, 0, NULL);
}

static int copy_one(const struct ze *ze, struct ze_device *device,
		    const struct hmem_pieces *pieces, struct ze_copy *copy)
{
	int err = ze_event_prepare(ze, &copy->event);
	ze_command_list_handle_t list;
	unsigned int at;

	if (err)
		return err;
	pthread_mutex_lock(&device->lock);
	at = device->next_list++ % ZE_LISTS;
	list = device->lists[at];
	if (!list)
		err = ze_call(ze, zeCommandListCreateImmediate, ze->context,
			      device->handle, &queue_desc, &list);
	if (!err) {
		device->lists[at] = list;
		err = append(ze, list, pieces, 0, copy->event.handle);
	}
	pthread_mutex_unlock(&device->lock);
	return err;
}

static int prepare_list(const struct ze *ze, const struct ze_device *device,
			struct ze_copy *copy)
{
	const ze_command_list_desc_t desc = {
		.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
	};
	ze_command_list_handle_t list;
	int err;

	if (copy->list)
		return ze_call(ze, zeCommandListReset, copy->list);
	err = ze_call(ze, zeCommandListCreate, ze->context, device->handle,
		      &desc, &list);
	if (!err)
		copy->list = list;
	return err;
}

/* Needs device->lock. A fence belongs to the queue that it was made for. */
static int execute(const struct ze *ze, struct ze_device *device,
		   struct ze_copy *copy)
{
	const ze_fence_desc_t desc = { .stype = ZE_STRUCTURE_TYPE_FENCE_DESC };
	ze_command_queue_handle_t queue;
	ze_fence_handle_t fence = copy->fence;
	int err = 0;

	if (!fence)
		copy->queue = device->next_queue++ % ZE_LISTS;
	queue = device->queues[copy->queue];
	if (!queue)
		err = ze_call(ze, zeCommandQueueCreate, ze->context,
			      device->handle, &queue_desc, &queue);
	if (err)
		return err;
	device->queues[copy->queue] = queue;
	err = fence ? ze_call(ze, zeFenceReset, fence) :
		      ze_call(ze, zeFenceCreate, queue, &desc, &fence);
	if (err)
		return err;
	copy->fence = fence;
	return ze_call(ze, zeCommandQueueExecuteCommandLists, queue, 1,
		       &copy->list, fence);
}

static int copy_many(const struct ze *ze, struct ze_device *device,
		     const struct hmem_pieces *pieces, struct ze_copy *copy)
{
	int err = prepare_list(ze, device, copy);

	for (size_t i = 0; i < pieces->count && !err; i++)
		err = append(ze, copy->list, pieces, i, NULL);
	err = err ?: ze_call(ze, zeCommandListClose, copy->list);
	if (err)
		return err;
	pthread_mutex_lock(&device->lock);
	err = execute(ze, device, copy);
	pthread_mutex_unlock(&device->lock);
	return err;
}

bool ze_is_peer(struct hmem_backend *backend, uint32_t device, uint32_t other)
{
	const struct ze *ze = backend->state;
	ze_bool_t can = false;

	return !ze->zeDeviceCanAccessPeer(ze->devices[device].handle,
					  ze->devices[other].handle, &can) &&
	       can;
}

/* The driver would give a peer only the first mapping of virtual memory. */
static bool reaches(struct hmem_backend *backend, uint32_t device,
		    const struct hmem_side *side)
{
	return side->kind != SHIM_MEM_ZE || side->device == device ||
	       (!(side->flags & SHIM_MEM_VMM) &&
		ze_is_peer(backend, device, side->device));
}

int ze_copy(struct hmem_backend *backend, uint32_t index,
	    const struct hmem_pieces *pieces, void *data, bool *running)
{
	struct ze *ze = backend->state;
	struct ze_copy *copy = data;
	int err;

	if (!reaches(backend, index, &pieces->dst) ||
	    !reaches(backend, index, &pieces->src))
		return -EXDEV;
	copy->many = pieces->count > 1;
	err = copy->many ? copy_many(ze, &ze->devices[index], pieces, copy) :
			   copy_one(ze, &ze->devices[index], pieces, copy);
	*running = !err;
	return err;
}

int ze_poll(struct hmem_backend *backend, uint32_t device, void *data)
{
	const struct ze *ze = backend->state;
	const struct ze_copy *copy = data;

	(void)device;
	return ze_check(copy->many ? ze->zeFenceQueryStatus(copy->fence) :
				     ze->zeEventQueryStatus(copy->event.handle),
			"a Level Zero copy");
}
