// SPDX-License-Identifier: MIT
/*
 * Ending a link.
 *
 * The kernel delivers what a closed socket still holds, but only while its
 * network lasts, and a container's goes with its last process. So a link stays
 * until the peer's host has acknowledged everything, unless that takes too long.
 */
#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "path/tcp/tcp.h"

/* How long to wait for the peer to take any byte, and to take them all. */
#define STALL_NS NS_PER_S
#define LINGER_NS (10 * NS_PER_S)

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
		link->stall_deadline = now + STALL_NS;
	}
	if (!owed || now >= min_u64(link->stall_deadline, link->close_deadline))
		tcp_link_free(link);
}

void tcp_linger_start(struct tcp_link *link)
{
	link->state = TCP_LINK_CLOSING;
	link->link.user = NULL;
	list_del_init(&link->rx.owing_ack);
	inet_conn_close(&link->conn);
	link->owed = UINT64_MAX;
	link->close_deadline = clock_ns() + LINGER_NS;
	list_move_tail(&link->node, &link->path->closing);
	tcp_linger_step(link);
}

void tcp_linger_step_all(struct tcp_path *path)
{
	list_for_each_safe(pos, &path->closing)
		tcp_linger_step(container_of(pos, struct tcp_link, node));
}

void tcp_linger_finish(struct tcp_path *path)
{
	/* No event tells of an acknowledgement. */
	for (tcp_linger_step_all(path); !list_empty(&path->closing);
	     tcp_linger_step_all(path))
		poll(NULL, 0, 1);
}
