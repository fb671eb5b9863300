// SPDX-License-Identifier: GPL-2.0
/* The seccomp filter of a box. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/util.h"
#include "sandbox/box.h"

#define LOAD(field) \
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))

/* @value is a call's number, or a socket's family. */
struct rule {
	unsigned int denials;
	unsigned int value;
};

static const struct rule calls[] = {
	{ DENY_PIDFD, SYS_pidfd_open },
	{ DENY_PIDFD | DENY_AS_DOCKER, SYS_pidfd_getfd },
	{ DENY_MEMBARRIER, SYS_membarrier },
	{ DENY_MEMFD, SYS_memfd_create },
	{ DENY_TRACING, SYS_ptrace },
	{ DENY_TRACING, SYS_process_vm_readv },
	{ DENY_TRACING, SYS_process_vm_writev },
	{ DENY_TRACING | DENY_AS_DOCKER, SYS_process_madvise },
	{ DENY_TRACING | DENY_AS_DOCKER, SYS_kcmp },
	{ DENY_GETRANDOM, SYS_getrandom },
	{ DENY_THREADS, SYS_clone },
	{ DENY_THREADS, SYS_clone3 },
	{ DENY_AS_DOCKER, SYS_bpf },
	{ DENY_AS_DOCKER, SYS_get_mempolicy },
	{ DENY_AS_DOCKER, SYS_io_uring_setup },
	{ DENY_AS_DOCKER, SYS_keyctl },
	{ DENY_AS_DOCKER, SYS_mbind },
	{ DENY_AS_DOCKER, SYS_mount },
	{ DENY_AS_DOCKER, SYS_move_pages },
	{ DENY_AS_DOCKER, SYS_name_to_handle_at },
	{ DENY_AS_DOCKER, SYS_open_by_handle_at },
	{ DENY_AS_DOCKER, SYS_perf_event_open },
	{ DENY_AS_DOCKER, SYS_set_mempolicy },
	{ DENY_AS_DOCKER, SYS_setns },
	{ DENY_AS_DOCKER, SYS_unshare },
	{ DENY_AS_DOCKER, SYS_userfaultfd },
};

static const struct rule families[] = {
	{ DENY_UNIX, AF_UNIX },
	{ DENY_INET, AF_INET },
	{ DENY_INET, AF_INET6 },
	{ DENY_NETLINK, AF_NETLINK },
};

struct program {
	struct sock_filter
		code[2 * (ARRAY_SIZE(calls) + ARRAY_SIZE(families)) + 8];
	unsigned short len;
};

static void emit(struct program *program, struct sock_filter instruction)
{
	program->code[program->len++] = instruction;
}

static void return_if(struct program *program, bool equal, unsigned int value,
		      unsigned int verdict)
{
	emit(program, (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K,
						   value, !equal, equal));
	emit(program, (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, verdict));
}

void filter_install(const struct box *box)
{
	const unsigned int refusal = box->error < 0 ?
					     SECCOMP_RET_KILL_PROCESS :
					     SECCOMP_RET_ERRNO |
						     (box->error ?: EPERM);
	struct program program = { { LOAD(nr) }, 1 };

	if (!box->denials)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(calls); i++)
		if (calls[i].denials & box->denials)
			return_if(&program, true, calls[i].value, refusal);
	/* The C library then falls back on clone(). */
	if (box->denials & DENY_AS_DOCKER)
		return_if(&program, true, SYS_clone3,
			  SECCOMP_RET_ERRNO | ENOSYS);

	return_if(&program, false, SYS_socket, SECCOMP_RET_ALLOW);
	emit(&program, (struct sock_filter)LOAD(args[0]));
	for (size_t i = 0; i < ARRAY_SIZE(families); i++)
		if (families[i].denials & box->denials)
			return_if(&program, true, families[i].value, refusal);
	emit(&program,
	     (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));

	MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	MUST(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		    &(struct sock_fprog){ program.len, program.code }));
}
