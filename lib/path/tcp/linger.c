// SPDX-License-Identifier: MIT
/*
 * Ending a link without losing what was sent on it.
 *
 * A closed socket that has unread bytes, or gets more, resets the connection
 * and drops what it has yet to send. So a link stays open, and throws away what
 * arrives, until the peer's host has acknowledged everything. If that takes too
 * long, the kernel is left to deliver the rest.
 */
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "path/tcp/tcp.h"

/* How long to wait for the peer to take any byte, and to take them all. */
#define STALL_NS NS_PER_S
#define LINGER_NS (10 * NS_PER_S)
#define DISCARD_BATCH 128

/* Returns whether the peer's end is still open. */
static bool discard_input(struct tcp_link *link)
{
	for (int i = 0; i < DISCARD_BATCH; i++) {
		const ssize_t len = recv(tcp_socket(link), link->path->input,
					 sizeof(link->path->input), MSG_TRUNC);

		if (!len || (len < 0 && errno != EINTR))
			return len && errno == EAGAIN;
	}
	return true;
}

static uint64_t bytes_owed(const struct tcp_link *link)
{
	int in_socket = 0;

	ioctl(tcp_socket(link), SIOCOUTQ, &in_socket);
	if (link->tx.end)
		return (uint64_t)in_socket + link->tx.end - link->tx.start;
	/* The end of the file counts as a byte, but needs no waiting for. */
	return in_socket - !!in_socket;
}

void tcp_linger_step(struct tcp_link *link)
{
	const uint64_t now = clock_ns();
	uint64_t owed = 0;

	tcp_on_writable(link);
	/* The peer learns of the end right after the last byte. */
	if (!link->tx.end)
		shutdown(tcp_socket(link), SHUT_WR);
	if (discard_input(link) && !link->tx.error)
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
	link->unwatched = false;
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
