/* SPDX-License-Identifier: MIT */
/* A user's buffer: up to SHIM_IOV_MAX segments, each of any memory kind. */
#ifndef SHIM_PROTO_BUFFER_H
#define SHIM_PROTO_BUFFER_H

#include <shim/message.h>

#include "hmem/hmem.h"

/* From this length on, even host memory is looked up, and its range checked. */
#define IDENTIFY_MIN (32 * KIB)

/* How an endpoint may look at memory. */
struct memory_policy {
	struct shim_context *ctx;
	bool vendor_calls;
	bool peers_may_map;
};

struct segment {
	char *addr;
	size_t len;
	struct shim_mem_info mem;
};

/* Must not move once it is set up. */
struct buffer {
	struct segment *segments;
	size_t len;
	uint8_t count;
	/* Segments whose CPU access has begun. */
	uint8_t acquired;
	uint8_t access;
	/* Some segment is out of the CPU's reach, so all go through staging. */
	bool staged;
	/* It must not be touched before buffer_begin_access(). */
	bool needs_sync;
	struct segment only;
};

/* Whether memory of this kind can be copied without a closer look. */
static inline bool memory_is_plain(const struct memory_policy *policy,
				   uint32_t kind)
{
	return kind == SHIM_MEM_HOST ||
	       (kind == SHIM_MEM_AUTO && hmem_all_plain(policy->ctx));
}

/* The same for memory that is to be written. */
static inline bool memory_is_plain_target(const struct memory_policy *policy,
					  uint32_t kind)
{
	return kind == SHIM_MEM_HOST ||
	       (kind == SHIM_MEM_AUTO && hmem_all_plain_targets(policy->ctx));
}

/* Checks a user's vector, and gives its length. */
int iov_check(const struct iovec *iov, uint32_t count, size_t *len);

/* A zeroed buffer, and one whose set-up failed, is empty and may be released. */
int buffer_init(struct buffer *buf, const struct memory_policy *policy,
		const struct iovec *iov, uint32_t count, uint32_t kind,
		uint32_t access);
void buffer_init_host(struct buffer *buf, void *addr, size_t len);
void buffer_release(struct buffer *buf, struct shim_context *ctx);

/* With @buf->needs_sync, call first. -EAGAIN while a fence is pending. */
int buffer_begin_access(struct buffer *buf, struct shim_context *ctx);

/* The bytes from @offset, which is inside the buffer, to their segment's end. */
struct extent {
	char *addr;
	size_t len;
	const struct shim_mem_info *mem;
};

static inline struct extent buffer_at(const struct buffer *buf, size_t offset)
{
	const struct segment *segment = buf->segments;

	for (; offset >= segment->len; segment++)
		offset -= segment->len;
	return (struct extent){ segment->addr + offset, segment->len - offset,
				&segment->mem };
}

/* Copy a whole acquired buffer, and wait for the device: for small ones. */
int buffer_load_all(const struct buffer *buf, struct shim_context *ctx,
		    void *to);
int buffer_store_all(const struct buffer *buf, struct shim_context *ctx,
		     const void *from);

/* Sets up, loads and releases a small buffer. -EAGAIN for a pending fence. */
int iov_load(const struct memory_policy *policy, const struct iovec *iov,
	     uint32_t count, uint32_t kind, void *to);

#endif
