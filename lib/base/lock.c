// SPDX-License-Identifier: MIT
#include "base/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

int futex_wait(atomic_uint *word, unsigned int expected, uint64_t timeout_ns)
{
	/* This system call takes the kernel's old timespec, of two longs. */
	const long timeout[2] = { (long)min_u64(timeout_ns / NS_PER_S, INT_MAX),
				  (long)(timeout_ns % NS_PER_S) };
	const int saved = errno;
	int error = 0;

	if (syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, timeout))
		error = errno;
	errno = saved;
	return error;
}

void futex_wake(atomic_uint *word, int count)
{
	const int saved = errno;

	syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count);
	errno = saved;
}

void lock_wait(struct lock *lock)
{
	while (atomic_exchange_explicit(&lock->state, LOCK_CONTENDED,
					memory_order_acquire) != LOCK_FREE)
		futex_wait(&lock->state, LOCK_CONTENDED, NS_PER_MS);
}

void lock_wake(struct lock *lock)
{
	futex_wake(&lock->state, 1);
}
