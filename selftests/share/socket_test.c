// SPDX-License-Identifier: GPL-2.0
/* The socket route's thread and protocol, against this test's own sockets. */
#include <poll.h>
#include <signal.h>

#include "share/socket.h"

#include "harness.h"

static struct unix_name name_in(const struct shim_handle *bytes)
{
	struct handle handle;

	MUST(!handle_decode(bytes, &handle));
	return server_name(handle.key.exporter);
}

static void await_input(int fd)
{
	MUST(poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, PATIENCE_MS) == 1);
}

static volatile sig_atomic_t handled;

static void on_signal(int signal)
{
	handled = signal;
}

TEST(the_thread_starts_on_need_takes_no_signal_and_is_joined)
{
	struct shim_context *ctx = open_context(0);
	struct shim_export *exps[3];
	sigset_t usr1, now;

	EXPECT_EQ(1, test_thread_count(0));
	exps[0] = must_export(ctx, NULL, 0,
			      EXPORT_OPTS(.routes = SHIM_ROUTE_PIDFD));
	EXPECT_EQ(2, test_thread_count(0));
	exps[1] = must_export(ctx, NULL, 0,
			      EXPORT_OPTS(.routes = SHIM_ROUTE_SOCKET));
	exps[2] = must_export(ctx, NULL, 0, NULL);
	EXPECT_EQ(2, test_thread_count(0));

	sigemptyset(&usr1);
	sigaddset(&usr1, SIGUSR1);
	signal(SIGUSR1, on_signal);
	sigprocmask(SIG_BLOCK, &usr1, &now);
	EXPECT_FALSE(sigismember(&now, SIGUSR1));
	kill(getpid(), SIGUSR1);
	/* The thread has run since, and could have taken it. */
	EXPECT_EQ(0, try_import(ctx, shim_export_handle(exps[1])));
	EXPECT_EQ(3, test_thread_count(0));
	EXPECT_EQ(0, handled);

	shim_export_release_batch(exps, 3);
	EXPECT_EQ(0, shim_context_close(ctx));
	/* A joined thread stays in /proc a moment longer. */
	for (int i = 0; i < PATIENCE_MS && test_thread_count(0) > 1; i++)
		usleep(1000);
	EXPECT_EQ(1, test_thread_count(0));
}

TEST(silent_and_garbled_clients_stall_nobody)
{
	struct exporting_child exporter = exporter_start((struct offer){});
	struct shim_context *ctx = open_context(SHIM_ROUTE_SOCKET);
	int fds = test_fd_count(exporter.child.pid), socks[100];
	static const struct settings settings;
	static const uint32_t junk[500] = { SOCKET_VERSION };
	struct refusal refusal;

	for (size_t i = 0; i < ARRAY_SIZE(socks); i++) {
		socks[i] = unix_connect(&settings, name_in(&exporter.handle));
		ASSERT_LE(0, socks[i]);
	}
	EXPECT_EQ(0, try_import(ctx, &exporter.handle));
	/* Eight of those, and the importer's socket and liveness descriptor. */
	for (int i = 0;
	     i < PATIENCE_MS && test_fd_count(exporter.child.pid) > fds + 10;
	     i++)
		usleep(1000);
	EXPECT_GE(fds + 10, test_fd_count(exporter.child.pid));

	for (size_t len = 1; len < sizeof(junk);
	     len += sizeof(struct request) - 1) {
		int sock = unix_connect(&settings, name_in(&exporter.handle));

		/* On a slow machine the exporter may have lost patience. */
		if (!unix_send(sock, junk, len, NULL, 0)) {
			await_input(sock);
			if (unix_recv(sock, &refusal, sizeof(refusal), NULL,
				      NULL) != -ECONNRESET)
				EXPECT_EQ(len == sizeof(struct request) ?
						  ESTALE :
						  EPROTO,
					  refusal.error);
		}
		fd_close(sock);
	}
	for (size_t i = 0; i < ARRAY_SIZE(socks); i++) {
		await_input(socks[i]);
		EXPECT_EQ(-ECONNRESET, unix_recv(socks[i], &refusal,
						 sizeof(refusal), NULL, NULL));
	}
	EXPECT_EQ(0, shim_context_close(ctx));
	EXPECT_EQ(0, test_child_wait(&exporter.child));
}

/* Takes a dead exporter's name, and answers with the request itself. */
static void impersonate(int channel, void *bytes)
{
	static const struct settings settings;
	struct unix_listener listener;
	struct reply reply = {};
	struct handle handle;
	int sock, fds[3] = { channel, channel, channel };

	MUST(!handle_decode(bytes, &handle));
	MUST(!unix_listen(&listener, &settings, name_in(bytes)));
	test_notify(channel);
	await_input(listener.fds[0]);
	sock = unix_accept(listener.fds[0]);
	await_input(sock);
	MUST(unix_recv(sock, &reply, sizeof(reply), NULL, NULL) > 0);
	MUST(!memmem(&reply, sizeof(reply), handle.key.token, SECRET_SIZE));
	MUST(!unix_send(sock, &reply, SECRET_SIZE + reply_body_size(&reply),
			fds, 3));
	test_await(channel);
}

TEST(whoever_takes_the_name_learns_no_token_and_is_not_believed)
{
	struct exporting_child exporter = exporter_start((struct offer){});
	struct shim_context *ctx = open_context(SHIM_ROUTE_SOCKET);
	struct test_child impostor;
	int fds;

	test_child_kill(&exporter.child);
	impostor = test_child_start(impersonate, &exporter.handle);
	ASSERT_TRUE(test_await(impostor.sock));
	fds = test_fd_count(0);
	EXPECT_EQ(-EPROTO, try_import(ctx, &exporter.handle));
	EXPECT_EQ(fds, test_fd_count(0));
	EXPECT_EQ(0, test_child_wait(&impostor));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST(socket_files_are_removed_even_after_a_kill)
{
	struct exporting_child killed, closed;
	struct shim_context *ctx;
	char dir[PATH_MAX];

	snprintf(dir, sizeof(dir), "%s/sockets-XXXXXX",
		 getenv("TMPDIR") ?: "/tmp");
	ASSERT_NE(NULL, mkdtemp(dir));
	setenv("SHIM_RUNTIME_DIR", dir, 1);
	killed = exporter_start((struct offer){});
	test_child_kill(&killed.child);
	ASSERT_EQ(-1, rmdir(dir));

	closed = exporter_start((struct offer){});
	ctx = open_context(SHIM_ROUTE_SOCKET);
	EXPECT_EQ(0, try_import(ctx, &closed.handle));
	EXPECT_EQ(-ESTALE, try_import(ctx, &killed.handle));
	EXPECT_EQ(0, shim_context_close(ctx));
	EXPECT_EQ(0, test_child_wait(&closed.child));
	EXPECT_EQ(0, rmdir(dir));
}

TEST_HARNESS_MAIN
