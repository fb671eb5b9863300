// SPDX-License-Identifier: MIT
#include "spin.h"

#include "waiter.h"

#define SPIN_NS 3000
#define POLLS_PER_CLOCK 16
#define SKIPS_MAX 255

/* Polling without a pause takes the cache line while the peer writes it. */
static inline void relax(void)
{
#ifdef __x86_64__
	__builtin_ia32_pause();
#endif
}

int spin_poll(struct spin *spin, struct shim_endpoint *shim,
	      struct shim_completion *completions, unsigned int max)
{
	uint64_t deadline = 0, now;

	if (spin->skips_left) {
		spin->skips_left--;
		return 0;
	}
	do {
		for (int i = 0; i < POLLS_PER_CLOCK; i++) {
			const int count = shim_poll(shim, completions, max);

			if (count) {
				spin->skips = 0;
				return count;
			}
			relax();
		}
		now = now_ns();
		deadline = deadline ?: now + SPIN_NS;
	} while (now < deadline);

	spin->skips_left = spin->skips;
	if (spin->skips < SKIPS_MAX)
		spin->skips = 2 * spin->skips + 1;
	return 0;
}
