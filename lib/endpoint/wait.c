// SPDX-License-Identifier: MIT
/*
 * Polling and waiting.
 *
 * Spinning pays while the peer runs on another core, and only delays it when
 * the two share one. So the spin halves each time that it fails, is restored
 * when it succeeds, and now and then is tried again in full.
 */
#include "endpoint/endpoint.h"

#define SPIN_MIN_NS NS_PER_US
#define SLEEPS_PER_RETRY 128
#define POLLS_PER_CLOCK 64

static inline int poll_check(const struct shim_endpoint *ep,
			     const struct shim_completion *completions,
			     unsigned int max)
{
	if (unlikely(max && !completions))
		return fail(EINVAL, "the array for completions is NULL");
	return endpoint_check(ep);
}

int shim_poll(struct shim_endpoint *ep, struct shim_completion *completions,
	      unsigned int max)
{
	int err = poll_check(ep, completions, max);

	if (unlikely(err))
		return err;
	cq_lend(&ep->cq, completions, max);
	progress(ep);
	return cq_return(&ep->cq, completions);
}

int shim_counter_read(struct shim_endpoint *ep, enum shim_op op, uint64_t *done,
		      uint64_t *failed)
{
	int err = endpoint_check(ep);

	if (err)
		return err;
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

int shim_endpoint_fd(const struct shim_endpoint *ep)
{
	return endpoint_check(ep) ?: ep->proto.conns.host.loop.fd;
}

int shim_endpoint_arm(struct shim_endpoint *ep)
{
	int err = endpoint_check(ep);

	if (!err && cq_empty(&ep->cq))
		err = progress_arm(ep);
	return err ?: cq_empty(&ep->cq) ? 0 : -EAGAIN;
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

/* Polls until a result, the timeout, or @spin_ns with nothing to do. */
static inline void spin(struct shim_endpoint *ep, uint64_t spin_ns,
			struct wait *wait)
{
	uint64_t last_work = 0, now;

	do {
		bool worked = false;

		for (int i = 0; i < POLLS_PER_CLOCK && !worked; i++)
			worked = progress(ep);
		if (likely(has_result(ep, wait))) {
			ep->spin_ns = SPIN_MAX_NS;
			return;
		}
		now = clock_ns();
		if (worked || !last_work)
			last_work = now;
	} while (!timed_out(wait, now) && now - last_work < spin_ns);
}

static __noinline int sleep_once(struct shim_endpoint *ep, struct wait *wait)
{
	int err = progress_arm(ep);

	if (err || has_result(ep, wait))
		return err == -EAGAIN ? 0 : err;
	ep->spin_ns = ep->spin_ns >= 2 * SPIN_MIN_NS ? ep->spin_ns / 2 : 0;
	ep->sleeps++;
	err = progress_sleep(ep, deadline_left_ms(wait->deadline));
	progress(ep);
	return err;
}

int shim_wait(struct shim_endpoint *ep, struct shim_completion *completions,
	      unsigned int max, int timeout_ms)
{
	struct wait wait = { .out = completions, .timeout_ms = timeout_ms };
	int err = poll_check(ep, completions, max);

	if (unlikely(err))
		return err;
	cq_lend(&ep->cq, completions, max);
	progress(ep);

	while (!has_result(ep, &wait) && timeout_ms && !err) {
		const uint64_t spin_ns = ep->sleeps % SLEEPS_PER_RETRY ?
						 ep->spin_ns :
						 SPIN_MAX_NS;

		if (spin_ns)
			spin(ep, spin_ns, &wait);
		if (has_result(ep, &wait) || timed_out(&wait, clock_ns()))
			break;
		err = sleep_once(ep, &wait);
	}
	return cq_return(&ep->cq, completions) ?: err;
}
