// SPDX-License-Identifier: MIT
/* Checked copies out of and into an import. */
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/module.h"
#include "hmem/staging.h"
#include "share/import/import.h"

/* Segments that go to the module at once. */
#define SEGMENTS_AT_ONCE 128

struct transfer {
	struct shim_import *imp;
	struct shim_context *ctx;
	const struct shim_segment *segments;
	size_t count;
	/* SHIM_ACCESS_READ or SHIM_ACCESS_WRITE, as seen from the import. */
	uint32_t access;
	uint64_t deadline;
	/* The part of the import that holds all the segments. */
	uint64_t start;
	uint64_t end;
};

static int check_segments(struct transfer *transfer)
{
	const struct entry *entry = transfer->imp->entry;

	if (transfer->count > SHIM_SEGMENTS_MAX)
		return fail(EMSGSIZE,
			    "%zu segments are more than the limit of %d",
			    transfer->count, SHIM_SEGMENTS_MAX);
	if (transfer->count && !transfer->segments)
		return fail(EINVAL, "the segments are NULL");
	if (!(entry->access & transfer->access))
		return fail(EACCES, "the import is %s-only",
			    entry->access & SHIM_ACCESS_READ ? "read" :
							       "write");

	transfer->start = UINT64_MAX;
	for (size_t i = 0; i < transfer->count; i++) {
		const struct shim_segment *segment = &transfer->segments[i];

		if (!range_fits(segment->offset, segment->len,
				entry->description.len))
			return fail(ERANGE,
				    "%zu bytes at offset %" PRIu64
				    " do not lie within the import's %" PRIu64,
				    segment->len, segment->offset,
				    entry->description.len);
		if (!segment->len)
			continue;
		if (!segment->ptr)
			return fail(EINVAL, "the memory of segment %zu is NULL",
				    i);
		transfer->start = min_u64(transfer->start, segment->offset);
		transfer->end = max_u64(transfer->end,
					segment->offset + segment->len);
	}
	return 0;
}

static int wait_for_fences(const struct transfer *transfer)
{
	struct pollfd fence = { .events = POLLIN };
	int ready;

	fence.fd = shim_import_get_fence(transfer->imp, transfer->access);
	if (fence.fd < 0)
		return fence.fd;
	ready = TEMP_FAILURE_RETRY(
		poll(&fence, 1, deadline_left_ms(transfer->deadline)));
	close(fence.fd);
	if (ready > 0)
		return 0;
	return fail(ETIMEDOUT,
		    "a fence of the dma-buf has not signalled in time");
}

/* @segments are of host memory, and SEGMENTS_AT_ONCE at most. */
static int kernel_copy(const struct transfer *transfer,
		       const struct shim_segment *segments, size_t count)
{
	const struct entry *entry = transfer->imp->entry;
	/* Only a window's grant can be wider than the export. */
	uint64_t skip = entry->description.form == FORM_WINDOW ?
				entry->description.offset :
				0;
	struct hmem_shim_segment pieces[SEGMENTS_AT_ONCE];
	struct hmem_shim_copy copy = {
		.size = sizeof(copy),
		.id = entry->module_id,
		.segments = (uintptr_t)pieces,
		.count = count,
	};
	int err;

	for (size_t i = 0; i < count; i++)
		pieces[i] = (struct hmem_shim_segment){
			.offset = skip + segments[i].offset,
			.address = (uintptr_t)segments[i].ptr,
			.length = segments[i].len,
		};
	if (transfer->access == SHIM_ACCESS_WRITE)
		copy.flags |= HMEM_SHIM_COPY_WRITE;
	if (transfer->deadline != NO_DEADLINE)
		copy.flags |= HMEM_SHIM_COPY_NONBLOCK;

	while ((err = module_call(transfer->ctx, HMEM_SHIM_COPY, &copy)) ==
	       -EAGAIN) {
		err = wait_for_fences(transfer);
		if (err)
			return err;
	}
	return err ? module_fail(transfer->ctx, err, "copy") : 0;
}

/*
 * The kernel copies only to and from host memory, and begins and ends CPU
 * access only for the import.
 */
static int staged_copy(const struct transfer *transfer,
		       const struct shim_segment *segment)
{
	struct hmem_staging *pool = hmem_staging_of(transfer->ctx);
	struct hmem_chunk *chunk = hmem_chunk_get(pool);
	int err = 0;

	if (!chunk)
		return fail_no_memory();
	for (size_t done = 0; done < segment->len && !err;
	     done += chunk->size) {
		const struct shim_segment piece = {
			.offset = segment->offset + done,
			.ptr = chunk->bytes,
			.len = min_u64(segment->len - done, chunk->size),
		};
		char *local = (char *)segment->ptr + done;

		if (transfer->access == SHIM_ACCESS_WRITE)
			err = shim_mem_copy(transfer->ctx, chunk->bytes, local,
					    piece.len);
		err = err ?: kernel_copy(transfer, &piece, 1);
		if (!err && transfer->access == SHIM_ACCESS_READ)
			err = shim_mem_copy(transfer->ctx, local, chunk->bytes,
					    piece.len);
	}
	hmem_chunk_put(pool, chunk);
	return err;
}

