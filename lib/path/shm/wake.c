// SPDX-License-Identifier: MIT
/*
 * Waking a peer that sleeps, or that has stopped polling a quiet ring.
 *
 * The producer publishes and then reads the bell; the consumer arms the bell
 * and then reads the ring. One of them must see the other's write, which takes
 * a full fence on both sides. The producer's would stall each send until the
 * slot's cache line arrives. So a consumer that has not slept for a tick
 * waives it, and pays with one membarrier() when it next arms.
 */
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "path/shm/shm.h"

/* Polling this many quiet rings costs less than ringing for them would. */
#define QUIET_LINKS_POLLED 8
/* Likewise for rings in use and their flags. */
#define BUSY_LINKS_POLLED 32
/* Among more, a ring is still polled if it has this part of the traffic. */
#define POLLED_SHARE 8

static bool membarrier(int command)
{
	return !syscall(SYS_membarrier, command, 0, 0);
}

void shm_wake_init(struct shm_path *path)
{
	path->has_membarrier =
		membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
}

void shm_activate(struct shm_link *link)
{
	if (!link->flag && !list_empty(&link->active))
		return;
	shm_flag_drop(link);
	list_move_tail(&link->active, &link->path->active);
}

static void ring(struct shm_link *link)
{
	const int err = unix_send(link->socket.fd, "", 1, NULL, 0);

	/* A full socket has rung already, and a dead peer shows as a hang-up. */
	link->owes_ring = err == -ENOBUFS || err == -ENOMEM;
	if (link->owes_ring) {
		shm_activate(link);
		link->link.host->armed = false;
	}
	if (link->their_knock)
		atomic_store_explicit(&link->their_knock->knocked, 1,
				      memory_order_release);
}

void shm_notify_slow(struct shm_link *link, enum shm_bell least)
{
	uint32_t bell;

	atomic_thread_fence(memory_order_seq_cst);
	shm_flag_raise(link);
	bell = atomic_load_explicit(&link->theirs->bell, memory_order_relaxed);
	if (bell < least || link->socket.fd < 0)
		return;

	atomic_store(&link->theirs->bell, SHM_BELL_WATCHED);
	ring(link);
}

/* Returns whether the peer may be publishing without a fence. */
static bool arm_link(struct shm_link *link)
{
	const uint32_t bell = link->tx.blocked ? SHM_BELL_ARMED_FOR_ROOM :
						 SHM_BELL_ARMED;
	const bool was_polled = link->polled;

	link->polled = false;
	if (atomic_load_explicit(&link->ours->bell, memory_order_relaxed) !=
	    bell)
		atomic_store_explicit(&link->ours->bell, bell,
				      memory_order_relaxed);
	return was_polled;
}

static void fence_after_arming(struct shm_path *path, bool for_peers_too)
{
	atomic_thread_fence(memory_order_seq_cst);
	if (!for_peers_too || membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED))
		return;

	/* A new seccomp filter forbids it. Outwait the peers' stores, once. */
	path->has_membarrier = false;
	for (uint64_t until = deadline_in(1); clock_ns() < until;)
		;
}

bool shm_arm(struct path *base)
{
	struct shm_path *path = shm_path_of(base);
	bool any_polled = false, owes_ring = false;

	/* No wake-up may depend on a flag. */
	while (!list_empty(&path->flagged))
		shm_activate(list_first_entry(&path->flagged, struct shm_link,
					      active));
	list_for_each(pos, &path->active) {
		struct shm_link *link = container_of(pos, struct shm_link,
						     active);

		/* Lets the peer trim its heap while we sleep. */
		shm_ring_report(link);
		any_polled |= arm_link(link);
	}
	fence_after_arming(path, any_polled);
	path->armed_since_tick = true;

	/* Room that came before the bell was armed rang for nobody. */
	list_for_each(pos, &path->active) {
		struct shm_link *link = container_of(pos, struct shm_link,
						     active);

		if (link->tx.blocked && shm_ring_reclaim(link))
			base->host->armed = false;
		owes_ring |= link->owes_ring;
	}
	return owes_ring || path->accept_again || !list_empty(&path->trimmable);
}

