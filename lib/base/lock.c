// SPDX-License-Identifier: MIT
#include "base/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

void lock_wait(struct lock *lock)
{
	/* This system call takes the kernel's old timespec, of two longs. */
	static const long timeout[2] = { 0, NS_PER_MS };
	const int saved = errno;

	while (atomic_exchange_explicit(&lock->state, LOCK_CONTENDED,
					memory_order_acquire) != LOCK_FREE)
		syscall(SYS_futex, &lock->state, FUTEX_WAIT_PRIVATE,
			LOCK_CONTENDED, timeout);
	errno = saved;
}

void lock_wake(struct lock *lock)
{
	const int saved = errno;

	syscall(SYS_futex, &lock->state, FUTEX_WAKE_PRIVATE, 1);
	errno = saved;
}
