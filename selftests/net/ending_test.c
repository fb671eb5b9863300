// SPDX-License-Identifier: GPL-2.0
/* Sends that have completed arrive, however their sender ends. */
#include <kselftest_harness.h>
#include <signal.h>

#include "net/hosts.h"
#include "net/node.h"

enum ending {
	CLOSES,
	EXITS,
	IS_KILLED,
};

FIXTURE(sender)
{
	struct node node;
	struct test_child child;
};

FIXTURE_VARIANT(sender)
{
	enum ending ending;
};

#define ENDING(name, how)                 \
	FIXTURE_VARIANT_ADD(sender, name) \
	{                                 \
		how                       \
	}

ENDING(closes, CLOSES);
ENDING(exits, EXITS);
ENDING(is_killed, IS_KILLED);

struct order {
	size_t len;
	int count;
	/* If set, it stops at the first send that takes this long. */
	int patience_ms;
	enum ending ending;
	bool inject;
};

/* Returns whether the send succeeded. Its buffer lasts either way. */
static bool send_in_time(struct node *node, const struct order *order,
			 uint64_t tag)
{
	static struct iovec iov;
	const uint64_t deadline = deadline_in(order->patience_ms ?:
								   PATIENCE_MS);
	const struct shim_msg msg = {
		.struct_size = sizeof(msg),
		.flags = SHIM_MSG_TAGGED |
			 (order->inject ? SHIM_MSG_INJECT : 0),
		.iov = &iov,
		.iov_count = 1,
		.peer = node->peer,
		.tag = tag,
	};
	struct shim_completion done;
	int err;

	free(iov.iov_base);
	iov = (struct iovec){ pattern_new(order->len, tag), order->len };
	while ((err = shim_sendmsg(node->ep, &msg)) == -EAGAIN &&
	       clock_ns() < deadline)
		node_progress(node);
	return !err &&
	       shim_wait(node->ep, &done, 1, deadline_left_ms(deadline)) == 1 &&
	       !done.error;
}

static void end(struct node *node, enum ending ending)
{
	if (ending == CLOSES)
		node_close(node);
	if (ending == IS_KILLED)
		raise(SIGKILL);
	_exit(0);
}

static void follow_orders(int sock, void *iface)
{
	struct node node = node_open_tcp(iface);
	struct order order;
	int count = 0;

	node_meet(&node, sock);
	/* This earns it a full window of credit. */
	node_send_pattern(&node, 32 * KIB, 0);
	node_recv_pattern(&node, 0, 0);

	MUST(test_recv(sock, &order, sizeof(order)));
	while (count < order.count && send_in_time(&node, &order, count))
		count++;
	test_send(sock, &count, sizeof(count));
	end(&node, order.ending);
}

static void start_sender(struct node *node, struct test_child *child)
{
	node_meet(node, child->sock);
	node_recv_pattern(node, 32 * KIB, 0);
	node_send_pattern(node, 0, 0);
}

static void give_order(const struct test_child *child, struct order order)
{
	test_send(child->sock, &order, sizeof(order));
}

/* Returns how many of its sends succeeded, once the sender has ended. */
static int await_sender(struct test_child *child)
{
	int count;

	MUST(test_recv(child->sock, &count, sizeof(count)));
	test_child_wait(child);
	return count;
}

static void expect_all_then_loss(struct node *node, struct order order)
{
	for (int i = 0; i < order.count; i++)
		node_recv_pattern(node, order.len, i);
	NODE_RUN_UNTIL(node, node_query(node, node->peer).error == ECONNRESET)
		;
}

FIXTURE_SETUP(sender)
{
	self->child = test_child_start(follow_orders, NULL);
	self->node = node_open_tcp(NULL);
	start_sender(&self->node, &self->child);
}

FIXTURE_TEARDOWN(sender)
{
	node_close(&self->node);
}

TEST_F(sender, before_the_receiver_reads_anything)
{
	const struct order order = { 8 * KIB, 180, .ending = variant->ending };

	give_order(&self->child, order);
	test_child_wait(&self->child);
	expect_all_then_loss(&self->node, order);
}

TEST_F(sender, with_a_message_unread)
{
	const struct order order = { 100, 1, .ending = variant->ending };

	node_send_pattern(&self->node, 100, 7);
	give_order(&self->child, order);
	test_child_wait(&self->child);
	expect_all_then_loss(&self->node, order);
}

TEST_F(sender, with_its_socket_full)
{
	const struct order order = { 24 * MIB, 1, .ending = variant->ending };
	char *bytes = malloc(order.len);
	struct shim_completion done;

	ASSERT_EQ(0, shim_trecv(self->node.ep, self->node.peer, bytes,
				order.len, 0, 0, NULL));
	give_order(&self->child, order);
	NODE_RUN_UNTIL(&self->node, shim_poll(self->node.ep, &done, 1))
		usleep(5000);
	EXPECT_EQ(0, done.error);
	EXPECT_TRUE(pattern_matches(bytes, order.len, 0));
	test_child_wait(&self->child);
	free(bytes);
}

TEST_F(sender, and_writing_to_it_raises_no_signal)
{
	struct node *node = &self->node;
	int err = 0;

	signal(SIGPIPE, SIG_DFL);
	give_order(&self->child, (struct order){ .ending = variant->ending });
	test_child_wait(&self->child);
	/* With no progress between them, these meet the reset. */
	for (int i = 0; i < 4; i++) {
		ASSERT_EQ(0, shim_send(node->ep, node->peer, "x", 1, NULL));
		usleep(10000);
	}
	for (int i = 0; i < 4; i++)
		err = node_await(node).error;
	EXPECT_EQ(ECONNRESET, err);
}

