// SPDX-License-Identifier: MIT
#include "base/loop.h"

#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/fork.h"

static void timer_ready(struct watch *watch, uint32_t events)
{
	(void)events;
	container_of(watch, struct loop, timer)->timer_due = NO_DEADLINE;
}

void loop_drop_spare(struct loop *loop)
{
	fd_close(loop->spare_fd);
	loop->spare_fd = -1;
}

bool loop_take_spare(struct loop *loop)
{
	loop->spare_fd = fd_new(eventfd(0, EFD_CLOEXEC));
	return loop->spare_fd >= 0;
}

int loop_open(struct loop *loop)
{
	int err;

	*loop = (struct loop){
		.timer = { .fd = -1, .ready = timer_ready },
		.timer_due = NO_DEADLINE,
		.spare_fd = -1,
	};
	loop->fd = fd_new(epoll_create1(EPOLL_CLOEXEC));
	if (loop->fd < 0)
		return fail_errno("epoll_create1");

	loop->timer.fd = fd_new(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
	/* Edge-triggered, so that an expiry needs no read. */
	err = loop->timer.fd < 0 ?
		      fail_errno("timerfd_create") :
		      loop_add(loop, &loop->timer, EPOLLIN | EPOLLET);
	if (!err && !loop_take_spare(loop))
		err = fail_errno("eventfd");
	if (err)
		loop_close(loop);
	return err;
}

void loop_close(struct loop *loop)
{
	fd_close(loop->spare_fd);
	fd_close(loop->timer.fd);
	fd_close(loop->fd);
}

static int control(struct loop *loop, int op, struct watch *watch,
		   uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	if (epoll_ctl(loop->fd, op, watch->fd, &event))
		return fail_errno("cannot watch a descriptor");
	return 0;
}

int loop_add(struct loop *loop, struct watch *watch, uint32_t events)
{
	return control(loop, EPOLL_CTL_ADD, watch, events);
}

int loop_modify(struct loop *loop, struct watch *watch, uint32_t events)
{
	return control(loop, EPOLL_CTL_MOD, watch, events);
}

void loop_remove(struct loop *loop, struct watch *watch)
{
	if (watch->fd >= 0)
		epoll_ctl(loop->fd, EPOLL_CTL_DEL, watch->fd, NULL);
	for (int i = 0; i < loop->batch_len; i++)
		if (loop->batch[i].data.ptr == watch)
			loop->batch[i].data.ptr = NULL;
}

int loop_wake_by(struct loop *loop, uint64_t deadline)
{
	const struct itimerspec when = {
		.it_value.tv_sec = (time_t)(deadline / NS_PER_S),
		.it_value.tv_nsec = (long)(deadline % NS_PER_S),
	};

	if (deadline >= loop->timer_due)
		return 0;
	if (timerfd_settime(loop->timer.fd, TFD_TIMER_ABSTIME, &when, NULL))
		return fail_errno("timerfd_settime");
	loop->timer_due = deadline;
	return 0;
}

int loop_interrupt(struct loop *loop)
{
	static const struct itimerspec past = { .it_value.tv_nsec = 1 };

	if (timerfd_settime(loop->timer.fd, TFD_TIMER_ABSTIME, &past, NULL))
		return fail_errno("timerfd_settime");
	return 0;
}

int loop_run(struct loop *loop, int timeout_ms)
{
	int count = epoll_wait(loop->fd, loop->batch, ARRAY_SIZE(loop->batch),
			       timeout_ms);

	if (count < 0)
		return fail_errno("waiting");

	loop->batch_len = count;
	for (int i = 0; i < count; i++) {
		struct watch *watch = loop->batch[i].data.ptr;

		if (watch)
			watch->ready(watch, loop->batch[i].events);
	}
	loop->batch_len = 0;
	return count;
}
