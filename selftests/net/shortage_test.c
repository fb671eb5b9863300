// SPDX-License-Identifier: GPL-2.0
/* Connecting when one end has too few descriptors, and stays so. */
#include <kselftest_harness.h>
#include <string.h>

#include "net/raw.h"

#define FD_LIMIT 64

/* clang-format off */
FIXTURE(short_of) {};

FIXTURE_VARIANT(short_of) {
	uint32_t path;
	int spare;
};

FIXTURE_VARIANT_ADD(short_of, the_shm_socket) { SHIM_PATH_SHM, 0 };
FIXTURE_VARIANT_ADD(short_of, the_shm_rings) { SHIM_PATH_SHM, 1 };
FIXTURE_VARIANT_ADD(short_of, the_first_tcp_socket) { SHIM_PATH_TCP, 0 };
FIXTURE_VARIANT_ADD(short_of, the_second_tcp_socket) { SHIM_PATH_TCP, 1 };
/* clang-format on */

FIXTURE_SETUP(short_of)
{
}

FIXTURE_TEARDOWN(short_of)
{
}

/* As under MPI, no deadline would end the wait. */
static struct node open_patient(uint32_t path)
{
	return node_open((struct shim_endpoint_opts){
		.paths = path, .connect_timeout_ms = 86400000 });
}

struct listener {
	uint32_t path;
	/* Negative to leave the descriptors alone. */
	int spare;
};

/* Gets its descriptors back when notified, and then receives a message. */
static void listen_short(int sock, void *arg)
{
	const struct listener *listener = arg;
	struct node node = open_patient(listener->path);

	test_fd_limit(FD_LIMIT);
	if (listener->spare >= 0)
		test_use_up_fds(listener->spare);
	test_send(sock, node_address(&node), sizeof(struct shim_address));
	NODE_RUN_UNTIL(&node, raw_readable(sock))
		;
	test_fd_limit(2 * FD_LIMIT);
	test_notify(sock);
	node_recv_pattern(&node, 100, 1);
	node_close(&node);
}

static int send_error(struct node *node)
{
	return -shim_send(node->ep, node->peer, "", 0, NULL) ?:
		       node_await(node).error;
}

static void expect_recovery(struct __test_metadata *_metadata,
			    struct test_child *child,
			    const struct shim_address *address, uint32_t path)
{
	struct node node = open_patient(path);

	test_notify(child->sock);
	ASSERT_TRUE(test_await(child->sock));
	node_add(&node, address);
	node_send_pattern(&node, 100, 1);
	EXPECT_EQ(0, test_child_wait(child));
	node_close(&node);
}

TEST_F(short_of, a_listener_tells_each_client_and_recovers)
{
	struct test_child child =
		test_child_start(listen_short,
				 &(struct listener){ variant->path,
						     variant->spare });
	struct shim_address address;

	ASSERT_TRUE(test_recv(child.sock, &address, sizeof(address)));
	for (int i = 0; i < 2; i++) {
		struct node node = open_patient(variant->path);
		struct shim_peer_info info;

		node_add(&node, &address);
		EXPECT_EQ(EMFILE, send_error(&node));
		info = node_query(&node, node.peer);
		EXPECT_SAYS("the peer is out of descriptors", info.reason);
		EXPECT_SAYS("ulimit -n", info.reason);
		node_close(&node);
	}
	expect_recovery(_metadata, &child, &address, variant->path);
}

TEST_F(short_of, a_client_fails_with_the_remedy)
{
	struct test_child child =
		test_child_start(listen_short,
				 &(struct listener){ variant->path, -1 });
	struct node node = open_patient(variant->path);
	struct shim_address address;
	struct shim_peer_info info;

	ASSERT_TRUE(test_recv(child.sock, &address, sizeof(address)));
	node_add(&node, &address);
	test_fd_limit(FD_LIMIT);
	test_use_up_fds(variant->spare);
	EXPECT_EQ(EMFILE, send_error(&node));
	info = node_query(&node, node.peer);
	EXPECT_SAYS("ulimit -n", info.reason);

	test_fd_limit(2 * FD_LIMIT);
	node_close(&node);
	expect_recovery(_metadata, &child, &address, variant->path);
}

TEST_HARNESS_MAIN
