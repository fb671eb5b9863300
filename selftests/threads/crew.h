/* SPDX-License-Identifier: GPL-2.0 */
/* A few threads that start together, and that nothing else orders. */
#ifndef SELFTESTS_THREADS_CREW_H
#define SELFTESTS_THREADS_CREW_H

#include <pthread.h>

#include "common/process.h"

#define CREW 4

struct hand {
	pthread_t thread;
	pthread_barrier_t *start;
	void (*work)(int index, void *arg);
	int index;
	void *arg;
};

static inline void *hand_run(void *arg)
{
	const struct hand *hand = arg;

	pthread_barrier_wait(hand->start);
	hand->work(hand->index, hand->arg);
	return NULL;
}

static inline void crew_run(void (*work)(int index, void *arg), void *arg)
{
	struct hand hands[CREW];
	pthread_barrier_t start;

	pthread_barrier_init(&start, NULL, CREW);
	for (int i = 0; i < CREW; i++) {
		hands[i] = (struct hand){
			.start = &start, .work = work, .index = i, .arg = arg
		};
		MUST(!pthread_create(&hands[i].thread, NULL, hand_run,
				     &hands[i]));
	}
	for (int i = 0; i < CREW; i++)
		MUST(!pthread_join(hands[i].thread, NULL));
	pthread_barrier_destroy(&start);
}

#endif
