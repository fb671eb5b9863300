// SPDX-License-Identifier: MIT
#include "waiter.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "cq.h"
#include "sets.h"

#define NS_PER_MS UINT64_C(1000000)
/* Long enough for a peer that is running to answer. */
#define SPIN_NS 50000
/* An endpoint that still has work after these is too busy to sleep on. */
#define ARM_ATTEMPTS 4

uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

uint64_t deadline_after(int timeout_ms)
{
	return timeout_ms < 0 ? UINT64_MAX : now_ns() + timeout_ms * NS_PER_MS;
}

int waiter_watch(struct waiter *waiter, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	if (waiter->epoll_fd < 0 || fd < 0 ||
	    !epoll_ctl(waiter->epoll_fd, EPOLL_CTL_ADD, fd, &event))
		return 0;
	return errno == EEXIST ? 0 : -errno;
}

void waiter_unwatch(struct waiter *waiter, int fd)
{
	if (waiter->epoll_fd >= 0 && fd >= 0)
		epoll_ctl(waiter->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

/* What a program prints to a closed standard stream must not come here. */
static int above_stdio(int fd)
{
	int moved;

	if (fd < 0 || fd > STDERR_FILENO)
		return fd;
	moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	close(fd);
	if (moved < 0)
		errno = EMFILE;
	return moved;
}

static int open_descriptors(struct waiter *waiter)
{
	waiter->epoll_fd = above_stdio(epoll_create1(EPOLL_CLOEXEC));
	if (waiter->epoll_fd < 0)
		return -errno;
	waiter->event_fd = above_stdio(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (waiter->event_fd < 0)
		return -errno;
	return waiter_watch(waiter, waiter->event_fd);
}

int waiter_init(struct waiter *waiter, enum fi_wait_obj type,
		struct fid_wait *set)
{
	int err;

	waiter->type = type;
	waiter->epoll_fd = -1;
	waiter->event_fd = -1;
	if (type == FI_WAIT_NONE || type == FI_WAIT_YIELD)
		return 0;
	if (type == FI_WAIT_MUTEX_COND)
		return refuse(
			FI_ENOSYS,
			"no thread of ours could signal a condition; use FI_WAIT_FD\n");
	if (type > FI_WAIT_POLLFD)
		return -FI_EINVAL;

	err = open_descriptors(waiter);
	if (!err && type == FI_WAIT_SET)
		err = wait_set_join(set, waiter);
	if (err)
		waiter_destroy(waiter);
	return err;
}

static void disarm(struct waiter *waiter)
{
	if (waiter->armed)
		LIST_REMOVE(waiter, link);
	waiter->armed = false;
	waiter->armed_by_user = false;
}

void waiter_destroy(struct waiter *waiter)
{
	if (waiter->set)
		wait_set_leave(waiter);
	if (waiter->domain) {
		domain_enter(waiter->domain);
		disarm(waiter);
		domain_leave(waiter->domain);
	}
	if (waiter->epoll_fd >= 0)
		close(waiter->epoll_fd);
	if (waiter->event_fd >= 0)
		close(waiter->event_fd);
}

static int get_pollfd(const struct waiter *waiter, struct fi_wait_pollfd *out)
{
	const size_t room = out->nfds;

	out->change_index = 1;
	out->nfds = 1;
	if (!room)
		return -FI_ETOOSMALL;
	*out->fd = (struct pollfd){ .fd = waiter->epoll_fd, .events = POLLIN };
	return 0;
}

int waiter_control(struct waiter *waiter, int command, void *arg)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!arg)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)arg = waiter->type == FI_WAIT_UNSPEC ?
						   FI_WAIT_FD :
						   waiter->type;
		return 0;
	}
	if (waiter->epoll_fd < 0)
		return -FI_ENODATA;
	if (waiter->type == FI_WAIT_POLLFD)
		return get_pollfd(waiter, arg);
	*(int *)arg = waiter->epoll_fd;
	return 0;
}

void waiter_wake(struct waiter *waiter)
{
	if (waiter->sleepers || waiter->armed_by_user) {
		eventfd_write(waiter->event_fd, 1);
		waiter->woken = true;
	}
	disarm(waiter);
}

static bool has_armed_waiter(struct ep *ep)
{
	struct waiter *waiter;

	LIST_FOREACH(waiter, &ep->domain->armed, link)
		if (ep_signals(ep, waiter))
			return true;
	return false;
}

static bool arm_endpoint(struct ep *ep)
{
	for (int i = 0; i < ARM_ATTEMPTS; i++) {
		if (!shim_endpoint_arm(ep->shim))
			return true;
		cq_collect(ep);
	}
	return false;
}

