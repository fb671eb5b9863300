// SPDX-License-Identifier: MIT
/*
 * The thread of SHIM_ENDPOINT_AUTO_PROGRESS.
 *
 * It serves the endpoint as a waiter would, until it sees the program poll. It
 * then stands by: it naps, and reads a counter after each nap. That takes no
 * lock and arms no path, so peers ring no doorbell for it.
 */
#include "base/thread.h"
#include "endpoint/endpoint.h"

/* Naps start short, so that a lone poll hardly interrupts a transfer. */
#define NAP_MIN_NS (50 * NS_PER_US)
#define NAP_MAX_NS (4 * NS_PER_MS)
/* A program that polls less often than this leaves the paths idle. */
#define POLL_GAP_MAX_NS (50 * NS_PER_US)

static unsigned int polls_of(struct threads *threads)
{
	return atomic_load_explicit(&threads->polls, memory_order_relaxed);
}

/* @before is the count from before the last nap. */
static bool program_polls(struct threads *threads, unsigned int before)
{
	const unsigned int polls = polls_of(threads);

	/* A waiter may poll seldom, but is there as soon as it is needed. */
	if (polls & 1 || (threads->has_leader && polls != before))
		return true;
	futex_wait(&threads->stopping, 0, POLL_GAP_MAX_NS);
	return polls_of(threads) != polls;
}

static void stand_by(struct threads *threads)
{
	unsigned int before = polls_of(threads);
	uint64_t nap_ns = NAP_MIN_NS;

	while (!threads->stopping && program_polls(threads, before)) {
		before = polls_of(threads);
		futex_wait(&threads->stopping, 0, nap_ns);
		nap_ns = min_u64(2 * nap_ns, NAP_MAX_NS);
	}
}

/* Releases the lock. Returns whether it woke for the endpoint's own timer. */
static bool sleep_once(struct shim_endpoint *ep)
{
	int err = threads_arm(ep, SLEEPER_PROGRESS_THREAD);
	const uint64_t timer_due = conns_of(ep)->host.loop.timer_due;

	threads_unlock(ep, err);
	if (!err)
		err = threads_sleep(ep, SLEEPER_PROGRESS_THREAD, -1);
	/* There is nobody to tell, so try again without hogging a core. */
	if (err && err != -EAGAIN)
		futex_wait(&ep->threads.stopping, 0, NAP_MAX_NS);
	return !err && clock_ns() >= timer_due;
}

/* Returns when the program polls. */
static void serve(struct shim_endpoint *ep, struct spin *spin)
{
	struct threads *threads = &ep->threads;
	unsigned int polls = polls_of(threads);
	bool slept = false, for_timer = false, spun = false;
	/* Zero while there was none that makes a spin worth it. */
	uint64_t last_work = 0;

	while (!threads->stopping && polls == polls_of(threads)) {
		bool worked;

		threads_lock(ep, true);
		if (slept)
			progress_expect_events(ep);
		worked = threads_progress(ep);
		if (worked && spun)
			spin_succeeded(spin);
		if (worked && !for_timer)
			last_work = clock_ns();
		spun = !worked && clock_ns() - last_work < spin_limit(spin);
		slept = !worked && !spun;
		for_timer = false;
		if (!slept) {
			threads_unlock(ep, worked);
			continue;
		}

		if (last_work)
			spin_failed(spin);
		last_work = 0;
		for_timer = sleep_once(ep);
		/* The same event has woken a waiter. */
		if (threads->has_leader)
			return;
		polls = polls_of(threads);
	}
}

static void *run(void *arg)
{
	struct shim_endpoint *ep = arg;
	struct spin spin = { .ns = SPIN_MAX_NS };

	pthread_setname_np(pthread_self(), "shim-progress");
	while (!ep->threads.stopping) {
		serve(ep, &spin);
		stand_by(&ep->threads);
	}
	return NULL;
}

int progress_thread_start(struct shim_endpoint *ep)
{
	const int error = thread_start(&ep->threads.progress_thread, run, ep);

	return error ? fail(error, "cannot start the progress thread: %s",
			    error_name(error)) :
		       0;
}

void progress_thread_stop(struct shim_endpoint *ep)
{
	struct threads *threads = &ep->threads;

	threads->stopping = true;
	futex_wake(&threads->stopping, 1);
	sleeper_wake(&threads->sleepers[SLEEPER_PROGRESS_THREAD]);
	pthread_join(threads->progress_thread, NULL);
}
