// SPDX-License-Identifier: MIT
#include "base/fork.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* The default of fs.nr_open. A child keeps higher descriptors until exec. */
#define TRACKED_MAX (1 << 20)
#define WORD_BITS 32

unsigned int fork_epoch;

/* Only the pages that hold a set bit become resident. */
static atomic_uint tracked[TRACKED_MAX / WORD_BITS];

/* Read-held while a descriptor and its bit disagree; write-held over fork. */
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;
static atomic_int watch_error;

void fork_block(void)
{
	pthread_rwlock_rdlock(&fork_lock);
}

void fork_unblock(void)
{
	pthread_rwlock_unlock(&fork_lock);
}

static void before_fork(void)
{
	pthread_rwlock_wrlock(&fork_lock);
}

static void after_fork_in_child(void)
{
	fork_epoch++;
	for (int word = 0; word < (int)ARRAY_SIZE(tracked); word++) {
		unsigned int bits = atomic_load(&tracked[word]);

		if (bits)
			atomic_store(&tracked[word], 0);
		for (; bits; bits &= bits - 1)
			close(word * WORD_BITS + __builtin_ctz(bits));
	}
	/* The lock's owner has another thread id here, so it cannot unlock. */
	pthread_rwlock_init(&fork_lock, NULL);
}

static void install_handlers(void)
{
	watch_error = pthread_atfork(before_fork, fork_unblock,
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
	fork_block();
	fd_untrack(fd);
	close(fd);
	fork_unblock();
	errno = saved;
}
