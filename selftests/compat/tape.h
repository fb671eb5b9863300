/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A conversation between two processes, saved as text. Playing it back stands
 * in for one of them, as it behaved on the day of the recording.
 */
#ifndef SELFTESTS_COMPAT_TAPE_H
#define SELFTESTS_COMPAT_TAPE_H

#include <shim/share.h>
#include <sys/socket.h>

enum turn_kind {
	TURN_CALLER,
	TURN_LISTENER,
	/* These two are descriptors that came with the packet before them. */
	TURN_MEMFD,
	TURN_PIPE,
	/* Only the first turn: the listener's struct sockaddr. */
	TURN_SOCKET,
	/* The rest is only in scenes: what the side named before it did. */
	TURN_SENT,
	/* The type and flags of a frame that it decoded. */
	TURN_TOOK,
	/* A 64-bit offset in shm's shared memory, and the line now there. */
	TURN_SEGMENT,
	TURN_KNOCK,
	/* On verbs. The last two are described in tap.c. */
	TURN_NOTE,
	TURN_JOINED,
	TURN_WROTE,
};

struct turn {
	enum turn_kind kind;
	uint8_t *bytes;
	size_t len;
	/* While recording a memfd, which is read at the end. */
	int fd;
};

struct tape {
	/* The text form of the listener's address or handle. */
	char invitation[SHIM_HANDLE_TEXT_MAX];
	struct turn turns[512];
	size_t count;
};

/* Appends a turn with a copy of @bytes, or with zeros if that is NULL. */
struct turn *tape_add(struct tape *tape, enum turn_kind kind, const void *bytes,
		      size_t len);
void turn_extend(struct turn *turn, const void *bytes, size_t len);
void tape_free(struct tape *tape);

void tape_load(struct tape *tape, const char *path);
void tape_save(const struct tape *tape, const char *path);

#endif
