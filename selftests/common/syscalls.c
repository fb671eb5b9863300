// SPDX-License-Identifier: GPL-2.0
#include "common/syscalls.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/process.h"

#define PRINTED_MAX 4

struct watched {
	void (*run)(void *arg);
	void *arg;
	atomic_int listener;
	atomic_bool running;
};

static int install(struct sock_filter *code, unsigned short len,
		   unsigned int flags)
{
	struct sock_fprog program = { len, code };
	long result;

	MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
	MUST(result >= 0);
	return (int)result;
}

void test_deny_syscall(int number, int error)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	install(code, sizeof(code) / sizeof(code[0]), 0);
}

static void *run_watched(void *arg)
{
	struct sock_filter code = BPF_STMT(BPF_RET | BPF_K,
					   SECCOMP_RET_USER_NOTIF);
	struct watched *watched = arg;

	watched->listener = install(&code, 1, SECCOMP_FILTER_FLAG_NEW_LISTENER);
	watched->running = true;
	watched->run(watched->arg);
	watched->running = false;
	return NULL;
}

int test_count_syscalls(void (*run)(void *arg), void *arg)
{
	struct watched watched = { .run = run, .arg = arg, .listener = -1 };
	pthread_t thread;
	int count = 0;

	MUST(!pthread_create(&thread, NULL, run_watched, &watched));
	while (pthread_tryjoin_np(thread, NULL)) {
		struct pollfd wake = { watched.listener, POLLIN, 0 };
		struct seccomp_notif call = {};
		struct seccomp_notif_resp answer = {
			.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE,
		};

		if (poll(&wake, 1, 1) <= 0 || !(wake.revents & POLLIN) ||
		    ioctl(wake.fd, SECCOMP_IOCTL_NOTIF_RECV, &call))
			continue;
		/* The thread waits for the answer, so @running is steady. */
		if (watched.running && count++ < PRINTED_MAX)
			dprintf(STDERR_FILENO, "# made system call %d\n",
				call.data.nr);
		answer.id = call.id;
		ioctl(wake.fd, SECCOMP_IOCTL_NOTIF_SEND, &answer);
	}
	close(watched.listener);
	return count;
}
