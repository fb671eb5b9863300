// SPDX-License-Identifier: MIT
/*
 * Closing a socket closes the descriptors that are queued in it, and their
 * sender can make that block: a TCP socket lingers for as long as it was told.
 */
#include <sched.h>
#include <semaphore.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/thread.h"
#include "base/unix.h"

#ifndef CLOSE_RANGE_UNSHARE
#define CLOSE_RANGE_UNSHARE (1U << 1)
#endif

/* With more packets or callers than this, a thread is quicker. */
#define DRAIN_MAX 16
#define EXIT_WAIT_MS 1

struct closer {
	int sock;
	pid_t tid;
	sem_t has_copy, may_exit;
};

static void *hold_and_exit(void *arg)
{
	struct closer *closer = arg;

	closer->tid = gettid();
	if (syscall(SYS_close_range, closer->sock + 1, ~0U,
		    CLOSE_RANGE_UNSHARE))
		syscall(SYS_unshare, CLONE_FILES);
	sem_post(&closer->has_copy);
	TEMP_FAILURE_RETRY(sem_wait(&closer->may_exit));
	return NULL;
}

/*
 * A thread with a descriptor table of its own takes the last reference with it.
 * No socket lingers for a thread that exits, and the kernel ends the join
 * before it closes that thread's files, so nothing else can hold us up either.
 */
static void close_in_thread(int sock)
{
	struct closer closer = { .sock = sock };
	pthread_t thread;
	uint64_t deadline;

	sem_init(&closer.has_copy, 0, 0);
	sem_init(&closer.may_exit, 0, 0);
	if (thread_start(&thread, hold_and_exit, &closer)) {
		fd_close(sock);
		return;
	}
	TEMP_FAILURE_RETRY(sem_wait(&closer.has_copy));
	fd_close(sock);
	sem_post(&closer.may_exit);
	pthread_join(thread, NULL);

	/* Its copies of the program's descriptors should not outlast this call. */
	deadline = deadline_in(EXIT_WAIT_MS);
	while (!tgkill(getpid(), closer.tid, 0) && clock_ns() < deadline)
		sched_yield();
}

/* Returns true if it emptied @sock, and false at a packet with descriptors. */
static bool drain_packets(int sock)
{
	/* Credentials tell an empty packet from the end, and fill the room. */
	if (setsockopt(sock, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int)))
		return false;
	for (int i = 0; i < DRAIN_MAX; i++) {
		union {
			struct cmsghdr header;
			char bytes[CMSG_SPACE(sizeof(struct ucred))];
		} control;
		struct msghdr msg = { .msg_control = &control,
				      .msg_controllen = sizeof(control) };

		if (recvmsg(sock, &msg, MSG_PEEK) < 0) {
			if (errno == EAGAIN)
				return true;
			continue;
		}
		if (msg.msg_flags & MSG_CTRUNC)
			return false;
		if (!msg.msg_controllen)
			return true;
		unix_skip(sock);
	}
	return false;
}

static bool drain_callers(int listen_fd)
{
	for (int i = 0; i < DRAIN_MAX; i++) {
		int sock = fd_new(accept4(listen_fd, NULL, NULL,
					  SOCK_CLOEXEC | SOCK_NONBLOCK));

		if (sock < 0 && errno != EINTR)
			return errno == EAGAIN;
		unix_close(sock);
	}
	return false;
}

static void close_with(int sock, bool (*drain)(int sock))
{
	const int saved = errno;

	if (sock < 0)
		return;
	/* After the shutdown nothing more can be queued. */
	if (!shutdown(sock, SHUT_RD) && drain(sock))
		fd_close(sock);
	else
		close_in_thread(sock);
	errno = saved;
}

void unix_close(int sock)
{
	close_with(sock, drain_packets);
}

void unix_close_listening(int listen_fd)
{
	close_with(listen_fd, drain_callers);
}

bool is_socket(int fd)
{
	int type;

	return !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type,
			   &(socklen_t){ sizeof(type) });
}

void unix_close_received(int fd)
{
	const int saved = errno;

	if (fd >= 0 && is_socket(fd))
		close_in_thread(fd);
	else
		fd_close(fd);
	errno = saved;
}
