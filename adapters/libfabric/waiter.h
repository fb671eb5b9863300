/* SPDX-License-Identifier: MIT */
/*
 * The wait object of a completion queue, a counter or an event queue: an epoll
 * descriptor over the endpoints bound to it, and over an eventfd.
 *
 * An endpoint's descriptor reports only what no call has picked up yet. So
 * while a waiter is armed, every call on the domain ends by arming the
 * endpoints again, and by writing the eventfd if it made the waiter ready.
 */
#ifndef SHIM_PROVIDER_WAITER_H
#define SHIM_PROVIDER_WAITER_H

#include "domain.h"

struct waiter {
	/* On the domain's list. */
	bool armed;
	/* By fi_trywait(), so that we cannot tell when the sleep is over. */
	bool armed_by_user;
	/* The eventfd is set, and stays so until all sleepers have seen it. */
	bool woken;
	unsigned int sleepers;
	LIST_ENTRY(waiter) link;

	enum fi_wait_obj type;
	/* Both are -1 for a type that never sleeps. */
	int epoll_fd;
	int event_fd;
	/* NULL for an event queue, which keeps its eventfd itself. */
	struct domain *domain;
	struct wait_set *set;
	/* Makes no progress. */
	bool (*ready)(struct waiter *waiter);
	/* Calls of waiter_signal(), which takes no lock. */
	atomic_uint signals;
	unsigned int signals_seen;
};

/* The caller has zeroed @waiter, and may have set its domain and ready(). */
int waiter_init(struct waiter *waiter, enum fi_wait_obj type,
		struct fid_wait *set);
void waiter_destroy(struct waiter *waiter);

/* Both may be repeated. */
int waiter_watch(struct waiter *waiter, int fd);
void waiter_unwatch(struct waiter *waiter, int fd);

/* FI_GETWAIT and FI_GETWAITOBJ. */
int waiter_control(struct waiter *waiter, int command, void *arg);

/* Outside domain_enter(): these three take the lock if they need it. */
int waiter_try(struct waiter *waiter);
int waiter_signal(struct waiter *waiter);
/*
 * Calls @attempt, inside domain_enter(), until it gives anything but
 * -FI_EAGAIN. Gives -FI_ETIMEDOUT, or -FI_EINTR for either kind of signal.
 */
ssize_t waiter_block(struct waiter *waiter, int timeout_ms,
		     ssize_t (*attempt)(void *arg), void *arg);

/* Ends the sleep of all who armed it. */
void waiter_wake(struct waiter *waiter);

uint64_t now_ns(void);
uint64_t deadline_after(int timeout_ms);
/* Sleeps until the wait object is readable; 0, -FI_ETIMEDOUT or -FI_EINTR. */
int waiter_sleep(const struct waiter *waiter, uint64_t deadline);

#endif
