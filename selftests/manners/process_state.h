/* SPDX-License-Identifier: GPL-2.0 */
/* What a library could change in the process that it lives in. */
#ifndef SELFTESTS_MANNERS_PROCESS_STATE_H
#define SELFTESTS_MANNERS_PROCESS_STATE_H

#include <signal.h>
#include <stdbool.h>

#define STATE_FDS_MAX 256

struct process_state {
	/* Handlers, mask, limits, attributes and environment, as lines. */
	char settings[16384];
	bool open[STATE_FDS_MAX];
	int threads;
	/* Of memfds and of the device. */
	int mappings;
};

void state_record(struct process_state *state);

/*
 * While the library is in use: no setting has changed, each new descriptor is
 * close-on-exec, and there are @threads new threads, which take no signal.
 */
void state_expect_kept(const struct process_state *before, int threads);

/* Afterwards: also nothing is left. */
void state_expect_restored(const struct process_state *before);

/*
 * From now on the process is killed for changing a handler, a limit or an
 * attribute, even for a moment, or for starting or signalling a process.
 */
void state_freeze(void);

/* Diverts standard output and error until the second call counts their bytes. */
void output_capture(void);
long output_release(void);

#endif
