// SPDX-License-Identifier: GPL-2.0
/* Prints the nanoseconds that two million instructions take, at best. */
#include <limits.h>
#include <stdio.h>
#include <time.h>

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(void)
{
	long long best = LLONG_MAX;

	for (int i = 0; i < 5; i++) {
		unsigned int turns = 1000000;
		long long taken, start = now();

		asm volatile("1: dec %0; jnz 1b" : "+r"(turns) : : "cc");
		taken = now() - start;
		if (taken < best)
			best = taken;
	}
	printf("%lld\n", best);
	return 0;
}
