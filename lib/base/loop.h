/* SPDX-License-Identifier: MIT */
/* One pollable descriptor over many, with a timer, for one thread. */
#ifndef SHIM_BASE_LOOP_H
#define SHIM_BASE_LOOP_H

#include <sys/epoll.h>

#include "base/util.h"

struct watch {
	int fd;
	/* May remove and free any watch, this one too. */
	void (*ready)(struct watch *watch, uint32_t events);
};

struct loop {
	int fd;
	struct watch timer;
	uint64_t timer_due;
	/* Held only to be closed when the process has no other left; or -1. */
	int spare_fd;
	/*
	 * The events being dispatched, from which loop_remove() deletes its
	 * watch.
	 */
	int batch_len;
	struct epoll_event batch[64];
};

int loop_open(struct loop *loop);
void loop_close(struct loop *loop);

void loop_drop_spare(struct loop *loop);
/* Opens @spare_fd. Returns whether the loop has one. */
bool loop_take_spare(struct loop *loop);

int loop_add(struct loop *loop, struct watch *watch, uint32_t events);
int loop_modify(struct loop *loop, struct watch *watch, uint32_t events);
/* Does not close the descriptor. Accepts a watch that was never added. */
void loop_remove(struct loop *loop, struct watch *watch);

/* Makes the loop readable at @deadline, or earlier. */
int loop_wake_by(struct loop *loop, uint64_t deadline);

/*
 * Makes the loop readable now. Any thread may call this, but a loop_wake_by()
 * that follows may undo it.
 */
int loop_interrupt(struct loop *loop);

/* Waits as poll() does, and returns the number of watches that it called. */
int loop_run(struct loop *loop, int timeout_ms);

#endif
