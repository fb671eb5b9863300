// SPDX-License-Identifier: MIT
#include "proto/buffer.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>

#include "base/copy.h"

static const struct shim_mem_info plain_memory = {
	.struct_size = sizeof(plain_memory),
	.flags = SHIM_MEM_CPU_ACCESS,
	.kind = SHIM_MEM_HOST,
};

int iov_check(const struct iovec *iov, uint32_t count, size_t *len)
{
	const uint64_t most = min_u64(SHIM_MSG_LEN_MAX, SIZE_MAX / 2);

	if (count > SHIM_IOV_MAX)
		return fail(EINVAL, "%u segments are more than the limit of %d",
			    count, SHIM_IOV_MAX);
	if (count && !iov)
		return fail(EINVAL, "the vector is NULL");

	*len = 0;
	for (uint32_t i = 0; i < count; i++) {
		if (iov[i].iov_len && !iov[i].iov_base)
			return fail(EINVAL, "the buffer is NULL");
		if (!range_fits(*len, iov[i].iov_len, most))
			return fail(EMSGSIZE,
				    "the buffer is over the limit of %" PRIu64
				    " bytes",
				    most);
		*len += iov[i].iov_len;
	}
	return 0;
}

void buffer_init_host(struct buffer *buf, void *addr, size_t len)
{
	*buf = (struct buffer){
		.segments = &buf->only,
		.len = len,
		.count = 1,
		.only = { addr, len, plain_memory },
	};
}

static int add_segment(struct buffer *buf, const struct memory_policy *policy,
		       const struct iovec *iov, uint32_t kind)
{
	struct segment *segment = &buf->segments[buf->count];
	const bool plain = buf->access & SHIM_ACCESS_WRITE ?
				   memory_is_plain_target(policy, kind) :
				   memory_is_plain(policy, kind);

	*segment = (struct segment){ iov->iov_base, iov->iov_len,
				     plain_memory };
	if (iov->iov_len >= IDENTIFY_MIN || (iov->iov_len && !plain)) {
		int err = hmem_identify(policy->ctx, iov->iov_base,
					iov->iov_len, kind,
					policy->vendor_calls, &segment->mem);

		if (err)
			return err;
	}
	if (buf->access & SHIM_ACCESS_WRITE &&
	    segment->mem.flags & SHIM_MEM_READ_ONLY)
		return fail(EACCES, "the buffer is mapped read-only");
	buf->staged |= !(segment->mem.flags & SHIM_MEM_CPU_ACCESS);
	buf->needs_sync |= !!(segment->mem.flags & SHIM_MEM_NEEDS_SYNC);
	buf->len += iov->iov_len;
	buf->count++;
	return 0;
}

int buffer_init(struct buffer *buf, const struct memory_policy *policy,
		const struct iovec *iov, uint32_t count, uint32_t kind,
		uint32_t access)
{
	size_t len;
	int err;

	*buf = (struct buffer){ .segments = &buf->only, .access = access };
	err = iov_check(iov, count, &len);
	if (err)
		return err;
	if (kind != SHIM_MEM_AUTO && !shim_mem_kind_name(kind))
		return fail(EINVAL, "%u is not a memory kind", kind);
	if (count > 1) {
		buf->segments = malloc(count * sizeof(*buf->segments));
		if (!buf->segments)
			return fail_no_memory();
	}

	for (uint32_t i = 0; i < count && !err; i++)
		err = add_segment(buf, policy, &iov[i], kind);
	if (err)
		buffer_release(buf, policy->ctx);
	return err;
}

void buffer_release(struct buffer *buf, struct shim_context *ctx)
{
	for (int i = 0; i < buf->acquired; i++)
		if (buf->segments[i].mem.flags & SHIM_MEM_NEEDS_SYNC)
			hmem_end_access(ctx, &buf->segments[i].mem,
					buf->access);
	if (buf->segments != &buf->only)
		free(buf->segments);
	buf->segments = NULL;
	buf->len = 0;
	buf->count = 0;
	buf->acquired = 0;
}

int buffer_begin_access(struct buffer *buf, struct shim_context *ctx)
{
	for (; buf->acquired < buf->count; buf->acquired++) {
		const struct shim_mem_info *mem =
			&buf->segments[buf->acquired].mem;
		int err = 0;

		if (mem->flags & SHIM_MEM_NEEDS_SYNC)
			err = hmem_try_begin_access(ctx, mem, buf->access);
		if (err)
			return err;
	}
	return 0;
}

static int copy_and_wait(struct shim_context *ctx,
			 const struct segment *segment, char *host,
			 bool to_host)
{
	struct hmem_copy *copy;
	int err;

	if (segment->mem.flags & SHIM_MEM_CPU_ACCESS) {
		copy_bytes(to_host ? host : segment->addr,
			   to_host ? segment->addr : host, segment->len);
		return 0;
	}
	err = to_host ? hmem_copy_start(ctx, host, NULL, segment->addr,
					&segment->mem, segment->len, &copy) :
			hmem_copy_start(ctx, segment->addr, &segment->mem, host,
					NULL, segment->len, &copy);
	if (err)
		return err;
	while ((err = hmem_copy_poll(copy)) == -EAGAIN)
		sched_yield();
	return err;
}

static int copy_all(const struct buffer *buf, struct shim_context *ctx,
		    char *host, bool to_host)
{
	int err = 0;

	for (int i = 0; i < buf->count && !err; i++) {
		err = copy_and_wait(ctx, &buf->segments[i], host, to_host);
		host += buf->segments[i].len;
	}
	return err;
}

int buffer_load_all(const struct buffer *buf, struct shim_context *ctx,
		    void *to)
{
	return copy_all(buf, ctx, to, true);
}

int buffer_store_all(const struct buffer *buf, struct shim_context *ctx,
		     const void *from)
{
	return copy_all(buf, ctx, (char *)from, false);
}

int iov_load(const struct memory_policy *policy, const struct iovec *iov,
	     uint32_t count, uint32_t kind, void *to)
{
	struct buffer buf;
	int err = buffer_init(&buf, policy, iov, count, kind, SHIM_ACCESS_READ);

	if (!err && buf.needs_sync)
		err = buffer_begin_access(&buf, policy->ctx);
	if (!err)
		err = buffer_load_all(&buf, policy->ctx, to);
	buffer_release(&buf, policy->ctx);
	return err;
}
