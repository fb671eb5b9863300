// SPDX-License-Identifier: MIT
#include "share/table.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memfd.h"
#include "base/module.h"

/*
 * The records file is sparse. Each group is a page of records and then their
 * metadata, so that exports without metadata cost little memory.
 */
#define RECORD_SIZE 256
#define GROUP_RECORDS 16
#define GROUP_SIZE (GROUP_RECORDS * (RECORD_SIZE + SHIM_METADATA_MAX))

#define WAKE_TRIES 64

_Static_assert(sizeof(struct record) == 224,
	       "the layout is shared by 32- and 64-bit processes");
_Static_assert(sizeof(struct buffer_desc) <= HMEM_SHIM_MAX_METADATA,
	       "a grant carries the buffer descriptor");

off_t record_position(uint32_t slot)
{
	return (off_t)(slot / GROUP_RECORDS) * GROUP_SIZE +
	       (off_t)(slot % GROUP_RECORDS) * RECORD_SIZE;
}

off_t metadata_position(uint32_t slot)
{
	return record_position(slot - slot % GROUP_RECORDS) +
	       (off_t)GROUP_RECORDS * RECORD_SIZE +
	       (off_t)(slot % GROUP_RECORDS) * SHIM_METADATA_MAX;
}

void table_init(struct table *table)
{
	*table = (struct table){
		.fd = -1,
		.records_fd = -1,
		.liveness_pipe = { -1, -1 },
	};
}

void table_destroy(struct table *table)
{
	if (table->page)
		munmap(table->page, sizeof(*table->page));
	fd_close(table->records_fd);
	fd_close(table->fd);
	fd_close(table->liveness_pipe[0]);
	fd_close(table->liveness_pipe[1]);
	free(table->slots);
}

int table_open(struct table *table, const uint8_t exporter[EXPORTER_ID_SIZE])
{
	const size_t size = sizeof(*table->page);
	void *page;
	int fd, err;

	if (table->page)
		return 0;
	fd = memfd_new("hmem-shim-table", size);
	if (fd < 0)
		return fd;
	err = memfd_map(fd, size, PROT_READ | PROT_WRITE, &page);
	if (err)
		goto close_fd;
	if (fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SEAL)) {
		err = fail_errno("cannot seal the table of exports");
		goto unmap;
	}

	table->fd = fd;
	table->page = page;
	table->page->records_fd = -1;
	table->page->liveness_fd = -1;
	memcpy(table->page->exporter, exporter, EXPORTER_ID_SIZE);
	return 0;

unmap:
	munmap(page, size);
close_fd:
	fd_close(fd);
	return err;
}

int table_open_grant(struct table *table, struct shim_context *ctx)
{
	struct hmem_shim_export grant = {
		.size = sizeof(grant),
		.source_type = HMEM_SHIM_SOURCE_FD,
		.source = table->fd,
		.rights = HMEM_SHIM_READ,
	};
	int err;

	if (table->grant)
		return 0;
	err = module_call(ctx, HMEM_SHIM_EXPORT, &grant);
	if (err)
		return module_fail(ctx, err, "export");
	table->grant = grant.out_id;
	memcpy(table->token, grant.out_token, SECRET_SIZE);
	return 0;
}

int table_open_pipe(struct table *table)
{
	struct stat status = {};
	int ends[2], err;

	if (table->liveness_pipe[0] >= 0)
		return 0;
	fork_block();
	err = pipe2(ends, O_CLOEXEC | O_NONBLOCK);
	for (int i = 0; i < 2 && !err; i++)
		table->liveness_pipe[i] = fd_track(ends[i]);
	fork_unblock();
	if (err)
		return fail_errno("cannot make a pipe");

	if (fstat(ends[0], &status)) {
		for (int i = 0; i < 2; i++) {
			fd_close(ends[i]);
			table->liveness_pipe[i] = -1;
		}
		return fail_errno("cannot examine a pipe");
	}
	table->page->liveness_fd = ends[0];
	table->page->liveness_inode = status.st_ino;
	return 0;
}

