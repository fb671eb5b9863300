/* SPDX-License-Identifier: MIT */
/*
 * What an exporter publishes, so that importers need no help from it:
 *
 * - The table, a memfd that every importer maps. It holds no secret, and is
 *   sealed against writing.
 * - The records, a memfd with each export's token and description. It is given
 *   to nobody, so only pidfd_getfd() reaches it.
 * - The liveness pipe, a pipe whose read end importers watch but never read. It
 *   gets a byte when an export ends, and hangs up at exit or exec.
 */
#ifndef SHIM_SHARE_TABLE_H
#define SHIM_SHARE_TABLE_H

#include <stdatomic.h>
#include <sys/types.h>

#include "hmem/hmem.h"
#include "share/handle.h"
#include "share/robust_futex.h"

/*
 * A generation identifies an export: it is a serial number in the bits above a
 * slot number, and is never 0.
 */
#define SLOT_BITS 20
#define SLOTS_MAX (1u << SLOT_BITS)
#define GENERATION_REVOKED (UINT64_C(1) << 63)
#define ENDED_LOG_SIZE 1024
/* Most exports with SHIM_EXPORT_STREAM, and most points that are pending. */
#define POINTS_MAX 65536

/**
 * struct point_state - how far an export's stream points have come
 * @generation: the export's
 * @set: the serial number of its latest point. A context's numbers only rise.
 * @passed: its points up to this one have passed
 * @failed: the work before one of them has failed
 */
struct point_state {
	_Atomic uint64_t generation;
	_Atomic uint64_t set;
	_Atomic uint64_t passed;
	_Atomic uint64_t failed;
};

/**
 * struct table_page - the table's contents
 * @exporter: whose it is
 * @records_fd: the exporter's descriptor of the records
 * @liveness_fd: its descriptor of the liveness pipe's read end
 * @liveness_inode: tells the liveness pipe from any other pipe
 * @robust_futex: see robust_futex.h; 0 unless the exporter's thread runs
 * @registration_fd: its descriptor of the socket on which importers register;
 *	see holds.h
 * @registration_inode: tells that socket from any other; 0 if there is none
 * @importer_count: importers that it has taken up
 * @reserved: zeros, which keep what often changes off the line that hits read
 * @ended_count: exports ended so far
 * @ended: the last of them, marked as in @slots
 * @slots: the generation of each live export; with GENERATION_REVOKED from its
 *	revocation to its release
 * @points: indexed by a handle's @point. An older table ends before them.
 */
struct table_page {
	uint8_t exporter[EXPORTER_ID_SIZE];
	int32_t records_fd;
	int32_t liveness_fd;
	uint64_t liveness_inode;
	_Atomic uint32_t robust_futex;
	int32_t registration_fd;
	_Atomic uint64_t registration_inode;
	_Atomic uint32_t importer_count;
	uint8_t reserved[12];
	_Atomic uint64_t ended_count;
	_Atomic uint64_t ended[ENDED_LOG_SIZE];
	_Atomic uint64_t slots[SLOTS_MAX];
	struct point_state points[POINTS_MAX];
};

/**
 * struct description - what an importer learns once its token is checked
 * @generation: as in the handle, like the fields up to @access
 * @offset: where the range starts in the file or window
 * @len: bytes in the range
 * @flags: HANDLE_FLAGS
 * @form: enum form
 * @access: SHIM_ACCESS_*
 * @metadata_len: bytes of the user's metadata, which follow
 * @wire: as in struct hmem_backing
 */
struct description {
	uint64_t generation;
	uint64_t offset;
	uint64_t len;
	uint16_t flags;
	uint16_t form;
	uint16_t access;
	uint16_t metadata_len;
	typeof(((struct hmem_backing *)NULL)->wire) wire;
};

/* A buffer descriptor is all that a route brings besides the file. */
struct buffer_desc {
	struct description description;
	uint8_t metadata[SHIM_METADATA_MAX];
};

static inline size_t buffer_desc_size(const struct description *description)
{
	return sizeof(*description) + description->metadata_len;
}

struct record {
	uint8_t token[SECRET_SIZE];
	uint64_t file_fd;
	struct description description;
};

struct slot {
	/* Set from its publication until its release. */
	struct shim_export *exp;
	uint32_t next_free;
};

/* The exporter's side. The share lock guards it. */
struct table {
	struct table_page *page;
	int fd;
	/* The module's grant of @fd, or 0. */
	uint64_t grant;
	uint8_t token[SECRET_SIZE];
	int records_fd;
	int liveness_pipe[2];
	struct slot *slots;
	uint32_t capacity;
	/* Equals @capacity when none is free. */
	uint32_t first_free;
	uint64_t serial;
};

static inline uint32_t slot_of(uint64_t generation)
{
	return generation & (SLOTS_MAX - 1);
}

/*
 * Reads the slot of @generation after all earlier reads, the kernel's too: if
 * it is still live, what they fetched was the export's. An acquiring load alone
 * would let them pass it on arm64. The fence pairs with that in table_end().
 */
static inline uint64_t table_read(const struct table_page *page,
				  uint64_t generation)
{
	atomic_thread_fence(memory_order_acquire);
	return atomic_load(&page->slots[slot_of(generation)]);
}

void table_init(struct table *table);
void table_destroy(struct table *table);

/* Each of these does its work only once. table_open() comes first. */
int table_open(struct table *table, const uint8_t exporter[EXPORTER_ID_SIZE]);
int table_open_grant(struct table *table, struct shim_context *ctx);
int table_open_pipe(struct table *table);

/* A generation is reserved, may be published and then ended, and is freed. */
int table_reserve(struct table *table, uint64_t *generation);
void table_publish(struct table *table, uint64_t generation,
		   struct shim_export *exp);
void table_end(struct table *table, uint64_t generation, bool revoked);
void table_free(struct table *table, uint64_t generation);

/* Wakes the importers that watch the liveness pipe. */
void table_wake_importers(struct table *table);

/* The live export of an untrusted @generation, or NULL. */
struct shim_export *table_find(const struct table *table, uint64_t generation);

int table_write_record(struct table *table, const struct record *record,
		       const void *metadata);

/* Where a slot's record and its metadata lie in the records file. */
off_t record_position(uint32_t slot);
off_t metadata_position(uint32_t slot);

#endif
