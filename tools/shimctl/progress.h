/* SPDX-License-Identifier: MIT */
/* One self-erasing line on standard error, for long transfers at a terminal. */
#ifndef SHIMCTL_PROGRESS_H
#define SHIMCTL_PROGRESS_H

#include <stdint.h>

#define SIZE_UNKNOWN UINT64_MAX

void progress_start(const char *verb, uint64_t total);
void progress_update(uint64_t done);

/* Safe in a signal handler. */
void progress_erase(void);

#endif
