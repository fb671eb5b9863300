/* SPDX-License-Identifier: MIT */
/* The loops that are timed. Both processes call each with the same arguments. */
#ifndef BENCH_LOOPS_H
#define BENCH_LOOPS_H

#include "pair.h"

#define WINDOW_MAX 64

struct workload {
	size_t size;
	/* Messages in flight, each with its own part of the buffer. */
	unsigned int window;
	/* The sender rewrites each message, and the receiver reads it. */
	bool fresh;
	/* The sender's memory is peer-visible. */
	bool visible;
	/* Where in the buffer the first message starts. */
	size_t offset;
};

/* Returns NULL, or in the parent why it cannot run here. */
typedef const char *loop_fn(struct pair *pair, const struct workload *work,
			    uint64_t turns);

/* bare.c: what the machine can do without the library. */
loop_fn bare_hop, bare_readv, bare_mapped_copy, bare_import;

/* library.c */
loop_fn library_ping_pong, library_stream, library_exchange,
	library_cached_import;

/* The byte that message @index of a turn is filled with. */
static inline char fresh_byte(uint64_t turn, unsigned int index)
{
	return (char)(turn + index);
}

/* Reads a byte of each cache line of a window, and exits if one is wrong. */
void check_window(const char *buf, const struct workload *work, uint64_t turn);

#endif
