/* SPDX-License-Identifier: MIT */
/*
 * How long to spin before sleeping.
 *
 * Spinning pays while the peer runs on another core, and only delays it when
 * the two share one. So the spin halves each time that it fails, is restored
 * when it succeeds, and now and then is tried again in full.
 */
#ifndef SHIM_ENDPOINT_SPIN_H
#define SHIM_ENDPOINT_SPIN_H

#include "base/clock.h"

/* Long enough for a peer that sleeps to wake and answer. */
#define SPIN_MAX_NS (100 * NS_PER_US)
#define SPIN_MIN_NS NS_PER_US
#define SLEEPS_PER_RETRY 128

struct spin {
	uint64_t ns;
	unsigned int sleeps;
};

static inline uint64_t spin_limit(const struct spin *spin)
{
	return spin->sleeps % SLEEPS_PER_RETRY ? spin->ns : SPIN_MAX_NS;
}

static inline void spin_succeeded(struct spin *spin)
{
	spin->ns = SPIN_MAX_NS;
}

static inline void spin_failed(struct spin *spin)
{
	spin->ns = spin->ns >= 2 * SPIN_MIN_NS ? spin->ns / 2 : 0;
	spin->sleeps++;
}

#endif
