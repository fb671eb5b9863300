// SPDX-License-Identifier: MIT
/*
 * Giving a link its two sockets. The client connects both, since it may not be
 * reachable itself. It writes the first and reads the second.
 */
#include <fcntl.h>

#include "path/tcp/tcp.h"

static int open_to_self(struct tcp_link *link)
{
	struct path_host *host = link->link.host;
	const int sock = tcp_rx_socket(link);
	int err = inet_connect_result(sock, &host->address,
				      host->address.tcp_port);

	if (err)
		return err;
	link->tx.watch.fd = fd_new(fcntl(sock, F_DUPFD_CLOEXEC, 0));
	if (link->tx.watch.fd < 0)
		return fail_errno("cannot connect the endpoint to itself");
	return loop_modify(&host->loop, &link->conn.watch, EPOLLIN) ?:
		       tcp_link_open(link);
}

/* Gives the socket of @second to the link that its PAIR names, if that waits. */
static void pair_up(struct tcp_link *second)
{
	list_for_each(pos, &second->path->unpaired) {
		struct tcp_link *link = container_of(pos, struct tcp_link,
						     node);
		struct handshake_msg paired;
		int err;

		if (!handshake_pairs_with(&second->conn.handshake,
					  &link->conn.handshake, &paired))
			continue;
		loop_remove(&link->link.host->loop, &second->conn.watch);
		link->tx.watch.fd = second->conn.watch.fd;
		second->conn.watch.fd = -1;
		list_del_init(&link->node);
		err = inet_send(tcp_tx_socket(link), &paired, sizeof(paired)) ?:
			      tcp_link_open(link);
		if (err)
			tcp_link_fail(link, err);
		return;
	}
}

static int on_handshake_done(struct tcp_link *link)
{
	switch (link->conn.msg.step) {
	case HANDSHAKE_RESPONSE:
		link->state = TCP_LINK_UNPAIRED;
		list_add_tail(&link->node, &link->path->unpaired);
		return 0;
	case HANDSHAKE_RESULT:
		return inet_conn_connect_pair(&link->conn,
					      &link->path->listener,
					      &link->tx.watch.fd);
	case HANDSHAKE_PAIR:
		pair_up(link);
		tcp_link_free(link);
		return 0;
	default:
		return tcp_link_open(link);
	}
}

void tcp_continue_opening(struct tcp_link *link)
{
	int err;

	if (link->state == TCP_LINK_CONNECTING_SELF) {
		err = open_to_self(link);
	} else if (link->state == TCP_LINK_UNPAIRED) {
		/*
		 * A client writes nothing before PAIRED, so the event is a
		 * hang-up.
		 */
		err = fail(EAGAIN, "the peer hung up while connecting");
	} else {
		err = inet_conn_handshake(&link->conn);
		if (!err && !link->conn.handshake.expect)
			err = on_handshake_done(link);
	}
	if (err)
		tcp_link_fail(link, err);
}

int tcp_connect_self(struct link *base)
{
	struct tcp_link *link = tcp_link_of(base);
	struct watch *watch = &link->conn.watch;

	link->state = TCP_LINK_CONNECTING_SELF;
	link->to_self = true;
	watch->fd = inet_connect_self(base->host, &link->path->listener.iface);
	if (watch->fd < 0)
		return watch->fd;
	return loop_add(&base->host->loop, watch, EPOLLOUT);
}

int tcp_connect(struct path *path, const struct address *address,
		struct link **link)
{
	return inet_link_connect(&tcp_path_of(path)->listener, address,
				 address->tcp_port, 0, link);
}
