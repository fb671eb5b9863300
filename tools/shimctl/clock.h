/* SPDX-License-Identifier: MIT */
/* Monotonic time. */
#ifndef SHIMCTL_CLOCK_H
#define SHIMCTL_CLOCK_H

#include <stdint.h>
#include <time.h>

static inline uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#endif
