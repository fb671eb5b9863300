// SPDX-License-Identifier: GPL-2.0
#include "helpers.h"

#include <fcntl.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sysfile.h"

bool route_works(enum shim_route route)
{
	struct shim_support support = { .struct_size = sizeof(support) };
	struct shim_context *ctx = open_context(0);

	MUST(!shim_route_support(ctx, route, &support));
	MUST(!shim_context_close(ctx));
	return !support.error;
}

bool have_module(void)
{
	return route_works(SHIM_ROUTE_MODULE);
}

struct shim_context *open_context_with(struct shim_context_opts opts)
{
	struct shim_context *ctx;

	opts.struct_size = sizeof(opts);
	MUST(!shim_context_open(&opts, &ctx));
	return ctx;
}

struct shim_context *open_context(uint32_t routes)
{
	return open_context_with(
		(struct shim_context_opts){ .routes = routes });
}

struct shim_context *reopen_as(struct shim_context *ctx, uid_t uid)
{
	MUST(!shim_context_close(ctx));
	ctx = open_context(0);
	/* The node is root's, so open it with root's access to files. */
	MUST(!setresuid(uid, uid, 0));
	setfsuid(0);
	MUST(count_holders(ctx, 0, 0) >= 0);
	return ctx;
}

static uint8_t pattern(size_t at, unsigned int seed)
{
	return at + at / PAGE * 7 + (size_t)seed * 31 + 1;
}

void fill(void *bytes, size_t len, unsigned int seed)
{
	for (size_t at = 0; at < len; at++)
		((uint8_t *)bytes)[at] = pattern(at, seed);
}

bool matches(const void *bytes, size_t len, unsigned int seed)
{
	for (size_t at = 0; at < len; at++)
		if (((const uint8_t *)bytes)[at] != pattern(at, seed))
			return false;
	return true;
}

/* Emulated guests would take long over all of a large buffer. */
static size_t patterned(size_t len)
{
	return min_u64(len, 4 * MIB);
}

void *alloc_filled(struct shim_context *ctx, enum shim_mem_kind kind,
		   size_t len, unsigned int seed)
{
	const struct shim_mem_opts opts = { sizeof(opts), .kind = kind };
	void *ptr;

	MUST(!shim_mem_alloc(ctx, len, &opts, &ptr));
	fill(ptr, patterned(len), seed);
	return ptr;
}

struct shim_export *must_export(struct shim_context *ctx, const void *ptr,
				size_t len, const struct shim_export_opts *opts)
{
	struct shim_export *exp;

	MUST(!shim_export_mem(ctx, ptr, len, opts, &exp));
	return exp;
}

struct shim_import *must_import(struct shim_context *ctx,
				const struct shim_handle *handle)
{
	struct shim_import *imp;

	MUST(!shim_import_open(ctx, handle, IMPORT_OPTS(), &imp));
	return imp;
}

int try_import(struct shim_context *ctx, const struct shim_handle *handle)
{
	struct shim_import *imp;

	return shim_import_open(ctx, handle, IMPORT_OPTS(), &imp) ?:
		       shim_import_release(imp);
}

struct shim_import_info import_info(const struct shim_import *imp)
{
	struct shim_import_info info = { .struct_size = sizeof(info) };

	MUST(!shim_import_query(imp, &info));
	return info;
}

struct shim_export_info export_info(const struct shim_export *exp)
{
	struct shim_export_info info = { .struct_size = sizeof(info) };

	MUST(!shim_export_query(exp, &info));
	return info;
}

struct shim_event next_event(struct shim_context *ctx, int timeout_ms)
{
	struct shim_event event = { .struct_size = sizeof(event) };
	int err = shim_event_read(ctx, &event, timeout_ms);

	MUST(!err || err == -EAGAIN);
	return event;
}

bool error_says(const char *words)
{
	if (strstr(shim_last_error(), words))
		return true;
	dprintf(STDERR_FILENO, "# \"%s\" is not in: %s\n", words,
		shim_last_error());
	return false;
}

bool fds_return_to(int count)
{
	for (int i = 0; i < PATIENCE_MS / 10; i++) {
		if (test_fd_count(0) == count)
			return true;
		usleep(10000);
	}
	dprintf(STDERR_FILENO, "# %d descriptors, not %d\n", test_fd_count(0),
		count);
	return false;
}

bool mappings_return_to(const char *name, int count)
{
	for (int i = 0; i < PATIENCE_MS / 10; i++) {
		if (test_mapping_count(name) == count)
			return true;
		usleep(10000);
	}
	return false;
}

struct tally {
	pid_t pid;
	enum shim_holder_role role;
	int count;
};

