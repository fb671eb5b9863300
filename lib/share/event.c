// SPDX-License-Identifier: MIT
/* The queue of the user's events, and the descriptor that signals them. */
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/module.h"
#include "share/share.h"

void event_queue(struct share *share, struct event_node *node,
		 enum shim_event_type type)
{
	if (node->type || node->silent)
		return;
	if (list_empty(&share->events) && share->queued_fd >= 0)
		eventfd_write(share->queued_fd, 1);
	node->type = type;
	list_add_tail(&node->link, &share->events);
}

void event_discard(struct share *share, struct event_node *node)
{
	eventfd_t count;

	if (!node->type)
		return;
	node->type = 0;
	list_del(&node->link);
	if (list_empty(&share->events) && share->queued_fd >= 0)
		eventfd_read(share->queued_fd, &count);
}

static int watch(int epoll_fd, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event))
		return fail_errno("cannot watch for events");
	return 0;
}

int event_watch_module(struct share *share)
{
	int err;

	if (share->module_watched)
		return 0;
	err = watch(share->progress_fd, module_fd(share->ctx));
	share->module_watched = !err;
	return err;
}

static int open_event_fd(struct share *share)
{
	int queued_fd, epoll_fd, err;

	if (share->event_fd >= 0)
		return share->event_fd;
	queued_fd = fd_new(eventfd(!list_empty(&share->events),
				   EFD_CLOEXEC | EFD_NONBLOCK));
	if (queued_fd < 0)
		return fail_errno("eventfd");
	epoll_fd = fd_new(epoll_create1(EPOLL_CLOEXEC));
	if (epoll_fd < 0)
		err = fail_errno("epoll_create1");
	else
		err = watch(epoll_fd, queued_fd) ?:
			      watch(epoll_fd, share->progress_fd);
	if (err) {
		fd_close(epoll_fd);
		fd_close(queued_fd);
		return err;
	}
	share->queued_fd = queued_fd;
	share->event_fd = epoll_fd;
	return epoll_fd;
}

int shim_event_fd(struct shim_context *ctx)
{
	int fd = context_check(ctx);

	if (fd < 0)
		return fd;
	share_lock(ctx->share);
	fd = open_event_fd(ctx->share);
	share_unlock(ctx->share);
	return fd;
}
