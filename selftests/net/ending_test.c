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
	enum ending ending;
	bool confirm;
};

static void send_confirmed(struct node *node, size_t len, uint64_t tag)
{
	const struct iovec iov = { pattern_new(len, tag), len };
	const struct shim_msg msg = {
		.struct_size = sizeof(msg),
		.flags = SHIM_MSG_TAGGED | SHIM_MSG_CONFIRM,
		.iov = &iov,
		.iov_count = 1,
		.peer = node->peer,
		.tag = tag,
	};

	MUST(!shim_sendmsg(node->ep, &msg) && !node_await(node).error);
	free(iov.iov_base);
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

	node_meet(&node, sock);
	/* This earns it a full window of credit. */
	node_send_pattern(&node, 32 * KIB, 0);
	node_recv_pattern(&node, 0, 0);

	MUST(test_recv(sock, &order, sizeof(order)));
	for (int i = 0; i < order.count; i++)
		(order.confirm ? send_confirmed :
				 node_send_pattern)(&node, order.len, i);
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

/* Reading them returns credit, which a closed socket answers with a reset. */
TEST_F(sender, before_the_receiver_reads_anything)
{
	const struct order order = { 8 * KIB, 180, variant->ending, false };

	give_order(&self->child, order);
	test_child_wait(&self->child);
	expect_all_then_loss(&self->node, order);
}

TEST_F(sender, with_a_message_unread)
{
	const struct order order = { 100, 1, variant->ending, false };

	node_send_pattern(&self->node, 100, 7);
	give_order(&self->child, order);
	test_child_wait(&self->child);
	expect_all_then_loss(&self->node, order);
}

TEST_F(sender, with_its_socket_full)
{
	const struct order order = { 24 * MIB, 1, variant->ending, false };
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

TEST(closing_waits_for_a_slow_link_while_the_peer_talks)
{
	const struct order order = { 8 * KIB, 100, CLOSES, false };
	struct test_child child;
	struct node node;

	if (!hosts_make("192.0.2."))
		SKIP(return, NO_NAMESPACES);
	host_run("tc qdisc add dev " WIRE
		 " root tbf rate 16mbit burst 64k limit 4m");
	child = test_child_start(follow_orders, WIRE);
	host_enter(1);
	node = node_open_tcp(WIRE);
	start_sender(&node, &child);

	give_order(&child, order);
	for (int i = 0; i < order.count; i++) {
		const struct shim_msg chatter = {
			.struct_size = sizeof(chatter),
			.flags = SHIM_MSG_QUIET,
			.peer = node.peer,
		};

		if (i < order.count / 2)
			ASSERT_EQ(0, shim_sendmsg(node.ep, &chatter));
		node_recv_pattern(&node, order.len, i);
	}
	EXPECT_EQ(0, test_child_wait(&child));
	node_close(&node);
}

/* Returns how many arrive, whole and in order, before the sender is lost. */
static int receive_while_talking(struct order order)
{
	struct test_child child = test_child_start(follow_orders, WIRE);
	struct shim_msg chatter = { .struct_size = sizeof(chatter),
				    .flags = SHIM_MSG_QUIET };
	char *bytes = malloc(order.len);
	struct node node;
	int count = 0, err = 0;

	host_enter(1);
	node = node_open_tcp(WIRE);
	start_sender(&node, &child);
	chatter.peer = node.peer;
	give_order(&child, order);
	while (!err) {
		struct shim_completion done;

		err = -shim_trecv(node.ep, node.peer, bytes, order.len, count,
				  0, bytes);
		if (err)
			break;
		shim_sendmsg(node.ep, &chatter);
		do {
			done = node_await(&node);
		} while (done.user_data != bytes);
		err = done.error;
		MUST(err || pattern_matches(bytes, order.len, count++));
	}
	MUST(err == ECONNRESET);
	test_child_wait(&child);
	node_close(&node);
	free(bytes);
	host_enter(0);
	return count;
}

/* The kernel drops what it has yet to send when the receiver's bytes come. */
TEST(a_killed_sender_on_a_slow_link_loses_only_an_unconfirmed_tail)
{
	struct order order = { 8 * KIB, 30, IS_KILLED, false };

	if (!hosts_make("192.0.2."))
		SKIP(return, NO_NAMESPACES);
	host_run("tc qdisc add dev " WIRE
		 " root tbf rate 16mbit burst 64k limit 4m");
	EXPECT_LE(receive_while_talking(order), order.count);
	order.confirm = true;
	EXPECT_EQ(order.count, receive_while_talking(order));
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
	EXPECT_EQ(1 + completed * sizeof(bytes),
		  node_query(&b, b.peer).received[SHIM_PROTOCOL_EAGER]);
	node_close(&b);
}

TEST_HARNESS_MAIN
