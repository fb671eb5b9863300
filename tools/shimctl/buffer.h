/* SPDX-License-Identifier: MIT */
/* Memory of any kind, and moving it from and to files. */
#ifndef SHIMCTL_BUFFER_H
#define SHIMCTL_BUFFER_H

#include "command.h"
#include "input.h"

/* The most that is read or written at once. It stays in the CPU's cache. */
#define CHUNK_SIZE ((size_t)1 << 20)

/**
 * struct buffer - one allocation
 * @ctx: its context
 * @bytes: a host or device pointer
 * @size: its length
 * @staging: a chunk of host memory, if system calls cannot use @bytes
 */
struct buffer {
	struct shim_context *ctx;
	char *bytes;
	size_t size;
	char *staging;
};

/* Takes the kind and the device from @args. @flags are SHIM_MEM_*. */
int buffer_alloc(struct buffer *buffer, struct shim_context *ctx,
		 const struct args *args, size_t size, uint32_t flags);

/* Reads up to a chunk to @offset, and returns as input_read() does. */
ssize_t buffer_fill(struct buffer *buffer, size_t offset, struct input *in);

/* Up to a chunk, as host memory that lasts until the next call; or NULL. */
const char *buffer_view(struct buffer *buffer, size_t offset, size_t len);

/* Accepts a buffer that is all zeros. */
void buffer_free(struct buffer *buffer);

#endif
