/* SPDX-License-Identifier: MIT */
/* Public structs that start with struct_size, and so can grow. */
#ifndef SHIM_BASE_SIZED_H
#define SHIM_BASE_SIZED_H

#include <stddef.h>
#include <stdint.h>

/* Reads the caller's struct, which may be NULL, into ours of @size bytes. */
int sized_read_grown(void *ours, size_t size, size_t first_size,
		     const void *theirs);

/* The same for a struct that has had one size in all releases. */
static inline int sized_read(void *ours, size_t size, const void *theirs)
{
	return sized_read_grown(ours, size, size, theirs);
}

/* Writes what fits of ours into the caller's, and zeroes any rest. */
int sized_write_grown(void *theirs, const void *ours, size_t size,
		      size_t first_size);

static inline int sized_write(void *theirs, const void *ours, size_t size)
{
	return sized_write_grown(theirs, ours, size, size);
}

/* Gives -EOPNOTSUPP for a bit outside @known. @what names the field. */
int flags_check(uint32_t flags, uint32_t known, const char *what);

#endif
