// SPDX-License-Identifier: MIT
/* Acting on what the module and exporters report, and reading events. */
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/module.h"
#include "base/sized.h"
#include "share/export/export.h"
#include "share/import/import.h"

/* Bounds the work of one call. What is left keeps the descriptor readable. */
#define WAKE_UPS_MAX 256

/*
 * A cookie always points to a live object, because an object's id in the module
 * is released under the lock before the object is freed.
 */
static void handle_module_event(struct share *share,
				const struct hmem_shim_event *event)
{
	void *object = (void *)(uintptr_t)event->cookie;
	struct shim_export *exp = object;

	switch (event->type) {
	case HMEM_SHIM_EVENT_IDLE:
		event_queue(share, &exp->event, SHIM_EVENT_IDLE);
		break;
	case HMEM_SHIM_EVENT_REVOKED:
		entry_end(object, SHIM_EVENT_REVOKED);
		break;
	case HMEM_SHIM_EVENT_RELEASED:
		entry_end(object, SHIM_EVENT_RELEASED);
		break;
	case HMEM_SHIM_EVENT_EXPORTER_GONE:
		entry_end(object, SHIM_EVENT_EXPORTER_GONE);
		break;
	}
}

/* Reads one at a time, since handling one may free the object of the next. */
static void read_module_events(struct share *share)
{
	int fd = module_fd(share->ctx);
	struct hmem_shim_event event;

	for (int i = 0; i < WAKE_UPS_MAX; i++) {
		if (read(fd, &event, sizeof(event)) != sizeof(event))
			break;
		handle_module_event(share, &event);
	}
}

static bool has_exited(int pidfd)
{
	struct pollfd exited = { .fd = pidfd, .events = POLLIN };

	return pidfd >= 0 && poll(&exited, 1, 0) > 0;
}

static void wake_up(struct share *share, enum watched *watched, uint32_t events)
{
	struct exporter *exporter;

	switch (*watched) {
	case WATCHED_EXPORTER:
		exporter = container_of(watched, struct exporter, watched);
		exporter_wake_up(share, exporter,
				 (events & EPOLLHUP) ||
					 has_exited(exporter->pidfd));
		break;
	case WATCHED_IMPORTER:
		importer_wake_up(share, container_of(watched, struct importer,
						     watched));
		break;
	case WATCHED_REGISTRATION:
		/* After a failure, the thread and each count try again. */
		importers_update(share);
		break;
	}
}

void share_progress(struct share *share)
{
	struct epoll_event event;

	for (int i = 0; i < WAKE_UPS_MAX; i++) {
		if (epoll_wait(share->progress_fd, &event, 1, 0) != 1)
			break;
		if (event.data.ptr)
			wake_up(share, event.data.ptr, event.events);
		else
			read_module_events(share);
	}
}

/* Gives -EAGAIN if the export has holders again. Their end queues it anew. */
static int describe_idle(struct shim_export *exp, struct shim_event *event)
{
	struct counts counts;
	const int idle = export_is_newly_idle(exp, &counts);

	if (idle < 0)
		event_queue(exp->share, &exp->event, SHIM_EVENT_IDLE);
	if (idle <= 0)
		return idle ?: -EAGAIN;
	event->exp = exp;
	event->user_data = exp->user_data;
	event->done = counts.done;
	event->died = counts.died;
	return 0;
}

static int take_first(struct share *share, struct shim_event *event)
{
	struct event_node *node = list_first_entry(&share->events,
						   struct event_node, link);
	const struct import_cold *cold;

	event->type = node->type;
	event_discard(share, node);
	if (event->type == SHIM_EVENT_IDLE)
		return describe_idle(container_of(node, struct shim_export,
						  event),
				     event);
	cold = container_of(node, struct import_cold, event);
	event->imp = cold->imp;
	if (cold->imp->has_user_data)
		event->user_data = cold->user_data;
	return 0;
}

static int take_queued(struct share *share, struct shim_event *event)
{
	int err = -EAGAIN;

	while (err == -EAGAIN && !list_empty(&share->events))
		err = take_first(share, event);
	return err;
}

static int take_event(struct share *share, struct shim_event *out)
{
	struct shim_event event = {};
	int err = take_queued(share, &event);

	if (err == -EAGAIN) {
		share_progress(share);
		err = take_queued(share, &event);
	}
	if (err == -EAGAIN)
		exporter_drop_dead(share);
	return err ?: sized_write(out, &event, sizeof(event));
}

int shim_event_read(struct shim_context *ctx, struct shim_event *event,
		    int timeout_ms)
{
	static const struct shim_event none;
	uint64_t deadline = deadline_in(timeout_ms);
	/* A bad struct is refused at once, rather than at the first event. */
	int err = context_check(ctx) ?: sized_write(event, &none, sizeof(none));

	while (!err) {
		struct pollfd wake = { .events = POLLIN };

		share_lock(ctx->share);
		err = take_event(ctx->share, event);
		share_unlock(ctx->share);
		if (err != -EAGAIN || !deadline_left_ms(deadline))
			break;

		wake.fd = shim_event_fd(ctx);
		err = wake.fd < 0 ? wake.fd : 0;
		if (!err)
			poll(&wake, 1, deadline_left_ms(deadline));
	}
	if (err == -EAGAIN)
		import_thread_sync(ctx->share);
	return err;
}
