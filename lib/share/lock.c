// SPDX-License-Identifier: MIT
#include "share/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

void lock_wait(struct lock *lock)
{
	/* The system call's timespec, which is not always libc's. */
	static const long patience[] = { 0, NS_PER_MS };
	int saved = errno;

	lock->sleepers++;
	while (atomic_exchange(&lock->taken, 1))
		syscall(SYS_futex, &lock->taken, FUTEX_WAIT_PRIVATE, 1,
			patience);
	lock->sleepers--;
	errno = saved;
}

void lock_wake(struct lock *lock)
{
	syscall(SYS_futex, &lock->taken, FUTEX_WAKE_PRIVATE, 1);
}