static int tally_holder(const struct shim_holder *holder, void *arg)
{
	struct tally *tally = arg;

	tally->count += (pid_t)holder->process.pid == tally->pid &&
			(!tally->role || holder->role == tally->role);
	return 0;
}

int count_holders(struct shim_context *ctx, pid_t pid,
		  enum shim_holder_role role)
{
	struct tally tally = { pid, role, 0 };

	return shim_list_holders(ctx, tally_holder, &tally) ?: tally.count;
}

static sigjmp_buf after_fault;

static void on_fault(int signal)
{
	siglongjmp(after_fault, signal);
}

bool faults(void *byte, bool write)
{
	const struct sigaction action = { .sa_handler = on_fault };
	struct sigaction saved[2];
	int signal;

	sigaction(SIGBUS, &action, &saved[0]);
	sigaction(SIGSEGV, &action, &saved[1]);
	signal = sigsetjmp(after_fault, 1);
	if (!signal && write)
		__atomic_store_n((char *)byte, 0, __ATOMIC_SEQ_CST);
	else if (!signal)
		(void)__atomic_load_n((char *)byte, __ATOMIC_SEQ_CST);
	sigaction(SIGBUS, &saved[0], NULL);
	sigaction(SIGSEGV, &saved[1], NULL);
	return signal;
}

long swap_setting(const char *path, long value)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	char old[32];

	MUST(*sysfile_read(path, old, sizeof(old)));
	MUST(fd >= 0 && dprintf(fd, "%ld", value) > 0);
	close(fd);
	return strtol(old, NULL, 10);
}

struct exporting {
	struct offer offer;
	struct shim_context *ctx;
	struct shim_export *exp;
	void *ptr;
};

static void linger_if_child(long pid, int sock)
{
	MUST(pid >= 0);
	if (!pid)
		_exit(poll(&(struct pollfd){ sock, POLLRDHUP, 0 }, 1, -1) != 1);
}

static void obey(struct exporting *self, enum order order, unsigned int seed,
		 int sock)
{
	const struct offer *offer = &self->offer;

	switch (order) {
	case ORDER_VERIFY:
		MUST(matches(self->ptr, patterned(offer->len), seed));
		break;
	case ORDER_FILL:
		fill(self->ptr, patterned(offer->len), seed);
		break;
	case ORDER_REVOKE:
		MUST(!shim_export_revoke(self->exp));
		break;
	case ORDER_RELEASE:
		MUST(!shim_export_release(self->exp));
		self->exp = NULL;
		break;
	case ORDER_FREE:
		MUST(!shim_mem_free(self->ctx, self->ptr));
		self->ptr = NULL;
		break;
	case ORDER_EXPORT:
		self->ptr = alloc_filled(self->ctx, offer->kind, offer->len,
					 seed);
		self->exp = must_export(self->ctx, self->ptr, offer->len,
					EXPORT_OPTS(.flags = offer->flags,
						    .routes = offer->routes));
		test_send(sock, shim_export_handle(self->exp),
			  SHIM_HANDLE_SIZE);
		break;
	case ORDER_FORK:
		linger_if_child(fork(), sock);
		break;
	case ORDER_CLONE:
		linger_if_child(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), sock);
		break;
	case ORDER_EXEC:
		MUST(dup2(sock, 0) == 0 && dup2(sock, 1) == 1);
		MUST(!execl("/bin/sh", "sh", "-c", "echo; read -r _; exit 0",
			    NULL));
	}
}

static void run_exporter(int sock, void *offer)
{
	struct exporting self = { .offer = *(struct offer *)offer };
	unsigned int words[2];

	self.offer.len = self.offer.len ?: PAGE;
	if (self.offer.prepare)
		self.offer.prepare();
	self.ctx = open_context(0);
	while (test_recv(sock, words, sizeof(words))) {
		obey(&self, words[0], words[1], sock);
		test_notify(sock);
	}
	obey(&self, ORDER_RELEASE, 0, sock);
	obey(&self, ORDER_FREE, 0, sock);
	MUST(!shim_context_close(self.ctx));
}

void exporter_order(struct exporting_child *exporter, enum order order,
		    unsigned int seed)
{
	const unsigned int words[] = { order, seed };
	int sock = exporter->child.sock;

	test_send(sock, words, sizeof(words));
	if (order == ORDER_EXPORT)
		MUST(test_recv(sock, &exporter->handle, SHIM_HANDLE_SIZE));
	MUST(test_await(sock));
}

struct exporting_child exporter_start(struct offer offer)
{
	struct exporting_child exporter = {
		test_child_start(run_exporter, &offer), {}
	};

	exporter_order(&exporter, ORDER_EXPORT, offer.seed);
	return exporter;
}
