// SPDX-License-Identifier: MIT
/*
 * Polling, waiting and waking.
 *
 * Of the threads that wait on a thread-safe endpoint, one leads: it spins, and
 * sleeps on the paths. The others sleep until it leaves, and then one takes over.
 */
#include "endpoint/endpoint.h"

#define POLLS_PER_CLOCK 64

static int refuse_null_array(void)
{
	return fail(EINVAL, "the array for completions is NULL");
}

static __noinline int poll_locked(struct shim_endpoint *ep,
				  struct shim_completion *completions,
				  unsigned int max)
{
	const int err = endpoint_lock_to_poll(ep);
	bool worked;

	if (err)
		return err;
	cq_lend(&ep->cq, completions, max);
	worked = progress(ep);
	return endpoint_unlock(ep, worked, cq_return(&ep->cq, completions));
}

int shim_poll(struct shim_endpoint *ep, struct shim_completion *completions,
	      unsigned int max)
{
	if (unlikely(max && !completions))
		return refuse_null_array();
	if (!endpoint_is_plain(ep))
		return poll_locked(ep, completions, max);
	cq_lend(&ep->cq, completions, max);
	progress(ep);
	return cq_return(&ep->cq, completions);
}

static inline int read_counter(struct shim_endpoint *ep, enum shim_op op,
			       uint64_t *done, uint64_t *failed)
{
	if (op < SHIM_OP_SEND || op >= OP_COUNT)
		return fail(EINVAL, "%d is not a type of operation", op);
	/* A send that is counted must not wait for another call. */
	conns_flush(conns_of(ep));
	if (done)
		*done = ep->cq.counters[op][0];
	if (failed)
		*failed = ep->cq.counters[op][1];
	return 0;
}

static __noinline int read_counter_locked(struct shim_endpoint *ep,
					  enum shim_op op, uint64_t *done,
					  uint64_t *failed)
{
	return endpoint_look(ep, read_counter(ep, op, done, failed));
}

int shim_counter_read(struct shim_endpoint *ep, enum shim_op op, uint64_t *done,
		      uint64_t *failed)
{
	return endpoint_is_plain(ep) ?
		       read_counter(ep, op, done, failed) :
		       read_counter_locked(ep, op, done, failed);
}

int shim_endpoint_wake(struct shim_endpoint *ep)
{
	int err = endpoint_check(ep);

	if (err)
		return err;
	ep->waking++;
	ep->wakes++;
	if (endpoint_has_lock(ep)) {
		sleeper_wake(&ep->threads.sleepers[SLEEPER_LEADER]);
		sleeper_wake(&ep->threads.sleepers[SLEEPER_EVENT_LOOP]);
		ep->threads.turn++;
		futex_wake(&ep->threads.turn, INT_MAX);
	} else {
		err = loop_interrupt(&conns_of(ep)->host.loop);
	}
	ep->waking--;
	return err;
}

/* Returns whether there was a wake since @seen, and brings that up to date. */
static bool take_wakes(struct shim_endpoint *ep, unsigned int *seen)
{
	const unsigned int before = *seen;

	*seen = ep->wakes;
	return *seen != before;
}

int shim_endpoint_fd(const struct shim_endpoint *ep)
{
	const int err = endpoint_check(ep);

	if (err)
		return err;
	return endpoint_has_lock(ep) ? ep->threads.fd :
				       ep->proto.conns.host.loop.fd;
}

int shim_endpoint_arm(struct shim_endpoint *ep)
{
	int err = endpoint_lock(ep);

	if (err)
		return err;
	if (!cq_empty(&ep->cq))
		return endpoint_unlock(ep, false, -EAGAIN);
	if (endpoint_has_lock(ep)) {
		sleeper_reset(&ep->threads.sleepers[SLEEPER_EVENT_LOOP]);
		err = threads_arm(ep, SLEEPER_EVENT_LOOP);
	} else {
		err = progress_arm(ep);
	}
	if (!err && (take_wakes(ep, &ep->wakes_armed) || !cq_empty(&ep->cq)))
		err = -EAGAIN;
	return endpoint_unlock(ep, err, err);
}

struct wait {
	const struct shim_completion *out;
	int timeout_ms;
	/* Set late, since most waits are over before the clock is first read. */
	uint64_t deadline;
};

static inline bool has_result(const struct shim_endpoint *ep,
			      const struct wait *wait)
{
	return ep->cq.direct != wait->out || !cq_empty(&ep->cq);
}

static bool timed_out(struct wait *wait, uint64_t now)
{
	if (!wait->deadline)
		wait->deadline = wait->timeout_ms < 0 ?
					 NO_DEADLINE :
					 now + wait->timeout_ms * NS_PER_MS;
	return now >= wait->deadline;
}

static bool is_woken(struct shim_endpoint *ep)
{
	return ep->wakes != ep->wakes_waited;
}

