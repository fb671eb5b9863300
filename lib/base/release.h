/* SPDX-License-Identifier: MIT */
#ifndef SHIM_BASE_RELEASE_H
#define SHIM_BASE_RELEASE_H

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

/* Frees a block and returns its whole pages to the kernel, as free() may not. */
static inline void free_with_pages(void *block, size_t size)
{
	const size_t page = getpagesize();
	const size_t skip = -(uintptr_t)block % page;

	if (block && size >= skip + page)
		madvise((char *)block + skip, align_down(size - skip, page),
			MADV_DONTNEED);
	free(block);
}

#endif
