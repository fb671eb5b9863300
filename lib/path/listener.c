// SPDX-License-Identifier: MIT
#include "path/listener.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fork.h"
#include "path/handshake.h"

/* Long enough for silent connections to be dropped first. */
#define SHORTAGE_NS (3 * NS_PER_S)
/* Most clients per event, so that a flood does not stall other work. */
#define ACCEPT_BATCH 64

bool fd_shortage_lasts(struct fd_shortage *shortage, int err)
{
	uint64_t now;

	if (!handshake_is_shortage(-err))
		return false;
	now = clock_ns();
	shortage->since = shortage->since ?: now;
	return now - shortage->since >= SHORTAGE_NS;
}

static int accept_socket(const struct listener *listener)
{
	return fd_new(accept4(listener->watch.fd, NULL, NULL,
			      SOCK_CLOEXEC | SOCK_NONBLOCK));
}

/* Closing the loop's spare descriptor makes room for one client at a time. */
static void refuse_clients(struct listener *listener, int err)
{
	const struct handshake_msg refusal = handshake_refusal(err);
	struct loop *loop = &listener->path->host->loop;

	loop_drop_spare(loop);
	for (int i = 0; i < ACCEPT_BATCH; i++) {
		int sock = accept_socket(listener);

		if (sock < 0)
			break;
		/* A client that misses the refusal connects again. */
		send(sock, &refusal, sizeof(refusal), MSG_NOSIGNAL);
		listener->ops->close_refused(sock);
	}
	loop_take_spare(loop);
}

static int on_accept_failure(struct listener *listener)
{
	struct pollfd backlog = { .fd = listener->watch.fd, .events = POLLIN };
	int err;

	if (errno == EAGAIN)
		listener->shortage.since = 0;
	if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)
		return -EAGAIN;

	err = fail_errno("cannot accept a connection");
	/* The kernel looks for a descriptor before it looks for a client. */
	if (!poll(&backlog, 1, 0))
		return -EAGAIN;
	if (err == -EMFILE && handshake_drop_slow_clients(listener->path->host))
		return 0;
	if (fd_shortage_lasts(&listener->shortage, err))
		refuse_clients(listener, err);
	return err;
}

/* Gives -EAGAIN if there is nothing more to do until the next event. */
static int accept_one(struct listener *listener)
{
	const int sock = accept_socket(listener);
	struct watch *watch;
	int err;

	if (sock < 0)
		return on_accept_failure(listener);
	listener->shortage.since = 0;
	err = listener->ops->accepted(listener, sock, &watch);
	/* Check its HELLO now, before the clients behind it can displace it. */
	if (!err)
		watch->ready(watch, EPOLLIN);
	return err;
}

static int accept_batch(struct listener *listener)
{
	int err = 0;

	for (int i = 0; i < ACCEPT_BATCH && !err; i++)
		err = accept_one(listener);
	return err == -EAGAIN ? 0 : err;
}

static void listener_ready(struct watch *watch, uint32_t events)
{
	struct listener *listener = container_of(watch, struct listener, watch);
	struct path_host *host = listener->path->host;

	(void)events;
	if (!accept_batch(listener))
		return;
	log_line(&host->ctx->settings, LOG_WARN, "%s: %s",
		 shim_path_name(listener->path->ops->id), shim_last_error());
	/* The socket stays readable, so a sleeping endpoint would spin. */
	listener->paused = !loop_modify(&host->loop, watch, 0);
}

void listener_tick(struct listener *listener)
{
	if (listener->paused && !accept_batch(listener))
		listener->paused = loop_modify(&listener->path->host->loop,
					       &listener->watch, EPOLLIN) != 0;
}

int listener_start(struct listener *listener, struct path *path, int sock,
		   const struct listener_ops *ops)
{
	*listener = (struct listener){
		.watch = { .fd = sock, .ready = listener_ready },
		.path = path,
		.ops = ops,
	};
	if (sock < 0)
		return 0;
	return loop_add(&path->host->loop, &listener->watch, EPOLLIN);
}

void listener_stop(struct listener *listener)
{
	if (listener->path)
		loop_remove(&listener->path->host->loop, &listener->watch);
}
