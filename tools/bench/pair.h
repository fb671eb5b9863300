/* SPDX-License-Identifier: MIT */
/*
 * Two pinned processes that run the same code in step. The parent receives and
 * keeps the time; the child sends.
 */
#ifndef BENCH_PAIR_H
#define BENCH_PAIR_H

#include <shim/shim.h>
#include <stdatomic.h>
#include <sys/types.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
/* The largest message, with room to misalign it. */
#define BUFFER_SIZE (65 * MIB)
/* Each bare loop takes the next pair, as no two lines are equally far away. */
#define LINE_PAIRS 64

struct line {
	_Alignas(512) _Atomic uint64_t value;
};

struct pair {
	bool is_parent;
	pid_t other;
	int socket;
	int cpus[2];
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	shim_peer_t peer;

	/* BUFFER_SIZE bytes each: from malloc(), and visible to the peer. */
	char *private;
	char *visible;
	/* As the first, for receiving while that one is being sent. */
	char *inbox;
	/* The child's: its private buffer, and a mapping of a third one. */
	char *remote;
	char *mapped;
	/* A small buffer of the child's, as a handle and as its descriptor. */
	void *small;
	struct shim_export *export;
	struct shim_handle handle;
	int remote_fd;

	struct line *lines;
	unsigned int next_line;
};

/* Returns in both processes. Exits with 1 on any failure, as these all do. */
void pair_start(struct pair *pair);
/* Returns in the parent alone. */
void pair_finish(struct pair *pair);

/* Gives both the parent's or the child's @bytes, and so is a barrier too. */
void pair_agree(struct pair *pair, bool parent_decides, void *bytes,
		size_t len);

_Noreturn void bench_fail(const char *action, const char *cause);

/* Passes on the result of a libshim call that succeeded. */
static inline int must(int result, const char *action)
{
	if (result < 0)
		bench_fail(action, shim_last_error());
	return result;
}

#endif
