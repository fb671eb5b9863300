// SPDX-License-Identifier: MIT
/* Accepting and connecting links over TCP, up to the end of the handshake. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "path/inet/inet.h"

static int accepted(struct listener *base, int sock, struct watch **watch)
{
	struct inet_conn *conn = container_of(base, struct inet_listener, base)
					 ->ops->link_new(base->path);
	int err;

	if (!conn) {
		fd_close(sock);
		return fail_no_memory();
	}
	conn->incoming = true;
	conn->watch.fd = sock;
	*watch = &conn->watch;
	handshake_start_server(&conn->handshake, conn->link);
	err = loop_add(&conn->link->host->loop, &conn->watch, EPOLLIN);
	if (err)
		conn->link->ops->disconnect(conn->link);
	return err;
}

/* Closing with the HELLO unread would reset the connection, and lose the refusal. */
static void close_refused(int sock)
{
	struct handshake_msg unread;

	recv(sock, &unread, sizeof(unread), 0);
	fd_close(sock);
}

int inet_listen(struct inet_listener *listener, struct path *path,
		const struct inet_ops *ops, uint8_t port[2])
{
	static const struct listener_ops listener_ops = { accepted,
							  close_refused };
	const int sock = inet_socket_listen(path->host, &listener->iface, port);
	int err;

	if (sock < 0)
		return sock;
	listener->ops = ops;
	err = listener_start(&listener->base, path, sock, &listener_ops);
	if (err)
		inet_unlisten(listener);
	return err;
}

void inet_unlisten(struct inet_listener *listener)
{
	if (!listener->ops)
		return;
	listener_stop(&listener->base);
	fd_close(listener->base.watch.fd);
	listener->ops = NULL;
}

static int start_connect(struct inet_conn *conn,
			 const struct inet_listener *ours)
{
	struct path_host *host = conn->link->host;

	conn->watch.fd = inet_connect(&host->address, &ours->iface,
				      &conn->server, conn->port);
	if (conn->watch.fd < 0)
		return conn->watch.fd;
	conn->connecting = true;
	return loop_add(&host->loop, &conn->watch, EPOLLOUT);
}

int inet_link_connect(const struct inet_listener *ours,
		      const struct address *address, const uint8_t port[2],
		      struct link **link)
{
	struct inet_conn *conn = ours->ops->link_new(ours->base.path);
	int err;

	if (!conn)
		return fail_no_memory();
	conn->server = *address;
	memcpy(conn->port, port, sizeof(conn->port));
	if (path_is_own_address(ours->base.path, address))
		err = ours->ops->connect_self(conn->link);
	else
		err = start_connect(conn, ours) ?:
			      handshake_start_client(&conn->handshake,
						     conn->link, address,
						     &conn->msg);
	if (err)
		conn->link->ops->disconnect(conn->link);
	else
		*link = conn->link;
	return err;
}

void inet_conn_close(struct inet_conn *conn)
{
	handshake_end(&conn->handshake);
	loop_remove(&conn->link->host->loop, &conn->watch);
	fd_close(conn->watch.fd);
	conn->watch.fd = -1;
}

static int send_hello(struct inet_conn *conn)
{
	struct loop *loop = &conn->link->host->loop;
	const int sock = conn->watch.fd;
	int err = inet_connect_result(sock, &conn->server, conn->port);

	conn->connecting = false;
	if (!err)
		err = inet_send(sock, &conn->msg, sizeof(conn->msg));
	return err ?: loop_modify(loop, &conn->watch, EPOLLIN);
}

int inet_conn_connect_pair(struct inet_conn *conn,
			   const struct inet_listener *ours, int *first)
{
	struct pollfd connected = { .events = POLLOUT };
	int err;

	loop_remove(&conn->link->host->loop, &conn->watch);
	*first = conn->watch.fd;
	handshake_pair(&conn->handshake, &conn->msg);
	err = start_connect(conn, ours);
	connected.fd = conn->watch.fd;
	/*
	 * Send the PAIR at once: until then, a flood could displace the socket.
	 */
	return err || poll(&connected, 1, 0) != 1 ? err :
						    inet_conn_handshake(conn);
}

static int receive_msg(struct inet_conn *conn)
{
	struct handshake_msg reply;
	int err = inet_receive(conn->watch.fd, &conn->msg, sizeof(conn->msg),
			       &conn->have);
	int send_err = 0;

	if (err <= 0)
		return err;
	err = handshake_receive(&conn->handshake, &conn->msg, &reply);
	if (!err && conn->msg.step == HANDSHAKE_RESPONSE && !conn->admits_later)
		err = handshake_admit(&conn->handshake, 0, &reply);
	if (reply.step)
		send_err = inet_send(conn->watch.fd, &reply, sizeof(reply));
	return err ?: send_err;
}

int inet_conn_handshake(struct inet_conn *conn)
{
	return handshake_retry_if_reset(conn->connecting ? send_hello(conn) :
							   receive_msg(conn));
}
