// SPDX-License-Identifier: GPL-2.0
/* A descriptor that blocks when it is closed, on each of our Unix sockets. */
#include <kselftest_harness.h>
#include <netinet/in.h>
#include <poll.h>

#include "base/memfd.h"
#include "net/raw.h"
#include "path/shm/shm.h"
#include "share/socket.h"

/* A stall lasts this long, so the harness ends the case first. */
#define LINGER_S 600

static const struct settings settings;

/* A TCP socket on loopback with bytes that its other end never reads. */
static int lingering_socket(void)
{
	struct sockaddr_in name = { .sin_family = AF_INET,
				    .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	const int listener = socket(AF_INET, SOCK_STREAM, 0);
	const int sock = socket(AF_INET, SOCK_STREAM, 0);
	static const char bytes[64 * KIB];
	socklen_t len = sizeof(name);

	MUST(!setsockopt(sock, SOL_SOCKET, SO_SNDBUF, &(int){ 1 },
			 sizeof(int)));
	MUST(!setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){ 1 },
			 sizeof(int)));
	MUST(!bind(listener, (void *)&name, len) && !listen(listener, 1));
	MUST(!getsockname(listener, (void *)&name, &len));
	MUST(!connect(sock, (void *)&name, len));
	while (send(sock, bytes, sizeof(bytes), MSG_DONTWAIT) > 0)
		;
	MUST(!setsockopt(sock, SOL_SOCKET, SO_LINGER,
			 &(struct linger){ 1, LINGER_S },
			 sizeof(struct linger)));
	return sock;
}

/* Nobody may read @sock meanwhile, so that the queue has the last reference. */
static void send_lingering(int sock, const void *data, size_t len)
{
	const int fd = lingering_socket();

	MUST(!unix_send(sock, data, len, &fd, 1));
	close(fd);
}

static bool hung_up(int sock, int timeout_ms)
{
	return poll(&(struct pollfd){ .fd = sock }, 1, timeout_ms) == 1;
}

static int accept_next(const struct unix_listener *listener)
{
	MUST(poll(&(struct pollfd){ listener->fds[0], POLLIN, 0 }, 1,
		  PATIENCE_MS) == 1);
	return unix_accept(listener->fds[0]);
}

FIXTURE(endpoint)
{
	struct node node;
	struct address address;
	struct unix_name name;
	struct path_host host;
	struct link link;
	struct handshake hs;
	struct handshake_msg msg;
	int sock;
};

FIXTURE_SETUP(endpoint)
{
	self->node = node_open(
		(struct shim_endpoint_opts){ .paths = SHIM_PATH_SHM });
	self->address = address_of(node_address(&self->node));
	self->name = unix_name("shm", self->address.id,
			       sizeof(self->address.id));
	self->sock = unix_connect(&settings, self->name);
	self->link = (struct link){ .ops = &shm_path_ops, .host = &self->host };
	MUST(self->sock >= 0 && !address_create(&self->host.address));
	MUST(!handshake_start_client(&self->hs, &self->link, &self->address,
				     &self->msg));
}

FIXTURE_TEARDOWN(endpoint)
{
	node_close(&self->node);
	EXPECT_TRUE(hung_up(self->sock, PATIENCE_MS));
	/* No thread stays behind, blocked. */
	for (uint64_t until = deadline_in(PATIENCE_MS);
	     test_thread_count(0) > 1; usleep(1000))
		ASSERT_LT(clock_ns(), until);
}

#define RUN_UNTIL_DROPPED()                                 \
	NODE_RUN_UNTIL(&self->node, hung_up(self->sock, 0)) \
		;

/* Leaves the RESPONSE in the fixture, unsent. */
static void say_hello(FIXTURE_DATA(endpoint) * self)
{
	struct handshake_msg challenge;

	MUST(!unix_send(self->sock, &self->msg, sizeof(challenge), NULL, 0));
	NODE_RUN_UNTIL(&self->node,
		       unix_recv(self->sock, &challenge, sizeof(challenge),
				 NULL, NULL) > 0)
		;
	MUST(!handshake_receive(&self->hs, &challenge, &self->msg));
}

TEST_F(endpoint, with_a_hello)
{
	send_lingering(self->sock, &self->msg, sizeof(self->msg));
	RUN_UNTIL_DROPPED()
}

TEST_F(endpoint, behind_nonsense_and_empty_packets)
{
	MUST(!unix_send(self->sock, "?", 1, NULL, 0));
	MUST(!unix_send(self->sock, "", 0, NULL, 0));
	send_lingering(self->sock, "", 0);
	RUN_UNTIL_DROPPED()
}

TEST_F(endpoint, behind_many_packets)
{
	for (int i = 0; i < 100; i++)
		MUST(!unix_send(self->sock, "?", 1, NULL, 0));
	send_lingering(self->sock, "?", 1);
	RUN_UNTIL_DROPPED()
}

