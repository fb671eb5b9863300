// SPDX-License-Identifier: GPL-2.0
/* Connections that never prove the secret, on tcp and on the shm socket. */
#include <kselftest_harness.h>
#include <poll.h>

#include "base/unix.h"
#include "net/raw.h"

#define UNAUTHENTICATED_MAX 256
#define CROWD 300

FIXTURE(listener)
{
	struct node node;
	struct node client;
};

FIXTURE_VARIANT(listener)
{
	const struct path_ops *ops;
};

FIXTURE_VARIANT_ADD(listener, shm){ &shm_path_ops };
FIXTURE_VARIANT_ADD(listener, tcp){ &tcp_path_ops };

FIXTURE_SETUP(listener)
{
	const struct shim_endpoint_opts opts = { .paths = variant->ops->id };

	test_fd_limit(4 * UNAUTHENTICATED_MAX);
	self->node = node_open(opts);
	self->client = node_open(opts);
	node_add(&self->client, node_address(&self->node));
}

FIXTURE_TEARDOWN(listener)
{
	node_close(&self->client);
	node_close(&self->node);
}

struct crowd {
	const struct path_ops *ops;
	struct address address;
};

/* A good HELLO, from someone who knows all of the address but its secret. */
static struct handshake_msg unauthenticated_hello(const struct crowd *crowd)
{
	struct path_host host = {};
	struct link link = { .ops = crowd->ops, .host = &host };
	struct handshake hs;
	struct handshake_msg hello;

	MUST(!address_create(&host.address));
	MUST(!handshake_start_client(&hs, &link, &crowd->address, &hello));
	return hello;
}

static int connect_to(const struct crowd *crowd)
{
	static const struct settings settings;
	int sock;

	if (crowd->ops == &tcp_path_ops)
		return raw_connect_address(&crowd->address);
	do {
		sock = unix_connect(&settings,
				    unix_name("shm", crowd->address.id,
					      sizeof(crowd->address.id)));
	} while (sock == -EAGAIN);
	MUST(sock >= 0);
	return sock;
}

/* Every other one says HELLO. Then all are silent. */
static void gather(int sock, void *arg)
{
	const struct crowd *crowd = arg;
	const struct handshake_msg hello = unauthenticated_hello(crowd);
	struct pollfd last = { .events = POLLIN };
	int count;

	test_fd_limit(4096);
	while (test_recv(sock, &count, sizeof(count))) {
		while (count--) {
			last.fd = connect_to(crowd);
			if (count % 2 == 0)
				unix_send(last.fd, &hello, sizeof(hello), NULL,
					  0);
		}
		MUST(poll(&last, 1, PATIENCE_MS) == 1);
		test_notify(sock);
	}
}

static struct test_child crowd_start(const struct path_ops *ops,
				     const struct node *node)
{
	struct crowd crowd = { ops, address_of(node_address(node)) };

	memset(crowd.address.secret, 0, SECRET_SIZE);
	return test_child_start(gather, &crowd);
}

/* Returns once the endpoint has accepted them all. */
static void crowd_grow(struct test_child *crowd, struct node *node, int count)
{
	test_send(crowd->sock, &count, sizeof(count));
	NODE_RUN_UNTIL(node, raw_readable(crowd->sock))
		;
	MUST(test_await(crowd->sock));
}

TEST_F(listener, a_crowd_costs_little_and_leaves_nothing)
{
	struct test_child crowd = crowd_start(variant->ops, &self->node);
	const size_t heap = heap_in_use();
	const int fds = test_fd_count(0);
	const int sockets = variant->ops == &tcp_path_ops ? 2 : 1;

	crowd_grow(&crowd, &self->node, 3 * CROWD);
	EXPECT_EQ(fds + UNAUTHENTICATED_MAX, test_fd_count(0));
	EXPECT_LT(heap_in_use(), heap + UNAUTHENTICATED_MAX * 2 * KIB);
	TH_LOG("%zu bytes each", (heap_in_use() - heap) / UNAUTHENTICATED_MAX);
	node_transfer(&self->client, &self->node, 100);

	EXPECT_EQ(0, test_child_wait(&crowd));
	/* The client's two ends have come, and the socket to the crowd has gone. */
	NODE_RUN_UNTIL(&self->node, test_fd_count(0) == fds + 2 * sockets - 1)
		;
}

TEST_F(listener, a_crowd_gets_a_quarter_of_a_low_limit)
{
	struct test_child crowd = crowd_start(variant->ops, &self->node);
	const int fds = test_fd_count(0);

	test_fd_limit(128);
	crowd_grow(&crowd, &self->node, CROWD);
	test_fd_limit(4 * UNAUTHENTICATED_MAX);
	EXPECT_EQ(fds + 128 / 4, test_fd_count(0));
	EXPECT_EQ(0, test_child_wait(&crowd));
}

/* The client is slow: a whole crowd comes before each turn of its. */
TEST_F(listener, a_flood_does_not_push_out_a_client_with_the_secret)
{
	struct test_child crowd = crowd_start(variant->ops, &self->node);
	struct node *client = &self->client;

	ASSERT_EQ(0, shim_send(client->ep, client->peer, NULL, 0, NULL));
	for (int turn = 0;
	     node_query(client, client->peer).state != SHIM_PEER_CONNECTED;
	     turn++) {
		ASSERT_LT(turn, 10);
		node_progress(client);
		crowd_grow(&crowd, &self->node, CROWD);
	}
	EXPECT_EQ(0, node_await(client).error);
	EXPECT_EQ(0, test_child_wait(&crowd));
}

static void serve_with_few_descriptors(const struct path_ops *ops,
				       struct node *node, int spare)
{
	struct test_child crowd = crowd_start(ops, node);
	struct test_child client = node_start_client(node, 0);

	crowd_grow(&crowd, node, 4);
	test_use_up_fds(spare);
	test_notify(client.sock);
	node_recv_pattern(node, 100, 1);
	/* LeakSanitizer needs some. */
	test_fd_limit(8 * UNAUTHENTICATED_MAX);
	MUST(!test_child_wait(&client) && !test_child_wait(&crowd));
}

TEST_F(listener, unauthenticated_connections_give_up_the_last_descriptors)
{
	serve_with_few_descriptors(variant->ops, &self->node, 0);
}

/* On shm, that is enough to accept a client, but not to take its files. */
TEST_F(listener,
       unauthenticated_connections_give_way_when_one_descriptor_is_left)
{
	serve_with_few_descriptors(variant->ops, &self->node, 1);
}

TEST_F(listener, unauthenticated_connections_end_at_the_deadline)
{
	struct node node = node_open((struct shim_endpoint_opts){
		.paths = variant->ops->id,
		.connect_timeout_ms = 100,
	});
	const struct crowd crowd = { variant->ops,
				     address_of(node_address(&node)) };
	const uint64_t start = clock_ns();

	raw_await_end(
		&(struct raw){ .sock = connect_to(&crowd), .node = &node });
	EXPECT_GE(ms_since(start), 100);
	node_close(&node);
}

TEST_HARNESS_MAIN
