/* SPDX-License-Identifier: MIT */
/*
 * A sleeping lock with one atomic operation, where a mutex has two. Those are
 * most of what a cached import costs.
 *
 * Unlocking has no barrier between its store and its look for sleepers, so it
 * can miss one that is just arriving. Sleepers therefore wake by themselves.
 */
#ifndef SHIM_SHARE_LOCK_H
#define SHIM_SHARE_LOCK_H

#include <stdatomic.h>

#include "base/util.h"

/* Zeros are an unlocked one. */
struct lock {
	atomic_uint taken;
	atomic_uint sleepers;
};

__cold void lock_wait(struct lock *lock);
__cold void lock_wake(struct lock *lock);

static inline void lock_take(struct lock *lock)
{
	if (atomic_exchange_explicit(&lock->taken, 1, memory_order_acquire))
		lock_wait(lock);
}

static inline void lock_drop(struct lock *lock)
{
	atomic_store_explicit(&lock->taken, 0, memory_order_release);
	atomic_signal_fence(memory_order_seq_cst);
	if (atomic_load_explicit(&lock->sleepers, memory_order_relaxed))
		lock_wake(lock);
}

#endif
