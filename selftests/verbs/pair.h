/* SPDX-License-Identifier: GPL-2.0 */
/* Endpoints on the RDMA interface, in one process or in two. */
#ifndef SELFTESTS_VERBS_PAIR_H
#define SELFTESTS_VERBS_PAIR_H

#include <shim/shim.h>
#include <string.h>

#include "base/clock.h"
#include "common/process.h"
#include "spy.h"

#define CHUNKS_MAX 32
#define CANARY 0xc5

struct side {
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	shim_peer_t peer;
	/* Makes progress while this one waits, unless NULL. */
	struct side *other;
};

/* For the verbs path alone, unless @opts has others. @opts may be NULL. */
int side_try_open(struct side *side, const struct shim_endpoint_opts *opts);
void side_open(struct side *side, const struct shim_endpoint_opts *opts);
void side_close(struct side *side);
/* Opens it, and swaps addresses with the process at the other end of @sock. */
void side_meet(struct side *side, int sock);

/* Two in this process that have added each other. */
void pair_connect(struct side *a, struct side *b);
void pair_open(struct side *a, struct side *b);
/* Also checks that all that libibverbs made is freed. */
void pair_close(struct side *a, struct side *b);

/* One round of progress, which leaves the completions where they are. */
void side_turn(struct side *side);
struct shim_completion side_next(struct side *side);
struct shim_peer_info side_info(struct side *side);

/* Of a side that is connected. */
struct verbs_link *side_link(struct side *side);

/* Progress until @condition holds. */
#define TURN_UNTIL(side, condition)                                   \
	for (uint64_t give_up = deadline_in(240000); !(condition);) { \
		MUST(clock_ns() < give_up);                           \
		side_turn(side);                                      \
	}

/* Buffers may be of any kind. */
void side_fill(struct side *side, void *buf, size_t len, unsigned int seed);
bool side_holds(struct side *side, const void *buf, size_t len,
		unsigned int seed);
void *side_alloc(struct side *side, enum shim_mem_kind kind, size_t len);
void *map_anonymous(void *at, size_t len);

/* Sends a new pattern to @from->other, and checks what arrives. */
void must_move(struct side *from, void *source, void *sink, size_t len);
/* Likewise between ordinary buffers. */
void must_exchange(struct side *from, size_t len);

/* Staging chunks that exist, and those of them that are not in the pool. */
unsigned int side_chunks(const struct side *side);
unsigned int side_chunks_out(const struct side *side);
/* Lists those in the pool, of which there are CHUNKS_MAX at most. */
size_t side_idle_chunks(const struct side *side, struct iovec *chunks);

#endif
