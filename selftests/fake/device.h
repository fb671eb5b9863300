/* SPDX-License-Identifier: GPL-2.0 */
/* The device behind each fake driver: its memory and its copy engine. */
#ifndef SELFTESTS_FAKE_DEVICE_H
#define SELFTESTS_FAKE_DEVICE_H

#include <sys/types.h>

#include "base/list.h"
#include "fake/fake.h"

#define PAGE ((size_t)getpagesize())
#define ALL_DEVICES ((1u << FAKE_DEVICES) - 1)

extern __attribute__((visibility("default"))) struct fake_gpu fake_gpu;

/* Counts the call, and holds the driver's one lock until the function returns. */
#define ENTER()                                                      \
	int entered __attribute__((cleanup(driver_leave), unused)) = \
		driver_enter()

int driver_enter(void);
void driver_leave(int *entered);
/* The same for what is no call of the driver's. */
void driver_lock(void);
void driver_unlock(void);

/* A device's number on the machine, which crosses processes, and the way back. */
static inline unsigned int physical(unsigned int device)
{
	return (device + fake_gpu.first_device) % FAKE_DEVICES;
}

static inline unsigned int ordinal_of(unsigned int number)
{
	return (number + FAKE_DEVICES - physical(0)) % FAKE_DEVICES;
}

/* Zeroed memory of one size that is kept, so that tests can count malloc(). */
void *spare_get(struct list *spares, size_t size);
void spare_put(struct list *spares, void *spare);

/* Returns whether the driver can be used: it has devices, and was not forked. */
bool driver_start(void);
bool driver_started(void);

/* Whether this call is the one that was told to fail. */
bool injected_failure(void);

/* Returns only if violations are tolerated. */
void violation_in(const char *function, const char *what);
#define violation(result, what) (violation_in(__func__, what), (result))

/* Things that are named by handles. A handle of one type is no other's. */
void *object_new(int type, size_t size);
bool object_valid(int type, const void *object);
void object_free(void *object);

/* Shared with importers, after the last page of the data. */
struct memory_label {
	uint64_t magic;
	uint64_t id;
	uint64_t address;
	uint64_t offset;
	uint64_t size;
	/* As physical() gives it. */
	uint32_t device;
	atomic_bool freed;
};

/* Physical memory. The driver reaches it through @bytes. */
struct memory {
	unsigned int refs;
	/* -1 for an import. */
	int fd;
	char *bytes;
	size_t size;
	struct memory_label *label;
};

/* What an IPC handle holds. It is never enough to rebuild it from a descriptor. */
struct memory_name {
	uint64_t id;
	int32_t pid;
	int32_t fd;
};

/* These return NULL with errno set. ENOENT means that there is no such memory. */
struct memory *memory_new(size_t size, bool labelled);
struct memory *memory_import(int fd, bool labelled);
struct memory *memory_open(const struct memory_name *name);

struct memory_name memory_name(const struct memory *memory);
void memory_put(struct memory *memory);

/*
 * Returns a new descriptor for whole pages of it, or -1: a real dma-buf, given
 * udmabuf or the module. Otherwise it is the memfd or, since that has no
 * subranges, a copy of the range.
 */
int memory_export(struct memory *memory, size_t offset, size_t len);

enum block_type {
	BLOCK_DEVICE,
	BLOCK_MANAGED,
	BLOCK_IMPORT,
	BLOCK_RESERVATION,
	BLOCK_MAPPING,
	BLOCK_PINNED,
	BLOCK_POOLED,
};

/* A range of addresses. A mapping lies in a reservation; a pin is the host's. */
struct block {
	struct list node;
	enum block_type type;
	char *base;
	size_t size;
	uint64_t id;
	struct memory *memory;
	size_t offset;
	unsigned int device;
	/* A mask of the devices that may touch it. */
	unsigned int access;
	/* A copy into it fails. */
	bool read_only;
	/* Touching it is a violation once its exporter has freed it. */
	bool fragile;
	/* The driver's own. */
	unsigned int opens;
	bool sync_memops;
	void *owner;
	void *context;
	struct memory_name name;
};

/* Takes the lowest free addresses, @skew past a multiple of @align. */
struct block *block_new(enum block_type type, size_t size, size_t align,
			size_t skew);
struct block *block_at(enum block_type type, void *base, size_t size);
/* Takes over a reference to @memory. */
void block_back(struct block *block, struct memory *memory, size_t offset,
		unsigned int device);
/* A new block with labelled memory of its own, at @offset in it. */
struct block *block_alloc(enum block_type type, size_t size, size_t skew,
			  size_t offset, unsigned int device);
/* A block for the memory that a label describes. */
struct block *block_import(struct memory *memory);
/* Returns false, after a violation, if a copy is using it. */
bool block_free(struct block *block);

/* Any block of one of the @types (a mask) that overlaps the range. */
struct block *block_overlap(unsigned int types, const void *ptr, size_t len);

static inline struct block *block_find(const void *ptr)
{
	return block_overlap(~(1u << BLOCK_RESERVATION), ptr, 1);
}

extern struct list blocks;

/* Copies that are waited for together. */
struct fence {
	struct list copies;
	bool failed;
};

struct engine {
	unsigned int device;
	uint64_t busy_until;
};

void fence_init(struct fence *fence);
/* Moves this thread's copies: another's event must still wait for its own. */
void fence_move(struct fence *to, struct fence *from);
/* Completes the copies that are due, and returns whether none is left. */
bool fence_poll(struct fence *fence);
void fence_wait(struct fence *fence);

/* Returns false, after a violation, for a range that the device cannot reach. */
bool copy_submit(struct engine *engine, struct fence *fence, void *dst,
		 const void *src, size_t len);
bool zero_submit(struct engine *engine, struct fence *fence, void *dst,
		 size_t len);
bool copy_uses(const void *ptr, size_t len);

/* Whether the address is a device's, whether allocated or not. */
bool is_device_address(const void *ptr);

/* kernel.c: kernels are numbered from 1, across all streams */

uint64_t kernel_queue(const void *stream, struct fake_kernel *kernel);
uint64_t kernels_queued(void);
/* Queues what waits like a kernel, until @word has reached @value. */
void gate_queue(const void *stream, const _Atomic uint64_t *word,
		uint64_t value);
bool gate_is_passed(const _Atomic uint64_t *word);
/* Ends the released kernels up to @last, and returns whether none is left. */
bool kernels_run(const void *stream, uint64_t last);
void kernel_launch(void *stream, struct fake_kernel *kernel);
void kernel_release(struct fake_kernel *kernel);

/* Each driver's own: kernel_queue() for a handle, and running what it was given. */
bool stream_launch(void *handle, struct fake_kernel *kernel);
void stream_run(const void *stream);

#endif
