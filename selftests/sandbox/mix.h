/* SPDX-License-Identifier: GPL-2.0 */
/* Two boxes, and what docs/containers.md promises between them. */
#ifndef SELFTESTS_SANDBOX_MIX_H
#define SELFTESTS_SANDBOX_MIX_H

#include <stdint.h>

#include "sandbox/box.h"

/* The owner exports and listens; the visitor imports and calls. */
struct mix {
	struct box owner;
	struct box visitor;
};

/* The same for the same @seed. Most sides have a few obstacles. */
struct mix mix_draw(unsigned int seed);

/* A route or a path; or else 0, with words that the error must have. */
struct promise {
	uint32_t way;
	const char *says[3];
};

struct promise promised_route(const struct box *exporter,
			      const struct box *importer);
struct promise promised_path(const struct mix *mix);

/* A route or a path; or else 0, with the error's text and how long it took. */
struct outcome {
	uint32_t way;
	uint64_t started_ns;
	uint64_t failed_ns;
	char text[2048];
};

void outcome_start(struct outcome *outcome);
void outcome_fail(struct outcome *outcome, const char *text);

/* If not, prints the mix and both. @what is "route" or "path". */
bool promise_kept(const struct mix *mix, const char *what,
		  struct promise promise, const struct outcome *outcome);

/* Prints how often each way was promised, and returns the mask of them all. */
uint32_t promises_tally(const char *what);
/* In that mask. */
#define WAY_NONE 8u

#endif
