// SPDX-License-Identifier: GPL-2.0
/*
 * A worker's other threads, on a thread-safe endpoint. One posts while the main
 * thread waits; the two take turns with the worker's own state. The other shares
 * nothing with them but the endpoint, so only libshim orders its calls.
 */
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "faults/chaos/worker.h"

#define PAUSE_US_MAX 2000

static pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t poster, meddler;
static atomic_bool running;

void crew_let_in(void)
{
	if (running)
		pthread_mutex_unlock(&state_lock);
}

void crew_keep_out(void)
{
	if (running)
		pthread_mutex_lock(&state_lock);
}

static void *post(void *unused)
{
	(void)unused;
	while (running) {
		unsigned int pause_us;

		pthread_mutex_lock(&state_lock);
		for (int i = roll(8); i && me.seat->order == ORDER_WORK; i--)
			worker_start_something();
		pause_us = roll(PAUSE_US_MAX);
		pthread_mutex_unlock(&state_lock);
		usleep(pause_us);
	}
	return NULL;
}

static void sleep_on_descriptor(void)
{
	struct pollfd readable = { .fd = shim_endpoint_fd(me.ep),
				   .events = POLLIN };
	const int err = shim_endpoint_arm(me.ep);

	MUST(!err || err == -EAGAIN);
	if (!err)
		poll(&readable, 1, 2);
}

static void open_and_close_a_region(void)
{
	struct shim_region *region;
	char bytes[8];

	MUST(!shim_region_open(me.ep, bytes, sizeof(bytes), NULL, &region));
	MUST(!shim_region_close(region));
}

static void meddle_once(uint64_t *random)
{
	const struct shim_msg any = { sizeof(any), SHIM_MSG_TAGGED,
				      .ignore = UINT64_MAX };
	uint64_t count;
	int result;

	switch (random_below(random, 7)) {
	case 0:
		for (int i = random_below(random, 100); i; i--)
			MUST(!shim_poll(me.ep, NULL, 0));
		break;
	case 1:
		result = shim_wait(me.ep, NULL, 0, 2);
		MUST(!result || result == -EINTR);
		break;
	case 2:
		result = shim_peek(me.ep, &any, NULL, NULL);
		MUST(!result || result == -ENOMSG);
		break;
	case 3:
		MUST(!shim_endpoint_wake(me.ep));
		break;
	case 4:
		MUST(!shim_counter_read(me.ep, SHIM_OP_SEND, &count, NULL));
		break;
	case 5:
		sleep_on_descriptor();
		break;
	default:
		open_and_close_a_region();
	}
}

static void *meddle(void *unused)
{
	uint64_t random = scramble(me.board->seed + me.life);

	(void)unused;
	while (running) {
		meddle_once(&random);
		usleep(random_below(&random, PAUSE_US_MAX));
	}
	return NULL;
}

void crew_start(void)
{
	if (!me.board->thread_flags)
		return;
	running = true;
	pthread_mutex_lock(&state_lock);
	MUST(!pthread_create(&poster, NULL, post, NULL));
	MUST(!pthread_create(&meddler, NULL, meddle, NULL));
}

void crew_stop(void)
{
	if (!atomic_exchange(&running, false))
		return;
	pthread_mutex_unlock(&state_lock);
	MUST(!pthread_join(poster, NULL));
	MUST(!pthread_join(meddler, NULL));
}
