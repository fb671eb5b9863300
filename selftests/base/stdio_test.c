// SPDX-License-Identifier: GPL-2.0
/* A program whose standard streams are closed, as some daemons have them. */
#include <fcntl.h>
#include <kselftest_harness.h>
#include <pthread.h>
#include <shim/shim.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#include "base/fork.h"
#include "common/process.h"
#include "common/syscalls.h"

#define PATIENCE_MS 20000

static int saved[FD_MIN];

static void close_streams(void)
{
	for (int fd = 0; fd < FD_MIN; fd++) {
		saved[fd] = fcntl(fd, F_DUPFD, FD_MIN);
		close(fd);
	}
}

/* Returns how many of their numbers were in use. */
static int restore_streams(void)
{
	int used = 0;

	for (int fd = 0; fd < FD_MIN; fd++) {
		used += fcntl(fd, F_GETFD) >= 0;
		dup2(saved[fd], fd);
		close(saved[fd]);
	}
	return used;
}

struct contact {
	struct shim_handle handle;
	struct shim_address address;
};

/* Both sides export, import and send, and hold all that until they exit. */
static void meet(int sock)
{
	struct shim_import_opts opts = { .struct_size = sizeof(opts),
					 .timeout_ms = PATIENCE_MS };
	struct shim_completion done;
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	struct shim_export *exp;
	struct shim_import *imp;
	struct contact contact;
	shim_peer_t peer;
	char *buffer;

	MUST(!shim_context_open(NULL, &ctx) && shim_event_fd(ctx) >= FD_MIN);
	MUST(!shim_mem_alloc(ctx, 2, NULL, (void **)&buffer));
	MUST(!shim_export_mem(ctx, buffer, 2, NULL, &exp));
	MUST(!shim_endpoint_open(ctx, NULL, &ep));
	contact.handle = *shim_export_handle(exp);
	contact.address = *shim_endpoint_address(ep);
	test_send(sock, &contact, sizeof(contact));
	MUST(test_recv(sock, &contact, sizeof(contact)));

	MUST(!shim_import_open(ctx, &contact.handle, &opts, &imp));
	MUST(!shim_peer_add(ep, &contact.address, &peer));
	MUST(!shim_send(ep, peer, buffer, 1, NULL));
	MUST(!shim_recv(ep, peer, buffer + 1, 1, NULL));
	for (int i = 0; i < 2; i++)
		MUST(shim_wait(ep, &done, 1, PATIENCE_MS) == 1 && !done.error);
	test_notify(sock);
	MUST(test_await(sock));
}

static void meet_without_streams(int sock, void *arg)
{
	(void)arg;
	close_streams();
	meet(sock);
	/* The exporter's thread may be between two calls. */
	for (int fd = 0; fd < FD_MIN; fd++)
		while (fcntl(fd, F_GETFL) == O_PATH)
			usleep(1000);
	_exit(restore_streams());
}

static void meet_a_child(int sock, void *arg)
{
	struct test_child child = test_child_start(meet_without_streams, NULL);

	(void)sock;
	(void)arg;
	meet(child.sock);
	_exit(test_child_wait(&child));
}

/* clang-format off */
FIXTURE(closed) {};

FIXTURE_VARIANT(closed) {
	const char *path, *route;
};

FIXTURE_VARIANT_ADD(closed, shm_and_pidfd) { "shm", "pidfd,socket" };
FIXTURE_VARIANT_ADD(closed, tcp_and_socket) { "tcp", "socket" };
FIXTURE_VARIANT_ADD(closed, shm_and_module) { "shm", "module,socket" };
/* clang-format on */

FIXTURE_SETUP(closed)
{
	setenv("SHIM_PATH", variant->path, 1);
	setenv("SHIM_ROUTE", variant->route, 1);
}

FIXTURE_TEARDOWN(closed)
{
}

TEST_F(closed, streams_stay_closed)
{
	struct test_child child = test_child_start(meet_a_child, NULL);

	EXPECT_EQ(0, test_child_wait(&child));
}

static atomic_bool printing = true;
static atomic_int printed;

static void *print(void *arg)
{
	while (printing)
		for (int fd = 0; fd < FD_MIN; fd++)
			printed += write(fd, "text", 4) >= 0 || errno != EBADF;
	return arg;
}

/* Moving a descriptor up after it was made would be too late. */
TEST(what_another_thread_prints_meanwhile_reaches_no_file)
{
	struct shim_context *ctx;
	pthread_t thread;
	void *buffer;

	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	close_streams();
	MUST(!pthread_create(&thread, NULL, print, NULL));
	for (int i = 0; i < 2000; i++)
		MUST(!shim_mem_alloc(ctx, 1, NULL, &buffer) &&
		     !shim_mem_free(ctx, buffer));
	printing = false;
	pthread_join(thread, NULL);
	EXPECT_EQ(0, restore_streams());
	EXPECT_EQ(0, atomic_load(&printed));
	EXPECT_EQ(0, shim_context_close(ctx));
}

static void allocate_without_open(int sock, void *arg)
{
	struct shim_context *ctx;
	void *buffer;

	(void)sock;
	(void)arg;
	MUST(!shim_context_open(NULL, &ctx));
	test_deny_syscall(SYS_openat, EPERM);
	close_streams();
	MUST(!shim_mem_alloc(ctx, 1, NULL, &buffer));
	_exit(restore_streams());
}

TEST(they_stay_closed_where_no_file_may_be_opened)
{
	struct test_child child = test_child_start(allocate_without_open, NULL);

	EXPECT_EQ(0, test_child_wait(&child));
}

TEST(another_library_gets_high_numbers_and_a_reopened_stream_is_kept)
{
	int theirs;

	close_streams();
	stdio_reserve();
	theirs = open("/dev/null", O_RDWR);
	dup2(theirs, STDOUT_FILENO);
	stdio_release();
	EXPECT_EQ(1, restore_streams());
	EXPECT_LE(FD_MIN, theirs);
}

TEST_HARNESS_MAIN
