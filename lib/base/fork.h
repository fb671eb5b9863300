/* SPDX-License-Identifier: MIT */
/*
 * Keeping a forked child out of its parent's business. The child's copies of
 * the library's descriptors are closed at once, so that it neither hides the
 * parent's death nor keeps its buffers alive, and inherited objects refuse to
 * work.
 */
#ifndef SHIM_BASE_FORK_H
#define SHIM_BASE_FORK_H

#include "base/error.h"

/* Rises in the child at each fork. An object records it when it is made. */
extern __hidden unsigned int fork_epoch;

/* Installs the fork handlers, once. */
int fork_watch(void);

static inline int fork_check(unsigned int epoch)
{
	if (likely(epoch == fork_epoch))
		return 0;
	return fail(
		ECHILD,
		"this object was inherited through fork; open a new context in the child");
}

/*
 * Keeps fork() out between making a descriptor and fd_track(). Calls may
 * nest. Do not block, allocate or take another lock in between.
 */
void fork_block(void);
void fork_unblock(void);

/*
 * Marks @fd to be closed in a forked child, and returns it. A negative @fd
 * passes through. Keeps errno.
 */
int fd_track(int fd);

/* For a tracked descriptor that another library is about to close. */
void fd_untrack(int fd);

/* Wraps a non-blocking call that makes one descriptor: fd_new(socket(...)). */
#define fd_new(call)                            \
	({                                      \
		int fd_new_result;              \
                                                \
		fork_block();                   \
		fd_new_result = fd_track(call); \
		fork_unblock();                 \
		fd_new_result;                  \
	})

/* Closes any descriptor, tracked or not. Ignores a negative one. Keeps errno. */
void fd_close(int fd);

#endif
