/* SPDX-License-Identifier: MIT */
/*
 * TCP sockets, for the paths that cross the network. All are non-blocking and
 * tracked, and none raises SIGPIPE.
 */
#ifndef SHIM_PATH_INET_INET_H
#define SHIM_PATH_INET_INET_H

#include <netinet/in.h>

#include "path/handshake.h"
#include "path/listener.h"

/* A host that sends no TCP segment for this long counts as gone. */
#define INET_SILENCE_S 6

/* iface.c */
struct inet_iface {
	/* IPv6, or IPv4 mapped into it. */
	struct in6_addr ip;
	/* The interface's index, or 0 if that is unknown. */
	unsigned int index;
};

/*
 * @wanted is a name, an IP address, or empty for loopback. Gives -EINVAL if it
 * is none of this host's, and -ENODEV if there is no network to choose from.
 */
int inet_iface_find(const char *wanted, struct inet_iface *iface);
bool inet_is_loopback(const struct in6_addr *ip);
const char *inet_ip_text(const struct in6_addr *ip,
			 char text[INET6_ADDRSTRLEN]);

/* socket.c */
/*
 * Returns a socket that listens on @host->iface, and fills in @iface and
 * @host->address. @port is the path's own field in that address, and already
 * set if a certain port is wanted.
 */
int inet_socket_listen(struct path_host *host, struct inet_iface *iface,
		       uint8_t port[2]);

/* Returns a socket that becomes writable once it has connected or failed. */
int inet_connect(const struct address *ours, const struct inet_iface *iface,
		 const struct address *theirs, const uint8_t port[2]);
/* Likewise, but the socket receives what it sends. */
int inet_connect_self(const struct inet_iface *iface);
/* The result of either call. -EAGAIN asks for another try. */
int inet_connect_result(int sock, const struct address *address,
			const uint8_t port[2]);

/* Explains a connection's end. @error is errno, or 0 for the end of the file. */
int inet_lost(int error);

/* Sends a record that is small enough for an empty socket to take. */
int inet_send(int sock, const void *record, size_t size);
/*
 * Reads towards one record and no further. @have starts at 0, and keeps count
 * between calls. Returns 1 once the record is whole, and 0 until then.
 */
int inet_receive(int sock, void *record, size_t size, size_t *have);

/*
 * Keepalive fails a socket whose peer's host is gone, but only while all that
 * was sent is acknowledged. After sending, call inet_check_liveness() about twice
 * a second until it returns 0. It returns 1 while bytes are in flight.
 */
struct inet_liveness {
	/* When @segments last rose; 0 at the start. */
	uint64_t last_segment_at;
	uint32_t segments;
};

int inet_check_liveness(int sock, struct inet_liveness *liveness, uint64_t now);

/* conn.c: a link's socket in the endpoint's loop, and the handshake on it. */
struct inet_conn {
	struct watch watch;
	struct link *link;
	struct handshake handshake;
	bool incoming;
	/* The path calls handshake_admit() itself, after checks of its own. */
	bool admits_later;
	/* The socket has yet to connect to @port of @server. */
	bool connecting;
	uint8_t port[2];
	struct address server;
	/* Our first message while connecting, and then the one being read. */
	struct handshake_msg msg;
	size_t have;
};

/* How a path makes its links. */
struct inet_ops {
	/* Sets @link and @watch.ready, and @watch.fd to -1. NULL without memory. */
	struct inet_conn *(*link_new)(struct path *path);
	/* Starts to connect a new link to its own endpoint. */
	int (*connect_self)(struct link *link);
};

struct inet_listener {
	struct listener base;
	const struct inet_ops *ops;
	struct inet_iface iface;
};

/* @port is as for inet_socket_listen(). */
int inet_listen(struct inet_listener *listener, struct path *path,
		const struct inet_ops *ops, uint8_t port[2]);
/* Also accepts a listener that is all zeros. */
void inet_unlisten(struct inet_listener *listener);

/* Does the work of connect() in struct path_ops. */
int inet_link_connect(const struct inet_listener *ours,
		      const struct address *address, const uint8_t port[2],
		      struct link **link);

/*
 * Call on each event while @conn->handshake.expect is set. Once that is clear
 * and the result is 0, both ends have proved the secret, the socket is watched
 * for EPOLLIN, and further bytes on it are the path's. An error is for lost().
 */
int inet_conn_handshake(struct inet_conn *conn);

/*
 * For a client whose handshake has passed. Moves its socket, unwatched, to
 * @first, and starts to connect the second.
 */
int inet_conn_connect_pair(struct inet_conn *conn,
			   const struct inet_listener *ours, int *first);
void inet_conn_close(struct inet_conn *conn);

#endif