static int grow_slots(struct table *table)
{
	uint32_t capacity = table->capacity ? 2 * table->capacity :
					      GROUP_RECORDS;
	struct slot *slots;

	if (capacity > SLOTS_MAX)
		return fail(ENOSPC,
			    "a context holds at most %u exports; release some",
			    SLOTS_MAX);
	slots = reallocarray(table->slots, capacity, sizeof(*slots));
	if (!slots)
		return fail_no_memory();
	for (uint32_t i = table->capacity; i < capacity; i++)
		slots[i] = (struct slot){ .next_free = i + 1 };
	table->slots = slots;
	table->capacity = capacity;
	return 0;
}

int table_reserve(struct table *table, uint64_t *generation)
{
	uint32_t slot = table->first_free;

	if (slot == table->capacity) {
		int err = grow_slots(table);

		if (err)
			return err;
	}
	table->first_free = table->slots[slot].next_free;
	table->serial = table->serial % (INT64_MAX >> SLOT_BITS) + 1;
	*generation = table->serial << SLOT_BITS | slot;
	return 0;
}

void table_publish(struct table *table, uint64_t generation,
		   struct shim_export *exp)
{
	table->slots[slot_of(generation)].exp = exp;
	table->page->slots[slot_of(generation)] = generation;
}

void table_end(struct table *table, uint64_t generation, bool revoked)
{
	uint64_t mark = generation | (revoked ? GENERATION_REVOKED : 0);
	struct table_page *page = table->page;

	page->slots[slot_of(generation)] = revoked ? mark : 0;
	page->ended[page->ended_count % ENDED_LOG_SIZE] = mark;
	page->ended_count++;
	/* Whoever sees its descriptor or its record reused must see the end. */
	atomic_thread_fence(memory_order_release);
}

void table_free(struct table *table, uint64_t generation)
{
	table->slots[slot_of(generation)] =
		(struct slot){ .next_free = table->first_free };
	table->first_free = slot_of(generation);
}

void table_wake_importers(struct table *table)
{
	char bytes[PIPE_BUF];

	/* The read end is open here, so there is no SIGPIPE. */
	for (int i = 0; i < WAKE_TRIES; i++) {
		if (write(table->liveness_pipe[1], "", 1) > 0)
			break;
		/* Nobody else empties it. A shortage may pass meanwhile. */
		if (errno != EAGAIN ||
		    read(table->liveness_pipe[0], bytes, sizeof(bytes)) <= 0)
			sched_yield();
	}
}

struct shim_export *table_find(const struct table *table, uint64_t generation)
{
	if (!generation || generation & GENERATION_REVOKED ||
	    slot_of(generation) >= table->capacity ||
	    table_read(table->page, generation) != generation)
		return NULL;
	return table->slots[slot_of(generation)].exp;
}

static int write_at(int fd, const void *bytes, size_t len, off_t position)
{
	struct rlimit limit;
	ssize_t done;

	/* Past this limit, writing would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && position + len > limit.rlim_cur)
		return fail(
			EFBIG,
			"the list of exports exceeds the file size limit; raise it (ulimit -f)");
	for (size_t at = 0; at < len; at += done) {
		done = TEMP_FAILURE_RETRY(pwrite(fd, (const char *)bytes + at,
						 len - at, position + at));
		if (done <= 0)
			return done ? fail_errno("cannot record the export") :
				      fail_no_memory();
	}
	return 0;
}

int table_write_record(struct table *table, const struct record *record,
		       const void *metadata)
{
	uint32_t slot = slot_of(record->description.generation);
	size_t metadata_len = record->description.metadata_len;
	int err;

	if (table->records_fd < 0) {
		table->records_fd =
			fd_new(memfd_create("hmem-shim-records", MFD_CLOEXEC));
		if (table->records_fd < 0)
			return fail_errno("memfd_create");
		table->page->records_fd = table->records_fd;
	}
	err = write_at(table->records_fd, record, sizeof(*record),
		       record_position(slot));
	if (err || !metadata_len)
		return err;
	return write_at(table->records_fd, metadata, metadata_len,
			metadata_position(slot));
}
