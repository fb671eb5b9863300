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

/* Sends one whole packet. Gives -ECONNRESET if the peer is gone. */
int unix_send(int sock, const void *data, size_t len, const int *fds,
	      unsigned int fd_count);

/*
 * Returns the length of one packet. @fd_count holds the room in @fds, and then
 * the number received. Gives -EAGAIN, -ECONNRESET at the end, -EPROTO for too
 * many bytes or descriptors, and -EMFILE if descriptors were lost.
 */
ssize_t unix_recv(int sock, void *data, size_t size, int *fds,
		  unsigned int *fd_count);

#endif
