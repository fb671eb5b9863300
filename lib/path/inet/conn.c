// SPDX-License-Identifier: MIT
/* Carrying the handshake's greetings on a stream. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "path/inet/inet.h"

static int dial(struct inet_conn *conn, const struct inet_listener *ours)
{
	conn->watch.fd = inet_dial(ours, &conn->callee, conn->port);
	if (conn->watch.fd < 0)
		return conn->watch.fd;
	conn->dialling = true;
	return loop_add(&ours->host->loop, &conn->watch, EPOLLOUT);
}

int inet_conn_dial(struct inet_conn *conn, struct link *link,
		   const struct inet_listener *ours,
		   const struct address *address, const uint8_t port[2])
{
	conn->callee = *address;
	memcpy(conn->port, port, sizeof(conn->port));
	return dial(conn, ours) ?:
				  handshake_call(&conn->handshake, link, address,
						 &conn->greeting);
}

int inet_conn_accept(struct inet_conn *conn, struct link *link, int sock)
{
	struct greeting hello;

	conn->watch.fd = sock;
	handshake_listen(&conn->handshake, link);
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

static int say_hello(struct inet_conn *conn)
{
	struct loop *loop = &conn->handshake.link->host->loop;
	const int sock = conn->watch.fd;
	int err = inet_dial_result(sock, &conn->callee, conn->port);

	conn->dialling = false;
	if (!err)
		err = inet_send(sock, &conn->greeting, sizeof(conn->greeting));
	return err ?: loop_modify(loop, &conn->watch, EPOLLIN);
}

int inet_conn_dial_pair(struct inet_conn *conn,
			const struct inet_listener *ours, int *first)
{
	struct pollfd connected = { .events = POLLOUT };
	int err;

	loop_remove(&ours->host->loop, &conn->watch);
	*first = conn->watch.fd;
	handshake_pair(&conn->handshake, &conn->greeting);
	err = dial(conn, ours);
	connected.fd = conn->watch.fd;
	/* Until the PAIR comes, a flood of callers could push the socket out. */
	return err || poll(&connected, 1, 0) != 1 ? err : inet_conn_greet(conn);
}

static int answer(struct inet_conn *conn)
{
	struct greeting reply;
	int err = inet_receive(conn->watch.fd, &conn->greeting,
			       sizeof(conn->greeting), &conn->have);
	int send_err = 0;

	if (err <= 0)
		return err;
	err = handshake_receive(&conn->handshake, &conn->greeting, &reply);
	if (!err && conn->greeting.step == GREETING_RESPONSE)
		err = handshake_admit(&conn->handshake, 0, &reply);
	if (reply.step)
		send_err = inet_send(conn->watch.fd, &reply, sizeof(reply));
	return err ?: send_err;
}

int inet_conn_greet(struct inet_conn *conn)
{
	int err = conn->dialling ? say_hello(conn) : answer(conn);

	/* Another call tells a busy listener from one that is gone. */
	return err == -ECONNRESET ? -EAGAIN : err;
}
