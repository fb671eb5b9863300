/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The memory that the supervisor and its workers share. It has no lock, as any
 * worker may be stopped or killed at any instruction.
 *
 * A seat is a place for one worker at a time. A life is one process in a seat;
 * its number never repeats, and gives the seat.
 */
#ifndef SELFTESTS_FAULTS_CHAOS_BOARD_H
#define SELFTESTS_FAULTS_CHAOS_BOARD_H

#include <shim/shim.h>
#include <stdatomic.h>
#include <string.h>

#include "base/clock.h"

#define SEATS_MAX 8
#define HOSTS 2
#define NETWORK "192.0.2."
/* For what must happen, on a busy machine and across the longest cut. */
#define CHAOS_PATIENCE_MS 60000
/* A host counts as gone after 8 s at the latest. */
#define LONG_CUT_MS 9000
#define LEDGER_ENTRIES 4096

enum order {
	ORDER_WORK,
	/* Start nothing, and say when all but the receives have completed. */
	ORDER_REST,
	/* Close everything, with operations in flight, and look for leaks. */
	ORDER_QUIT,
	/* The same, once it is seen that nothing is left of the dead peers. */
	ORDER_QUIT_LAST,
};

enum total {
	TOTAL_OPERATIONS,
	TOTAL_FAILED,
	/* Sends that succeeded, and that arrived after their sender's end. */
	TOTAL_OUTLIVED_SENDER,
	/* Sends that succeeded, and that a long cut allowed to be lost. */
	TOTAL_EXCUSED,
	TOTAL_CANCELLED,
	TOTAL_BYTES,
	TOTAL_IMPORTS,
	TOTAL_SHM,
	TOTAL_TCP,
	TOTAL_PROTOCOLS,
	TOTAL_KINDS = TOTAL_PROTOCOLS + SHIM_PROTOCOL_DEVICE + 1,
	TOTALS = TOTAL_KINDS + SHIM_MEM_ROCR + 1
};

/* @serial is 0 while the bytes change, and never has an old value again. */
struct notice {
	_Atomic uint64_t serial;
	uint8_t bytes[SHIM_HANDLE_SIZE];
};

struct seat {
	/* 0 from just before the worker is killed or starts to close. */
	atomic_uint life;
	/* The last life that is known to have no process any more. */
	atomic_uint reaped;
	atomic_uint order;
	atomic_bool resting;
	/* A message to it is late, so it must live to tell whether that comes. */
	atomic_bool spared;
	/* Its serial is the life. */
	struct notice address;
	/* Its serial has the life in its high half. */
	struct notice handle;
	/* For each seat, the last life whose memory this worker has read. */
	atomic_uint reached[SEATS_MAX];
};

struct ledger_entry {
	/* The message's number, and below it what has become of it. */
	_Atomic uint64_t state;
	_Atomic uint64_t ended_at;
	/* The message that must arrive just before, or 0. */
	_Atomic uint64_t previous;
	atomic_uint from, to;
};

/* The messages from one seat to another, numbered from 1 across all lives. */
struct ledger {
	/* The sender's last number, and the last that the receiver is done with. */
	_Atomic uint64_t added, settled;
	struct ledger_entry entries[LEDGER_ENTRIES];
};

struct board {
	uint64_t seed;
	unsigned int seats;
	/* A bit for each enum shim_mem_kind. */
	unsigned int kinds;
	/* SHIM_ENDPOINT_THREAD_SAFE or _AUTO_PROGRESS, or 0; see crew.c. */
	uint32_t thread_flags;
	/* If not 0, each seat listens on this port plus its number. */
	unsigned int first_port;
	/* Between turns, where the traffic matters less than the CPU time. */
	unsigned int nap_us;
	/* When the link was last down; NO_DEADLINE while it is. */
	_Atomic uint64_t cut_until;
	/* When the last cut of LONG_CUT_MS began. */
	_Atomic uint64_t long_cut_from;
	_Atomic uint64_t totals[TOTALS];
	struct seat seat[SEATS_MAX];
	/* By sender, then receiver. */
	struct ledger ledgers[SEATS_MAX][SEATS_MAX];
};

static inline unsigned int seat_of(unsigned int life)
{
	return life % SEATS_MAX;
}

static inline int host_of(unsigned int seat)
{
	return seat % HOSTS;
}

static inline void notice_post(struct notice *notice, uint64_t serial,
			       const void *bytes, size_t len)
{
	notice->serial = 0;
	atomic_thread_fence(memory_order_seq_cst);
	memcpy(notice->bytes, bytes, len);
	notice->serial = serial;
}

/* Returns the serial, or 0 if there is nothing to read now. */
static inline uint64_t notice_read(const struct notice *notice, void *bytes,
				   size_t len)
{
	const uint64_t serial = notice->serial;

	memcpy(bytes, notice->bytes, len);
	atomic_thread_fence(memory_order_seq_cst);
	return notice->serial == serial ? serial : 0;
}

/* SplitMix64. */
static inline uint64_t scramble(uint64_t x)
{
	x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
	return x ^ x >> 31;
}

static inline uint64_t random_below(uint64_t *state, uint64_t limit)
{
	*state += UINT64_C(0x9e3779b97f4a7c15);
	return scramble(*state) % limit;
}

/* A worker's whole life. It exits with 1, and says why, if a check fails. */
void worker_run(struct board *board, unsigned int life);

#endif
