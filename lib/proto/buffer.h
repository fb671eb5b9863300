/* SPDX-License-Identifier: MIT */
/* A user's buffer: any number of segments, each of any memory kind. */
#ifndef SHIM_PROTO_BUFFER_H
#define SHIM_PROTO_BUFFER_H

#include <shim/message.h>

#include "base/error.h"
#include "base/spares.h"
#include "hmem/hmem.h"

/* From this length on, even host memory is looked up, and its range checked. */
#define IDENTIFY_MIN (32 * KIB)

/* How an endpoint may look at memory. */
struct memory_policy {
	struct shim_context *ctx;
	/* The endpoint's, for the descriptions of vectors. */
	struct spares *spares;
	bool vendor_calls;
	bool peers_may_map;
	/* A stream orders the operation, so nothing else may be waited for. */
	bool nowait;
};

static inline struct memory_policy policy_for(const struct memory_policy *usual,
					      bool names_stream)
{
	struct memory_policy policy = *usual;

	policy.nowait = names_stream;
	return policy;
}

/* Bytes that lie together in one allocation. */
struct extent {
	char *addr;
	size_t len;
	const struct shim_mem_info *mem;
};

/* Must not move once it is set up. */
struct buffer {
	/* None is empty, but the first can be read even if @count is 0. */
	struct extent *segments;
	size_t len;
	uint32_t count;
	uint8_t access;
	/* A mask of the kinds that the CPU cannot reach. */
	uint8_t device_kinds;
	/* Some segment is out of the CPU's reach, so all go through staging. */
	bool staged;
	/* It must not be touched before buffer_begin_access(). */
	bool needs_sync;
	/* CPU access to @only_mem has begun. */
	bool acquired;
	/* NULL if it was made for one segment, which is then the next two. */
	struct vector *vector;
	struct extent only;
	struct shim_mem_info only_mem;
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

/* Whether peers may map the allocation that @mem describes. */
static inline bool memory_may_be_mapped(const struct memory_policy *policy,
					const struct shim_mem_info *mem)
{
	/* A cached export would expose a whole pool, or hold many descriptors. */
	if (mem->flags & SHIM_MEM_POOL || hmem_is_joined(mem))
		return false;
	return mem->flags & SHIM_MEM_SHAREABLE &&
	       (policy->peers_may_map || mem->flags & SHIM_MEM_PEER_VISIBLE);
}

static inline int kind_check(uint32_t kind)
{
	if (kind != SHIM_MEM_AUTO && !shim_mem_kind_name(kind))
		return fail(EINVAL, "%u is not a memory kind", kind);
	return 0;
}

/* Checks a user's vector, and gives its length. */
int iov_check(const struct iovec *iov, uint32_t count, size_t *len);

/* A zeroed buffer, and one whose set-up failed, is empty and may be released. */
int buffer_init(struct buffer *buf, const struct memory_policy *policy,
		const struct iovec *iov, uint32_t count, uint32_t kind,
		uint32_t access);
/* Sets up an empty buffer, to which up to @count segments may be appended. */
int buffer_reserve(struct buffer *buf, const struct memory_policy *policy,
		   uint32_t count, uint32_t access);
/* Joins neighbours, and identifies each allocation once. */
int buffer_append(struct buffer *buf, const struct memory_policy *policy,
		  void *addr, size_t len, uint32_t kind);
/* Sets up @buf as a part of @whole, which is acquired and must outlast it. */
int buffer_init_part(struct buffer *buf, const struct memory_policy *policy,
		     const struct buffer *whole, size_t offset, size_t len);
void buffer_init_host(struct buffer *buf, void *addr, size_t len);
void buffer_release(struct buffer *buf, struct shim_context *ctx);

/* With @buf->needs_sync, call first. -EAGAIN while a fence is pending. */
int buffer_begin_access(struct buffer *buf, struct shim_context *ctx);

/* Whether all of it is on the device of its first segment. */
bool buffer_on_one_device(const struct buffer *buf);
/* Records where the stream of @msg is now. */
int buffer_record_point(const struct buffer *buf,
			const struct memory_policy *policy,
			const struct shim_msg *msg, struct hmem_point **point);

struct extent vector_at(struct vector *vector, size_t offset);

/*
 * The bytes from @offset, which is inside the buffer, to their segment's end.
 * The search starts where the last one ended.
 */
static inline struct extent buffer_at(const struct buffer *buf, size_t offset)
{
	if (buf->vector)
		return vector_at(buf->vector, offset);
	return (struct extent){ buf->only.addr + offset, buf->only.len - offset,
				buf->only.mem };
}

/* Describes up to @len bytes from @offset in @iov, and returns its count. */
int buffer_to_iov(const struct buffer *buf, size_t offset, size_t len,
		  struct iovec *iov, int max);

/*
 * Starts one batch between @len bytes from @offset, of which there may be none,
 * and @flat. It goes to @flat if @gather. A NULL @flat_mem means host memory.
 */
int buffer_copy_start(const struct buffer *buf, struct shim_context *ctx,
		      size_t offset, size_t len, void *flat,
		      const struct shim_mem_info *flat_mem, bool gather,
		      struct hmem_copy **copy);

/* Copy a whole acquired buffer, and wait for the device: for small ones. */
int buffer_load_all(const struct buffer *buf, struct shim_context *ctx,
		    void *to);
int buffer_store_all(const struct buffer *buf, struct shim_context *ctx,
		     const void *from);

/* Sets up, loads and releases a small buffer. -EAGAIN for a pending fence. */
int iov_load(const struct memory_policy *policy, const struct iovec *iov,
	     uint32_t count, uint32_t kind, void *to);

#endif
