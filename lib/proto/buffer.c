// SPDX-License-Identifier: MIT
#include "proto/buffer.h"

#include <inttypes.h>
#include <sched.h>
#include <stdlib.h>

#include "base/copy.h"
#include "hmem/range.h"

#define BUFFER_LEN_MAX min_u64(SHIM_MSG_LEN_MAX, SIZE_MAX / 2)
/* Further into a segment, the hardware prefetches by itself. */
#define PREFETCH_MAX (16 * KIB)

/* An allocation, or a span of ordinary memory, that segments of a vector lie in. */
struct allocation {
	struct shim_mem_info mem;
	struct range range;
	struct allocation *next;
	bool acquired;
	bool in_tree;
};

struct vector {
	struct spares *spares;
	size_t size;
	/* The segment that was last looked up, and where it starts. */
	const struct extent *cursor;
	size_t cursor_offset;
	struct allocation *allocations;
	/* The first few are searched in turn, since the tree allocates. */
	struct range *few[SHIM_IOV_MAX];
	unsigned int few_count;
	struct range_tree by_address;
	/* For hmem_ordinary_span(). */
	uint32_t span_budget;
	struct extent segments[];
};

static const struct shim_mem_info plain_memory = {
	.struct_size = sizeof(plain_memory),
	.flags = SHIM_MEM_CPU_ACCESS,
	.kind = SHIM_MEM_HOST,
};

static inline int segment_check(const void *addr, size_t len, size_t before)
{
	if (unlikely(len && !addr))
		return fail(EINVAL, "the buffer is NULL");
	if (unlikely(!range_fits(before, len, BUFFER_LEN_MAX)))
		return fail(EMSGSIZE,
			    "the buffer is over the limit of %" PRIu64 " bytes",
			    BUFFER_LEN_MAX);
	return 0;
}

int iov_check(const struct iovec *iov, uint32_t count, size_t *len)
{
	if (count > SHIM_IOV_MAX)
		return fail(EINVAL, "%u segments are more than the limit of %d",
			    count, SHIM_IOV_MAX);
	if (count && !iov)
		return fail(EINVAL, "the vector is NULL");

	*len = 0;
	for (uint32_t i = 0; i < count; i++) {
		int err = segment_check(iov[i].iov_base, iov[i].iov_len, *len);

		if (err)
			return err;
		*len += iov[i].iov_len;
	}
	return 0;
}

void buffer_init_host(struct buffer *buf, void *addr, size_t len)
{
	*buf = (struct buffer){
		.segments = &buf->only,
		.len = len,
		.count = !!len,
		.only = { addr, len, &plain_memory },
	};
}

int buffer_reserve(struct buffer *buf, const struct memory_policy *policy,
		   uint32_t count, uint32_t access)
{
	const size_t size = sizeof(struct vector) +
			    count * sizeof(struct extent);
	struct vector *vector;

	buffer_init_host(buf, NULL, 0);
	buf->access = access;
	if (count <= 1)
		return 0;
	vector = spare_get(policy->spares, size);
	if (!vector)
		return fail_no_memory();
	*vector = (struct vector){ .spares = policy->spares,
				   .size = size,
				   .cursor = vector->segments,
				   .span_budget = count > SHIM_IOV_MAX ? count :
									 0 };
	vector->segments[0] = buf->only;
	buf->vector = vector;
	buf->segments = vector->segments;
	return 0;
}

static bool covers(const struct shim_mem_info *mem, const void *addr,
		   size_t len)
{
	return range_fits((uintptr_t)addr - (uintptr_t)mem->base, len,
			  mem->size);
}

static struct range *find_range(const struct vector *vector, uintptr_t address)
{
	for (unsigned int i = 0; i < vector->few_count; i++)
		if (address - vector->few[i]->start < vector->few[i]->len)
			return vector->few[i];
	return range_find(&vector->by_address, address, 1);
}

static const struct shim_mem_info *find_allocation(const struct buffer *buf,
						   const void *addr, size_t len)
{
	const struct shim_mem_info *mem;
	struct range *range;

	if (!buf->count)
		return NULL;
	mem = buf->segments[buf->count - 1].mem;
	if (covers(mem, addr, len))
		return mem;
	range = find_range(buf->vector, (uintptr_t)addr);
	if (!range ||
	    !range_fits((uintptr_t)addr - range->start, len, range->len))
		return NULL;
	return &container_of(range, struct allocation, range)->mem;
}

