// SPDX-License-Identifier: GPL-2.0
/*
 * What Level Zero's loader gained by version 1.10 of the specification. It lies
 * over the installed loader, in which dlsym() finds all other functions.
 */
#include <dlfcn.h>
#include <level_zero/loader/ze_loader.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "hmem/backend/ze/api.h"

#define REAL(name) \
	((__typeof__(name) *)dlsym(dlopen("libze_loader.so", RTLD_LAZY), #name))

ZE_DLLEXPORT ze_result_t zeInitDrivers(uint32_t *count,
				       ze_driver_handle_t *drivers,
				       struct ze_driver_types *types);
ZE_DLLEXPORT ze_result_t zesInit(uint32_t flags);
ZE_DLLEXPORT ze_result_t zesDriverGet(uint32_t *count, void **drivers);

static bool new_style, sysman;

ze_result_t zeInitDrivers(uint32_t *count, ze_driver_handle_t *drivers,
			  struct ze_driver_types *types)
{
	if (types->stype != ZE_DRIVER_TYPES || !types->flags)
		return ZE_RESULT_ERROR_INVALID_ENUMERATION;
	new_style = true;
	return REAL(zeInit)(0) ?: REAL(zeDriverGet)(count, drivers);
}

/*
 * ze_api.h leaves it undefined beside zeInitDrivers(). To count changes nothing
 * [ze_libapi.cpp], and is the only way to tell Sysman's users from others.
 */
ze_result_t zeDriverGet(uint32_t *count, ze_driver_handle_t *drivers)
{
	if (new_style && (drivers || !sysman)) {
		fputs("fake loader: zeDriverGet after zeInitDrivers\n", stderr);
		abort();
	}
	return REAL(zeDriverGet)(count, drivers);
}

/* It readies the loader, but not the drivers' core [ze_lib.cpp, Init]. */
ze_result_t zesInit(uint32_t flags)
{
	(void)flags;
	sysman = true;
	return ZE_RESULT_SUCCESS;
}

ze_result_t zesDriverGet(uint32_t *count, void **drivers)
{
	(void)drivers;
	*count = sysman;
	return sysman ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_UNINITIALIZED;
}

/* A loader lists itself once it is ready [ze_loader.cpp, context_t::init]. */
ze_result_t zelLoaderGetVersions(size_t *count,
				 zel_component_version_t *versions)
{
	ze_result_t result = REAL(zelLoaderGetVersions)(count, versions);

	if (sysman && !versions && !*count)
		*count = 1;
	return result;
}
