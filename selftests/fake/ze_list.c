// SPDX-License-Identifier: GPL-2.0
/* A fake Level Zero driver: command lists, queues, fences and events. */
#include <string.h>

#include "fake/ze_fake.h"

/* A fill has no source. */
struct command {
	void *dst;
	const void *src;
	size_t len;
};

struct _ze_command_list_handle_t {
	ze_context_handle_t context;
	struct engine engine;
	bool immediate;
	/* The rest is a regular list's. */
	bool closed;
	struct command *commands;
	size_t count, capacity;
	ze_fence_handle_t executed_with;
};

struct _ze_command_queue_handle_t {
	ze_context_handle_t context;
	struct engine engine;
	unsigned int fences;
};

struct _ze_fence_handle_t {
	ze_command_queue_handle_t queue;
	struct fence fence;
	bool used;
};

struct _ze_event_pool_handle_t {
	ze_context_handle_t context;
	unsigned int size, events;
};

struct _ze_event_handle_t {
	ze_event_pool_handle_t pool;
	struct fence fence;
	bool used;
	/* A barrier's: the list, and the last of the kernels that it follows. */
	ze_command_list_handle_t list;
	uint64_t kernels;
	_Atomic uint64_t signalled_by_host;
};

bool stream_launch(void *list, struct fake_kernel *kernel)
{
	return object_valid(LIST, list) && kernel_queue(list, kernel);
}

void stream_run(const void *list)
{
	kernels_run(list, kernels_queued());
}

static bool queue_valid(const ze_command_queue_desc_t *desc)
{
	return desc->stype == ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC &&
	       !desc->ordinal && !desc->index;
}

