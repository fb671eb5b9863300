// SPDX-License-Identifier: GPL-2.0
/* What an endpoint imports for the direct protocol, from senders that stop. */
#include <poll.h>

#include "msg/rig.h"

#include "harness.h"

#define SENDS 8
#define DIRECT_TEST(name) TEST_F_TIMEOUT(direct, name, LONG_TIMEOUT)

/* clang-format off */
FIXTURE(direct) {
	struct rig *rig;
	struct node *node;
	struct test_child sender;
	shim_peer_t peer;
	size_t len;
	int fds;
	char *in[SENDS];
};
/* clang-format on */

static void send_and_free(int sock, void *arg)
{
	struct rig *rig = arg;
	const shim_peer_t peer = child_join(rig, sock);
	struct node *node = &rig->nodes[0];
	void *buf = node_buffer(node, VISIBLE, 1);

	MUST(!shim_sendmsg(node->ep, MSG(NULL, 0, .peer = peer,
					 .flags = SHIM_MSG_CONFIRM)));
	MUST(!rig_await(rig, node, NULL).error);
	for (int i = 0; i < SENDS; i++)
		MUST(!shim_send(node->ep, peer, buf, carriage_size(VISIBLE),
				NULL));
	node_step(node);
	test_notify(sock);
	for (int i = 0; i < SENDS; i++)
		rig_await(rig, node, NULL);
	if (test_await(sock))
		node_buffer_free(node, VISIBLE, buf);
	test_await(sock);
}

/* Leaves the sender stopped, with its offers waiting here. */
FIXTURE_SETUP(direct)
{
	static struct rig rig = { .paths = SHIM_PATH_SHM };
	struct pollfd sent = { .events = POLLIN };

	setenv("SHIM_ROUTE", "socket", 1);
	self->fds = test_fd_count(0);
	self->rig = &rig;
	self->sender = test_child_start(send_and_free, &rig);
	self->node = rig_add_stranger(&rig, OPTS());
	self->peer = rig_adopt(self->node, &self->sender);
	ASSERT_EQ(0, shim_recv(self->node->ep, self->peer, NULL, 0, NULL));
	ASSERT_EQ(0, rig_await(&rig, self->node, NULL).error);
	sent.fd = self->sender.sock;
	RIG_STEP_UNTIL(&rig, poll(&sent, 1, 0) == 1);
	ASSERT_TRUE(test_await(sent.fd));
	test_child_stop(&self->sender);
	rig_settle(&rig);

	self->len = carriage_size(VISIBLE);
	for (int i = 0; i < SENDS; i++)
		self->in[i] = calloc(1, self->len);
}

FIXTURE_TEARDOWN(direct)
{
	for (int i = 0; i < SENDS; i++)
		free(self->in[i]);
	free(self->node->done);
}

static void receive_all(FIXTURE_DATA(direct) * self)
{
	for (int i = 0; i < SENDS; i++)
		MUST(!shim_recv(self->node->ep, self->peer, self->in[i],
				self->len, self->in[i]));
}

/* Returns the bytes that came by @protocol. */
static uint64_t await_all(FIXTURE_DATA(direct) * self,
			  enum shim_protocol protocol)
{
	for (int i = 0; i < SENDS; i++) {
		MUST(!rig_await(self->rig, self->node, self->in[i]).error);
		MUST(pattern_holds(self->in[i], self->len, 1));
	}
	return node_peer(self->node, self->peer).received[protocol];
}

static void receive_directly(FIXTURE_DATA(direct) * self)
{
	const int fds = test_fd_count(0);

	receive_all(self);
	node_step(self->node);
	/* The poll has returned with one request out for all the offers. */
	MUST(test_fd_count(0) == fds + 1);
	test_child_resume(&self->sender);
	/* The answer counts however late it is looked for. */
	usleep(rig_emulated() ? 3000000 : 500000);
	MUST(await_all(self, SHIM_PROTOCOL_DIRECT) == SENDS * self->len);
	MUST(test_mapping_count(HOST_MAPPING) == 1);
}

DIRECT_TEST(a_poll_does_not_wait_and_the_mapping_goes_when_it_is_freed)
{
	receive_directly(self);
	test_notify(self->sender.sock);
	EXPECT_TRUE(mappings_return_to(HOST_MAPPING, 0));
	test_child_kill(&self->sender);
}

DIRECT_TEST(the_mapping_goes_when_the_sender_dies)
{
	receive_directly(self);
	test_child_kill(&self->sender);
	EXPECT_TRUE(mappings_return_to(HOST_MAPPING, 0));
}

DIRECT_TEST(with_no_answer_the_pipeline_takes_over)
{
	const int fds = test_fd_count(0);

	receive_all(self);
	RIG_STEP_UNTIL(self->rig,
		       strstr(node_peer(self->node, self->peer).reason,
			      "did not answer"));
	EXPECT_EQ(fds, test_fd_count(0));
	test_child_resume(&self->sender);
	EXPECT_EQ(SENDS * self->len, await_all(self, SHIM_PROTOCOL_PIPELINE));
	test_child_kill(&self->sender);
}

DIRECT_TEST(closing_withdraws_the_request)
{
	receive_all(self);
	node_step(self->node);
	EXPECT_EQ(0, shim_endpoint_close(self->node->ep));
	EXPECT_EQ(0, shim_context_close(self->node->ctx));
	test_child_kill(&self->sender);
	EXPECT_EQ(self->fds, test_fd_count(0));
}

TEST_HARNESS_MAIN
