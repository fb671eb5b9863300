// SPDX-License-Identifier: MIT
/*
 * Making progress in the caller's thread, and getting ready to sleep.
 *
 * Frames are found without a system call. Callers, dead peers and deadlines
 * are not, so a tick asks the kernel: often while nothing else happens, and
 * seldom while frames flow.
 */
#include "base/clock.h"
#include "path/handshake.h"
#include "proto/request.h"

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

static bool run_loop(struct proto *proto)
{
	proto->may_have_slept = false;
	return loop_run(&proto->host.loop, 0) > 0;
}

static bool has_spare(struct proto *proto)
{
	return pool_has_spare(&proto->request_pool) ||
	       pool_has_spare(&proto->announcement_pool) ||
	       pool_has_spare(&proto->control_pool) ||
	       pool_has_spare(&proto->tiny_pool) || proto->up->has_spare(proto);
}

static void trim(struct proto *proto, uint64_t now)
{
	if (!has_spare(proto) || now - proto->last_trim < TRIM_NS)
		return;
	proto->last_trim = now;
	pool_trim(&proto->request_pool);
	pool_trim(&proto->announcement_pool);
	pool_trim(&proto->control_pool);
	pool_trim(&proto->tiny_pool);
	proto->up->trim(proto);
}

static __noinline bool tick(struct proto *proto, uint64_t coarse_now)
{
	const bool worked = run_loop(proto);
	const uint64_t now = clock_ns();

	handshake_expire(&proto->host, now);
	conns_tick(proto, now, coarse_now - proto->last_tick);
	for (struct path **path = proto->paths; *path; path++)
		(*path)->ops->tick(*path, now);
	headers_review(proto);
	trim(proto, now);

	proto->last_tick = coarse_now;
	proto->worked_since_tick = false;
	return worked;
}

static bool expects_events(const struct proto *proto)
{
	return proto->may_have_slept || proto->host.stranger_count ||
	       !list_empty(&proto->connecting);
}

bool proto_look_at_clock(struct proto *proto)
{
	const uint64_t now = clock_coarse_ns();
	const uint64_t elapsed = now - proto->last_tick;
	bool worked = false;

	if (unlikely(elapsed) &&
	    (elapsed >= BUSY_TICK_NS || !proto->worked_since_tick))
		worked = tick(proto, now);
	else if (unlikely(expects_events(proto)))
		worked = run_loop(proto);
	proto->polls_to_clock = expects_events(proto) ? 0 : POLLS_PER_CLOCK;
	return worked;
}

static bool do_waiting_work(struct proto *proto)
{
	bool worked = !list_empty(&proto->busy) && requests_step(proto);

	list_for_each_safe(pos, &proto->backlog)
		worked |= conn_push(
			container_of(pos, struct connection, backlog));
	if (worked)
		proto->nap_ns = 0;
	return worked;
}

void proto_flush_paths(struct proto *proto, bool burst_goes_on)
{
	proto->host.unflushed = false;
	for (struct path **path = proto->paths; *path; path++) {
		const struct path_ops *ops = (*path)->ops;

		if (burst_goes_on && ops->hand_over)
			ops->hand_over(*path);
		else if (ops->flush)
			ops->flush(*path);
	}
}

bool proto_progress_rest(struct proto *proto)
{
	bool worked = false;

	if (!list_empty(&proto->backlog) || !list_empty(&proto->busy))
		worked = do_waiting_work(proto);
	proto_flush(proto);
	return worked;
}

/* How long the endpoint may sleep with no event; 0 for ever. */
static uint64_t sleep_limit(struct proto *proto, bool housekeeping)
{
	if (proto->waits_on_memory || proto->waits_on_link) {
		proto->nap_ns = min_u64(max_u64(2 * proto->nap_ns, NAP_MIN_NS),
					proto->waits_on_memory ?
						NAP_MAX_NS :
						LINK_NAP_MAX_NS);
		return proto->nap_ns;
	}
	if (!list_empty(&proto->connecting))
		return CONNECTING_TICK_NS;
	return housekeeping || proto->host.stranger_count ? SLEEPING_TICK_NS :
							    0;
}

int proto_arm(struct proto *proto)
{
	bool housekeeping = false;
	uint64_t limit;

	headers_review(proto);
	proto->host.armed = true;
	for (struct path **path = proto->paths; *path; path++)
		housekeeping |= (*path)->ops->arm(*path);

	/* Whatever came before the paths were armed woke nobody. */
	proto->waits_on_memory = false;
	proto->waits_on_link = false;
	if (proto_progress(proto) || !proto->host.armed)
		return -EAGAIN;

	proto->may_have_slept = true;
	proto->polls_to_clock = 0;
	limit = sleep_limit(proto, housekeeping || has_spare(proto));
	return limit ? loop_wake_by(&proto->host.loop, clock_ns() + limit) : 0;
}

int proto_dispatch(struct proto *proto, int timeout_ms)
{
	int count = loop_run(&proto->host.loop, timeout_ms);

	proto->may_have_slept = false;
	return count < 0 ? count : 0;
}
