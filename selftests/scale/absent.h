/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SELFTESTS_SCALE_ABSENT_H
#define SELFTESTS_SCALE_ABSENT_H

#include <string.h>

#include "path/address.h"

/* Turns an address into that of the @nth of many endpoints that do not exist. */
static inline void make_absent(void *address, uint32_t nth)
{
	const uint64_t id = (uint64_t)nth << 8 | 1;

	memcpy((char *)address + offsetof(struct address, id), &id, sizeof(id));
}

#endif
