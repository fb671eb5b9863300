/* SPDX-License-Identifier: MIT */
/*
 * What an endpoint with SHIM_ENDPOINT_THREAD_SAFE has on top.
 *
 * One lock covers the whole endpoint, and no thread sleeps with it. A sleeper
 * arms the paths and then watches the loop's descriptor. Another thread's call
 * may take the event that the sleeper waits for, or start work that no event
 * announces. So whoever releases the lock after a change wakes the sleepers.
 */
#ifndef SHIM_ENDPOINT_THREADS_H
#define SHIM_ENDPOINT_THREADS_H

#include <pthread.h>
#include <shim/owner.h>

#include "base/lock.h"

enum sleeper_type {
	/* The one thread in shim_wait() that makes progress; see wait.c. */
	SLEEPER_LEADER,
	/* Whoever called shim_endpoint_arm(). */
	SLEEPER_EVENT_LOOP,
	SLEEPER_PROGRESS_THREAD,
	SLEEPERS
};

struct sleeper {
	int eventfd;
	/* Set under the lock. */
	atomic_bool asleep;
};

/* The lock guards the fields that are not atomic and that change. */
struct threads {
	struct lock lock;
	/* Threads that found the lock held, and those of them that got it. */
	atomic_uint queued;
	atomic_uint admitted;
	/* Times that it was taken. */
	atomic_uint calls;
	/* Rises as the program starts and ends a poll, so it is odd in one. */
	atomic_uint polls;

	struct sleeper sleepers[SLEEPERS];
	/* The tick before the paths were last armed. A later one may undo that. */
	uint64_t armed_at_tick;
	/* For shim_endpoint_fd(): an epoll set of the loop and an eventfd. */
	int fd;

	/* Threads in shim_wait(). All but the leader sleep on the futex @turn. */
	unsigned int waiters;
	atomic_bool has_leader;
	atomic_uint turn;

	/* See feeder.c. */
	const struct shim_feeder_ops *feeder_ops;
	_Atomic(pthread_t) feeder_holder;

	pthread_t progress_thread;
	/* A futex. */
	atomic_uint stopping;
};

/* threads.c */
int threads_open(struct shim_endpoint *ep);
void threads_close(struct shim_endpoint *ep);
/* @to_progress: the caller is likely to be back at once, so others go first. */
void threads_lock(struct shim_endpoint *ep, bool to_progress);
/* For a poll or a wait of the program's. The progress thread yields to those. */
void threads_lock_to_poll(struct shim_endpoint *ep);
/* @changed: the caller made progress, or may have started or ended something. */
void threads_unlock(struct shim_endpoint *ep, bool changed);
/* Makes progress a few times over, until there is some or the lock is wanted. */
bool threads_progress(struct shim_endpoint *ep);
/* As progress_arm(). From then on, a change wakes that sleeper. */
int threads_arm(struct shim_endpoint *ep, enum sleeper_type type);
/* Call without the lock, after arming. */
int threads_sleep(struct shim_endpoint *ep, enum sleeper_type type,
		  int timeout_ms);
/* Neither needs the lock. */
void sleeper_wake(struct sleeper *sleeper);
void sleeper_reset(struct sleeper *sleeper);

/* progress_thread.c */
int progress_thread_start(struct shim_endpoint *ep);
/* Call without the lock. */
void progress_thread_stop(struct shim_endpoint *ep);

#endif
