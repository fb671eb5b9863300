/* SPDX-License-Identifier: MIT */
/* The two kinds whose memory is a file that the CPU maps: host and dmabuf. */
#ifndef SHIM_HMEM_FILE_H
#define SHIM_HMEM_FILE_H

#include <unistd.h>

#include "hmem/ops.h"

#define HUGE_PAGE_SIZE (2 * MIB)
#define UDMABUF_PATH "/dev/udmabuf"

static inline size_t hmem_page_size(void)
{
	return (size_t)getpagesize();
}

/* The whole pages that hold an allocation, of which there is at least one. */
static inline size_t hmem_padded(size_t size)
{
	return align_up(size ?: 1, hmem_page_size());
}

/* Returns a tracked, close-on-exec copy. */
int hmem_dup(int fd);

/*
 * Tells a dma-buf from a memfd that cannot shrink, and refuses anything else.
 * With @will_seal, it also accepts a memfd that hmem_file_seal() can make so.
 */
int hmem_file_inspect(int fd, bool will_seal, enum shim_mem_kind *kind,
		      uint64_t *size);

/*
 * Refuses a size above the memory of the machine or the cgroup. With @at_once,
 * also refuses one above what is free now.
 */
int hmem_size_check(size_t size, bool at_once);

/* Maps @region->info.size bytes at @offset of a file that has them. */
int hmem_file_map(struct hmem_region *region, int fd, uint64_t offset);

/* The attach and release operations of both kinds. */
int hmem_file_attach(struct hmem_backend *backend,
		     const struct hmem_backing *backing,
		     struct hmem_region *region);
void hmem_file_release(struct hmem_backend *backend,
		       struct hmem_region *region);

/* Return a tracked dma-buf: over whole pages of a memfd, or newly allocated. */
int hmem_udmabuf(int memfd, uint64_t offset, uint64_t len);
int hmem_drm_alloc(const char *path, size_t size);

#endif
