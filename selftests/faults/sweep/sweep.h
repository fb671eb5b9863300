/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Failing each call that the library makes, in turn.
 *
 * These tests link a copy of the library whose calls go through calls.c. A
 * point is one way to fail the Nth call from one place during one step of a
 * sequence. Each run, in a process of its own, takes the first point that it
 * meets and no run has taken. The sweep ends with a run that meets none.
 */
#ifndef SELFTESTS_FAULTS_SWEEP_SWEEP_H
#define SELFTESTS_FAULTS_SWEEP_SWEEP_H

#include <errno.h>
#include <shim/shim.h>

#include "base/util.h"

#define SWEEP_TIMEOUT_S 500
/* For what must happen, however loaded the machine is. */
#define SWEEP_PATIENCE_MS 20000

struct sequence {
	void (*run)(const void *arg);
	/*
	 * Has libc and the drivers allocate what they keep, in each run's
	 * process. Without it, the parent does one clean run instead.
	 */
	void (*warm_up)(const void *arg);
	const void *arg;
};

/* Returns the number of points, or -1 if a run failed or leaked. */
int sweep(const struct sequence *sequence);

/* Calls can fail from the start of a step until a pause. */
void sweep_step(const char *name);
void sweep_pause(void);

/* The name of the call that this run has failed, or NULL. */
const char *sweep_failed_call(void);

/*
 * Reports that the step failed with a positive errno. One step of a run may,
 * with the errno that was injected. EINTR and short counts excuse nothing.
 */
void sweep_blame(int error, const char *cause);

/* Whether @error is the injected one, or as good a name for it. */
bool sweep_injected(int error);
/* Returns the injected error if @text names it, and otherwise 0. */
int sweep_error_named_in(const char *text);

_Noreturn __printf(1, 2) void sweep_fail(const char *format, ...);

#define REQUIRE(condition)                                                    \
	do {                                                                  \
		if (!(condition))                                             \
			sweep_fail("%s:%d: not true: %s", __FILE__, __LINE__, \
				   #condition);                               \
	} while (0)

/* A step of one call. If that fails, it must work when it is repeated. */
#define STEP(call)                                                    \
	({                                                            \
		int step_result;                                      \
                                                                      \
		sweep_step(#call);                                    \
		while ((step_result = (call)) < 0)                    \
			sweep_blame(-step_result, shim_last_error()); \
		step_result;                                          \
	})

/* The rest is for calls.c. */

/* Stands among the errors for moving fewer bytes than asked. */
#define SHORT_COUNT (-1)

/* Returns 0, or the one of @errors to fail with. That list ends with 0. */
int sweep_point(const char *call, const void *place, unsigned int calls_max,
		const int *errors);

/* How many bytes the library has mapped. */
extern _Atomic long sweep_mapped_bytes;

#endif