static ze_result_t list_new(ze_context_handle_t context,
			    ze_device_handle_t device, bool immediate,
			    ze_command_list_handle_t *list)
{
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	*list = object_new(LIST, sizeof(**list));
	(*list)->context = context;
	(*list)->engine.device = device->index;
	(*list)->immediate = immediate;
	context->children++;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t list_create_immediate(ze_context_handle_t context,
					 ze_device_handle_t device,
					 const ze_command_queue_desc_t *desc,
					 ze_command_list_handle_t *list)
{
	STARTED_WITH(CONTEXT, context);
	if (!queue_valid(desc))
		return BAD_ARGUMENT("a wrong stype, or no such engine");
	return list_new(context, device, true, list);
}

static ze_result_t list_create(ze_context_handle_t context,
			       ze_device_handle_t device,
			       const ze_command_list_desc_t *desc,
			       ze_command_list_handle_t *list)
{
	STARTED_WITH(CONTEXT, context);
	if (desc->stype != ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC ||
	    desc->commandQueueGroupOrdinal)
		return BAD_ARGUMENT("a wrong stype, or no such engine");
	return list_new(context, device, false, list);
}

static bool list_is_running(ze_command_list_handle_t list)
{
	return !kernels_run(list, kernels_queued()) ||
	       (object_valid(FENCE, list->executed_with) &&
		!list_empty(&list->executed_with->fence.copies));
}

static ze_result_t list_destroy(ze_command_list_handle_t list)
{
	STARTED_WITH(LIST, list);
	if (list_is_running(list))
		return BAD_ARGUMENT("the device is using the list");
	list->context->children--;
	free(list->commands);
	object_free(list);
	return ZE_RESULT_SUCCESS;
}

static ze_result_t list_reset(ze_command_list_handle_t list)
{
	STARTED_WITH(LIST, list);
	if (list_is_running(list))
		return BAD_ARGUMENT("the device is using the list");
	list->count = 0;
	list->closed = false;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t list_close(ze_command_list_handle_t list)
{
	STARTED_WITH(LIST, list);
	list->closed = !list->immediate;
	return ZE_RESULT_SUCCESS;
}

/* A peer imports only the first mapping [DriverHandle::getPeerAllocation]. */
static bool overruns_peer(unsigned int device, const char *ptr, size_t len)
{
	const struct block *block = block_overlap(1u << BLOCK_MAPPING, ptr, 1);

	return block && block->device != device &&
	       !range_fits(ptr - block->base, len, block->size);
}

static bool submit(struct engine *engine, struct fence *fence,
		   const struct command *command)
{
	return command->src ?
		       copy_submit(engine, fence, command->dst, command->src,
				   command->len) :
		       zero_submit(engine, fence, command->dst, command->len);
}

static ze_result_t keep(ze_command_list_handle_t list,
			const struct command *command)
{
	if (list->count == list->capacity) {
		list->capacity = 2 * list->capacity ?: 1;
		list->commands = reallocarray(list->commands, list->capacity,
					      sizeof(*command));
		if (!list->commands)
			abort();
	}
	list->commands[list->count++] = *command;
	return ZE_RESULT_SUCCESS;
}

/*
 * Only an event orders the copies of a list [zeCommandListAppendMemoryCopy]: each
 * lands when its own event, or the list's fence, is found complete.
 */
static ze_result_t append(ze_command_list_handle_t list,
			  const struct command *command,
			  ze_event_handle_t event, uint32_t wait_count)
{
	if (list->closed)
		return BAD_ARGUMENT("the list is closed");
	if (wait_count ||
	    (list->immediate ? !object_valid(EVENT, event) || event->used ||
				       event->pool->context != list->context :
			       !!event))
		return BAD_ARGUMENT("not a reset event of the list's context");
	if (overruns_peer(list->engine.device, command->dst, command->len) ||
	    overruns_peer(list->engine.device, command->src, command->len))
		return BAD_ARGUMENT("the copy runs out of a peer's mapping");
	if (fake_gpu.device_lost)
		return ZE_RESULT_ERROR_DEVICE_LOST;
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	if (!list->immediate)
		return keep(list, command);
	event->used = submit(&list->engine, &event->fence, command);
	return event->used ? ZE_RESULT_SUCCESS :
			     ZE_RESULT_ERROR_INVALID_ARGUMENT;
}

static ze_result_t append_copy(ze_command_list_handle_t list, void *dst,
			       const void *src, size_t len,
			       ze_event_handle_t event, uint32_t wait_count,
			       ze_event_handle_t *waits)
{
	STARTED_WITH(LIST, list);
	(void)waits;
	return append(list, &(struct command){ dst, src, len }, event,
		      wait_count);
}

static ze_result_t append_fill(ze_command_list_handle_t list, void *dst,
			       const void *pattern, size_t pattern_len,
			       size_t len, ze_event_handle_t event,
			       uint32_t wait_count, ze_event_handle_t *waits)
{
	STARTED_WITH(LIST, list);
	(void)waits;
	if (!all_zero(pattern, pattern_len))
		return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
	return append(list, &(struct command){ dst, NULL, len }, event,
		      wait_count);
}

/* The event may be another context's [CommandListCoreFamily::appendBarrier]. */
static ze_result_t append_barrier(ze_command_list_handle_t list,
				  ze_event_handle_t event, uint32_t wait_count,
				  ze_event_handle_t *waits)
{
	STARTED_WITH(LIST, list);
	if (wait_count > 1 || (wait_count && !object_valid(EVENT, *waits)) ||
	    !object_valid(EVENT, event) || event->used)
		return BAD_ARGUMENT("not a reset event");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	if (wait_count)
		gate_queue(list, &(*waits)->signalled_by_host, 1);
	event->used = list->immediate;
	event->list = list;
	event->kernels = kernels_queued();
	return ZE_RESULT_SUCCESS;
}

static ze_result_t queue_create(ze_context_handle_t context,
				ze_device_handle_t device,
				const ze_command_queue_desc_t *desc,
				ze_command_queue_handle_t *queue)
{
	STARTED_WITH(CONTEXT, context);
	if (!queue_valid(desc))
		return BAD_ARGUMENT("a wrong stype, or no such engine");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	*queue = object_new(QUEUE, sizeof(**queue));
	(*queue)->context = context;
	(*queue)->engine.device = device->index;
	context->children++;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t queue_destroy(ze_command_queue_handle_t queue)
{
	STARTED_WITH(QUEUE, queue);
	if (queue->fences)
		return BAD_ARGUMENT("the queue still has fences");
	queue->context->children--;
	object_free(queue);
	return ZE_RESULT_SUCCESS;
}

static ze_result_t queue_execute(ze_command_queue_handle_t queue,
				 uint32_t count,
				 ze_command_list_handle_t *lists,
				 ze_fence_handle_t fence)
{
	ze_command_list_handle_t list = lists[0];

	STARTED_WITH(QUEUE, queue);
	if (count != 1 || !object_valid(LIST, list) || !list->closed ||
	    list->engine.device != queue->engine.device)
		return BAD_ARGUMENT("not a closed list of the queue's device");
	if (!object_valid(FENCE, fence) || fence->used || fence->queue != queue)
		return BAD_ARGUMENT("not a reset fence of the queue");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	fake_gpu.batches++;
	fence->used = true;
	list->executed_with = fence;
	for (size_t i = 0; i < list->count; i++)
		if (!submit(&queue->engine, &fence->fence, &list->commands[i]))
			return ZE_RESULT_ERROR_INVALID_ARGUMENT;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t fence_create(ze_command_queue_handle_t queue,
				const ze_fence_desc_t *desc,
				ze_fence_handle_t *fence)
{
	STARTED_WITH(QUEUE, queue);
	if (desc->stype != ZE_STRUCTURE_TYPE_FENCE_DESC || desc->flags)
		return BAD_ARGUMENT("a wrong stype or flags");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	*fence = object_new(FENCE, sizeof(**fence));
	(*fence)->queue = queue;
	fence_init(&(*fence)->fence);
	queue->fences++;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t fence_destroy(ze_fence_handle_t fence)
{
	STARTED_WITH(FENCE, fence);
	if (!list_empty(&fence->fence.copies))
		return BAD_ARGUMENT("the fence is pending");
	fence->queue->fences--;
	object_free(fence);
	return ZE_RESULT_SUCCESS;
}

static ze_result_t fence_reset(ze_fence_handle_t fence)
{
	STARTED_WITH(FENCE, fence);
	if (!list_empty(&fence->fence.copies))
		return BAD_ARGUMENT("the fence is pending");
	fence_init(&fence->fence);
	fence->used = false;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t status_of(struct fence *fence, bool used)
{
	if (!used || !fence_poll(fence))
		return ZE_RESULT_NOT_READY;
	/* ze_api.h: the device hung, was reset or was removed. */
	return fence->failed || fake_gpu.device_lost ?
		       ZE_RESULT_ERROR_DEVICE_LOST :
		       ZE_RESULT_SUCCESS;
}

static ze_result_t fence_query(ze_fence_handle_t fence)
{
	STARTED_WITH(FENCE, fence);
	return status_of(&fence->fence, fence->used);
}

static ze_result_t pool_create(ze_context_handle_t context,
			       const ze_event_pool_desc_t *desc,
			       uint32_t device_count,
			       ze_device_handle_t *handles,
			       ze_event_pool_handle_t *events)
{
	STARTED_WITH(CONTEXT, context);
	(void)device_count;
	(void)handles;
	if (desc->stype != ZE_STRUCTURE_TYPE_EVENT_POOL_DESC ||
	    !(desc->flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE))
		return BAD_ARGUMENT(
			"a wrong stype, or the host could not see the events");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	*events = object_new(EVENT_POOL, sizeof(**events));
	(*events)->context = context;
	(*events)->size = desc->count;
	context->children++;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t pool_destroy(ze_event_pool_handle_t events)
{
	STARTED_WITH(EVENT_POOL, events);
	if (events->events)
		return BAD_ARGUMENT("the pool still has events");
	events->context->children--;
	object_free(events);
	return ZE_RESULT_SUCCESS;
}

static ze_result_t event_create(ze_event_pool_handle_t events,
				const ze_event_desc_t *desc,
				ze_event_handle_t *event)
{
	STARTED_WITH(EVENT_POOL, events);
	if (desc->stype != ZE_STRUCTURE_TYPE_EVENT_DESC ||
	    desc->index >= events->size ||
	    !(desc->signal & ZE_EVENT_SCOPE_FLAG_HOST))
		return BAD_ARGUMENT(
			"a wrong stype or index, or no flush to the host");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	*event = object_new(EVENT, sizeof(**event));
	(*event)->pool = events;
	fence_init(&(*event)->fence);
	events->events++;
	fake_gpu.events_made++;
	return ZE_RESULT_SUCCESS;
}

static bool is_pending(ze_event_handle_t event)
{
	return !list_empty(&event->fence.copies) ||
	       !kernels_run(event->list, event->kernels) ||
	       !gate_is_passed(&event->signalled_by_host);
}

static ze_result_t event_destroy(ze_event_handle_t event)
{
	STARTED_WITH(EVENT, event);
	if (is_pending(event))
		return BAD_ARGUMENT("the event is pending");
	event->pool->events--;
	object_free(event);
	return ZE_RESULT_SUCCESS;
}

static ze_result_t event_reset(ze_event_handle_t event)
{
	STARTED_WITH(EVENT, event);
	if (is_pending(event))
		return BAD_ARGUMENT("the event is pending");
	fence_init(&event->fence);
	event->used = false;
	event->list = NULL;
	event->signalled_by_host = 0;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t event_signal(ze_event_handle_t event)
{
	STARTED_WITH(EVENT, event);
	event->used = true;
	event->signalled_by_host = 1;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t event_query(ze_event_handle_t event)
{
	STARTED_WITH(EVENT, event);
	return status_of(&event->fence,
			 event->used &&
				 kernels_run(event->list, event->kernels));
}

/* clang-format off */
TABLE(CommandList, ze_command_list_dditable_t, .pfnCreate = list_create,
      .pfnCreateImmediate = list_create_immediate, .pfnDestroy = list_destroy,
      .pfnReset = list_reset, .pfnClose = list_close,
      .pfnAppendMemoryCopy = append_copy, .pfnAppendMemoryFill = append_fill,
      .pfnAppendBarrier = append_barrier)
TABLE(CommandQueue, ze_command_queue_dditable_t, .pfnCreate = queue_create,
      .pfnDestroy = queue_destroy, .pfnExecuteCommandLists = queue_execute)
TABLE(Fence, ze_fence_dditable_t, .pfnCreate = fence_create,
      .pfnDestroy = fence_destroy, .pfnReset = fence_reset,
      .pfnQueryStatus = fence_query)
TABLE(EventPool, ze_event_pool_dditable_t, .pfnCreate = pool_create,
      .pfnDestroy = pool_destroy)
TABLE(Event, ze_event_dditable_t, .pfnCreate = event_create,
      .pfnDestroy = event_destroy, .pfnHostReset = event_reset,
      .pfnHostSignal = event_signal, .pfnQueryStatus = event_query)
/* clang-format on */