/* Gives a copy of @buf->only_mem that lasts, or NULL without memory. */
static const struct shim_mem_info *keep_allocation(struct buffer *buf,
						   struct shim_context *ctx,
						   const void *addr)
{
	struct iovec span = { buf->only_mem.base, buf->only_mem.size };
	struct vector *vector = buf->vector;
	struct allocation *allocation;
	struct range *range;

	if (!vector)
		return &buf->only_mem;
	if (!span.iov_len && buf->only_mem.flags == plain_memory.flags) {
		span = hmem_ordinary_span(ctx, addr, &vector->span_budget);
		if (!span.iov_len)
			return &plain_memory;
	}
	allocation = spare_get(vector->spares, sizeof(*allocation));
	if (!allocation)
		return NULL;
	*allocation = (struct allocation){
		.mem = buf->only_mem,
		.range = { (uintptr_t)span.iov_base, span.iov_len },
		.next = vector->allocations,
	};
	vector->allocations = allocation;
	range = &allocation->range;
	/* One that overlaps another is only identified again. */
	if (vector->few_count < ARRAY_SIZE(vector->few))
		vector->few[vector->few_count++] = range;
	else if (range->len)
		allocation->in_tree = range_insert(&vector->by_address,
						   range) == range;
	return &allocation->mem;
}

static __noinline int identify(struct buffer *buf,
			       const struct memory_policy *policy,
			       const void *addr, size_t len, uint32_t kind,
			       const struct shim_mem_info **mem)
{
	uint32_t flags;
	int err;

	*mem = find_allocation(buf, addr, len);
	if (*mem)
		return 0;
	err = (policy->nowait ? hmem_identify_nowait :
				hmem_identify)(policy->ctx, addr, len, kind,
					       policy->vendor_calls,
					       &buf->only_mem);
	if (err)
		return err;
	flags = buf->only_mem.flags;
	if (buf->access & SHIM_ACCESS_WRITE && flags & SHIM_MEM_READ_ONLY)
		return fail(EACCES, "the buffer is mapped read-only");
	if (!(flags & SHIM_MEM_CPU_ACCESS)) {
		buf->staged = true;
		buf->device_kinds |= 1u << buf->only_mem.kind;
	}
	buf->needs_sync |= !!(flags & SHIM_MEM_NEEDS_SYNC);
	*mem = keep_allocation(buf, policy->ctx, addr);
	return *mem ? 0 : fail_no_memory();
}

static inline bool needs_identifying(const struct memory_policy *policy,
				     size_t len, uint32_t kind, uint32_t access)
{
	return len >= IDENTIFY_MIN ||
	       !(access & SHIM_ACCESS_WRITE ?
			 memory_is_plain_target(policy, kind) :
			 memory_is_plain(policy, kind));
}

int buffer_append(struct buffer *buf, const struct memory_policy *policy,
		  void *addr, size_t len, uint32_t kind)
{
	const struct shim_mem_info *mem = &plain_memory;
	struct extent *next = &buf->segments[buf->count];
	int err = segment_check(addr, len, buf->len);

	if (err || !len)
		return err;
	if (needs_identifying(policy, len, kind, buf->access)) {
		err = identify(buf, policy, addr, len, kind, &mem);
		if (err)
			return err;
	}
	buf->len += len;
	if (buf->count && next[-1].mem == mem &&
	    next[-1].addr + next[-1].len == addr) {
		next[-1].len += len;
		return 0;
	}
	*next = (struct extent){ addr, len, mem };
	buf->count++;
	return 0;
}

int buffer_init(struct buffer *buf, const struct memory_policy *policy,
		const struct iovec *iov, uint32_t count, uint32_t kind,
		uint32_t access)
{
	size_t len;
	int err;

	if (likely(count == 1 && iov && iov->iov_base &&
		   !needs_identifying(policy, iov->iov_len, kind, access))) {
		buffer_init_host(buf, iov->iov_base, iov->iov_len);
		buf->access = access;
		return 0;
	}
	err = iov_check(iov, count, &len) ?: kind_check(kind);
	if (err) {
		buffer_init_host(buf, NULL, 0);
		return err;
	}
	err = buffer_reserve(buf, policy, count, access);
	for (uint32_t i = 0; i < count && !err; i++)
		err = buffer_append(buf, policy, iov[i].iov_base,
				    iov[i].iov_len, kind);
	if (err)
		buffer_release(buf, policy->ctx);
	return err;
}

/* A process that moves only host memory keeps none. */
static void give_back(const struct buffer *buf, void *block, size_t size)
{
	if (buf->staged)
		spare_put(buf->vector->spares, block, size);
	else
		free(block);
}

int buffer_init_part(struct buffer *buf, const struct memory_policy *policy,
		     const struct buffer *whole, size_t offset, size_t len)
{
	uint32_t count = 0;
	int err;

	for (size_t done = 0; done < len; count++)
		done += buffer_at(whole, offset + done).len;
	err = buffer_reserve(buf, policy, count, whole->access);
	if (err)
		return err;
	while (buf->len < len) {
		struct extent next = buffer_at(whole, offset + buf->len);

		next.len = min_u64(next.len, len - buf->len);
		buf->segments[buf->count++] = next;
		buf->len += next.len;
	}
	buf->staged = whole->staged;
	buf->device_kinds = whole->device_kinds;
	return 0;
}

static void vector_free(const struct buffer *buf, struct shim_context *ctx)
{
	struct vector *vector = buf->vector;

	while (vector->allocations) {
		struct allocation *allocation = vector->allocations;

		vector->allocations = allocation->next;
		if (allocation->acquired)
			hmem_end_access(ctx, &allocation->mem, buf->access);
		if (allocation->in_tree)
			range_remove(&vector->by_address, &allocation->range);
		give_back(buf, allocation, sizeof(*allocation));
	}
	give_back(buf, vector, vector->size);
}