void waiters_rearm(struct domain *domain)
{
	struct waiter *waiter, *next;
	bool busy = false;
	struct ep *ep;

	/* Arming makes progress, so arm all endpoints before checking waiters. */
	LIST_FOREACH(ep, &domain->eps, link)
		busy |= has_armed_waiter(ep) && !arm_endpoint(ep);
	for (waiter = LIST_FIRST(&domain->armed); waiter; waiter = next) {
		next = LIST_NEXT(waiter, link);
		if (busy || waiter->ready(waiter))
			waiter_wake(waiter);
	}
}

/* Returns whether it is safe to sleep. */
static bool arm(struct waiter *waiter)
{
	eventfd_t count;

	if (waiter->woken && waiter->sleepers)
		return false;
	if (!waiter->sleepers)
		eventfd_read(waiter->event_fd, &count);
	waiter->woken = false;
	if (!waiter->armed)
		LIST_INSERT_HEAD(&waiter->domain->armed, waiter, link);
	waiter->armed = true;
	waiters_rearm(waiter->domain);
	return waiter->armed;
}

int waiter_try(struct waiter *waiter)
{
	bool safe;

	if (waiter->epoll_fd < 0)
		return -FI_EINVAL;
	if (!waiter->domain)
		return waiter->ready(waiter) ? -FI_EAGAIN : 0;
	if (waiter->domain->inherited)
		return domain_refuse_child();
	domain_enter(waiter->domain);
	safe = arm(waiter);
	waiter->armed_by_user = safe;
	domain_unlock(waiter->domain);
	return safe ? 0 : -FI_EAGAIN;
}

int waiter_signal(struct waiter *waiter)
{
	if (waiter->type == FI_WAIT_NONE)
		return -FI_ENOSYS;
	waiter->signals++;
	if (waiter->event_fd >= 0)
		eventfd_write(waiter->event_fd, 1);
	return 0;
}

int waiter_sleep(const struct waiter *waiter, uint64_t deadline)
{
	struct pollfd readable = { .fd = waiter->epoll_fd, .events = POLLIN };
	const uint64_t now = now_ns();
	int timeout_ms = -1;

	if (now >= deadline)
		return -FI_ETIMEDOUT;
	if (waiter->type == FI_WAIT_YIELD) {
		sched_yield();
		return 0;
	}
	if (deadline != UINT64_MAX)
		timeout_ms =
			(int)((deadline - now + NS_PER_MS - 1) / NS_PER_MS);
	return poll(&readable, 1, timeout_ms) < 0 ? -FI_EINTR : 0;
}

/* Lets other threads into the domain, and sleeps if that is safe. */
static int sleep_unlocked(struct waiter *waiter, uint64_t deadline,
			  unsigned int signals)
{
	struct domain *domain = waiter->domain;
	int err = 0;

	if (waiter->type == FI_WAIT_YIELD || !arm(waiter)) {
		domain_leave(domain);
		sched_yield();
		domain_enter(domain);
		return 0;
	}
	/* Arming may have cleared the eventfd of a signal. */
	if (waiter->signals == signals) {
		waiter->sleepers++;
		domain_unlock(domain);
		err = waiter_sleep(waiter, deadline);
		domain_enter(domain);
		waiter->sleepers--;
	}
	if (!waiter->sleepers && !waiter->armed_by_user)
		disarm(waiter);
	return err;
}

ssize_t waiter_block(struct waiter *waiter, int timeout_ms,
		     ssize_t (*attempt)(void *arg), void *arg)
{
	const uint64_t deadline = deadline_after(timeout_ms);
	const uint64_t spin_end = now_ns() + SPIN_NS;
	struct domain *domain = waiter->domain;
	unsigned int signals;
	ssize_t result;
	int err = 0;

	if (waiter->type == FI_WAIT_NONE || waiter->type == FI_WAIT_SET)
		return refuse(FI_EINVAL,
			      "blocking needs a wait object of its own\n");
	if (domain->inherited)
		return domain_refuse_child();
	domain_enter(domain);
	signals = waiter->signals_seen;
	while ((result = attempt(arg)) == -FI_EAGAIN && !err) {
		const uint64_t now = now_ns();

		if (waiter->signals != signals) {
			waiter->signals_seen = waiter->signals;
			waiter_wake(waiter);
			err = -FI_EINTR;
		} else if (now >= deadline) {
			err = -FI_ETIMEDOUT;
		} else if (now >= spin_end) {
			err = sleep_unlocked(waiter, deadline, signals);
		} else {
			domain_leave(domain);
			domain_enter(domain);
		}
	}
	domain_leave(domain);
	return result == -FI_EAGAIN ? err : result;
}