struct census {
	uint64_t traffic;
	unsigned int busy_links;
};

static void take_census(struct list *links, struct census *census)
{
	list_for_each(pos, links) {
		struct shm_link *link = container_of(pos, struct shm_link,
						     active);

		link->traffic = link->tx.sent + link->rx.received -
				link->traffic_seen;
		link->traffic_seen += link->traffic;
		census->traffic += link->traffic;
		census->busy_links += link->traffic != 0;
	}
}

static bool may_leave_unpolled(const struct shm_link *link)
{
	return link->socket.fd >= 0 && !link->tx.blocked && !link->owes_ring;
}

static bool suits_a_flag(const struct shm_link *link,
			 const struct census *census)
{
	return census->busy_links > BUSY_LINKS_POLLED && link->traffic &&
	       link->traffic < census->traffic / POLLED_SHARE &&
	       may_leave_unpolled(link);
}

static void waive_fence(struct shm_link *link)
{
	link->polled = true;
	if (atomic_load_explicit(&link->ours->bell, memory_order_relaxed) !=
	    SHM_BELL_POLLED)
		atomic_store_explicit(&link->ours->bell, SHM_BELL_POLLED,
				      memory_order_relaxed);
}

static void stop_polling(struct shm_path *path, struct list *links)
{
	bool any_polled = false;

	list_for_each(pos, links)
		any_polled |=
			arm_link(container_of(pos, struct shm_link, active));
	fence_after_arming(path, any_polled);

	list_for_each_safe(pos, links) {
		struct shm_link *link = container_of(pos, struct shm_link,
						     active);

		list_del_init(pos);
		if (shm_ring_pending(link))
			shm_activate(link);
	}
}

/* The links have their flags, which their senders may not have seen yet. */
static void rely_on_flags(struct shm_path *path, struct list *links)
{
	bool any_polled = false;

	list_for_each(pos, links) {
		struct shm_link *link = container_of(pos, struct shm_link,
						     active);

		any_polled |= link->polled;
		link->polled = false;
		atomic_store_explicit(&link->ours->bell, SHM_BELL_WATCHED,
				      memory_order_relaxed);
	}
	fence_after_arming(path, any_polled);

	list_for_each_safe(pos, links) {
		struct shm_link *link = container_of(pos, struct shm_link,
						     active);

		list_move_tail(pos, &path->flagged);
		if (shm_ring_pending(link))
			shm_activate(link);
	}
}

void shm_review_links(struct shm_path *path)
{
	const bool busy = path->has_membarrier && !path->armed_since_tick;
	struct census census = {};
	struct list dormant, crowd;
	unsigned int quiet = 0;

	take_census(&path->active, &census);
	take_census(&path->flagged, &census);
	list_for_each_safe(pos, &path->flagged) {
		struct shm_link *link = container_of(pos, struct shm_link,
						     active);

		if (!suits_a_flag(link, &census) || shm_ring_pending(link))
			shm_activate(link);
	}

	list_init(&dormant);
	list_init(&crowd);
	list_for_each_safe(pos, &path->active) {
		struct shm_link *link = container_of(pos, struct shm_link,
						     active);

		if (link->owes_ring)
			ring(link);
		if (!link->traffic) {
			shm_ring_report(link);
			if (may_leave_unpolled(link) &&
			    ++quiet > QUIET_LINKS_POLLED)
				list_move_tail(pos, &dormant);
		} else if (!path->armed_since_tick &&
			   suits_a_flag(link, &census) && shm_flag_take(link)) {
			list_move_tail(pos, &crowd);
		} else if (busy) {
			waive_fence(link);
		}
	}
	if (!list_empty(&dormant))
		stop_polling(path, &dormant);
	if (!list_empty(&crowd))
		rely_on_flags(path, &crowd);
	path->armed_since_tick = false;
}
