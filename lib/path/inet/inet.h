/* SPDX-License-Identifier: MIT */
/*
 * TCP sockets, for the paths that cross the network. All are non-blocking and
 * tracked, and none raises SIGPIPE.
 */
#ifndef SHIM_PATH_INET_INET_H
#define SHIM_PATH_INET_INET_H

#include <netinet/in.h>

#include "path/handshake.h"
#include "path/shortage.h"

/* A host whose kernel says nothing for this long is gone. */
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
struct inet_listener {
	struct watch watch;
	struct path_host *host;
	struct inet_iface iface;
	/* Takes over @sock, also on failure. */
	int (*accepted)(struct inet_listener *listener, int sock);
	/* Short of descriptors or memory: inet_listener_tick() has work. */
	bool paused;
	struct shortage shortage;
};

/*
 * Listens on @host->iface, and fills in @host->address. @port is the path's
 * own field in that, and already set if a certain port is wanted.
 */
int inet_listen(struct inet_listener *listener, struct path_host *host,
		uint8_t port[2],
		int (*accepted)(struct inet_listener *listener, int sock));
void inet_unlisten(struct inet_listener *listener);
void inet_listener_tick(struct inet_listener *listener);

/* Returns a socket that becomes writable once it has connected or failed. */
int inet_connect(const struct inet_listener *ours,
		 const struct address *address, const uint8_t port[2]);
/* Likewise, but the socket receives what it sends. */
int inet_connect_self(const struct inet_listener *ours);
/* How that ended. -EAGAIN asks for another try. */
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
	/* When the count last rose; 0 at the start. */
	uint64_t last_segment_at;
	uint32_t segments;
};

int inet_check_liveness(int sock, struct inet_liveness *liveness, uint64_t now);

/* conn.c: a socket in the endpoint's loop, and the handshake on it. */
struct inet_conn {
	/* The path sets @watch.ready first. It may change the events later. */
	struct watch watch;
	struct handshake handshake;
	/* Whom we call, until the socket has connected. */
	bool connecting;
	uint8_t port[2];
	struct address server;
	/* Our HELLO while dialling, and then the greeting being read. */
	struct handshake_msg msg;
	size_t have;
};

/* Both take a zeroed @conn, and need inet_conn_close() also after a failure. */
int inet_conn_connect(struct inet_conn *conn, struct link *link,
		      const struct inet_listener *ours,
		      const struct address *address, const uint8_t port[2]);
int inet_conn_accept(struct inet_conn *conn, struct link *link, int sock);

/*
 * Call on each event while @conn->handshake.expect is set. Once that is clear
 * and the result 0, both ends have proved the secret, an incoming link is
 * admitted, the socket is watched for EPOLLIN, and its bytes are the path's.
 * An error is meant for lost(), if the link has a user.
 */
int inet_conn_handshake(struct inet_conn *conn);

/*
 * For a caller whose handshake has passed: moves its socket, unwatched, to
 * @first, and dials the second.
 */
int inet_conn_connect_pair(struct inet_conn *conn,
			   const struct inet_listener *ours, int *first);
void inet_conn_close(struct inet_conn *conn, struct path_host *host);

#endif
