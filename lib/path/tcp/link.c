// SPDX-License-Identifier: MIT
/* A link's life, and the events of its socket. */
#include <stdlib.h>
#include <sys/socket.h>

#include "path/tcp/tcp.h"

/* More than the protocols let a peer send unasked. */
#define RECEIVE_WINDOW (3 * MIB)

int tcp_link_watch(struct tcp_link *link)
{
	struct loop *loop = &link->link.host->loop;
	struct watch *watch = &link->conn.watch;
	const uint32_t events = (link->unwatched ? 0 : EPOLLIN) |
				(link->tx.blocked ? EPOLLOUT : 0);
	int err = 0;

	if (events == link->events)
		return 0;
	if (!events)
		loop_remove(loop, watch);
	else if (link->events)
		err = loop_modify(loop, watch, events);
	else
		err = loop_add(loop, watch, events);
	if (!err)
		link->events = events;
	return err;
}

/*
 * A sender that exits loses what is still in its socket as soon as we write to
 * it, so those bytes should wait in ours. Unlike SO_RCVBUF, a passing low-water
 * mark raises the limit with no privilege, and leaves autotuning on.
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

static int link_open(struct tcp_link *link)
{
	struct tcp_path *path = link->path;
	int err = widen_window(tcp_socket(link)) ?: tcp_link_watch(link);

	if (err)
		return err;
	link->state = TCP_LINK_OPEN;
	path->open_count++;
	path->path.idle = false;
	path->skip_mask = 0;
	tcp_measure_room(link);
	link->link.host->up->connected(&link->link);
	return 0;
}

static int continue_opening(struct tcp_link *link)
{
	const struct address *ours = &link->link.host->address;
	int err;

	if (link->state == TCP_LINK_LOOPING)
		err = inet_dial_result(tcp_socket(link), ours, ours->tcp_port);
	else
		err = inet_conn_greet(&link->conn);
	if (err || link->conn.handshake.expect)
		return err;
	return link_open(link);
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct tcp_link *link = container_of(watch, struct tcp_link,
					     conn.watch);

	if (likely(link->state == TCP_LINK_OPEN)) {
		if (events & EPOLLOUT)
			tcp_on_writable(link);
		if (events & ~EPOLLOUT)
			tcp_receive(link);
	} else if (link->state == TCP_LINK_CLOSING) {
		tcp_linger_step(link);
	} else {
		int err = continue_opening(link);

		if (err)
			tcp_link_fail(link, err);
	}
}

static struct tcp_link *link_new(struct tcp_path *path)
{
	struct tcp_link *link = calloc(1, sizeof(*link));

	if (!link)
		return NULL;
	link->link = (struct link){
		.ops = &tcp_path_ops,
		.host = path->path.host,
		.message_max = TCP_MESSAGE_MAX,
		.piece_max = TCP_MESSAGE_MAX,
	};
	link->path = path;
	link->conn.watch = (struct watch){ .fd = -1, .ready = socket_ready };
	/* As the handshake leaves it. */
	link->events = EPOLLIN;
	list_init(&link->node);
	list_init(&link->tx.unflushed);
	list_init(&link->tx.joining);
	list_init(&link->rx.owing_ack);
	return link;
}

void tcp_link_free(struct tcp_link *link)
{
	link->path->blocked_count -= link->tx.blocked;
	list_del(&link->node);
	list_del(&link->tx.unflushed);
	list_del(&link->tx.joining);
	list_del(&link->rx.owing_ack);
	inet_conn_close(&link->conn, link->link.host);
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
	if (link->tx.error || link->to_self)
		tcp_link_free(link);
	else
		tcp_linger_start(link);
}

void tcp_link_fail(struct tcp_link *link, int err)
{
	/* A peer that is gone or talks nonsense is not worth lingering for. */
	link->tx.error = -err;
	if (link->link.user)
		link->link.host->up->lost(&link->link, err);
	else
		tcp_link_free(link);
}

static int connect_to_self(struct tcp_link *link)
{
	struct watch *watch = &link->conn.watch;

	link->state = TCP_LINK_LOOPING;
	link->to_self = true;
	link->events = EPOLLOUT;
	watch->fd = inet_dial_self(&link->path->listener);
	if (watch->fd < 0)
		return watch->fd;
	return loop_add(&link->link.host->loop, watch, link->events);
}

int tcp_connect(struct path *base, const struct address *address,
		struct link **out)
{
	struct tcp_path *path = tcp_path_of(base);
	struct tcp_link *link = link_new(path);
	int err;

	if (!link)
		return fail_no_memory();
	if (address_id(address) == address_id(&base->host->address))
		err = connect_to_self(link);
	else
		err = inet_conn_dial(&link->conn, &link->link, &path->listener,
				     address, address->tcp_port);
	if (err)
		tcp_link_free(link);
	else
		*out = &link->link;
	return err;
}

int tcp_accept(struct inet_listener *listener, int sock)
{
	struct tcp_link *link =
		link_new(container_of(listener, struct tcp_path, listener));
	int err;

	if (!link) {
		fd_close(sock);
		return fail_no_memory();
	}
	err = inet_conn_accept(&link->conn, &link->link, sock);
	if (err)
		tcp_link_free(link);
	return err;
}
