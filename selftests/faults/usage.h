/* SPDX-License-Identifier: GPL-2.0 */
/* What this process holds, to compare before and after. */
#ifndef SELFTESTS_FAULTS_USAGE_H
#define SELFTESTS_FAULTS_USAGE_H

#include <stdbool.h>
#include <stddef.h>

struct usage {
	int fds;
	/* Shared ones: memfds, dma-bufs and the module's windows. */
	int mappings;
	size_t heap_bytes;
};

struct usage usage_now(void);

/* Prints any difference as a TAP comment. */
bool usage_is_back_to(const struct usage *start);

#endif
