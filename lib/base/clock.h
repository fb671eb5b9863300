/* SPDX-License-Identifier: MIT */
/* Monotonic time. */
#ifndef SHIM_BASE_CLOCK_H
#define SHIM_BASE_CLOCK_H

#include <limits.h>
#include <time.h>

#include "base/util.h"

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)
#define NO_DEADLINE UINT64_MAX

static inline uint64_t clock_read_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static inline uint64_t clock_ns(void)
{
	return clock_read_ns(CLOCK_MONOTONIC);
}

/* Up to 10 ms behind, but much cheaper, and never a system call. */
static inline uint64_t clock_coarse_ns(void)
{
	return clock_read_ns(CLOCK_MONOTONIC_COARSE);
}

/* A negative @timeout_ms means none. */
static inline uint64_t deadline_in(int64_t timeout_ms)
{
	return timeout_ms < 0 ? NO_DEADLINE :
				clock_ns() + timeout_ms * NS_PER_MS;
}

/* The time left, rounded up, as poll() takes it. */
static inline int deadline_left_ms(uint64_t deadline)
{
	uint64_t now;

	if (deadline == NO_DEADLINE)
		return -1;
	now = clock_ns();
	if (now >= deadline)
		return 0;
	return (int)min_u64((deadline - now - 1) / NS_PER_MS + 1, INT_MAX);
}

#endif
