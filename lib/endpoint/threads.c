// SPDX-License-Identifier: MIT
/* The lock of a thread-safe endpoint, and its sleepers. */
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "endpoint/endpoint.h"

/* Most calls are over within this many turns of a spin. */
#define LOCK_SPINS 128
/* Giving way on each post would cost a context switch each on a full machine. */
#define CALLS_PER_GIVE_WAY 32
/* The thread that is to go first may get no CPU. */
#define GIVE_WAY_MAX_NS NS_PER_MS
#define POLLS_PER_LOCK 16

#define peek(word) atomic_load_explicit(word, memory_order_relaxed)
/* For a word that only the lock's holder writes. */
#define bump(word) \
	atomic_store_explicit(word, peek(word) + 1, memory_order_relaxed)

static int open_descriptors(struct shim_endpoint *ep)
{
	struct threads *threads = &ep->threads;
	struct epoll_event event = { .events = EPOLLIN };

	for (int i = 0; i < SLEEPERS; i++) {
		threads->sleepers[i].eventfd =
			fd_new(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
		if (threads->sleepers[i].eventfd < 0)
			return fail_errno("eventfd");
	}
	/* In the loop itself, another thread's progress would take the wake-up. */
	threads->fd = fd_new(epoll_create1(EPOLL_CLOEXEC));
	if (threads->fd < 0)
		return fail_errno("epoll_create1");
	if (epoll_ctl(threads->fd, EPOLL_CTL_ADD, conns_of(ep)->host.loop.fd,
		      &event) ||
	    epoll_ctl(threads->fd, EPOLL_CTL_ADD,
		      threads->sleepers[SLEEPER_EVENT_LOOP].eventfd, &event))
		return fail_errno("cannot watch a descriptor");
	return 0;
}

int threads_open(struct shim_endpoint *ep)
{
	int err;

	ep->threads.fd = -1;
	for (int i = 0; i < SLEEPERS; i++)
		ep->threads.sleepers[i].eventfd = -1;
	err = open_descriptors(ep);
	if (!err && ep->flags & SHIM_ENDPOINT_AUTO_PROGRESS)
		err = progress_thread_start(ep);
	if (err)
		threads_close(ep);
	return err;
}

void threads_close(struct shim_endpoint *ep)
{
	fd_close(ep->threads.fd);
	for (int i = 0; i < SLEEPERS; i++)
		fd_close(ep->threads.sleepers[i].eventfd);
}

static bool lock_is_wanted(struct threads *threads)
{
	return peek(&threads->queued) != peek(&threads->admitted);
}

/* The lock is not fair, so a thread that loops would keep all others out. */
static __noinline void give_way(struct threads *threads)
{
	const unsigned int admitted = peek(&threads->admitted);
	uint64_t deadline = 0;

	for (int spins = 0;
	     lock_is_wanted(threads) && peek(&threads->admitted) == admitted;
	     spins++) {
		if (spins < LOCK_SPINS)
			cpu_relax();
		else if (!deadline)
			deadline = clock_ns() + GIVE_WAY_MAX_NS;
		else if (sched_yield() || clock_ns() > deadline)
			return;
	}
}

static __noinline void queue_for_lock(struct threads *threads)
{
	int spins = LOCK_SPINS;

	atomic_fetch_add_explicit(&threads->queued, 1, memory_order_relaxed);
	while (spins && !lock_try(&threads->lock)) {
		cpu_relax();
		spins--;
	}
	if (!spins)
		lock_wait(&threads->lock);
	bump(&threads->admitted);
}

void threads_lock(struct shim_endpoint *ep, bool to_progress)
{
	struct threads *threads = &ep->threads;

	if (unlikely(lock_is_wanted(threads)) &&
	    (to_progress || !(peek(&threads->calls) % CALLS_PER_GIVE_WAY)))
		give_way(threads);
	if (unlikely(!lock_try(&threads->lock)))
		queue_for_lock(threads);
	bump(&threads->calls);
}

void threads_lock_to_poll(struct shim_endpoint *ep)
{
	threads_lock(ep, true);
	bump(&ep->threads.polls);
}

void sleeper_wake(struct sleeper *sleeper)
{
	eventfd_write(sleeper->eventfd, 1);
}

void sleeper_reset(struct sleeper *sleeper)
{
	eventfd_t count;

	eventfd_read(sleeper->eventfd, &count);
}

static int arm(struct shim_endpoint *ep)
{
	const int err = progress_arm(ep);

	ep->threads.armed_at_tick = conns_of(ep)->last_tick;
	return err;
}

static __noinline void tell_sleepers(struct shim_endpoint *ep, bool changed)
{
	/* Arming for them keeps a poll that found nothing from waking anyone. */
	if (!changed && (!conns_of(ep)->host.armed ||
			 conns_of(ep)->last_tick != ep->threads.armed_at_tick))
		changed = arm(ep);

	for (int i = 0; i < SLEEPERS; i++) {
		struct sleeper *sleeper = &ep->threads.sleepers[i];
		const bool has_completions = i != SLEEPER_PROGRESS_THREAD &&
					     !cq_empty(&ep->cq);

		if ((changed || has_completions) && peek(&sleeper->asleep) &&
		    atomic_exchange(&sleeper->asleep, false))
			sleeper_wake(sleeper);
	}
}

void threads_unlock(struct shim_endpoint *ep, bool changed)
{
	struct threads *threads = &ep->threads;
	bool any_asleep = false;

	for (int i = 0; i < SLEEPERS; i++)
		any_asleep |= peek(&threads->sleepers[i].asleep);
	if (any_asleep)
		tell_sleepers(ep, changed);
	if (peek(&threads->polls) & 1)
		bump(&threads->polls);
	lock_release(&threads->lock);
}

int endpoint_lock(struct shim_endpoint *ep)
{
	const int err = endpoint_check(ep);

	if (!err && endpoint_has_lock(ep))
		threads_lock(ep, false);
	return err;
}

int endpoint_lock_to_poll(struct shim_endpoint *ep)
{
	const int err = endpoint_check(ep);

	if (!err)
		threads_lock_to_poll(ep);
	return err;
}

bool threads_progress(struct shim_endpoint *ep)
{
	for (int i = 0; i < POLLS_PER_LOCK; i++) {
		if (progress(ep))
			return true;
		if (lock_is_wanted(&ep->threads))
			break;
	}
	return false;
}

int threads_arm(struct shim_endpoint *ep, enum sleeper_type type)
{
	const int err = arm(ep);

	if (!err)
		atomic_store(&ep->threads.sleepers[type].asleep, true);
	return err;
}

int threads_sleep(struct shim_endpoint *ep, enum sleeper_type type,
		  int timeout_ms)
{
	struct sleeper *sleeper = &ep->threads.sleepers[type];
	struct pollfd fds[] = {
		{ .fd = sleeper->eventfd, .events = POLLIN },
		{ .fd = conns_of(ep)->host.loop.fd, .events = POLLIN },
	};
	const int count = poll(fds, ARRAY_SIZE(fds), timeout_ms);

	atomic_store(&sleeper->asleep, false);
	if (count < 0)
		return fail_errno("waiting");
	if (fds[0].revents)
		sleeper_reset(sleeper);
	return 0;
}
