/* SPDX-License-Identifier: MIT */
/* What both ends of a ring agree on. ring.c says how it is used. */
#ifndef SHIM_PATH_VERBS_LAYOUT_H
#define SHIM_PATH_VERBS_LAYOUT_H

#include "base/util.h"

#define UNIT CACHE_LINE
#define RECEIVES 128

/* Immediate data: units of frames, units of room, and receives. */
#define IMM_UNITS_MASK 0xfff
#define IMM_ROOM_SHIFT 12
#define IMM_CREDITS_SHIFT 24

struct header {
	uint8_t type;
	uint8_t flags;
	uint16_t reserved;
	uint32_t len;
	uint64_t arg[3];
};

#endif
