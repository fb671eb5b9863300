/* SPDX-License-Identifier: MIT */
/*
 * Accepting connections on a listening socket of any family.
 *
 * When descriptors run out, clients wait in the backlog for a few seconds. If
 * the shortage lasts they are refused, since they might otherwise wait for ever.
 */
#ifndef SHIM_PATH_LISTENER_H
#define SHIM_PATH_LISTENER_H

#include "path/path.h"

struct listener;

struct listener_ops {
	/*
	 * Makes a link for @sock, and starts the server's handshake on it. Gives
	 * the socket's watch. Takes over @sock, also on failure.
	 */
	int (*accepted)(struct listener *listener, int sock,
			struct watch **watch);
	/* Closes a socket whose client has been sent a refusal. */
	void (*close_refused)(int sock);
};

struct fd_shortage {
	/* When a step first failed for it. Clear it when that step succeeds. */
	uint64_t since;
};

struct listener {
	struct watch watch;
	struct path *path;
	const struct listener_ops *ops;
	/* Accepting failed, so only listener_tick() tries again. */
	bool paused;
	struct fd_shortage shortage;
};

/* Watches @sock unless it is negative. The caller closes it in the end. */
int listener_start(struct listener *listener, struct path *path, int sock,
		   const struct listener_ops *ops);
/* Also accepts a listener that is all zeros. */
void listener_stop(struct listener *listener);
void listener_tick(struct listener *listener);

/* Records that a step failed with @err, and returns whether to refuse clients. */
bool fd_shortage_lasts(struct fd_shortage *shortage, int err);

#endif
