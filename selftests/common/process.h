/* SPDX-License-Identifier: GPL-2.0 */
/* Child processes, and the descriptors and credentials of this one. */
#ifndef SELFTESTS_COMMON_PROCESS_H
#define SELFTESTS_COMMON_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* For helpers and children, which the harness's assertions do not reach. */
#define MUST(condition)                                               \
	do {                                                          \
		if (!(condition))                                     \
			test_give_up(#condition, __FILE__, __LINE__); \
	} while (0)

/* Prints the condition, errno and shim_last_error(), and exits with 1. */
_Noreturn void test_give_up(const char *condition, const char *file, int line);

struct test_child {
	pid_t pid;
	/* A stream socket whose other end the child has. */
	int sock;
};

/* The child exits with 0 when @run returns, and is killed if this thread ends. */
struct test_child test_child_start(void (*run)(int sock, void *arg), void *arg);

/* Each returns once the child has stopped, or has been reaped. */
void test_child_stop(const struct test_child *child);
void test_child_kill(struct test_child *child);
void test_child_resume(const struct test_child *child);

/* Closes the socket, and returns the exit status or 128 plus the signal. */
int test_child_wait(struct test_child *child);

/* Move exactly @len bytes. Receiving returns false if the other end is gone. */
void test_send(int sock, const void *bytes, size_t len);
bool test_recv(int sock, void *bytes, size_t len);

/* The same with one byte, to take turns. */
void test_notify(int sock);
bool test_await(int sock);

/* Counts a process's descriptors, or threads; @pid 0 is this process. */
int test_fd_count(pid_t pid);
int test_thread_count(pid_t pid);

/* Sets the soft limit on descriptors. */
void test_fd_limit(unsigned int limit);
/* Fills the descriptor table, but for @spare places. */
void test_use_up_fds(int spare);
/* Counts the mappings whose line in /proc/self/maps contains @name. */
int test_mapping_count(const char *name);

/* Gives up root for @uid and its group, and stays dumpable. */
void test_become(uid_t uid);

#endif
