/* SPDX-License-Identifier: MIT */
/*
 * Polling briefly for the completion of a receive that was just posted.
 *
 * A local peer answers within a microsecond or two, while one turn of an MPI's
 * progress loop, with its other components and sched_yield(), can take longer
 * than the message did. So the first read after a receive polls on for a moment
 * before it reports nothing. Each time that fails, it is tried half as often.
 */
#ifndef SHIM_PROVIDER_SPIN_H
#define SHIM_PROVIDER_SPIN_H

#include "provider.h"

struct spin {
	/* A receive was posted since the last read. */
	bool recv_posted;
	/* Spins to skip: those left, and how many after the next failure. */
	uint16_t skips_left;
	uint16_t skips;
};

/* Follows a shim_poll() that gave nothing, and returns what that would. */
int spin_poll(struct spin *spin, struct shim_endpoint *shim,
	      struct shim_completion *completions, unsigned int max);

#endif
