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
	if (list_empty(&link->active))
		list_add_tail(&link->active, &link->path->active);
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

static bool had_traffic(struct shm_link *link)
{
	const uint32_t before = link->traffic_seen;

	link->traffic_seen = link->tx.sent + link->rx.received;
	return link->traffic_seen != before;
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

void shm_review_links(struct shm_path *path)
{
	const bool busy = path->has_membarrier && !path->armed_since_tick;
	unsigned int quiet = 0;
	struct list dormant;

	list_init(&dormant);
	list_for_each_safe(pos, &path->active) {
		struct shm_link *link = container_of(pos, struct shm_link,
						     active);

		if (link->owes_ring)
			ring(link);
		if (had_traffic(link)) {
			if (busy)
				waive_fence(link);
			continue;
		}
		shm_ring_report(link);
		if (link->socket.fd >= 0 && !link->tx.blocked &&
		    !link->owes_ring && ++quiet > QUIET_LINKS_POLLED)
			list_move_tail(pos, &dormant);
	}
	if (!list_empty(&dormant))
		stop_polling(path, &dormant);
	path->armed_since_tick = false;
}
