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
		{ .fd = share->import_thread.stop_fd, .events = POLLIN },
		{ .fd = share->progress_fd, .events = POLLIN },
	};

	pthread_setname_np(pthread_self(), "shim-import");
	do {
		poll(fds, ARRAY_SIZE(fds), -1);
		pthread_mutex_lock(&share->import_thread.pass_lock);
		share_lock(share);
		share_progress(share);
		exporter_drop_dead(share);
		share_unlock(share);
		pthread_mutex_unlock(&share->import_thread.pass_lock);
	} while (poll(fds, 1, PAUSE_MS) <= 0);
	return NULL;
}

bool import_thread_start(struct share *share)
{
	struct import_thread *import_thread = &share->import_thread;
	int error;

	if (import_thread->running || !share->idle_entries_max)
		return import_thread->running;
	import_thread->stop_fd = fd_new(eventfd(0, EFD_CLOEXEC));
	error = import_thread->stop_fd < 0 ?
			errno :
			thread_start(&import_thread->thread, run, share);
	if (error) {
		fd_close(import_thread->stop_fd);
		log_line(&share->ctx->settings, LOG_INFO,
			 "not caching an import: cannot start a thread: %s",
			 error_name(error));
	}
	import_thread->running = !error;
	return import_thread->running;
}

void import_thread_sync(struct share *share)
{
	pthread_mutex_lock(&share->import_thread.pass_lock);
	pthread_mutex_unlock(&share->import_thread.pass_lock);
}

void import_thread_stop(struct share *share)
{
	if (!share->import_thread.running)
		return;
	eventfd_write(share->import_thread.stop_fd, 1);
	pthread_join(share->import_thread.thread, NULL);
	fd_close(share->import_thread.stop_fd);
	share->import_thread.running = false;
}
