// SPDX-License-Identifier: GPL-2.0
/* What clients without a token can do to an exporter's socket. */
#include <poll.h>

#include "share/socket.h"

#include "harness.h"

static int dial(const struct shim_handle *bytes)
{
	static const struct settings settings;
	struct handle handle;
	int sock;

	MUST(!handle_decode(bytes, &handle));
	sock = unix_connect(&settings, server_name(handle.key.exporter));
	MUST(sock >= 0);
	return sock;
}

static bool hangs_up(int fd)
{
	return poll(&(struct pollfd){ .fd = fd }, 1, PATIENCE_MS) == 1;
}

TEST(files_that_an_unauthenticated_client_sends_are_closed)
{
	struct exporting_child exporter = exporter_start((struct offer){});
	struct shim_context *ctx = open_context(SHIM_ROUTE_SOCKET);
	const struct request request = {};

	for (unsigned int count = 1; count <= UNIX_FDS_MAX; count++) {
		const int sock = dial(&exporter.handle);
		int ends[2], fds[UNIX_FDS_MAX];

		ASSERT_EQ(0, pipe(ends));
		for (unsigned int i = 0; i < count; i++)
			fds[i] = ends[1];
		unix_send(sock, &request, sizeof(request), fds, count);
		close(ends[1]);
		EXPECT_TRUE(hangs_up(sock));
		EXPECT_TRUE(hangs_up(ends[0]));
		close(ends[0]);
		fd_close(sock);
	}
	EXPECT_EQ(0, try_import(ctx, &exporter.handle));
	EXPECT_EQ(0, shim_context_close(ctx));
	EXPECT_EQ(0, test_child_wait(&exporter.child));
}

static void export_with_two_descriptors_left(int channel, void *unused)
{
	struct shim_context *ctx = open_context(SHIM_ROUTE_SOCKET);
	struct shim_export *exp = must_export(ctx, NULL, 0, NULL);

	(void)unused;
	test_fd_limit(64);
	/* An importer needs one for its connection, and one for its hold table. */
	test_use_up_fds(2);
	test_send(channel, shim_export_handle(exp), sizeof(struct shim_handle));
	test_await(channel);
	test_fd_limit(128);
	MUST(!shim_export_release(exp) && !shim_context_close(ctx));
}

/* Waiting out the deadline of each of them would take over a minute. */
TEST(unauthenticated_clients_give_up_the_last_descriptors)
{
	struct test_child child =
		test_child_start(export_with_two_descriptors_left, NULL);
	struct shim_context *ctx = open_context(SHIM_ROUTE_SOCKET);
	struct shim_handle handle;

	ASSERT_TRUE(test_recv(child.sock, &handle, sizeof(handle)));
	for (int i = 0; i < 100; i++)
		dial(&handle);
	EXPECT_EQ(0, try_import(ctx, &handle));
	EXPECT_EQ(0, shim_context_close(ctx));
	EXPECT_EQ(0, test_child_wait(&child));
}

TEST_HARNESS_MAIN
