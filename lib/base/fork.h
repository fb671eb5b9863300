/* SPDX-License-Identifier: MIT */
/*
 * Fork handling. A child's copies of the library's descriptors are closed at
 * once, so that it neither hides the parent's death nor keeps its buffers alive,
 * and inherited objects refuse to work. The same calls keep those descriptors
 * from taking the numbers of the standard streams.
 */
#ifndef SHIM_BASE_FORK_H
#define SHIM_BASE_FORK_H

#include <pthread.h>

#include "base/error.h"
#include "base/list.h"
#include "base/lock.h"

/* Rises in the child at each fork. An object records it when it is made. */
extern __hidden unsigned int fork_epoch;

/* Installs the fork handlers, once. */
int fork_watch(void);

/*
 * State that a forked child cleans up. fork() holds @lock, so it is consistent.
 */
struct fork_guard {
	struct list link;
	struct lock *lock;
	/* May call only what is async-signal-safe. */
	void (*in_child)(struct fork_guard *guard);
};

/* After fork_watch(), and with no guard's lock held. A child has no guards. */
void fork_guard_add(struct fork_guard *guard);
void fork_guard_remove(struct fork_guard *guard);

static inline int fork_check(unsigned int epoch)
{
	if (likely(epoch == fork_epoch))
		return 0;
	return fail(
		ECHILD,
		"this object was inherited through fork; open a new context in the child");
}

/* What a program prints to a closed stream must not reach a file of ours. */
#define FD_MIN 3

/*
 * No descriptor that is made between these is below FD_MIN. They are for calls
 * into libraries that open files. Calls may nest, and may block in between.
 * Both keep errno.
 */
void stdio_reserve(void);
void stdio_release(void);

/*
 * The same, and keeps fork() out between making a descriptor and tracking it.
 * Calls may nest. Do not block, allocate or take another lock in between.
 */
void fork_block(void);
void fork_unblock(void);

/*
 * Marks @fd to be closed in a forked child, and returns it. A negative @fd
 * passes through. Keeps errno.
 */
int fd_track(int fd);

/*
 * Tracks a descriptor that no other library knows, and returns its number,
 * which changes if it was below FD_MIN. If that fails, closes it, sets errno
 * and returns -1. A negative @fd passes through.
 */
int fd_adopt(int fd);

/* For a tracked descriptor that another library is about to close. */
void fd_untrack(int fd);

/* Wraps a non-blocking call that makes one descriptor: fd_new(socket(...)). */
#define fd_new(call)                            \
	({                                      \
		int fd_new_result;              \
                                                \
		fork_block();                   \
		fd_new_result = fd_adopt(call); \
		fork_unblock();                 \
		fd_new_result;                  \
	})

/* Closes any descriptor, tracked or not. Ignores a negative one. Keeps errno. */
void fd_close(int fd);

#endif