void buffer_release(struct buffer *buf, struct shim_context *ctx)
{
	if (buf->acquired)
		hmem_end_access(ctx, &buf->only_mem, buf->access);
	if (buf->vector)
		vector_free(buf, ctx);
	buf->vector = NULL;
	buf->segments = NULL;
	buf->len = 0;
	buf->count = 0;
	buf->acquired = false;
}

static int acquire(struct shim_context *ctx, const struct shim_mem_info *mem,
		   uint32_t access, bool *acquired)
{
	int err;

	if (*acquired || !(mem->flags & SHIM_MEM_NEEDS_SYNC))
		return 0;
	err = hmem_try_begin_access(ctx, mem, access);
	*acquired = !err;
	return err;
}

int buffer_begin_access(struct buffer *buf, struct shim_context *ctx)
{
	int err = 0;

	if (!buf->vector)
		return buf->count ? acquire(ctx, buf->only.mem, buf->access,
					    &buf->acquired) :
				    0;
	for (struct allocation *pos = buf->vector->allocations; pos && !err;
	     pos = pos->next)
		err = acquire(ctx, &pos->mem, buf->access, &pos->acquired);
	return err;
}

bool buffer_on_one_device(const struct buffer *buf)
{
	const struct shim_mem_info *first = buf->segments->mem;

	if (!buf->staged)
		return false;
	for (uint32_t i = 1; i < buf->count; i++) {
		const struct shim_mem_info *mem = buf->segments[i].mem;

		if (mem->kind != first->kind || mem->device != first->device)
			return false;
	}
	return true;
}

int buffer_record_point(const struct buffer *buf,
			const struct memory_policy *policy,
			const struct shim_msg *msg, struct hmem_point **point)
{
	const struct extent *segment = buf->segments;
	struct hmem_stream stream = { .handle = msg->stream,
				      .kind = msg->kind };

	if (!policy->vendor_calls)
		return fail(EPERM,
			    "a stream needs vendor calls, which are off");
	while (buf->staged && segment->mem->flags & SHIM_MEM_CPU_ACCESS)
		segment++;
	stream.ptr = segment->addr;
	stream.mem = buf->staged ? segment->mem : NULL;
	return hmem_point_record(policy->ctx, &stream, point);
}

struct extent vector_at(struct vector *vector, size_t offset)
{
	const struct extent *segment = vector->cursor;
	size_t start = vector->cursor_offset;

	while (offset < start)
		start -= (--segment)->len;
	while (offset - start >= segment->len)
		start += segment++->len;
	vector->cursor = segment;
	vector->cursor_offset = start;
	return (struct extent){ segment->addr + (offset - start),
				segment->len - (offset - start), segment->mem };
}

int buffer_to_iov(const struct buffer *buf, size_t offset, size_t len,
		  struct iovec *iov, int max)
{
	int count = 0;

	while (len && count < max) {
		const struct extent next = buffer_at(buf, offset);
		const size_t part = min_u64(next.len, len);

		/* The kernel would wait for each page's TLB miss in turn. */
		for (size_t at = 0;
		     buf->vector && at < min_u64(part, PREFETCH_MAX);
		     at += 4 * KIB)
			__builtin_prefetch(next.addr + at, 0, 1);
		iov[count++] = (struct iovec){ next.addr, part };
		offset += part;
		len -= part;
	}
	return count;
}

int buffer_copy_start(const struct buffer *buf, struct shim_context *ctx,
		      size_t offset, size_t len, void *flat,
		      const struct shim_mem_info *flat_mem, bool gather,
		      struct hmem_copy **copy)
{
	int err = 0;

	*copy = NULL;
	for (size_t done = 0, part; done < len && !err; done += part) {
		const struct extent user = buffer_at(buf, offset + done);
		char *at = (char *)flat + done;

		part = min_u64(user.len, len - done);
		err = gather ? hmem_copy_add(ctx, copy, at, flat_mem, user.addr,
					     user.mem, part) :
			       hmem_copy_add(ctx, copy, user.addr, user.mem, at,
					     flat_mem, part);
	}
	return err ?: hmem_copy_submit(copy);
}

static int copy_all(const struct buffer *buf, struct shim_context *ctx,
		    char *host, bool to_host)
{
	struct hmem_copy *copy;
	int err;

	if (!buf->staged) {
		for (uint32_t i = 0; i < buf->count; i++) {
			const struct extent *segment = &buf->segments[i];

			copy_bytes(to_host ? host : segment->addr,
				   to_host ? segment->addr : host,
				   segment->len);
			host += segment->len;
		}
		return 0;
	}
	err = buffer_copy_start(buf, ctx, 0, buf->len, host, NULL, to_host,
				&copy);
	if (err)
		return err;
	while ((err = hmem_copy_poll(copy)) == -EAGAIN)
		sched_yield();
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
