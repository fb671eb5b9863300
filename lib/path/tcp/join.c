// SPDX-License-Identifier: MIT
/*
 * Having the kernel join a burst of injected frames.
 *
 * An injected frame may not wait for this process's next call, so it is written
 * at once. But a write that only queues costs a fifth of one that sends. So
 * during such a burst Nagle's algorithm is on, and holds the writes until the
 * sender's next poll or the receiver's next acknowledgement. The kernel would
 * delay that by 40 ms, so each write ends with TCP_FRAME_ASK_ACK, and a receiver
 * that is waiting for messages answers much sooner.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "path/tcp/tcp.h"

/* Answering at once would leave the sender no time to queue anything. */
#define ACK_DELAY_NS (200 * NS_PER_US)

static int set_option(struct tcp_link *link, int option, int value)
{
	return setsockopt(tcp_socket(link), IPPROTO_TCP, option, &value,
			  sizeof(value));
}

void tcp_start_joining(struct tcp_link *link)
{
	if (list_empty(&link->tx.joining) &&
	    !set_option(link, TCP_NODELAY, false))
		list_add_tail(&link->tx.joining, &link->path->joining);
}

int tcp_stop_joining(struct tcp_link *link)
{
	if (likely(list_empty(&link->tx.joining)))
		return 0;
	list_del_init(&link->tx.joining);
	return set_option(link, TCP_NODELAY, true) ? errno : 0;
}

void tcp_owe_ack(struct tcp_link *link)
{
	struct tcp_path *path = link->path;

	if (list_empty(&path->owing_ack))
		path->ack_at = clock_ns() + ACK_DELAY_NS;
	if (list_empty(&link->rx.owing_ack))
		list_add_tail(&link->rx.owing_ack, &path->owing_ack);
}

void tcp_send_acks(struct tcp_path *path, uint64_t time)
{
	if (time < path->ack_at)
		return;
	list_for_each_safe(pos, &path->owing_ack) {
		struct tcp_link *link = container_of(pos, struct tcp_link,
						     rx.owing_ack);

		list_del_init(pos);
		/* If this fails, the kernel's own timer does it. */
		set_option(link, TCP_QUICKACK, true);
		/* Or else every read would acknowledge, and end the joining. */
		set_option(link, TCP_QUICKACK, false);
	}
}
