/* SPDX-License-Identifier: MIT */
/* Shared memory that its other users cannot take away. */
#ifndef SHIM_BASE_MEMFD_H
#define SHIM_BASE_MEMFD_H

#include <stddef.h>

/* Returns a tracked memfd whose size is sealed. More seals may be added. */
int memfd_new(const char *name, size_t size);

/*
 * Maps the first @size bytes of a memfd, once sure that touching them cannot
 * raise SIGBUS, so @fd may come from a peer. A forked child does not inherit
 * the mapping.
 */
int memfd_map(int fd, size_t size, int prot, void **ptr);

#endif
