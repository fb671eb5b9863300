// SPDX-License-Identifier: MIT
/* Accepting and connecting links over TCP, up to the end of the handshake. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "path/inet/inet.h"

/* The pause after a try that failed, and the time that the last try gets. */
#define REDIAL_NS (300 * NS_PER_MS)
/* A try is replaced before the kernel's pauses between its SYNs grow long. */
#define TRIES 8
#define TRY_MIN_NS (2 * NS_PER_S)
#define REVIEW_NS (50 * NS_PER_MS)

static int accepted(struct listener *base, int sock, struct watch **watch)
{
	struct inet_conn *conn = container_of(base, struct inet_listener, base)
					 ->ops->link_new(base->path);
	int err;

	if (!conn) {
		fd_close(sock);
		return fail_no_memory();
	}
	conn->link->inet = conn;
	conn->incoming = true;
	conn->watch.fd = sock;
	inet_client_of(sock, &conn->remote, conn->port);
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

static const struct listener_ops listener_ops = { accepted, close_refused };

int inet_listen(struct inet_listener *listener, struct path *path,
		const struct inet_ops *ops, const struct inet_iface *rail,
		uint8_t port[2])
{
	int sock, err;

	if (rail) {
		listener->iface = *rail;
		memcpy(listener->port, port, sizeof(listener->port));
		sock = inet_socket_listen_again(path, rail, listener->port);
	} else {
		sock = inet_socket_listen(path, &listener->iface, port);
		memcpy(listener->port, port, sizeof(listener->port));
	}
	if (sock < 0)
		return sock;
	path->inet = listener;
	listener->ops = ops;
	list_init(&listener->opening);
	err = listener_start(&listener->base, path, sock, &listener_ops);
	if (err)
		inet_unlisten(listener);
	return err;
}

int inet_follow_iface(struct inet_listener *listener, unsigned int index)
{
	struct listener *base = &listener->base;
	struct inet_iface iface = listener->iface;
	int sock, err;

	if (index == iface.index)
		return 0;
	iface.index = index;
	listener_stop(base);
	fd_close(base->watch.fd);
	sock = inet_socket_listen_again(base->path, &iface, listener->port);
	err = listener_start(base, base->path, sock, &listener_ops);
	if (sock < 0 || err)
		return err ?: sock;
	listener->iface = iface;
	return 0;
}

void inet_unlisten(struct inet_listener *listener)
{
	if (!listener->ops)
		return;
	listener_stop(&listener->base);
	fd_close(listener->base.watch.fd);
	listener->ops = NULL;
}

static void close_socket(struct inet_conn *conn)
{
	loop_remove(&conn->link->host->loop, &conn->watch);
	fd_close(conn->watch.fd);
	conn->watch.fd = -1;
}

/* Takes the result of a try. What an outage can cause leads to another. */
static int after_dial(struct inet_conn *conn, int err)
{
	if (err != -ETIMEDOUT && err != -EHOSTUNREACH && err != -ENETUNREACH &&
	    err != -EHOSTDOWN && err != -ENETDOWN && err != -EADDRNOTAVAIL)
		return err;
	if (err != conn->dial_error)
		log_line(&conn->link->host->ctx->settings, LOG_INFO,
			 "trying again: %s", shim_last_error());
	conn->dial_error = err;
	close_socket(conn);
	return 0;
}

static int dial(struct inet_conn *conn, const struct inet_listener *ours)
{
	struct path_host *host = conn->link->host;
	struct inet_iface iface = ours->iface;
	int error = 0;

	iface.pinned = conn->link->rail && inet_pins_rails(conn->link->ops);
	conn->last_dial = clock_ns();
	conn->watch.fd = inet_connect(host, &iface, &conn->remote, conn->port,
				      &error);
	if (conn->watch.fd < 0)
		return conn->watch.fd;
	if (error)
		return after_dial(conn,
				  inet_connect_failure(error, &conn->remote,
						       conn->port));
	return loop_add(&host->loop, &conn->watch, EPOLLOUT);
}

static int start_connect(struct inet_conn *conn, struct inet_listener *ours)
{
	conn->connecting = true;
	conn->first_dial = clock_ns();
	conn->dial_error = 0;
	conn->liveness = (struct inet_liveness){};
	list_add_tail(&conn->opening, &ours->opening);
	return dial(conn, ours);
}

static void stop_opening(struct inet_conn *conn)
{
	/* An incoming link was never in the list. */
	if (conn->opening.next)
		list_del_init(&conn->opening);
	conn->link->stalled = false;
}

static bool has_result(const struct inet_conn *conn)
{
	struct pollfd event = { .fd = conn->watch.fd, .events = POLLOUT };

	return poll(&event, 1, 0) == 1;
}

/* It fails only after a try near the deadline, however seldom it is called. */
static int review_dial(struct inet_conn *conn, const struct inet_listener *ours,
		       uint64_t now)
{
	const uint64_t limit = conn->link->dial_ns;
	const uint64_t last_try = conn->first_dial + limit - REDIAL_NS;
	const uint64_t length = conn->watch.fd < 0 ?
					REDIAL_NS :
					max_u64(limit / TRIES, TRY_MIN_NS);
	const bool is_last = conn->last_dial >= last_try;
	const uint64_t due = is_last ? conn->last_dial + REDIAL_NS :
				       min_u64(conn->last_dial + length,
					       last_try);

	if (now < due || has_result(conn))
		return 0;
	if (is_last) {
		inet_connect_failure(-conn->dial_error ?: ETIMEDOUT,
				     &conn->remote, conn->port);
		return fail(ETIMEDOUT, "no answer for %g s: %s",
			    (double)limit / NS_PER_S, shim_last_error());
	}
	close_socket(conn);
	return dial(conn, ours);
}

static const char *remote_text(const struct inet_conn *conn,
			       char text[INET6_ADDRSTRLEN])
{
	struct in6_addr ip;

	memcpy(&ip, conn->remote.ip, sizeof(ip));
	return inet_ip_text(&ip, text);
}

static unsigned int port_of(const struct inet_conn *conn)
{
	return conn->port[0] << 8 | conn->port[1];
}

int inet_conn_explain(const struct inet_conn *conn, int err)
{
	char text[INET6_ADDRSTRLEN];

	if (err != -ETIMEDOUT || conn->connecting)
		return err;
	return fail(
		ETIMEDOUT,
		"%s port %u was silent for %g s: %s; SHIM_PEER_TIMEOUT sets that time",
		remote_text(conn, text), port_of(conn),
		(double)conn->link->host->peer_timeout_ns / NS_PER_S,
		shim_last_error());
}

void inet_tick(struct inet_listener *listener, uint64_t now)
{
	listener_tick(&listener->base);
	if (now < listener->review_at)
		return;
	listener->review_at = now + REVIEW_NS;
	list_for_each_safe(pos, &listener->opening) {
		struct inet_conn *conn = container_of(pos, struct inet_conn,
						      opening);
		const int err =
			conn->connecting ?
				review_dial(conn, listener, now) :
				inet_check_liveness(conn->link, conn->watch.fd,
						    &conn->liveness, now);

		if (err < 0)
			link_fail(conn->link, inet_conn_explain(conn, err));
	}
}

int inet_link_connect(struct inet_listener *ours, const struct address *address,
		      const uint8_t port[2], uint32_t rail, struct link **link)
{
	struct inet_conn *conn = ours->ops->link_new(ours->base.path);
	int err;

	if (!conn)
		return fail_no_memory();
	conn->link->inet = conn;
	conn->link->rail = rail;
	conn->remote = *address;
	memcpy(conn->port, port, sizeof(conn->port));
	if (path_is_own_address(ours->base.path, address))
		err = ours->ops->connect_self(conn->link);
	else
		err = start_connect(conn, ours) ?:
			      handshake_start_client(&conn->handshake,
						     conn->link, address,
						     &conn->msg);
	conn->link->dialing = conn->connecting;
	if (err)
		conn->link->ops->disconnect(conn->link);
	else
		*link = conn->link;
	return err;
}

void inet_conn_close(struct inet_conn *conn)
{
	handshake_end(&conn->handshake);
	stop_opening(conn);
	close_socket(conn);
}

static int send_hello(struct inet_conn *conn)
{
	struct loop *loop = &conn->link->host->loop;
	const int sock = conn->watch.fd;
	int err = inet_connect_result(sock, &conn->remote, conn->port);

	if (err)
		return after_dial(conn, err);
	conn->connecting = false;
	conn->link->dialing = false;
	return inet_send(sock, &conn->msg, sizeof(conn->msg)) ?:
		       loop_modify(loop, &conn->watch, EPOLLIN);
}

int inet_conn_connect_pair(struct inet_conn *conn, struct inet_listener *ours,
			   int *first)
{
	int err;

	loop_remove(&conn->link->host->loop, &conn->watch);
	*first = conn->watch.fd;
	handshake_pair(&conn->handshake, &conn->msg);
	err = start_connect(conn, ours);
	/*
	 * Send the PAIR at once: until then, a flood could displace the socket.
	 */
	return err || !has_result(conn) ? err : inet_conn_handshake(conn);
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
	if (!conn->handshake.expect)
		stop_opening(conn);
	if (reply.step)
		send_err = inet_send(conn->watch.fd, &reply, sizeof(reply));
	return err ?: send_err;
}

int inet_conn_handshake(struct inet_conn *conn)
{
	const int err = conn->connecting ? send_hello(conn) : receive_msg(conn);
	char text[INET6_ADDRSTRLEN];

	if (err != -ECONNRESET || conn->incoming)
		return handshake_retry_if_reset(err);
	return fail(EAGAIN, "%s port %u hung up during the handshake",
		    remote_text(conn, text), port_of(conn));
}
