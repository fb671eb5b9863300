/* SPDX-License-Identifier: MIT */
/*
 * Unix sockets, all SOCK_SEQPACKET, non-blocking and tracked. A listener is
 * found by a random id: in the abstract namespace, and also in
 * SHIM_RUNTIME_DIR if that is set. Anyone may connect to it or, once it is
 * gone, take its name, so both ends must prove a secret.
 */
#ifndef SHIM_BASE_UNIX_H
#define SHIM_BASE_UNIX_H

#include <sys/types.h>

#include "base/settings.h"

#define UNIX_FDS_MAX 4

struct unix_name {
	char text[64];
};

struct unix_listener {
	/* The abstract socket and the one in the folder; either may be -1. */
	int fds[2];
	struct unix_name name;
};

/* @role is a short word. The id, of up to 16 bytes, becomes public. */
struct unix_name unix_name(const char *role, const void *id, size_t id_len);

int unix_listen(struct unix_listener *listener, const struct settings *settings,
		struct unix_name name);
void unix_unlisten(struct unix_listener *listener,
		   const struct settings *settings);

/* Returns a connection, or -EAGAIN if none waits. */
int unix_accept(int listen_fd);

/*
 * Returns a connection. Gives -ECONNREFUSED if nobody listens, and -EAGAIN if
 * the listener's backlog is full.
 */
int unix_connect(const struct settings *settings, struct unix_name name);

/* Makes two sockets that are connected to each other. */
int unix_pair(int ends[2]);

/* Sends one whole packet. Gives -ECONNRESET if the peer is gone. */
int unix_send(int sock, const void *data, size_t len, const int *fds,
	      unsigned int fd_count);

/*
 * Returns the length of one packet. @fd_count holds the room in @fds, and then
 * the number received. Gives -EAGAIN, -ECONNRESET at the end, -EMFILE, and
 * -EPROTO for too many bytes or descriptors, or for a socket among them. The
 * packet then stays queued.
 *
 * Whoever serves a FUSE file decides how long closing it takes, so make room
 * for descriptors only once unix_peek() has shown the sender's proof.
 */
#define unix_recv(sock, data, size, fds, fd_count) \
	unix_recv_sockets(sock, data, size, fds, fd_count, 0)
/* The first @sockets may be sockets, so close them with unix_close_received(). */
ssize_t unix_recv_sockets(int sock, void *data, size_t size, int *fds,
			  unsigned int *fd_count, unsigned int sockets);
/* The same, but leaves the packet queued. */
ssize_t unix_peek_sockets(int sock, void *data, size_t size, int *fds,
			  unsigned int *fd_count, unsigned int sockets);
/* Gives the bytes alone, and leaves the packet queued. */
ssize_t unix_peek(int sock, void *data, size_t size);
/* Drops a packet that has no descriptors, or whose sender is trusted. */
int unix_skip(int sock);

/*
 * These do not block, whatever descriptors are still queued. They keep errno,
 * and ignore a negative descriptor.
 */
void unix_close(int sock);
void unix_close_listening(int listen_fd);
/* For any descriptor. A socket stays as it is for its other holders. */
void unix_close_received(int fd);

bool is_socket(int fd);

#endif
