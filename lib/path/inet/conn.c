// SPDX-License-Identifier: MIT
/* Carrying the handshake's greetings on a stream. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "path/inet/inet.h"

static int start_connect(struct inet_conn *conn,
			 const struct inet_listener *ours)
{
	conn->watch.fd = inet_connect(ours, &conn->server, conn->port);
	if (conn->watch.fd < 0)
		return conn->watch.fd;
	conn->connecting = true;
	return loop_add(&ours->host->loop, &conn->watch, EPOLLOUT);
}

int inet_conn_connect(struct inet_conn *conn, struct link *link,
		      const struct inet_listener *ours,
		      const struct address *address, const uint8_t port[2])
{
	conn->server = *address;
	memcpy(conn->port, port, sizeof(conn->port));
	return start_connect(conn, ours) ?:
		       handshake_start_client(&conn->handshake, link, address,
					      &conn->msg);
}

int inet_conn_accept(struct inet_conn *conn, struct link *link, int sock)
{
	struct handshake_msg hello;

	conn->watch.fd = sock;
	handshake_start_server(&conn->handshake, link);
	if (recv(sock, &hello, sizeof(hello), MSG_PEEK) == sizeof(hello))
		handshake_preview(&conn->handshake, &hello);
	return loop_add(&link->host->loop, &conn->watch, EPOLLIN);
}

void inet_conn_close(struct inet_conn *conn, struct path_host *host)
{
	handshake_end(&conn->handshake);
	loop_remove(&host->loop, &conn->watch);
	fd_close(conn->watch.fd);
	conn->watch.fd = -1;
}

static int send_hello(struct inet_conn *conn)
{
	struct loop *loop = &conn->handshake.link->host->loop;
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

	loop_remove(&ours->host->loop, &conn->watch);
	*first = conn->watch.fd;
	handshake_pair(&conn->handshake, &conn->msg);
	err = start_connect(conn, ours);
	connected.fd = conn->watch.fd;
	/* Until the PAIR comes, a flood of callers could push the socket out. */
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
	if (!err && conn->msg.step == HANDSHAKE_RESPONSE)
		err = handshake_admit(&conn->handshake, 0, &reply);
	if (reply.step)
		send_err = inet_send(conn->watch.fd, &reply, sizeof(reply));
	return err ?: send_err;
}

int inet_conn_handshake(struct inet_conn *conn)
{
	int err = conn->connecting ? send_hello(conn) : receive_msg(conn);

	/* Another call tells a busy listener from one that is gone. */
	return err == -ECONNRESET ? -EAGAIN : err;
}
