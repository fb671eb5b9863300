// SPDX-License-Identifier: MIT
/*
 * Finding frames with few system calls.
 *
 * Asking epoll and then reading takes two calls per frame. So a socket that has
 * brought several reads in a row is busy-polled: poll() reads it directly, and
 * asks epoll only now and then. While the endpoint does not sleep, that socket
 * is also taken out of epoll, which saves a wake-up on each arrival.
 */
#include "base/clock.h"
#include "path/tcp/tcp.h"

#define BUSY_POLL_STREAK 4
#define POLLS_PER_EPOLL 4
/* A caller that polls this often per tick is spinning, maybe on another path. */
#define SPINNING_POLLS 1024
#define POLLS_SKIPPED_WHEN_QUIET 15

static inline struct tcp_link *busy_polled(const struct tcp_path *path)
{
	return path->streak == BUSY_POLL_STREAK ? path->recent : NULL;
}

/* Returns whether every link is in epoll afterwards. */
static bool watch_busy_polled(struct tcp_path *path)
{
	struct tcp_link *link = path->recent;

	if (!link || !link->unwatched)
		return true;
	link->unwatched = loop_add(&link->link.host->loop, &link->conn.watch,
				   EPOLLIN) != 0;
	return !link->unwatched;
}

void tcp_note_arrival(struct tcp_link *link)
{
	struct tcp_path *path = link->path;

	tcp_owe_ack(link);
	link->link.arrived = link->rx.position;
	path->used_since_tick = true;
	path->skip_mask = 0;
	if (path->recent == link) {
		path->streak += path->streak < BUSY_POLL_STREAK;
	} else if (watch_busy_polled(path)) {
		path->recent = link;
		path->streak = 1;
	}
}

bool tcp_poll(struct path *base)
{
	struct tcp_path *path = tcp_path_of(base);
	struct tcp_link *link = busy_polled(path);
	bool worked = false;

	if (++path->polls & path->skip_mask)
		return false;
	if (unlikely(!list_empty(&path->owing_ack)))
		tcp_send_acks(path, clock_ns());
	if (link) {
		const bool alone = path->open_count == 1;

		worked = tcp_receive(link);
		if (!path->blocked_count &&
		    (alone || path->polls % POLLS_PER_EPOLL))
			return worked;
	}
	return loop_run(&base->host->loop, 0) > 0 || worked;
}

bool tcp_arm(struct path *base)
{
	struct tcp_path *path = tcp_path_of(base);

	tcp_send_acks(path, NO_DEADLINE);
	path->armed_since_tick = true;
	path->skip_mask = 0;
	if (!watch_busy_polled(path))
		base->host->armed = false;
	/* No event of the socket tells a sleeper that it may inject again. */
	if (path->retry_ns &&
	    loop_wake_by(&base->host->loop, clock_ns() + path->retry_ns))
		base->host->armed = false;
	path->retry_ns = 0;
	return path->listener.base.paused || !list_empty(&path->in_use) ||
	       !list_empty(&path->closing);
}

void tcp_review_polling(struct tcp_path *path)
{
	const bool spinning = !path->armed_since_tick &&
			      path->polls - path->polls_at_tick >=
				      SPINNING_POLLS;
	struct tcp_link *link = busy_polled(path);

	if (link && spinning && !link->unwatched) {
		link->unwatched = true;
		loop_remove(&link->link.host->loop, &link->conn.watch);
	}
	/* Quiet links should not put a system call into each turn of shm. */
	path->skip_mask = spinning && !path->used_since_tick ?
				  POLLS_SKIPPED_WHEN_QUIET :
				  0;
	path->polls_at_tick = path->polls;
	path->used_since_tick = false;
	path->armed_since_tick = false;
	/* The caller may have stopped spinning, and epoll misses this link. */
	if (link && link->unwatched)
		tcp_receive(link);
}
