/* SPDX-License-Identifier: MIT */
/*
 * TCP sockets, for the paths that cross the network. All are non-blocking and
 * tracked, and none raises SIGPIPE.
 */
#ifndef SHIM_PATH_INET_INET_H
#define SHIM_PATH_INET_INET_H

#include "path/handshake.h"
#include "path/inet/iface.h"
#include "path/listener.h"

/* RDMA leaves by its device, so its socket may take any route. */
static inline bool inet_pins_rails(const struct path_ops *ops)
{
	return ops->id == SHIM_PATH_TCP;
}

/* socket.c */
/*
 * Returns a socket that listens on @path->host->iface, and fills in @iface and
 * the host's address. @port is the path's own field in that address, and already
 * set if a certain port is wanted.
 */
int inet_socket_listen(const struct path *path, struct inet_iface *iface,
		       uint8_t port[2]);

/* The same on a further interface. It keeps @port if that is free there. */
int inet_socket_listen_again(const struct path *path,
			     const struct inet_iface *iface, uint8_t port[2]);

/*
 * Returns a socket that becomes writable once it has connected or failed. If it
 * has failed already, *@error is the errno.
 */
int inet_connect(const struct path_host *host, const struct inet_iface *iface,
		 const struct address *theirs, const uint8_t port[2],
		 int *error);
/* Likewise, but the socket receives what it sends. */
int inet_connect_self(const struct path_host *host,
		      const struct inet_iface *iface);
/* The result of either call. */
int inet_connect_result(int sock, const struct address *address,
			const uint8_t port[2]);
/* Explains why connecting failed. @error is errno. */
int inet_connect_failure(int error, const struct address *address,
			 const uint8_t port[2]);
/* Gives the other end of a socket that was accepted. */
void inet_client_of(int sock, struct address *address, uint8_t port[2]);
/* Gives this end's address, or zeros. */
struct in6_addr inet_local_ip(int sock);

/* Explains a connection's end. @error is errno, or 0 for the end of the file. */
int inet_lost(int error);

/* Sends a record that is small enough for an empty socket to take. */
int inet_send(int sock, const void *record, size_t size);
/*
 * Reads towards one record and no further. @have starts at 0, and keeps count
 * between calls. Returns 1 once the record is whole, and 0 until then.
 */
int inet_receive(int sock, void *record, size_t size, size_t *have);

/* liveness.c */
/* Accepted sockets inherit it. */
int inet_set_keepalive(int sock, const struct path_host *host);

struct inet_liveness {
	/* When @segments last rose; 0 at the start. */
	uint64_t last_segment_at;
	uint32_t segments;
	/* The kernel's pauses between retransmissions are shortened. */
	bool hurried;
};

/*
 * Keepalive fails a socket whose peer's host is gone, but only while all that
 * was sent is acknowledged. After sending, call this about twice a second until
 * it returns 0. It returns 1 while bytes are in flight, and sets @link->stalled.
 */
int inet_check_liveness(struct link *link, int sock,
			struct inet_liveness *liveness, uint64_t now);
/* Call before closing the socket, so that the kernel goes on for as long as it can. */
void inet_stop_hurrying(int sock, struct inet_liveness *liveness);

/* conn.c: a link's socket in the endpoint's loop, and the handshake on it. */
struct inet_conn {
	struct watch watch;
	struct link *link;
	struct handshake handshake;
	bool incoming;
	/* The path calls handshake_admit() itself, after checks of its own. */
	bool admits_later;
	/* The other end. Of an incoming link, only the IP address is set. */
	struct address remote;
	uint8_t port[2];

	/* In the listener's @opening, during a client's handshake. */
	struct list opening;
	/* The socket has yet to connect. Between two tries there is none. */
	bool connecting;
	/* When the first try began, and the last, and how one last failed. */
	uint64_t first_dial;
	uint64_t last_dial;
	int dial_error;
	/* Of the socket that we write. */
	struct inet_liveness liveness;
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
	uint8_t port[2];
	struct list opening;
	uint64_t review_at;
};

/* @port is as for inet_socket_listen(). @rail is a further interface, or NULL. */
int inet_listen(struct inet_listener *listener, struct path *path,
		const struct inet_ops *ops, const struct inet_iface *rail,
		uint8_t port[2]);
/* Listens anew if its further interface has come back with another @index. */
int inet_follow_iface(struct inet_listener *listener, unsigned int index);
/* Also accepts a listener that is all zeros. */
void inet_unlisten(struct inet_listener *listener);

/* Call from tick(). Dials again, and reports the hosts that stay silent. */
void inet_tick(struct inet_listener *listener, uint64_t now);

/* Does the work of connect() in struct path_ops. @rail is as in struct link. */
int inet_link_connect(struct inet_listener *ours, const struct address *address,
		      const uint8_t port[2], uint32_t rail, struct link **link);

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
int inet_conn_connect_pair(struct inet_conn *conn, struct inet_listener *ours,
			   int *first);
/* Returns @err. If that is a timeout of the socket, names the other end in it. */
int inet_conn_explain(const struct inet_conn *conn, int err);
void inet_conn_close(struct inet_conn *conn);

#endif
