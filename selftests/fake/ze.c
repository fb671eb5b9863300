// SPDX-License-Identifier: GPL-2.0
/* A fake Level Zero driver, for the real loader: its devices and contexts. */
#include <string.h>

#include "fake/ze_fake.h"

struct _ze_driver_handle_t {
	char unused;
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
	memset(&properties->uuid, 0x20 + (int)physical(device->index),
	       sizeof(properties->uuid));
	return ZE_RESULT_SUCCESS;
}

static ze_result_t device_pci(ze_device_handle_t device,
			      ze_pci_ext_properties_t *properties)
{
	STARTED();
	properties->address = (ze_pci_address_ext_t){
		.bus = FAKE_PCI_BUS + physical(device->index),
	};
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

/* clang-format off */
TABLE(Global, ze_global_dditable_t, .pfnInit = init)
TABLE(Driver, ze_driver_dditable_t, .pfnGet = driver_get)
TABLE(Device, ze_device_dditable_t, .pfnGet = device_get,
      .pfnGetSubDevices = device_get_tiles,
      .pfnGetProperties = device_properties,
      .pfnPciGetPropertiesExt = device_pci,
      .pfnCanAccessPeer = can_access_peer)
TABLE(Context, ze_context_dditable_t, .pfnCreate = context_create,
      .pfnDestroy = context_destroy)
/* clang-format on */
