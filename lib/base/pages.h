/* SPDX-License-Identifier: MIT */
/* Memory that a device, a NIC or the module will pin. */
#ifndef SHIM_BASE_PAGES_H
#define SHIM_BASE_PAGES_H

#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

/*
 * Returns zeroed pages for munmap(), or NULL. A forked child does not get them,
 * since copy-on-write would move them from under the device.
 */
static inline void *pages_for_device(size_t size)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (bytes == MAP_FAILED)
		return NULL;
	madvise(bytes, size, MADV_DONTFORK);
	return bytes;
}

/*
 * Counts the bytes that pinning would bring in, until they exceed @limit. Returns
 * false if it meets addresses that are not mapped.
 */
static inline bool pages_count_absent(const char *ptr, size_t len,
				      uint64_t limit, uint64_t *absent)
{
	const size_t page = getpagesize();
	const uintptr_t end = (uintptr_t)ptr + len;
	unsigned char present[4096];

	*absent = 0;
	for (uintptr_t at = align_down((uintptr_t)ptr, page);
	     at < end && *absent <= limit; at += sizeof(present) * page) {
		const size_t part = min_u64(end - at, sizeof(present) * page);

		if (mincore((void *)at, part, present))
			return false;
		for (size_t i = 0; i * page < part; i++)
			*absent += present[i] & 1 ? 0 : page;
	}
	return true;
}

/* Pinning brings every page in, so this refuses a sparse reservation. */
int pages_check_density(const void *addr, size_t len);

#endif
