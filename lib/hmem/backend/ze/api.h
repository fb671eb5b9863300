/* SPDX-License-Identifier: MIT */
/* Level Zero's interface, and names of our own for what older headers lack. */
#ifndef SHIM_HMEM_BACKEND_ZE_API_H
#define SHIM_HMEM_BACKEND_ZE_API_H

#include <level_zero/ze_api.h>

/* ze_init_driver_type_desc_t, of version 1.10. */
#define ZE_DRIVER_TYPES ((ze_structure_type_t)0x20021)

struct ze_driver_types {
	ze_structure_type_t stype;
	const void *next;
	uint32_t flags;
};

/* ze_device_ip_version_ext_t, of version 1.5. */
#define ZE_IP_VERSION ((ze_structure_type_t)0x1000f)
#define ZE_IP_ARCHITECTURE_SHIFT 22
#define ZE_IP_XE2 20

struct ze_ip_version {
	ze_structure_type_t stype;
	const void *next;
	uint32_t version;
};

#endif
