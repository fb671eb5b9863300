// SPDX-License-Identifier: MIT
/* Opening and freeing a link, and the events of its sockets. */
#include <stdlib.h>
#include <sys/socket.h>

#include "path/tcp/tcp.h"

/* More than a peer may send eagerly. */
#define RECEIVE_WINDOW (3 * MIB)

/*
 * A send completes only if it fits our window, so a wide one lets the sender go
 * on while we compute. Unlike SO_RCVBUF, a passing low-water mark raises the
 * limit with no privilege, and leaves autotuning on.
 */
static int widen_window(int sock)
{
	const int wide = RECEIVE_WINDOW, usual = 1;

	if (setsockopt(sock, SOL_SOCKET, SO_RCVLOWAT, &wide, sizeof(wide)))
		return 0;
	if (setsockopt(sock, SOL_SOCKET, SO_RCVLOWAT, &usual, sizeof(usual)))
		return fail_errno("cannot set a TCP socket's options");
	return 0;
}

int tcp_link_open(struct tcp_link *link)
{
	struct tcp_path *path = link->path;
	const int off = 0;
	int err = widen_window(tcp_rx_socket(link));

	if (err)
		return err;
	/* The socket that we read is always idle, so its keepalive is enough. */
	setsockopt(tcp_tx_socket(link), SOL_SOCKET, SO_KEEPALIVE, &off,
		   sizeof(off));
	link->state = TCP_LINK_OPEN;
	path->open_count++;
	path->path.idle = false;
	path->skip_mask = 0;
	tcp_delay_acks(link);
	tcp_measure_room(link);
	tcp_send_limit(link);
	link->link.host->up->connected(&link->link);
	return 0;
}

static void rx_ready(struct watch *watch, uint32_t events)
{
	struct tcp_link *link = container_of(watch, struct tcp_link,
					     conn.watch);

	(void)events;
	if (likely(link->state == TCP_LINK_OPEN))
		tcp_receive(link);
	else
		tcp_continue_opening(link);
}

static void tx_ready(struct watch *watch, uint32_t events)
{
	struct tcp_link *link = container_of(watch, struct tcp_link, tx.watch);

	(void)events;
	if (unlikely(link->state != TCP_LINK_OPEN)) {
		tcp_linger_step(link);
		return;
	}
	tcp_on_writable(link);
	tcp_review_limit(link);
}

struct inet_conn *tcp_link_new(struct path *path)
{
	struct tcp_link *link = calloc(1, sizeof(*link));

	if (!link)
		return NULL;
	link->link = (struct link){
		.ops = &tcp_path_ops,
		.host = path->host,
		.message_max = TCP_MESSAGE_MAX,
		.piece_max = TCP_MESSAGE_MAX,
	};
	link->path = tcp_path_of(path);
	link->conn.link = &link->link;
	link->conn.watch = (struct watch){ .fd = -1, .ready = rx_ready };
	link->tx.watch = (struct watch){ .fd = -1, .ready = tx_ready };
	list_init(&link->node);
	list_init(&link->tx.unflushed);
	list_init(&link->tx.coalescing);
	list_init(&link->rx.owing_ack);
	return &link->conn;
}

void tcp_link_free(struct tcp_link *link)
{
	link->path->blocked_count -= link->tx.blocked;
	list_del(&link->node);
	list_del(&link->tx.unflushed);
	list_del(&link->tx.coalescing);
	list_del(&link->rx.owing_ack);
	inet_conn_close(&link->conn);
	loop_remove(&link->link.host->loop, &link->tx.watch);
	inet_stop_hurrying(tcp_tx_socket(link), &link->conn.liveness);
	fd_close(tcp_tx_socket(link));
	free(link->tx.queue);
	free(link->rx.partial);
	free(link);
}

void tcp_disconnect(struct link *base)
{
	struct tcp_link *link = tcp_link_of(base);
	struct tcp_path *path = link->path;

	if (link->state != TCP_LINK_OPEN) {
		tcp_link_free(link);
		return;
	}
	if (path->recent == link)
		path->recent = NULL;
	path->path.idle = !--path->open_count;
	/* A reset spares a slow link the bytes that nobody awaits. */
	if (base->rail)
		setsockopt(tcp_tx_socket(link), SOL_SOCKET, SO_LINGER,
			   &(struct linger){ .l_onoff = 1 },
			   sizeof(struct linger));
	if (link->tx.error || link->to_self || base->rail)
		tcp_link_free(link);
	else
		tcp_linger_start(link);
}

void tcp_link_fail(struct tcp_link *link, int err)
{
	/* Do not linger for a peer that is gone or has broken the protocol. */
	link->tx.error = -err;
	link_fail(&link->link, inet_conn_explain(&link->conn, err));
}