/* Returns how many arrive, whole and in order, before the sender is lost. */
static int receive_while_talking(struct node *node, size_t len)
{
	const struct shim_msg chatter = { .struct_size = sizeof(chatter),
					  .flags = SHIM_MSG_QUIET,
					  .peer = node->peer };
	char *bytes = malloc(len);
	int count = 0, err = 0;

	while (!err) {
		struct shim_completion done;

		shim_sendmsg(node->ep, &chatter);
		err = -shim_trecv(node->ep, node->peer, bytes, len, 0,
				  UINT64_MAX, bytes);
		if (err)
			break;
		do {
			done = node_await(node);
		} while (done.user_data != bytes);
		err = done.error;
		MUST(err || pattern_matches(bytes, len, count++));
	}
	MUST(err == ECONNRESET);
	free(bytes);
	return count;
}

/* Replaces the fixture's pair by one on two hosts, and enters the receiver's. */
static void move_to_hosts(struct node *node, struct test_child *child)
{
	if (child->pid)
		test_child_kill(child);
	node_close(node);
	*child = test_child_start(follow_orders, WIRE);
	host_enter(1);
	*node = node_open_tcp(WIRE);
	start_sender(node, child);
}

TEST_F_TIMEOUT(sender, on_a_slow_and_lossy_link_while_the_receiver_talks, 120)
{
	const struct order orders[] = {
		{ 8, 2000, .ending = variant->ending },
		{ 256, 500, .ending = variant->ending, .inject = true },
		{ 8 * KIB, 30, .ending = variant->ending },
		{ 200 * KIB, 1, .ending = variant->ending },
	};

	if (!hosts_make("192.0.2."))
		SKIP(return, NO_NAMESPACES);
	host_run("tc qdisc add dev " WIRE
		 " root tbf rate 16mbit burst 8k limit 4m");
	host_enter(1);
	host_run("nft 'add table ip t;"
		 " add chain ip t c { type filter hook input priority 0; };"
		 " add rule ip t c meta length > 200"
		 " numgen random mod 100 < 3 drop'");

	for (size_t i = 0; i < ARRAY_SIZE(orders); i++) {
		host_enter(0);
		move_to_hosts(&self->node, &self->child);
		give_order(&self->child, orders[i]);
		EXPECT_EQ(orders[i].count,
			  receive_while_talking(&self->node, orders[i].len));
	}
	EXPECT_EQ(1, await_sender(&self->child));
}

/* Linux drops an orphan after minutes. Cutting the link does the same sooner. */
TEST_F_TIMEOUT(sender, and_its_kernel_gives_up_on_a_busy_receiver, 120)
{
	struct order order = { .count = INT_MAX, .ending = variant->ending };

	if (!hosts_make("192.0.2."))
		SKIP(return, NO_NAMESPACES);
	host_enter(1);
	host_run("echo 4096 16384 65536 >/proc/sys/net/ipv4/tcp_rmem");

	for (int round = 0; round < 3; round++) {
		int count;

		host_enter(0);
		move_to_hosts(&self->node, &self->child);
		/* Past the receiver's room, each send awaits a delayed ACK. */
		order.patience_ms = round ? 200 : 20;
		order.inject = round;
		order.len = round == 2 ? 8 : 256;
		give_order(&self->child, order);
		count = await_sender(&self->child);
		EXPECT_GT(count, 0);
		usleep(500000);
		host_enter(0);
		host_run("ip link set " WIRE " down");
		host_enter(1);
		for (int i = 0; i < count; i++)
			node_recv_pattern(&self->node, order.len, i);
		host_enter(0);
		host_run("ip link set " WIRE " up");
		host_enter(1);
		host_run("ip neighbour flush all");
	}
}

TEST(closing_gives_up_on_a_peer_that_does_not_read)
{
	struct node a = node_open_tcp(NULL), b = node_open_tcp(NULL);
	char bytes[SHIM_INJECT_MAX] = {};
	const struct iovec iov = { bytes, sizeof(bytes) };
	struct shim_msg msg = {
		.struct_size = sizeof(msg),
		.flags = SHIM_MSG_QUIET,
		.iov = &iov,
		.iov_count = 1,
	};
	uint64_t before, completed, start;

	node_pair(&a, &b);
	node_transfer(&a, &b, 1);
	a.partner = NULL;
	msg.peer = a.peer;
	ASSERT_EQ(0, shim_counter_read(a.ep, SHIM_OP_SEND, &before, NULL));
	for (int i = 0; i < 80000; i++)
		ASSERT_EQ(0, shim_sendmsg(a.ep, &msg));
	node_run_for(&a, 100);
	ASSERT_EQ(0, shim_counter_read(a.ep, SHIM_OP_SEND, &completed, NULL));
	completed -= before;
	ASSERT_LT(completed, 80000);

	start = clock_ns();
	node_close(&a);
	EXPECT_LT(ms_since(start), 5000);

	/* The kernel delivers the rest. */
	b.partner = NULL;
	NODE_RUN_UNTIL(&b, node_query(&b, b.peer).error)
		;
	EXPECT_LE(1 + completed * sizeof(bytes),
		  node_query(&b, b.peer).received[SHIM_PROTOCOL_EAGER]);
	node_close(&b);
}

TEST_HARNESS_MAIN
