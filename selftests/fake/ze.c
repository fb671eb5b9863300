// SPDX-License-Identifier: GPL-2.0
/* A fake Level Zero driver, for the real loader: its devices, events and copies. */
#include <string.h>

#include "fake/ze_fake.h"

struct _ze_driver_handle_t {
	char unused;
};

struct _ze_command_list_handle_t {
	ze_context_handle_t context;
	struct engine engine;
};

struct _ze_event_pool_handle_t {
	ze_context_handle_t context;
	unsigned int size, events;
};

struct _ze_event_handle_t {
	ze_event_pool_handle_t pool;
	struct fence fence;
	bool used;
};

static struct _ze_driver_handle_t the_driver;
struct _ze_device_handle_t devices[FAKE_DEVICES] = { { 0 }, { 1 } };

/*
 * The real one makes a context here, and that lets any process trace this one
 * [DriverHandle::initialize, Context::isOpaqueHandleSupported].
 */
static ze_result_t init(ze_init_flags_t flags)
{
	ENTER();
	(void)flags;
	return driver_start() ? ZE_RESULT_SUCCESS :
				ZE_RESULT_ERROR_UNINITIALIZED;
}

static ze_result_t driver_get(uint32_t *count, ze_driver_handle_t *drivers)
{
	STARTED();
	if (*count && drivers)
		*drivers = &the_driver;
	*count = 1;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t device_get(ze_driver_handle_t driver, uint32_t *count,
			      ze_device_handle_t *handles)
{
	STARTED();
	if (driver != &the_driver)
		return BAD_ARGUMENT("a bad driver");
	if (!*count)
		handles = NULL;
	if (!*count || *count > fake_gpu.devices)
		*count = fake_gpu.devices;
	for (uint32_t i = 0; handles && i < *count; i++)
		handles[i] = &devices[i];
	return ZE_RESULT_SUCCESS;
}

static ze_result_t device_get_tiles(ze_device_handle_t device, uint32_t *count,
				    ze_device_handle_t *tiles)
{
	STARTED();
	(void)device;
	(void)tiles;
	*count = 0;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t device_properties(ze_device_handle_t device,
				     ze_device_properties_t *properties)
{
	struct ze_ip_version *ip = extension(properties->pNext, ZE_IP_VERSION);

	STARTED();
	if (properties->stype != ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES)
		return BAD_ARGUMENT("a wrong stype");
	properties->type = ZE_DEVICE_TYPE_GPU;
	/* Those of Battlemage and Ponte Vecchio. */
	if (ip)
		ip->version = device->index == XE2_DEVICE ? 0x05004000 :
							    0x030f0007;
	memset(&properties->uuid, 0x20 + (int)device->index,
	       sizeof(properties->uuid));
	return ZE_RESULT_SUCCESS;
}

static ze_result_t can_access_peer(ze_device_handle_t device,
				   ze_device_handle_t peer, ze_bool_t *value)
{
	STARTED();
	*value = device == peer || !fake_gpu.no_peer_access;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t context_create(ze_driver_handle_t driver,
				  const ze_context_desc_t *desc,
				  ze_context_handle_t *context)
{
	STARTED();
	if (driver != &the_driver ||
	    desc->stype != ZE_STRUCTURE_TYPE_CONTEXT_DESC)
		return BAD_ARGUMENT("a bad driver or stype");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	*context = object_new(CONTEXT, sizeof(**context));
	return ZE_RESULT_SUCCESS;
}

static ze_result_t context_destroy(ze_context_handle_t context)
{
	STARTED_WITH(CONTEXT, context);
	if (context->children)
		return BAD_ARGUMENT(
			"the context still has memory, lists or pools");
	object_free(context);
	return ZE_RESULT_SUCCESS;
}

static ze_result_t list_create(ze_context_handle_t context,
			       ze_device_handle_t device,
			       const ze_command_queue_desc_t *desc,
			       ze_command_list_handle_t *list)
{
	STARTED_WITH(CONTEXT, context);
	if (desc->stype != ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC ||
	    desc->ordinal || desc->index)
		return BAD_ARGUMENT("a wrong stype, or no such engine");
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	*list = object_new(LIST, sizeof(**list));
	(*list)->context = context;
	(*list)->engine.device = device->index;
	context->children++;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t list_destroy(ze_command_list_handle_t list)
{
	STARTED_WITH(LIST, list);
	list->context->children--;
	object_free(list);
	return ZE_RESULT_SUCCESS;
}

/* A peer imports only the first mapping [DriverHandle::getPeerAllocation]. */
static bool overruns_peer(unsigned int device, const char *ptr, size_t len)
{
	const struct block *block = block_overlap(1u << BLOCK_MAPPING, ptr, 1);

	return block && block->device != device &&
	       !range_fits(ptr - block->base, len, block->size);
}

/*
 * Only an event orders the copies of a list [zeCommandListAppendMemoryCopy]: each
 * lands when its own is found complete.
 */
static ze_result_t append_copy(ze_command_list_handle_t list, void *dst,
			       const void *src, size_t len,
			       ze_event_handle_t event, uint32_t wait_count,
			       ze_event_handle_t *waits)
{
	STARTED_WITH(LIST, list);
	(void)waits;
	if (wait_count || !object_valid(EVENT, event) || event->used ||
	    event->pool->context != list->context)
		return BAD_ARGUMENT("not a reset event of the list's context");
	if (overruns_peer(list->engine.device, dst, len) ||
	    overruns_peer(list->engine.device, src, len))
		return BAD_ARGUMENT("the copy runs out of a peer's mapping");
	if (fake_gpu.device_lost)
		return ZE_RESULT_ERROR_DEVICE_LOST;
	if (injected_failure())
		return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
	event->used = copy_submit(&list->engine, &event->fence, dst, src, len);
	return event->used ? ZE_RESULT_SUCCESS :
			     ZE_RESULT_ERROR_INVALID_ARGUMENT;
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

static ze_result_t event_destroy(ze_event_handle_t event)
{
	STARTED_WITH(EVENT, event);
	if (!list_empty(&event->fence.copies))
		return BAD_ARGUMENT("the event is pending");
	event->pool->events--;
	object_free(event);
	return ZE_RESULT_SUCCESS;
}

static ze_result_t event_reset(ze_event_handle_t event)
{
	STARTED_WITH(EVENT, event);
	if (!list_empty(&event->fence.copies))
		return BAD_ARGUMENT("the event is pending");
	fence_init(&event->fence);
	event->used = false;
	return ZE_RESULT_SUCCESS;
}

static ze_result_t event_query(ze_event_handle_t event)
{
	STARTED_WITH(EVENT, event);
	if (!event->used || !fence_poll(&event->fence))
		return ZE_RESULT_NOT_READY;
	/* ze_api.h: the device hung, was reset or was removed. */
	return event->fence.failed || fake_gpu.device_lost ?
		       ZE_RESULT_ERROR_DEVICE_LOST :
		       ZE_RESULT_SUCCESS;
}

/* clang-format off */
TABLE(Global, ze_global_dditable_t, .pfnInit = init)
TABLE(Driver, ze_driver_dditable_t, .pfnGet = driver_get)
TABLE(Device, ze_device_dditable_t, .pfnGet = device_get,
      .pfnGetSubDevices = device_get_tiles,
      .pfnGetProperties = device_properties,
      .pfnCanAccessPeer = can_access_peer)
TABLE(Context, ze_context_dditable_t, .pfnCreate = context_create,
      .pfnDestroy = context_destroy)
TABLE(CommandList, ze_command_list_dditable_t,
      .pfnCreateImmediate = list_create, .pfnDestroy = list_destroy,
      .pfnAppendMemoryCopy = append_copy)
TABLE(EventPool, ze_event_pool_dditable_t, .pfnCreate = pool_create,
      .pfnDestroy = pool_destroy)
TABLE(Event, ze_event_dditable_t, .pfnCreate = event_create,
      .pfnDestroy = event_destroy, .pfnHostReset = event_reset,
      .pfnQueryStatus = event_query)
/* clang-format on */
