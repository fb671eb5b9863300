/* SPDX-License-Identifier: GPL-2.0 */
/* The state of one worker process, and what its parts offer each other. */
#ifndef SELFTESTS_FAULTS_CHAOS_WORKER_H
#define SELFTESTS_FAULTS_CHAOS_WORKER_H

#include <errno.h>

#include "common/process.h"
#include "faults/chaos/board.h"

#define BUFFER_MAX (1536 * KIB)
#define SENDS 12
#define RECEIVES 8

#define CHECK(condition, ...)                     \
	do {                                      \
		if (!(condition))                 \
			worker_fail(__VA_ARGS__); \
	} while (0)

struct buffer {
	char *ptr;
	size_t size;
	/* SHIM_MEM_AUTO if it came from malloc(). */
	enum shim_mem_kind kind;
	/* How many bytes must stay as buffer_take_back() left them. */
	size_t guarded;
};

/* A place for one operation at a time. */
struct op {
	/* NULL unless one is pending. */
	void (*completed)(struct op *op, const struct shim_completion *done);
	/* Rises with each one, and is part of its user data. */
	unsigned int serial;
	/* The other side; 0 for a wildcard receive. */
	unsigned int life;
	bool may_cancel;
	bool cancelled;
	bool may_wait_forever;
	uint64_t started_at;
	uint64_t seed;
	size_t offset;
	size_t len;
	struct buffer buffer;
};

struct peer {
	/* 0 if the seat is empty. */
	unsigned int life;
	shim_peer_t id;
	struct shim_address address;
	bool was_lost;
	/* When to add it again; 0 unless it is lost. */
	uint64_t retry_at;
	/* The last strict message to it on this connection; see messages.c. */
	uint64_t last_strict;
	/* The bytes from it, by protocol, that are in the totals. */
	uint64_t tallied[SHIM_PROTOCOL_DEVICE + 1];

	/* Our memory that only this life of the peer may use. */
	struct buffer lane;
	struct shim_region *region;
	/* What we have done to our lane over there. */
	uint64_t adds_done;
	uint64_t adds_tried;
	bool lane_seen;
};

struct worker {
	struct board *board;
	struct seat *seat;
	unsigned int life;
	uint64_t random;
	bool closing;
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	struct peer peers[SEATS_MAX];
	union {
		struct {
			struct op sends[SENDS];
			struct op receives[RECEIVES];
			struct op remote[SEATS_MAX];
		};
		struct op ops[SENDS + RECEIVES + SEATS_MAX];
	};
};

extern struct worker me;

static inline uint64_t roll(uint64_t limit)
{
	return random_below(&me.random, limit);
}

static inline void count(enum total total, uint64_t amount)
{
	me.board->totals[total] += amount;
}

/* worker.c */
_Noreturn __printf(1, 2) void worker_fail(const char *format, ...);
void worker_start_something(void);

/* crew.c. These do nothing in a worker with one thread. */
void crew_start(void);
void crew_stop(void);
/* Between these two, another thread may change the worker's state. */
void crew_let_in(void);
void crew_keep_out(void);

/* peers.c */
void peers_refresh(void);
void peers_remove_all(void);
void peer_tally(struct peer *peer);
void peer_on_lost(const struct shim_completion *event);
/* Returns NULL if the seat that it picks has nobody to talk to. */
struct peer *peer_pick(void);
bool life_has_ended(unsigned int life);
/* Fails unless what the supervisor did explains @error, a positive errno. */
void check_explained(unsigned int life, int error);

/* ops.c */
/* Describes the op's buffer, in one segment or several. */
struct shim_msg op_message(struct op *op, const struct peer *peer,
			   struct iovec iov[2]);
/* Takes what the call returned, and returns whether it accepted the op. */
bool op_posted(struct op *op, int result,
	       void (*completed)(struct op *op,
				 const struct shim_completion *done));
/* Handles completions until none is left. */
void ops_complete(int timeout_ms);
void ops_cancel_one(void);
/* Whether this worker gave the operation up, and so may get EINPROGRESS. */
bool op_was_abandoned(const struct op *op);
/* Counts those that must end unaided, and fails if one is overdue. */
unsigned int ops_awaited(void);
void ops_close(void);

/* buffer.c */
/* Loads and starts all that the kinds need. */
void buffers_warm_up(void);
/* Keeps the buffer, or makes another of a random kind. */
void buffer_prepare(struct buffer *buffer, size_t size);
/* Makes one that can be exported, and freed under its importers. */
void buffer_make_exportable(struct buffer *buffer, size_t size);
void buffer_free(struct buffer *buffer);
void buffer_fill(struct buffer *buffer, size_t len, uint64_t seed);
void buffer_check(const struct buffer *buffer, size_t len, uint64_t seed);
/* Overwrites it, and has its next use check that nobody else has since. */
void buffer_take_back(struct buffer *buffer, size_t len);
void import_check_bytes(struct shim_import *imp, size_t len, uint64_t seed);

/* messages.c */
void messages_send_one(void);
void messages_post_receives(void);
/* Whether the endpoint holds it, for a receive yet to be posted. */
bool message_is_queued(unsigned int life, uint64_t number);

/* ledger.c */
/* Returns the number of a new message to that life, or 0 if too many are open. */
uint64_t ledger_add(unsigned int to, uint64_t previous);
/* @error is a positive errno, or 0. */
void ledger_sent(unsigned int to, uint64_t number, int error);
/* Returns the @previous that ledger_add() was given. */
uint64_t ledger_arrived(unsigned int from, uint64_t number);
/* Fails if a message to this worker is overdue. */
void ledger_check(void);
/* Whether a message from that life must still come. */
bool ledger_awaits(unsigned int from);

/* remote.c */
void lane_open(struct peer *peer);
void lane_close(struct peer *peer);
void remote_greet_newcomers(void);
void remote_start_one(void);

/* sharing.c */
void sharing_export_anew(void);
void sharing_import_one(void);
void sharing_close(void);

#endif
