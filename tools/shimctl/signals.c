// SPDX-License-Identifier: MIT
#include "signals.h"

#include <errno.h>
#include <stddef.h>
#include <sys/time.h>
#include <unistd.h>

#include "progress.h"

static sigset_t end_signals;
static volatile sig_atomic_t deferring, deferred;
static volatile sig_atomic_t doomed_dir;
static const char *volatile doomed_name;

static void die_of(int number)
{
	if (doomed_name)
		unlinkat(doomed_dir, doomed_name, 0);
	progress_erase();
	signal(number, SIG_DFL);
	raise(number);
	/* Only the first process of a PID namespace survives that. */
	_exit(128 + number);
}

static void on_end(int number)
{
	if (!deferring || deferred)
		die_of(number);
	deferred = number;
}

static void on_tick(int number)
{
	(void)number;
}

static void catch_signal(int number, void (*handler)(int))
{
	struct sigaction action = { .sa_handler = handler,
				    .sa_flags = SA_NODEFER };
	sigset_t set;

	sigaction(number, &action, NULL);
	sigemptyset(&set);
	sigaddset(&set, number);
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

static void end_on(int number)
{
	sigaddset(&end_signals, number);
	catch_signal(number, on_end);
}

void signals_init(void)
{
	struct sigaction hangup;

	sigemptyset(&end_signals);
	end_on(SIGINT);
	end_on(SIGTERM);
	/* Respect nohup. */
	if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN)
		end_on(SIGHUP);
	catch_signal(SIGALRM, on_tick);

	/* As errors of write(), these two get a message and a clean-up. */
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
}

void block_end_signals(sigset_t *set)
{
	*set = end_signals;
	pthread_sigmask(SIG_BLOCK, set, NULL);
}

void defer_end_signals(void)
{
	deferring = true;
}

bool end_signal_came(void)
{
	return deferred;
}

void obey_end_signal(void)
{
	if (deferred)
		die_of(deferred);
}

void remove_on_signal(int dir, const char *name)
{
	doomed_dir = dir;
	doomed_name = name;
}

static void set_ticks(long ms)
{
	struct timeval period = { .tv_usec = ms * 1000 };
	int error = errno;

	setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL);
	errno = error;
}

void ticks_start(void)
{
	set_ticks(TICK_MS);
}

void ticks_stop(void)
{
	set_ticks(0);
}
