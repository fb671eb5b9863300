// SPDX-License-Identifier: MIT
#include "buffer.h"

#include <stdlib.h>
#include <sys/param.h>

#include "report.h"

static bool is_plain_memory(const struct buffer *buffer)
{
	struct shim_mem_info info = { .struct_size = sizeof(info) };

	return !shim_mem_query(buffer->ctx, buffer->bytes, &info) &&
	       info.flags & SHIM_MEM_CPU_ACCESS &&
	       !(info.flags & SHIM_MEM_NEEDS_SYNC);
}

int buffer_alloc(struct buffer *buffer, struct shim_context *ctx,
		 const struct args *args, size_t size, uint32_t flags)
{
	struct shim_mem_opts opts = {
		.struct_size = sizeof(opts),
		.flags = flags,
		.kind = args->kind,
		.device = args->device,
	};
	void *bytes;

	*buffer = (struct buffer){ .ctx = ctx, .size = size };
	if (shim_mem_alloc(ctx, size, &opts, &bytes))
		return fail("cannot allocate %s of %s memory: %s",
			    format_size(size).text,
			    shim_mem_kind_name(args->kind), shim_last_error());
	buffer->bytes = bytes;
	if (is_plain_memory(buffer))
		return 0;

	buffer->staging = malloc(CHUNK_SIZE);
	if (!buffer->staging) {
		buffer_free(buffer);
		return fail("out of memory");
	}
	return 0;
}

ssize_t buffer_fill(struct buffer *buffer, size_t offset, struct input *in)
{
	char *place = buffer->bytes + offset;
	ssize_t got = input_read(in, buffer->staging ?: place,
				 MIN(CHUNK_SIZE, buffer->size - offset));

	if (got > 0 && buffer->staging &&
	    shim_mem_copy(buffer->ctx, place, buffer->staging, got))
		return fail_library("cannot copy into the buffer");
	return got;
}

const char *buffer_view(struct buffer *buffer, size_t offset, size_t len)
{
	const char *place = buffer->bytes + offset;

	if (!buffer->staging)
		return place;
	if (shim_mem_copy(buffer->ctx, buffer->staging, place, len)) {
		fail_library("cannot copy out of the buffer");
		return NULL;
	}
	return buffer->staging;
}

void buffer_free(struct buffer *buffer)
{
	if (buffer->bytes)
		shim_mem_free(buffer->ctx, buffer->bytes);
	free(buffer->staging);
	*buffer = (struct buffer){};
}
