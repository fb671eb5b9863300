// SPDX-License-Identifier: MIT
/* Checked copies out of and into an import. */
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/module.h"
#include "hmem/copy_list.h"
#include "hmem/staging.h"
#include "share/import/import.h"

/* Segments that go to the module at once. */
#define SEGMENTS_AT_ONCE 128
/* Most pieces that share a staging chunk. */
#define STAGED_MAX 4096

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
	struct hmem_list list;
};

/*
 * Segments on their way through a chunk. The kernel copies only to and from host
 * memory, and begins and ends CPU access only for the import.
 */
struct staged {
	struct hmem_chunk *chunk;
	size_t used;
	size_t count;
	/* Each points into the chunk, and stands for the same entry of @locals. */
	struct shim_segment pieces[STAGED_MAX];
	void *locals[STAGED_MAX];
};

static int fail_segment(int err, size_t index)
{
	return fail(-err, "segment %zu: %s", index, shim_last_error());
}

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
				    "segment %zu: %zu bytes at offset %" PRIu64
				    " do not lie within the import's %" PRIu64,
				    i, segment->len, segment->offset,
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

/* The module does not say which segment faulted, so those are tried singly. */
static int copy_host_run(const struct transfer *transfer, size_t first,
			 size_t count)
{
	int err = count ? kernel_copy(transfer, &transfer->segments[first],
				      count) :
			  0;

	for (size_t i = first; err == -EFAULT && i < first + count; i++) {
		const int own = kernel_copy(transfer, &transfer->segments[i],
					    1);

		if (own)
			return fail_segment(own, i);
	}
	return err;
}

static int copy_chunk_in_kernel(const struct transfer *transfer,
				const struct staged *staged)
{
	int err = 0;

	for (size_t i = 0; i < staged->count && !err; i += SEGMENTS_AT_ONCE)
		err = kernel_copy(transfer, &staged->pieces[i],
				  min_u64(staged->count - i, SEGMENTS_AT_ONCE));
	return err;
}

/* Adds a copy between the caller's memory and what stands for the import. */
static int add_piece(struct transfer *transfer, void *local, void *there,
		     size_t len)
{
	if (transfer->access == SHIM_ACCESS_WRITE)
		return hmem_list_add(&transfer->list, there, local, len);
	return hmem_list_add(&transfer->list, local, there, len);
}

static int flush(struct transfer *transfer, struct staged *staged)
{
	const bool writes = transfer->access == SHIM_ACCESS_WRITE;
	int err = writes ? 0 : copy_chunk_in_kernel(transfer, staged);

	for (size_t i = 0; i < staged->count && !err; i++)
		err = add_piece(transfer, staged->locals[i],
				staged->pieces[i].ptr, staged->pieces[i].len);
	err = err ?: hmem_list_wait(&transfer->list);
	if (!err && writes)
		err = copy_chunk_in_kernel(transfer, staged);
	staged->used = 0;
	staged->count = 0;
	return err;
}

static int staged_new(struct transfer *transfer, struct staged **out)
{
	struct staged *staged = malloc(sizeof(*staged));

	if (!staged)
		return fail_no_memory();
	staged->used = 0;
	staged->count = 0;
	staged->chunk = hmem_chunk_get(hmem_staging_of(transfer->ctx));
	if (!staged->chunk) {
		free(staged);
		return fail_no_memory();
	}
	*out = staged;
	return hmem_list_set_plain(&transfer->list, staged->chunk->bytes,
				   staged->chunk->size,
				   transfer->access == SHIM_ACCESS_WRITE);
}

/* Makes *@made at the first call. */
static int stage(struct transfer *transfer, struct staged **made,
		 const struct shim_segment *segment)
{
	int err = *made ? 0 : staged_new(transfer, made);
	struct staged *staged = *made;

	for (size_t done = 0, len; done < segment->len && !err; done += len) {
		len = min_u64(segment->len - done,
			      staged->chunk->size - staged->used);
		staged->locals[staged->count] = (char *)segment->ptr + done;
		staged->pieces[staged->count++] = (struct shim_segment){
			segment->offset + done,
			(char *)staged->chunk->bytes + staged->used, len
		};
		staged->used += len;
		if (staged->used == staged->chunk->size ||
		    staged->count == STAGED_MAX)
			err = flush(transfer, staged);
	}
	return err;
}

/* Returns 1 if the kernel can reach the segment's memory, and 0 if not. */
static int is_host(struct transfer *transfer, size_t index)
{
	const struct shim_segment *segment = &transfer->segments[index];
	const struct shim_mem_info *info;
	int err;

	if (!segment->len || hmem_all_plain(transfer->ctx))
		return 1;
	err = hmem_list_identify(&transfer->list, segment->ptr, segment->len,
				 transfer->access == SHIM_ACCESS_READ, &info);
	return err ? fail_segment(err, index) : info->kind == SHIM_MEM_HOST;
}

static int copy_in_kernel(struct transfer *transfer)
{
	struct staged *staged = NULL;
	size_t first = 0;
	int err = 0;

	hmem_notice_vendors(transfer->ctx);
	for (size_t i = 0; i < transfer->count && !err; i++) {
		const int host = is_host(transfer, i);

		if (host < 0) {
			err = host;
		} else if (!host) {
			err = copy_host_run(transfer, first, i - first) ?:
				      stage(transfer, &staged,
					    &transfer->segments[i]);
			first = i + 1;
		} else if (i + 1 - first == SEGMENTS_AT_ONCE) {
			err = copy_host_run(transfer, first, SEGMENTS_AT_ONCE);
			first = i + 1;
		}
	}
	err = err ?: copy_host_run(transfer, first, transfer->count - first);
	if (staged) {
		err = err ?: flush(transfer, staged);
		hmem_chunk_put(hmem_staging_of(transfer->ctx), staged->chunk);
		free(staged);
	}
	hmem_list_end(&transfer->list);
	return err;
}

/* @start is where the byte at @transfer->start is mapped. */
static int copy_mapped(struct transfer *transfer, char *start)
{
	int err = 0;

	for (size_t i = 0; i < transfer->count && !err; i++) {
		const struct shim_segment *segment = &transfer->segments[i];

		if (!segment->len)
			continue;
		err = add_piece(transfer, segment->ptr,
				start + (segment->offset - transfer->start),
				segment->len);
		if (unlikely(err))
			err = fail_segment(err, i);
	}
	err = err ?: hmem_list_wait(&transfer->list);
	hmem_list_end(&transfer->list);
	return err;
}

static int map_and_copy(struct transfer *transfer)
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

	if (!err && transfer.end)
		err = import_wait(imp, transfer.deadline);
	if (err || !transfer.end)
		return err;
	transfer.ctx = imp->entry->share->ctx;
	transfer.list.ctx = transfer.ctx;
	transfer.list.deadline = transfer.deadline;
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
