// SPDX-License-Identifier: MIT
/*
 * Making progress in the caller's thread, and getting ready to sleep.
 *
 * Frames are found without a system call. New connections, dead peers and deadlines
 * are not, so a tick asks the kernel: often while nothing else happens, and
 * seldom while frames flow.
 */
#include "endpoint/endpoint.h"
#include "path/handshake.h"

#define BUSY_TICK_NS (20 * NS_PER_MS)
/* How often a sleeper wakes for housekeeping, while there is any. */
#define SLEEPING_TICK_NS (250 * NS_PER_MS)
#define CONNECTING_TICK_NS (10 * NS_PER_MS)
/* Seldom enough that growing again costs a busy endpoint next to nothing. */
#define TRIM_NS NS_PER_S
/* A caller that polls seldom must not wait more polls for a tick. */
#define POLLS_PER_CLOCK 3
/* A sleeper looks at device copies and fences this often, backing off. */
#define NAP_MIN_NS (20 * NS_PER_US)
#define NAP_MAX_NS (2 * NS_PER_MS)
/* A send may wait for hours to become safe, if its receiver is stopped. */
#define LINK_NAP_MAX_NS (50 * NS_PER_MS)

static bool run_loop(struct shim_endpoint *ep)
{
	ep->may_have_slept = false;
	return loop_run(&conns_of(ep)->host.loop, 0) > 0;
}

/* A burst leaves memory behind in these, and in the completion queue. */
#define POOLS(ep)                                         \
	{                                                 \
		&(ep)->receive_pool, &(ep)->message_pool, \
			&(ep)->proto.request_pool,        \
			&(ep)->proto.announcement_pool,   \
			&(ep)->proto.tiny_pool,           \
			&(ep)->proto.conns.control_pool,  \
	}

static bool has_spare(struct shim_endpoint *ep)
{
	const struct pool *pools[] = POOLS(ep);

	for (size_t i = 0; i < ARRAY_SIZE(pools); i++)
		if (pool_has_spare(pools[i]))
			return true;
	return cq_has_spare(&ep->cq) || ep->proto.spares.bytes;
}

static void trim(struct shim_endpoint *ep, uint64_t now)
{
	struct pool *pools[] = POOLS(ep);

	if (!has_spare(ep) || now - ep->last_trim < TRIM_NS)
		return;
	ep->last_trim = now;
	for (size_t i = 0; i < ARRAY_SIZE(pools); i++)
		pool_trim(pools[i]);
	cq_trim(&ep->cq);
	spares_trim(&ep->proto.spares);
}

static __noinline bool tick(struct shim_endpoint *ep, uint64_t coarse_now)
{
	const bool worked = run_loop(ep);
	const uint64_t now = clock_ns();

	handshake_expire(&conns_of(ep)->host, now);
	conns_tick(conns_of(ep), now, coarse_now - conns_of(ep)->last_tick);
	for (struct path **path = conns_of(ep)->paths; *path; path++)
		(*path)->ops->tick(*path, now);
	headers_review(conns_of(ep));
	trim(ep, now);
	proto_trim_rings(&ep->proto, coarse_now);

	conns_of(ep)->last_tick = coarse_now;
	ep->worked_since_tick = false;
	return worked;
}

static bool expects_events(struct shim_endpoint *ep)
{
	return ep->may_have_slept || conns_of(ep)->host.unauthenticated_count ||
	       !list_empty(&conns_of(ep)->connecting);
}

bool progress_look_at_clock(struct shim_endpoint *ep)
{
	const uint64_t now = clock_coarse_ns();
	const uint64_t elapsed = now - conns_of(ep)->last_tick;
	bool worked = false;

	if (unlikely(elapsed) &&
	    (elapsed >= BUSY_TICK_NS || !ep->worked_since_tick))
		worked = tick(ep, now);
	else if (unlikely(expects_events(ep)))
		worked = run_loop(ep);
	ep->polls_to_clock = expects_events(ep) ? 0 : POLLS_PER_CLOCK;
	return worked;
}

static bool do_waiting_work(struct shim_endpoint *ep)
{
	bool worked = !list_empty(&ep->proto.busy) &&
		      proto_step_requests(&ep->proto);

	list_for_each_safe(pos, &conns_of(ep)->backlog)
		worked |= proto_push(
			container_of(pos, struct connection, backlog));
	if (worked)
		ep->nap_ns = 0;
	return worked;
}

bool progress_rest(struct shim_endpoint *ep)
{
	bool worked = false;

	if (!list_empty(&conns_of(ep)->backlog) || !list_empty(&ep->proto.busy))
		worked = do_waiting_work(ep);
	conns_flush(conns_of(ep));
	return worked;
}

/* How long the endpoint may sleep with no event; 0 for ever. */
static uint64_t sleep_limit(struct shim_endpoint *ep, bool housekeeping)
{
	if (ep->proto.waits_on_memory || ep->proto.waits_on_link) {
		ep->nap_ns = min_u64(max_u64(2 * ep->nap_ns, NAP_MIN_NS),
				     ep->proto.waits_on_memory ?
					     NAP_MAX_NS :
					     LINK_NAP_MAX_NS);
		return ep->nap_ns;
	}
	if (!list_empty(&conns_of(ep)->connecting))
		return CONNECTING_TICK_NS;
	return housekeeping || conns_of(ep)->host.unauthenticated_count ?
		       SLEEPING_TICK_NS :
		       0;
}

int progress_arm(struct shim_endpoint *ep)
{
	bool housekeeping = false;
	uint64_t limit;

	headers_review(conns_of(ep));
	conns_of(ep)->host.armed = true;
	for (struct path **path = conns_of(ep)->paths; *path; path++)
		housekeeping |= (*path)->ops->arm(*path);

	/* Whatever came before the paths were armed woke nobody. */
	ep->proto.waits_on_memory = false;
	ep->proto.waits_on_link = false;
	if (progress(ep) || !conns_of(ep)->host.armed)
		return -EAGAIN;

	progress_expect_events(ep);
	limit = sleep_limit(ep, housekeeping || has_spare(ep) ||
					proto_has_idle_rings(&ep->proto));
	return limit ? loop_wake_by(&conns_of(ep)->host.loop,
				    clock_ns() + limit) :
		       0;
}

int progress_sleep(struct shim_endpoint *ep, int timeout_ms)
{
	int count = loop_run(&conns_of(ep)->host.loop, timeout_ms);

	ep->may_have_slept = false;
	return count < 0 ? count : 0;
}
