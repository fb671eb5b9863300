/* SPDX-License-Identifier: MIT */
/*
 * The memory that two endpoints share: one ring each way, in a sealed memfd.
 * Each ring has one producer and one consumer, so nobody takes a lock, and a
 * producer that stops half-way has published nothing. All of it is untrusted.
 */
#ifndef SHIM_PATH_SHM_LAYOUT_H
#define SHIM_PATH_SHM_LAYOUT_H

#include "path/path.h"

#define SHM_SLOTS 256
/* As many as fit one cache line of struct shm_doorbell_page. */
#define SHM_FLAGS 448
#define SHM_INLINE_MAX 32
#define SHM_HEAP_SIZE (512 * KIB)
#define SHM_PIECE_MAX (32 * KIB)
/* Keeps two words apart even where a core fetches lines in pairs. */
#define SHM_APART 128
/* A multiple of every page size, so that a heap can be given back. */
#define SHM_HEAP_ALIGN (64 * KIB)

/* A frame. With a small payload it crosses as a single cache line. */
struct shm_slot {
	/* The frame's number plus one. Written last: it publishes the rest. */
	_Atomic uint16_t stamp;
	uint8_t type;
	uint8_t flags;
	uint32_t len;
	uint64_t arg[3];
	union {
		uint8_t payload[SHM_INLINE_MAX];
		/* Where in the heap a longer payload lies. */
		uint32_t offset;
	};
};

/* What one end must do after it publishes, so that the other end notices. */
enum shm_doorbell {
	/* The other end may arm at any time: fence, then look again. */
	SHM_DOORBELL_WATCHED,
	/* Nothing: the other end polls, and runs membarrier() when it arms. */
	SHM_DOORBELL_POLLED,
	/* Ring the doorbell for a new frame. */
	SHM_DOORBELL_ARMED,
	/* Ring it for a new frame, and for room in the other end's ring. */
	SHM_DOORBELL_ARMED_FOR_ROOM,
};

/* The words that one end writes for the other to read. */
struct shm_signals {
	__aligned(SHM_APART) _Atomic uint32_t doorbell;
	/* Unless 0: after a frame, set bit @flag - 1 in our doorbell page. */
	_Atomic uint32_t flag;
	/* Frames that this end has finished with. */
	__aligned(SHM_APART) _Atomic uint32_t consumed;
};

/* Index 0 is the client's, and 1 the server's. */
struct shm_segment {
	union {
		struct {
			struct shm_slot slots[2][SHM_SLOTS];
			struct shm_signals signals[2];
			_Atomic uint64_t leases[2][LINK_LEASES];
		};
		uint8_t front[SHM_HEAP_ALIGN];
	};
	uint8_t heaps[2][SHM_HEAP_SIZE];
	struct link_regions regions[2];
};

/*
 * One per endpoint, shared with all its peers. A peer sets @rung after it rings
 * a doorbell, so that a polling endpoint learns of that without a system call.
 * It is only a hint: a peer that garbles it delays the others by one tick at
 * most.
 */
struct shm_doorbell_page {
	_Atomic uint32_t rung;
	/* See flags.c. */
	_Atomic uint64_t flags[SHM_FLAGS / 64];
};

_Static_assert(sizeof(struct shm_slot) == CACHE_LINE, "one line per frame");
_Static_assert(offsetof(struct shm_segment, heaps) == SHM_HEAP_ALIGN,
	       "heaps start on a page");

#endif
