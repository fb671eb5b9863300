// SPDX-License-Identifier: MIT
/*
 * Ending a link.
 *
 * The kernel delivers what a closed socket still holds, but only while its
 * network lasts, and a container's goes with its last process. So a link stays
 * until the peer's host has acknowledged everything. It gives up on a host that is
 * silent for the peer timeout, and soon on a process that does not read.
 */
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "path/tcp/tcp.h"

#define SHUT_WINDOW_NS NS_PER_S

static uint64_t bytes_owed(const struct tcp_link *link)
{
	const uint64_t in_socket = tcp_unacknowledged(link);

	if (link->tx.end)
		return in_socket + link->tx.end - link->tx.start;
	/* The end of the file counts as a byte, but needs no waiting for. */
	return in_socket - !!in_socket;
}

static bool was_reset(const struct tcp_link *link)
{
	struct pollfd event = { .fd = tcp_tx_socket(link) };

	return poll(&event, 1, 0) == 1 && event.revents & (POLLERR | POLLHUP);
}

/* Nothing is on its way, and not because the network refuses it. */
static bool window_is_shut(const struct tcp_link *link)
{
	int unsent = 0;

	ioctl(tcp_tx_socket(link), SIOCOUTQNSD, &unsent);
	return !link->link.stalled &&
	       (uint64_t)unsent == tcp_unacknowledged(link);
}

static bool gives_up(struct tcp_link *link, uint64_t now)
{
	return inet_check_liveness(&link->link, tcp_tx_socket(link),
				   &link->conn.liveness, now) < 0 ||
	       now - link->advanced_at >=
		       (window_is_shut(link) ?
				SHUT_WINDOW_NS :
				2 * link->link.host->peer_timeout_ns);
}

void tcp_linger_step(struct tcp_link *link)
{
	const uint64_t now = clock_ns();
	uint64_t owed = 0;

	tcp_on_writable(link);
	/* The peer learns of the end right after the last byte. */
	if (!link->tx.end)
		shutdown(tcp_tx_socket(link), SHUT_WR);
	if (!link->tx.error && !was_reset(link))
		owed = bytes_owed(link);
	if (owed < link->owed) {
		link->owed = owed;
		link->advanced_at = now;
	}
	if (!owed || gives_up(link, now))
		tcp_link_free(link);
}

void tcp_linger_start(struct tcp_link *link)
{
	link->state = TCP_LINK_CLOSING;
	link->link.user = NULL;
	list_del_init(&link->rx.owing_ack);
	inet_conn_close(&link->conn);
	link->owed = UINT64_MAX;
	list_move_tail(&link->node, &link->path->closing);
	tcp_linger_step(link);
}

void tcp_linger_step_all(struct tcp_path *path)
{
	list_for_each_safe(pos, &path->closing)
		tcp_linger_step(container_of(pos, struct tcp_link, node));
}

bool tcp_lingers(struct path *base)
{
	struct tcp_path *path = tcp_path_of(base);

	tcp_linger_step_all(path);
	return !list_empty(&path->closing);
}

void tcp_linger_finish(struct tcp_path *path)
{
	/* No event tells of an acknowledgement. */
	while (tcp_lingers(&path->path))
		poll(NULL, 0, 1);
}
