/* SPDX-License-Identifier: MIT */
/*
 * A futex mutex for hot paths. Without contention it costs one atomic
 * read-modify-write, where a pthread mutex costs two. Zeros are an unlocked one.
 *
 * Unlocking is a plain load and a plain store, so it misses a waiter that goes
 * to sleep between the two. That is rare, and cannot break mutual exclusion.
 * Waiters recover from it by sleeping for a millisecond at most.
 */
#ifndef SHIM_BASE_LOCK_H
#define SHIM_BASE_LOCK_H

#include <stdatomic.h>

#include "base/util.h"

enum {
	LOCK_FREE,
	LOCK_HELD,
	/* It is held, and another thread may be asleep on it. */
	LOCK_CONTENDED,
};

struct lock {
	atomic_uint state;
};

/*
 * Sleeps while @word is @expected. Returns a positive errno or 0. Both keep
 * errno.
 */
int futex_wait(atomic_uint *word, unsigned int expected, uint64_t timeout_ns);
void futex_wake(atomic_uint *word, int count);

/* The slow paths. Both keep errno. */
void lock_wait(struct lock *lock);
void lock_wake(struct lock *lock);

static inline void lock_acquire(struct lock *lock)
{
	unsigned int expected = LOCK_FREE;

	if (unlikely(!atomic_compare_exchange_strong_explicit(
		    &lock->state, &expected, LOCK_HELD, memory_order_acquire,
		    memory_order_relaxed)))
		lock_wait(lock);
}

/* Reads first, so that a spin on this leaves the holder its cache line. */
static inline bool lock_try(struct lock *lock)
{
	unsigned int state = atomic_load_explicit(&lock->state,
						  memory_order_relaxed);

	return state == LOCK_FREE &&
	       atomic_compare_exchange_strong_explicit(&lock->state, &state,
						       LOCK_HELD,
						       memory_order_acquire,
						       memory_order_relaxed);
}

static inline void lock_release(struct lock *lock)
{
	/* Read first, since the next holder may free the lock. */
	const unsigned int state = atomic_load_explicit(&lock->state,
							memory_order_relaxed);

	atomic_store_explicit(&lock->state, LOCK_FREE, memory_order_release);
	if (unlikely(state == LOCK_CONTENDED))
		lock_wake(lock);
}

#endif
