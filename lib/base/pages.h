/* SPDX-License-Identifier: MIT */
/* Private memory that a device or a NIC will pin. */
#ifndef SHIM_BASE_PAGES_H
#define SHIM_BASE_PAGES_H

#include <stddef.h>
#include <sys/mman.h>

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

#endif