TEST_F(endpoint, with_a_false_proof)
{
	say_hello(self);
	self->msg.proof[0] ^= 1;
	send_lingering(self->sock, &self->msg, sizeof(self->msg));
	RUN_UNTIL_DROPPED()
}

TEST_F(endpoint, with_a_true_proof)
{
	say_hello(self);
	send_lingering(self->sock, &self->msg, sizeof(self->msg));
	RUN_UNTIL_DROPPED()
}

TEST_F(endpoint, from_a_client_that_was_never_accepted)
{
	send_lingering(self->sock, "?", 1);
}

TEST_F(endpoint, from_the_last_of_many_such_clients)
{
	for (int i = 0; i < 100; i++)
		self->sock = unix_connect(&settings, self->name);
	send_lingering(self->sock, "?", 1);
}

TEST_F(endpoint, with_a_doorbell)
{
	const int fds[] = { memfd_new("rings", sizeof(struct shm_segment)),
			    memfd_new("doorbell",
				      sizeof(struct shm_doorbell_page)) };

	say_hello(self);
	MUST(!unix_send(self->sock, &self->msg, sizeof(self->msg), fds, 2));
	NODE_RUN_UNTIL(&self->node,
		       unix_peek(self->sock, &self->msg, sizeof(self->msg)) > 0)
		;
	ASSERT_EQ(0, self->msg.error);
	send_lingering(self->sock, "", 1);
	RUN_UNTIL_DROPPED()
}

TEST_F(endpoint, from_whoever_has_the_name_that_it_calls)
{
	struct node gone = node_open(
		(struct shim_endpoint_opts){ .paths = SHIM_PATH_SHM });
	const struct address address = address_of(node_address(&gone));
	const shim_peer_t peer = node_add(&self->node, node_address(&gone));
	struct unix_listener listener;

	node_close(&gone);
	MUST(!unix_listen(&listener, &settings,
			  unix_name("shm", address.id, sizeof(address.id))));
	ASSERT_EQ(0, shim_send(self->node.ep, peer, "", 0, NULL));
	send_lingering(accept_next(&listener), &self->msg, sizeof(self->msg));
	EXPECT_EQ(EPROTO, node_await(&self->node).error);
}

static void export_and_wait(int channel, void *unused)
{
	struct shim_context *ctx;
	struct shim_export *exp;
	void *buffer;

	(void)unused;
	MUST(!shim_context_open(NULL, &ctx));
	MUST(!shim_mem_alloc(ctx, 1, NULL, &buffer));
	MUST(!shim_export_mem(ctx, buffer, 1, NULL, &exp));
	test_send(channel, shim_export_handle(exp), sizeof(struct shim_handle));
	test_await(channel);
	MUST(!shim_export_release(exp) && !shim_mem_free(ctx, buffer) &&
	     !shim_context_close(ctx));
}

static int try_import(const struct shim_handle *handle)
{
	const struct shim_import_opts opts = { .struct_size = sizeof(opts),
					       .timeout_ms = PATIENCE_MS };
	struct shim_context *ctx;
	struct shim_import *imp;
	int err;

	MUST(!shim_context_open(NULL, &ctx));
	err = shim_import_open(ctx, handle, &opts, &imp);
	MUST((err || !shim_import_release(imp)) && !shim_context_close(ctx));
	return err;
}

FIXTURE(exporter)
{
	struct test_child child;
	struct shim_handle handle;
	struct unix_name name;
};

FIXTURE_SETUP(exporter)
{
	struct handle handle;

	setenv("SHIM_ROUTE", "socket", 1);
	self->child = test_child_start(export_and_wait, NULL);
	MUST(test_recv(self->child.sock, &self->handle, sizeof(self->handle)));
	MUST(!handle_decode(&self->handle, &handle));
	self->name = server_name(handle.key.exporter);
}

FIXTURE_TEARDOWN(exporter)
{
}

TEST_F(exporter, with_a_request_and_behind_one)
{
	const struct request request = {};
	int sock;

	test_child_stop(&self->child);
	send_lingering(unix_connect(&settings, self->name), &request,
		       sizeof(request));
	sock = unix_connect(&settings, self->name);
	MUST(!unix_send(sock, &request, sizeof(request), NULL, 0));
	send_lingering(sock, "?", 1);
	test_child_resume(&self->child);
	EXPECT_EQ(0, try_import(&self->handle));
	EXPECT_EQ(0, test_child_wait(&self->child));
}

static void import_and_disbelieve(int channel, void *handle)
{
	(void)channel;
	MUST(try_import(handle) == -EPROTO);
}

TEST_F(exporter, from_whoever_has_taken_its_name)
{
	struct unix_listener listener;
	struct test_child importer;
	int sock;

	test_child_kill(&self->child);
	MUST(!unix_listen(&listener, &settings, self->name));
	importer = test_child_start(import_and_disbelieve, &self->handle);
	sock = accept_next(&listener);
	test_child_stop(&importer);
	send_lingering(sock, "?", 1);
	test_child_resume(&importer);
	EXPECT_EQ(0, test_child_wait(&importer));
}

TEST_HARNESS_MAIN
