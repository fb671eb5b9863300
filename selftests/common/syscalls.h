/* SPDX-License-Identifier: GPL-2.0 */
/* Counting and blocking system calls with seccomp. */
#ifndef SELFTESTS_COMMON_SYSCALLS_H
#define SELFTESTS_COMMON_SYSCALLS_H

/*
 * Runs @run on a new thread, and returns the number of system calls that it
 * made. They all go ahead. The first few are printed as TAP comments.
 */
int test_count_syscalls(void (*run)(void *arg), void *arg);

/* From now on, call @number gives @error in this thread and all that it starts. */
void test_deny_syscall(int number, int error);

#endif
