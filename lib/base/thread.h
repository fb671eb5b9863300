/* SPDX-License-Identifier: MIT */
/* The library's own threads. */
#ifndef SHIM_BASE_THREAD_H
#define SHIM_BASE_THREAD_H

#include <pthread.h>
#include <signal.h>

/*
 * Returns 0 or a positive errno. The thread inherits a full mask, so it never
 * takes the program's signals.
 */
static inline int thread_start(pthread_t *thread, void *(*run)(void *arg),
			       void *arg)
{
	sigset_t all, saved;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	error = pthread_create(thread, NULL, run, arg);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	return error;
}

#endif
