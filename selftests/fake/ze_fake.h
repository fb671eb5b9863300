/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the parts of the fake Level Zero driver share. Names in brackets are the
 * functions of Intel's compute-runtime that a behaviour follows.
 */
#ifndef SELFTESTS_FAKE_ZE_FAKE_H
#define SELFTESTS_FAKE_ZE_FAKE_H

#include <level_zero/ze_ddi.h>

#include "fake/device.h"
#include "hmem/backend/ze/api.h"

/* The other one is older. */
#define XE2_DEVICE 1

enum {
	CONTEXT,
	LIST,
	QUEUE,
	FENCE,
	EVENT_POOL,
	EVENT,
	BUFFER
};

struct _ze_device_handle_t {
	unsigned int index;
};

struct _ze_context_handle_t {
	unsigned int children;
};

extern struct _ze_device_handle_t devices[FAKE_DEVICES];

#define STARTED()              \
	ENTER();               \
	if (!driver_started()) \
	return ZE_RESULT_ERROR_UNINITIALIZED

#define STARTED_WITH(type, handle)       \
	STARTED();                       \
	if (!object_valid(type, handle)) \
	return violation(ZE_RESULT_ERROR_INVALID_NULL_HANDLE, "a bad " #type)

#define BAD_ARGUMENT(what) violation(ZE_RESULT_ERROR_INVALID_ARGUMENT, what)

#define TABLE(name, type, ...)                                           \
	ze_result_t zeGet##name##ProcAddrTable(ze_api_version_t version, \
					       type *table)              \
	{                                                                \
		if (version < ZE_API_VERSION_CURRENT)                    \
			return ZE_RESULT_ERROR_UNSUPPORTED_VERSION;      \
		*table = (type){ __VA_ARGS__ };                          \
		return ZE_RESULT_SUCCESS;                                \
	}

static inline void *extension(const void *chain, ze_structure_type_t type)
{
	const ze_base_desc_t *link = chain;

	while (link && link->stype != type)
		link = link->pNext;
	return (void *)link;
}

#endif
