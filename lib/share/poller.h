/* SPDX-License-Identifier: MIT */
/*
 * A thread for what can only be polled, such as a driver's events. It starts at
 * the first need, and sleeps while nothing is pending.
 */
#ifndef SHIM_SHARE_POLLER_H
#define SHIM_SHARE_POLLER_H

#include <pthread.h>

#include "base/list.h"
#include "base/util.h"

struct poll_item {
	struct list link;
	/*
	 * Runs under the poller's lock, and may unlink and free the item. It must
	 * if @last is set.
	 */
	void (*poll)(struct poll_item *item, bool last);
};

struct poller {
	/* Guards the rest. The share lock nests inside it. */
	pthread_mutex_t lock;
	pthread_cond_t work;
	struct list items;
	/* For its user to count and limit. */
	size_t pending;
	uint64_t last_added;
	const char *name;
	pthread_t thread;
	bool running;
	bool stopping;
};

void poller_init(struct poller *poller, const char *name);
/* Joins the thread, and polls each item for the last time. */
void poller_stop(struct poller *poller);

/* These two need the poller's lock, and the first comes first. */
int poller_start(struct poller *poller);
void poller_add(struct poller *poller, struct poll_item *item);

/* Sleeps for a small part of the time that has passed @since, in clock_ns(). */
void poller_nap(uint64_t since);

#endif
