/* SPDX-License-Identifier: MIT */
/* The memory limits of this process's cgroup and those above it, v1 or v2. */
#ifndef SHIM_BASE_CGROUP_H
#define SHIM_BASE_CGROUP_H

#include "base/util.h"

/* In bytes. Both are UINT64_MAX where no limit is set, or none can be seen. */
struct cgroup_memory {
	uint64_t limit;
	/* What can be charged before a limit is hit, with idle page cache gone. */
	uint64_t headroom;
};

/* Reads a few files each time, so it is only worth it for large sizes. */
struct cgroup_memory cgroup_memory(void);

/* Gives -ENOMEM for a @size above the limit or, if @at_once, the headroom. */
int cgroup_check(uint64_t size, bool at_once);
/* The same for the pages that pinning a range would bring in. */
int cgroup_check_pin(const void *ptr, size_t len);

#endif
