/* SPDX-License-Identifier: MIT */
/* Being told to end, and not getting stuck in a pipe. */
#ifndef SHIMCTL_SIGNALS_H
#define SHIMCTL_SIGNALS_H

#include <signal.h>
#include <stdbool.h>

#define TICK_MS 100

void signals_init(void);

/* Holds back SIGINT, SIGTERM and SIGHUP, and stores which those are in @set. */
void block_end_signals(sigset_t *set);

/*
 * From now on the first such signal is only noted, for the caller to clean up
 * and then to call obey_end_signal().
 */
void defer_end_signals(void);
bool end_signal_came(void);
void obey_end_signal(void);

/* Names the one file to remove if such a signal ends the process, or NULL. */
void remove_on_signal(int dir, const char *name);

/*
 * Between these, a blocked system call gives EINTR every TICK_MS. O_NONBLOCK
 * would not do: other processes share that flag of a pipe or terminal.
 */
void ticks_start(void);
void ticks_stop(void);

#endif
