// SPDX-License-Identifier: GPL-2.0
#include "faults/sweep/sweep.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"
#include "common/process.h"
#include "faults/usage.h"

#define POINTS_MAX 16384
#define PLACES_MAX 256
/* Runs spend much of their time waiting for the library's timers. */
#define RUNS_AT_ONCE 4
#define FAILURES_SHOWN 40
#define RUN_LIMIT_S 120
#define EXIT_NO_POINT_LEFT 77

/* A set of hashes, shared by the runs. */
static _Atomic uint64_t *taken;

static struct {
	/* The socket route's thread calls too. */
	pthread_mutex_t lock;
	bool armed;
	bool in_step;
	unsigned int step;
	const char *step_name;
	/* Those that have called during this step. */
	struct {
		const void *place;
		unsigned int calls;
	} places[PLACES_MAX];
	unsigned int place_count;

	struct {
		const char *_Atomic call;
		const void *place;
		const char *step_name;
		unsigned int nth;
		int error;
	} fault;
	bool blamed;
} run = { .lock = PTHREAD_MUTEX_INITIALIZER };

_Atomic long sweep_mapped_bytes;

static bool take(uint64_t point)
{
	for (unsigned int i = 0; i < POINTS_MAX; i++) {
		uint64_t found = 0;

		if (atomic_compare_exchange_strong(
			    &taken[(point + i) % POINTS_MAX], &found, point))
			return true;
		if (found == point)
			return false;
	}
	sweep_fail("there are more than %d points", POINTS_MAX);
}

static unsigned int count_call(const void *place)
{
	unsigned int i = 0;

	while (i < run.place_count && run.places[i].place != place)
		i++;
	if (i == run.place_count) {
		MUST(run.place_count++ < PLACES_MAX);
		run.places[i].place = place;
		run.places[i].calls = 0;
	}
	return ++run.places[i].calls;
}

int sweep_point(const char *call, const void *place, unsigned int calls_max,
		const int *errors)
{
	unsigned int nth = 0;
	int chosen = 0;

	pthread_mutex_lock(&run.lock);
	if (run.armed && run.in_step && !run.fault.call)
		nth = count_call(place);
	for (; nth && nth <= calls_max && *errors && !chosen; errors++) {
		const uint64_t when = (uint64_t)run.step << 32 | nth << 16 |
				      (uint16_t)*errors;

		if (!take(hash_mix(hash_mix((uintptr_t)place, 0), when) ?: 1))
			continue;
		chosen = *errors;
		run.fault.place = place;
		run.fault.step_name = run.step_name;
		run.fault.nth = nth;
		run.fault.error = chosen;
		run.fault.call = call;
	}
	pthread_mutex_unlock(&run.lock);
	return chosen;
}

void sweep_step(const char *name)
{
	pthread_mutex_lock(&run.lock);
	run.in_step = true;
	run.step++;
	run.step_name = name;
	run.place_count = 0;
	pthread_mutex_unlock(&run.lock);
	/* An older message must not pass for this step's. */
	error_set("%s", "");
}

void sweep_pause(void)
{
	pthread_mutex_lock(&run.lock);
	run.in_step = false;
	pthread_mutex_unlock(&run.lock);
}

const char *sweep_failed_call(void)
{
	return run.fault.call;
}

void sweep_fail(const char *format, ...)
{
	char text[1024], fault[512] = "no fault";
	Dl_info file = {};
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	/* The offset is for addr2line. */
	if (run.fault.call && dladdr(run.fault.place, &file))
		snprintf(fault, sizeof(fault),
			 "%s from %s #%u at %s+%#tx in %s",
			 run.fault.error == SHORT_COUNT ?
				 "a short count" :
				 strerrorname_np(run.fault.error),
			 run.fault.call, run.fault.nth,
			 basename(file.dli_fname),
			 (char *)run.fault.place - 1 - (char *)file.dli_fbase,
			 run.fault.step_name);
	dprintf(STDERR_FILENO, "# %s\n#   then in %s: %s (libshim: %s)\n",
		fault, run.step_name, text, shim_last_error());
	_exit(1);
}

static bool is_lack_of_memory(int error)
{
	return error == ENOMEM || error == ENOBUFS || error == EAGAIN;
}

int sweep_error_named_in(const char *text)
{
	const int error = run.fault.error;

	return error > 0 && strstr(text, strerror(error)) ? error : 0;
}

bool sweep_injected(int error)
{
	return run.fault.call &&
	       (error == run.fault.error ||
		(error != EAGAIN && is_lack_of_memory(error) &&
		 is_lack_of_memory(run.fault.error)));
}

void sweep_blame(int error, const char *cause)
{
	if (run.blamed)
		sweep_fail("failed again: %s: %s", strerror(error), cause);
	if (!sweep_injected(error) || error == EINTR)
		sweep_fail("failed with the wrong error: %s: %s",
			   strerror(error), cause);
	if (!*cause)
		sweep_fail("failed without a cause: %s", strerror(error));
	run.blamed = true;
}

/* The run is lost by now, so it does not matter what is safe in a handler. */
static void report_signal(int signal)
{
	sweep_fail("%s", signal == SIGALRM ? "hung" : "crashed");
}

static _Noreturn void run_once(const struct sequence *sequence)
{
	const struct sigaction report = { .sa_handler = report_signal,
					  .sa_flags = SA_RESETHAND };
	struct usage start;
	long mapped;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigaction(SIGALRM, &report, NULL);
	sigaction(SIGABRT, &report, NULL);
#ifndef __SANITIZE_ADDRESS__
	sigaction(SIGSEGV, &report, NULL);
#endif
	alarm(RUN_LIMIT_S);
	if (sequence->warm_up)
		sequence->warm_up(sequence->arg);
	start = usage_now();
	mapped = sweep_mapped_bytes;

	run.step = 0;
	run.in_step = false;
	run.armed = true;
	sequence->run(sequence->arg);
	sweep_pause();

	REQUIRE(usage_is_back_to(&start));
	REQUIRE(sweep_mapped_bytes == mapped);
	_exit(run.fault.call ? 0 : EXIT_NO_POINT_LEFT);
}

int sweep(const struct sequence *sequence)
{
	int running = 0, points = 0, failures = 0, status;
	bool more = true;

	taken = mmap(NULL, POINTS_MAX * sizeof(*taken), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(taken != MAP_FAILED);
	if (!sequence->warm_up)
		sequence->run(sequence->arg);

	while (more || running) {
		if (more && running < RUNS_AT_ONCE) {
			const pid_t pid = fork();

			MUST(pid >= 0);
			if (!pid)
				run_once(sequence);
			running++;
			continue;
		}
		MUST(wait(&status) > 0);
		running--;
		if (WIFSIGNALED(status))
			printf("# a run got signal %d\n", WTERMSIG(status));
		if (!status)
			points++;
		else if (status == W_EXITCODE(EXIT_NO_POINT_LEFT, 0) ||
			 ++failures >= FAILURES_SHOWN)
			more = false;
	}
	printf("# %d points passed, %d failed\n", points, failures);
	fflush(stdout);
	munmap((void *)taken, POINTS_MAX * sizeof(*taken));
	return failures ? -1 : points;
}
