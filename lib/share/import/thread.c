// SPDX-License-Identifier: MIT
/*
 * The importer's thread, which drops cached imports when their exports end,
 * whatever the program is doing. It is apart from the exporter's thread, since
 * unmapping can take long enough for that one's clients to give up.
 */
#include <poll.h>
#include <sys/eventfd.h>

#include "base/thread.h"
#include "share/import/import.h"

/* An exporter that ends exports all the time must not keep the thread awake. */
#define PAUSE_MS 20

static void *run(void *arg)
{
	struct share *share = arg;
	struct pollfd fds[] = {
		{ .fd = share->reaper.stop_fd, .events = POLLIN },
		{ .fd = share->progress_fd, .events = POLLIN },
	};

	pthread_setname_np(pthread_self(), "shim-import");
	do {
		poll(fds, ARRAY_SIZE(fds), -1);
		pthread_mutex_lock(&share->reaper.pass_lock);
		share_lock(share);
		event_progress(share);
		peer_drop_dead(share);
		share_unlock(share);
		pthread_mutex_unlock(&share->reaper.pass_lock);
	} while (poll(fds, 1, PAUSE_MS) <= 0);
	return NULL;
}

bool reaper_start(struct share *share)
{
	struct reaper *reaper = &share->reaper;
	int error;

	if (reaper->running || !share->idle_entries_max)
		return reaper->running;
	reaper->stop_fd = fd_new(eventfd(0, EFD_CLOEXEC));
	error = reaper->stop_fd < 0 ? errno :
				      thread_start(&reaper->thread, run, share);
	if (error) {
		fd_close(reaper->stop_fd);
		log_line(&share->ctx->settings, LOG_INFO,
			 "not caching an import: cannot start a thread: %s",
			 error_name(error));
	}
	reaper->running = !error;
	return reaper->running;
}

void reaper_sync(struct share *share)
{
	pthread_mutex_lock(&share->reaper.pass_lock);
	pthread_mutex_unlock(&share->reaper.pass_lock);
}

void reaper_stop(struct share *share)
{
	if (!share->reaper.running)
		return;
	eventfd_write(share->reaper.stop_fd, 1);
	pthread_join(share->reaper.thread, NULL);
	fd_close(share->reaper.stop_fd);
	share->reaper.running = false;
}
