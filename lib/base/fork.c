// SPDX-License-Identifier: MIT
#include "base/fork.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* The default of fs.nr_open. A child keeps higher descriptors until exec. */
#define TRACKED_MAX (1 << 20)
#define WORD_BITS 32

unsigned int fork_epoch;

/* Only the pages that hold a set bit become resident. */
static atomic_uint tracked[TRACKED_MAX / WORD_BITS];

/*
 * Counts the descriptors that disagree with their bits. It rises only under the
 * lock, which is held over fork. A child could not unlock an rwlock.
 */
static atomic_uint blockers;
static pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int watch_error;

/* fork() takes this, then each guard's lock, and then the fork lock. */
static pthread_mutex_t guards_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list guards = { &guards, &guards };

/* Under the lock: who needs the placeholders, and a bit for each of those. */
static unsigned int stdio_users, placeholders;

static bool stdio_is_open(void)
{
	struct pollfd streams[FD_MIN] = { { .fd = 0 },
					  { .fd = 1 },
					  { .fd = 2 } };

	return poll(streams, FD_MIN, 0) >= 0 &&
	       !((streams[0].revents | streams[1].revents |
		  streams[2].revents) &
		 POLLNVAL);
}

/* Reading or writing an O_PATH descriptor gives EBADF, as a closed one does. */
static void open_placeholders(void)
{
	int fd;

	while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd < FD_MIN)
		placeholders |= 1u << fd;
	if (fd >= 0)
		close(fd);
}

static void close_placeholders(void)
{
	for (; placeholders; placeholders &= placeholders - 1) {
		const int fd = __builtin_ctz(placeholders);

		/* The program may have put a file of its own there since. */
		if (fcntl(fd, F_GETFL) == O_PATH)
			close(fd);
	}
}

void stdio_reserve(void)
{
	const int saved = errno;

	pthread_mutex_lock(&fork_lock);
	stdio_users++;
	if (!stdio_is_open())
		open_placeholders();
	pthread_mutex_unlock(&fork_lock);
	errno = saved;
}

void stdio_release(void)
{
	const int saved = errno;

	pthread_mutex_lock(&fork_lock);
	if (stdio_users && !--stdio_users)
		close_placeholders();
	pthread_mutex_unlock(&fork_lock);
	errno = saved;
}

static void add_blocker(void)
{
	pthread_mutex_lock(&fork_lock);
	blockers++;
	pthread_mutex_unlock(&fork_lock);
}

void fork_block(void)
{
	add_blocker();
	stdio_reserve();
}

void fork_unblock(void)
{
	stdio_release();
	blockers--;
}

void fork_guard_add(struct fork_guard *guard)
{
	pthread_mutex_lock(&guards_lock);
	list_add_tail(&guard->link, &guards);
	pthread_mutex_unlock(&guards_lock);
}

void fork_guard_remove(struct fork_guard *guard)
{
	pthread_mutex_lock(&guards_lock);
	list_del(&guard->link);
	pthread_mutex_unlock(&guards_lock);
}

static struct fork_guard *guard_at(struct list *link)
{
	return container_of(link, struct fork_guard, link);
}

static void after_fork(void)
{
	pthread_mutex_unlock(&fork_lock);
	list_for_each(link, &guards)
		lock_release(guard_at(link)->lock);
	pthread_mutex_unlock(&guards_lock);
}

static void before_fork(void)
{
	pthread_mutex_lock(&guards_lock);
	list_for_each(link, &guards)
		lock_acquire(guard_at(link)->lock);
	/* Blocks may nest, so it cannot keep the lock while it waits for them. */
	for (;;) {
		pthread_mutex_lock(&fork_lock);
		if (!blockers)
			return;
		pthread_mutex_unlock(&fork_lock);
		/* A yield would starve a blocker of lower priority. */
		usleep(1);
	}
}

static void after_fork_in_child(void)
{
	fork_epoch++;
	stdio_users = 0;
	close_placeholders();
	for (int word = 0; word < (int)ARRAY_SIZE(tracked); word++) {
		unsigned int bits = atomic_load(&tracked[word]);

		if (bits)
			atomic_store(&tracked[word], 0);
		for (; bits; bits &= bits - 1)
			close(word * WORD_BITS + __builtin_ctz(bits));
	}
	list_for_each(link, &guards)
		guard_at(link)->in_child(guard_at(link));
	after_fork();
	list_init(&guards);
}

static void install_handlers(void)
{
	watch_error = pthread_atfork(before_fork, after_fork,
				     after_fork_in_child);
}

int fork_watch(void)
{
	static pthread_mutex_t retry_lock = PTHREAD_MUTEX_INITIALIZER;
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	/* Unlike a mutex, this cannot be left locked in a forked child. */
	pthread_once(&once, install_handlers);
	if (!watch_error)
		return 0;

	pthread_mutex_lock(&retry_lock);
	if (watch_error)
		install_handlers();
	pthread_mutex_unlock(&retry_lock);
	return watch_error ? fail_no_memory() : 0;
}

int fd_track(int fd)
{
	if (fd >= 0 && fd < TRACKED_MAX)
		atomic_fetch_or(&tracked[fd / WORD_BITS], 1u << fd % WORD_BITS);
	return fd;
}

int fd_adopt(int fd)
{
	const int low = fd;

	/* A sandbox refused the placeholder, or the stream was closed just now. */
	if (low >= 0 && low < FD_MIN) {
		fd = fcntl(low, F_DUPFD_CLOEXEC, FD_MIN);
		fd_close(low);
		if (fd < 0)
			errno = EMFILE;
	}
	return fd_track(fd);
}

void fd_untrack(int fd)
{
	if (fd >= 0 && fd < TRACKED_MAX)
		atomic_fetch_and(&tracked[fd / WORD_BITS],
				 ~(1u << fd % WORD_BITS));
}

void fd_close(int fd)
{
	int saved = errno;

	if (fd < 0)
		return;
	add_blocker();
	fd_untrack(fd);
	close(fd);
	blockers--;
	errno = saved;
}
