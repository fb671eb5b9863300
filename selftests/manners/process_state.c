// SPDX-License-Identifier: GPL-2.0
#include "manners/process_state.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <locale.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/sysfile.h"
#include "common/process.h"

/* The C library keeps this one and the one before it for its threads. */
#define SIGSETXID 33

static void note_status(FILE *out, const char *field)
{
	char status[4096];
	const char *line = strstr(sysfile_read("/proc/thread-self/status",
					       status, sizeof(status)),
				  field);

	MUST(line);
	fprintf(out, "%.*s\n", (int)strcspn(line, "\n"), line);
}

static void note_settings(FILE *out)
{
	static const char *const fields[] = {
		"Name:",   "Umask:",  "SigPnd:",      "ShdPnd:",
		"SigBlk:", "CapEff:", "Cpus_allowed:"
	};
	char text[2048];
	stack_t stack;

	for (int signal = 1; signal < NSIG; signal++) {
		struct sigaction action;

		if (!sigaction(signal, NULL, &action))
			fprintf(out, "signal %d: %p %#x\n", signal,
				action.sa_handler, action.sa_flags);
	}
	MUST(!sigaltstack(NULL, &stack));
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		note_status(out, fields[i]);
	fputs(sysfile_read("/proc/self/limits", text, sizeof(text)), out);
	fputs(sysfile_read("/proc/self/timers", text, sizeof(text)), out);
	fprintf(out, "stack %p, nice %d, locale %s, folder %s\n", stack.ss_sp,
		getpriority(PRIO_PROCESS, 0), setlocale(LC_ALL, NULL),
		getcwd(text, sizeof(text)));
	for (char **entry = environ; entry && *entry; entry++)
		fprintf(out, "%p\n", *entry);
}

void state_record(struct process_state *state)
{
	FILE *out = fmemopen(state->settings, sizeof(state->settings), "w");

	MUST(out);
	note_settings(out);
	MUST(!fclose(out));
	for (int fd = 0; fd < STATE_FDS_MAX; fd++)
		state->open[fd] = fcntl(fd, F_GETFD) >= 0;
	state->threads = test_thread_count(0);
	state->mappings = test_mapping_count("/memfd:") +
			  test_mapping_count("hmem_shim");
}

static void expect_other_threads_deaf(void)
{
	DIR *tasks = opendir("/proc/self/task");
	const struct dirent *task;

	MUST(tasks);
	while ((task = readdir(tasks))) {
		const long id = strtol(task->d_name, NULL, 10);
		char path[64], status[4096];
		unsigned long long mask;

		if (!id || id == gettid())
			continue;
		snprintf(path, sizeof(path), "/proc/self/task/%ld/status", id);
		sysfile_read(path, status, sizeof(status));
		mask = strtoull(strstr(status, "SigBlk:") + strlen("SigBlk:"),
				NULL, 16);
		for (int signal = 1; signal < NSIG; signal++)
			MUST(mask >> (signal - 1) & 1 || signal == SIGKILL ||
			     signal == SIGSTOP || signal == SIGSETXID ||
			     signal == SIGSETXID - 1);
	}
	closedir(tasks);
}

void state_expect_kept(const struct process_state *before, int threads)
{
	static struct process_state now;

	state_record(&now);
	MUST(!strcmp(before->settings, now.settings));
	for (int fd = 0; fd < STATE_FDS_MAX; fd++)
		MUST(before->open[fd] ?
			     now.open[fd] :
			     !now.open[fd] || fcntl(fd, F_GETFD) & FD_CLOEXEC);
	MUST(now.threads == before->threads + threads);
	expect_other_threads_deaf();
}

void state_expect_restored(const struct process_state *before)
{
	const uint64_t deadline = deadline_in(20000);
	static struct process_state now;

	/* A thread is listed for a moment after it was joined. */
	while (test_thread_count(0) > before->threads && clock_ns() < deadline)
		sched_yield();
	state_expect_kept(before, 0);
	state_record(&now);
	MUST(!memcmp(before->open, now.open, sizeof(now.open)));
	MUST(now.mappings == before->mappings);
}

#define LOAD(field) \
	BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_UNLESS(value, count) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count)
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define KILL BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)
#define ALLOW_IF(value) SKIP_UNLESS(value, 1), ALLOW
#define KILL_IF(value) SKIP_UNLESS(value, 1), KILL

void state_freeze(void)
{
	/* clang-format off */
	struct sock_filter code[] = {
		LOAD(nr),
		KILL_IF(SYS_setrlimit), KILL_IF(SYS_umask), KILL_IF(SYS_chdir),
		KILL_IF(SYS_fchdir), KILL_IF(SYS_setitimer), KILL_IF(SYS_timer_create),
		KILL_IF(SYS_sched_setaffinity), KILL_IF(SYS_setpriority),
		KILL_IF(SYS_mlockall), KILL_IF(SYS_execve), KILL_IF(SYS_ptrace),
		KILL_IF(SYS_kill), KILL_IF(SYS_tgkill), KILL_IF(SYS_userfaultfd),
		SKIP_UNLESS(SYS_prlimit64, 4),
			LOAD(args[2]), ALLOW_IF(0), KILL,
		SKIP_UNLESS(SYS_rt_sigaction, 7),
			LOAD(args[1]), ALLOW_IF(0), LOAD(args[0]), ALLOW_IF(SIGSETXID), KILL,
		/* The library names its own thread. */
		SKIP_UNLESS(SYS_prctl, 6),
			LOAD(args[0]), ALLOW_IF(PR_SET_NAME), ALLOW_IF(PR_GET_SECCOMP), KILL,
		ALLOW,
	};
	/* clang-format on */

	MUST(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	MUST(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		    &(struct sock_fprog){ ARRAY_SIZE(code), code }));
}

static int captured, saved[2];

void output_capture(void)
{
	fflush(NULL);
	captured = memfd_create("output", MFD_CLOEXEC);
	for (int i = 0; i < 2; i++) {
		saved[i] = dup(STDOUT_FILENO + i);
		MUST(dup2(captured, STDOUT_FILENO + i) >= 0);
	}
}

long output_release(void)
{
	long len;

	fflush(NULL);
	len = lseek(captured, 0, SEEK_END);
	for (int i = 0; i < 2; i++) {
		dup2(saved[i], STDOUT_FILENO + i);
		close(saved[i]);
	}
	close(captured);
	return len;
}