/* Polls until a result, the timeout, a wake, or @spin_ns with nothing to do. */
static inline void spin(struct shim_endpoint *ep, uint64_t spin_ns,
			struct wait *wait)
{
	uint64_t last_work = 0, now;

	do {
		bool worked = false;

		for (int i = 0; i < POLLS_PER_CLOCK && !worked; i++)
			worked = progress(ep);
		if (likely(has_result(ep, wait))) {
			spin_succeeded(&ep->spin);
			return;
		}
		now = clock_ns();
		if (worked || !last_work)
			last_work = now;
	} while (!timed_out(wait, now) && now - last_work < spin_ns &&
		 !is_woken(ep));
}

static __noinline int sleep_once(struct shim_endpoint *ep, struct wait *wait)
{
	int err = progress_arm(ep);

	/* Arming may undo what a wake did to the loop, so look for one after. */
	if (err || has_result(ep, wait) || is_woken(ep))
		return err == -EAGAIN ? 0 : err;
	spin_failed(&ep->spin);
	err = progress_sleep(ep, deadline_left_ms(wait->deadline));
	progress(ep);
	return err;
}

/* Both release the lock while they sleep. */
static int sleep_as_leader(struct shim_endpoint *ep, struct wait *wait)
{
	int err = threads_arm(ep, SLEEPER_LEADER);

	threads_unlock(ep, err);
	if (!err)
		err = threads_sleep(ep, SLEEPER_LEADER,
				    deadline_left_ms(wait->deadline));
	threads_lock_to_poll(ep);
	if (err == -EAGAIN)
		return 0;
	spin_failed(&ep->spin);
	progress_expect_events(ep);
	return err;
}

static int sleep_as_follower(struct shim_endpoint *ep, unsigned int turn,
			     uint64_t timeout_ns)
{
	int error;

	threads_unlock(ep, false);
	error = futex_wait(&ep->threads.turn, turn, timeout_ns);
	threads_lock_to_poll(ep);
	return error == EINTR ? fail(EINTR, "waiting: %s", error_name(EINTR)) :
				0;
}

static __noinline int wait_locked(struct shim_endpoint *ep,
				  struct shim_completion *completions,
				  unsigned int max, int timeout_ms)
{
	struct wait wait = { .timeout_ms = timeout_ms };
	bool leads = false, spun = false, worked;
	int count, err = endpoint_lock_to_poll(ep);
	uint64_t last_work = 0, now;
	struct threads *threads;
	unsigned int wakes;

	if (err)
		return err;
	threads = &ep->threads;
	threads->waiters++;
	wakes = ep->wakes_waited;
	for (;;) {
		/* Read ahead of ep->wakes, so that a follower misses no wake. */
		const unsigned int turn = threads->turn;

		/* The array is lent only while the lock is held. */
		cq_lend(&ep->cq, completions, max);
		worked = spun ? threads_progress(ep) : progress(ep);
		count = cq_return(&ep->cq, completions);
		if (count || !cq_empty(&ep->cq) || !timeout_ms || err ||
		    conns_of(ep)->shut_down)
			break;
		if (take_wakes(ep, &wakes)) {
			ep->wakes_waited = wakes;
			break;
		}
		now = clock_ns();
		if (timed_out(&wait, now))
			break;

		if (!threads->has_leader)
			threads->has_leader = leads = true;
		if (worked || !last_work)
			last_work = now;
		spun = worked ||
		       (leads && now - last_work < spin_limit(&ep->spin));
		if (spun) {
			threads_unlock(ep, worked);
			threads_lock_to_poll(ep);
			continue;
		}
		err = leads ? sleep_as_leader(ep, &wait) :
			      sleep_as_follower(ep, turn, wait.deadline - now);
		last_work = 0;
	}

	if (spun && count)
		spin_succeeded(&ep->spin);
	if (leads)
		threads->has_leader = false;
	if (--threads->waiters && !threads->has_leader) {
		threads->turn++;
		futex_wake(&threads->turn, 1);
	}
	return endpoint_unlock(ep, worked, count ?: err);
}

int shim_wait(struct shim_endpoint *ep, struct shim_completion *completions,
	      unsigned int max, int timeout_ms)
{
	struct wait wait = { .out = completions, .timeout_ms = timeout_ms };
	int err = 0;

	if (unlikely(max && !completions))
		return refuse_null_array();
	if (!endpoint_is_plain(ep))
		return wait_locked(ep, completions, max, timeout_ms);
	cq_lend(&ep->cq, completions, max);
	progress(ep);

	while (!has_result(ep, &wait) && timeout_ms && !err) {
		const uint64_t spin_ns = spin_limit(&ep->spin);

		if (spin_ns)
			spin(ep, spin_ns, &wait);
		if (has_result(ep, &wait) ||
		    take_wakes(ep, &ep->wakes_waited) ||
		    timed_out(&wait, clock_ns()))
			break;
		err = sleep_once(ep, &wait);
	}
	return cq_return(&ep->cq, completions) ?: err;
}