static bool is_host(struct shim_context *ctx,
		    const struct shim_segment *segment)
{
	struct shim_mem_info info;

	return !segment->len || hmem_all_plain(ctx) ||
	       (!hmem_identify(ctx, segment->ptr, segment->len, SHIM_MEM_AUTO,
			       true, &info) &&
		info.kind == SHIM_MEM_HOST);
}

static int copy_in_kernel(const struct transfer *transfer)
{
	const struct shim_segment *next = transfer->segments;
	size_t left = transfer->count;
	int err = 0;

	hmem_notice_vendors(transfer->ctx);
	while (left && !err) {
		size_t count = 0;

		while (count < min_u64(left, SEGMENTS_AT_ONCE) &&
		       is_host(transfer->ctx, &next[count]))
			count++;
		err = count ? kernel_copy(transfer, next, count) :
			      staged_copy(transfer, next);
		next += count ?: 1;
		left -= count ?: 1;
	}
	return err;
}

/* @start is where the byte at @transfer->start is mapped. */
static int copy_mapped(const struct transfer *transfer, char *start)
{
	struct shim_context *ctx = transfer->ctx;
	/*
	 * shim_mem_copy() begins and ends CPU access too, but on each call and
	 * with no timeout.
	 */
	bool begin_access = transfer->imp->entry->key.kind == SHIM_MEM_DMABUF &&
			    (transfer->count > 1 ||
			     transfer->deadline != NO_DEADLINE);
	int err = 0;

	if (begin_access)
		err = shim_mem_begin_access(ctx, start, transfer->access,
					    deadline_left_ms(
						    transfer->deadline));
	if (err)
		return err;
	for (size_t i = 0; i < transfer->count && !err; i++) {
		const struct shim_segment *segment = &transfer->segments[i];
		char *there;

		if (!segment->len)
			continue;
		there = start + (segment->offset - transfer->start);
		if (transfer->access == SHIM_ACCESS_WRITE)
			err = shim_mem_copy(ctx, there, segment->ptr,
					    segment->len);
		else
			err = shim_mem_copy(ctx, segment->ptr, there,
					    segment->len);
	}
	if (begin_access)
		shim_mem_end_access(ctx, start, transfer->access);
	return err;
}

static int map_and_copy(const struct transfer *transfer)
{
	struct entry *entry = transfer->imp->entry;
	int fd = -1, err;
	void *start;

	if (form_has_file(entry->description.form)) {
		fd = entry_open_file(entry);
		if (fd < 0)
			return fd;
	}
	err = entry_attach(entry, fd, transfer->start,
			   transfer->end - transfer->start, &start);
	entry_close_file(entry, fd);
	if (err)
		return err;
	err = copy_mapped(transfer, start);
	hmem_detach(transfer->ctx, start);
	return err;
}

static int copy(struct shim_import *imp, const struct shim_segment *segments,
		size_t count, uint32_t access, int timeout_ms)
{
	struct transfer transfer = {
		.imp = imp,
		.segments = segments,
		.count = count,
		.access = access,
		.deadline = deadline_in(timeout_ms),
	};
	int err = import_check(imp) ?: check_segments(&transfer);
	const struct description *description;

	if (err || !transfer.end)
		return err;
	transfer.ctx = imp->entry->share->ctx;
	description = &imp->entry->description;

	/* The mapping of an enforced export may give SIGBUS at any moment. */
	if (imp->entry->ptr && !(description->flags & SHIM_EXPORT_ENFORCED))
		return copy_mapped(&transfer,
				   (char *)imp->entry->ptr + transfer.start);
	if (description->form == FORM_WINDOW || description->form == FORM_COPY)
		return copy_in_kernel(&transfer);
	return map_and_copy(&transfer);
}

int shim_import_readv(struct shim_import *imp,
		      const struct shim_segment *segments, size_t count,
		      int timeout_ms)
{
	return copy(imp, segments, count, SHIM_ACCESS_READ, timeout_ms);
}

int shim_import_writev(struct shim_import *imp,
		       const struct shim_segment *segments, size_t count,
		       int timeout_ms)
{
	return copy(imp, segments, count, SHIM_ACCESS_WRITE, timeout_ms);
}

int shim_import_read(struct shim_import *imp, uint64_t offset, void *dst,
		     size_t len)
{
	const struct shim_segment segment = { offset, dst, len };

	return shim_import_readv(imp, &segment, 1, -1);
}

int shim_import_write(struct shim_import *imp, uint64_t offset, const void *src,
		      size_t len)
{
	const struct shim_segment segment = { offset, (void *)src, len };

	return shim_import_writev(imp, &segment, 1, -1);
}
