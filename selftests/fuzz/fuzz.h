/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the fuzz targets share. A target reads its input as a list of choices,
 * in which zeros are what an honest peer would do. So random bytes get past
 * checksums and proofs, and no corpus has to follow the formats.
 */
#ifndef SELFTESTS_FUZZ_FUZZ_H
#define SELFTESTS_FUZZ_FUZZ_H

#include <shim/shim.h>

#include "base/util.h"

/* Aborts, so that libFuzzer keeps the input. */
#define REQUIRE(condition)                                         \
	do {                                                       \
		if (!(condition))                                  \
			fuzz_fail(#condition, __FILE__, __LINE__); \
	} while (0)

_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

struct input {
	const uint8_t *next;
	size_t left;
};

struct target {
	const char *name;
	/* Optional, and called once. */
	void (*prepare)(void);
	void (*run)(struct input *in);
	/* What even a short run must reach, and then NULL. */
	const char *const *goals;
};

extern const struct target text_target, request_target, reply_target,
	handshake_target, tcp_target, shm_target;

void fuzz_reach(const char *goal);
/* For a goal that needs the fake GPU, where that was not built. */
void fuzz_waive(const char *goal);

/* Moves to a network namespace with only loopback, or skips the target. */
void fuzz_isolate(void);

/* Has only the socket route, since the others reach beyond that namespace. */
struct shim_context *fuzz_context(void);

/* input.c. Past its end, an input gives zeros. */
uint8_t take_byte(struct input *in);
void take_bytes(struct input *in, void *bytes, size_t len);
/* True for one byte in @n, and never for zero. */
bool take_chance(struct input *in, unsigned int n);
/* Small, or next to one of the library's limits, or anything. */
uint64_t take_number(struct input *in);
/* Changes a few of the bytes, or none. Returns whether it may have. */
bool take_damage(struct input *in, void *bytes, size_t len);

/* packet.c */
#define PACKET_FDS_MAX 8

struct packet_fds {
	int fds[PACKET_FDS_MAX];
	unsigned int count;
};

/* Opens the files that the next call draws from. */
void odd_files_open(void);
/* Drops, adds or replaces some, or none. Returns whether it may have. */
bool take_fd_damage(struct input *in, struct packet_fds *fds);
/* The other end may be gone. */
void packet_send(int sock, const void *bytes, size_t len,
		 const struct packet_fds *fds);
void await_readable(int fd);

#endif
