// SPDX-License-Identifier: GPL-2.0
/*
 * Removing the device under live endpoints.
 *
 * The removal of Soft-RoCE waits for its users. That of a real NIC's driver
 * cuts them off instead, so some cases stage what the kernel shows them then:
 * see uverbs_destroy_ufile_hw() in Linux.
 */
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>

#include "far.h"
#include "path/verbs/verbs.h"

#include "harness.h"

#define IDLE_MS 600

enum sign {
	/* The completion channel polls as EPOLLERR. */
	CHANNEL_CLOSED = 1,
	/* A driver may raise this event alone, for a device that has failed. */
	FATAL_EVENT = 2,
};

static uint64_t cpu_ns(void)
{
	struct timespec time;

	MUST(!clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time));
	return time.tv_sec * NS_PER_S + time.tv_nsec;
}

static bool sleeps(struct side *side)
{
	struct shim_completion done;
	const uint64_t start = cpu_ns();

	return !shim_wait(side->ep, &done, 1, IDLE_MS) &&
	       cpu_ns() - start < IDLE_MS * NS_PER_MS / 2;
}

static int wait_for_error(struct side *side)
{
	struct shim_completion done;

	MUST(shim_wait(side->ep, &done, 1, 30000) == 1);
	return done.error;
}

/* Puts @fd in the place of the descriptor that @watch has. */
static void swap_file(struct side *side, struct watch *watch, int fd)
{
	struct loop *loop = &side_link(side)->link.host->loop;

	loop_remove(loop, watch);
	MUST(dup3(fd, watch->fd, O_CLOEXEC) == watch->fd);
	MUST(!loop_add(loop, watch, EPOLLIN));
	close(fd);
}

static void unplug(struct side *side, unsigned int signs)
{
	const struct ib_uverbs_async_event_desc event = {
		.event_type = IBV_EVENT_DEVICE_FATAL,
	};
	struct verbs_device *device = &side_link(side)->path->device;
	int fds[2];

	spy.unplugged = true;
	if (signs & CHANNEL_CLOSED) {
		MUST(!pipe2(fds, O_NONBLOCK));
		close(fds[0]);
		swap_file(side, &device->completions, fds[1]);
	}
	if (signs & FATAL_EVENT) {
		MUST(!pipe2(fds, O_NONBLOCK));
		MUST(write(fds[1], &event, sizeof(event)) == sizeof(event));
		swap_file(side, &device->events, fds[0]);
		close(fds[1]);
	}
}

FIXTURE(cut_off)
{
	struct side a, b;
	int descriptors;
};

FIXTURE_VARIANT(cut_off)
{
	unsigned int signs;
};

FIXTURE_VARIANT_ADD(cut_off, removed){ CHANNEL_CLOSED | FATAL_EVENT };
FIXTURE_VARIANT_ADD(cut_off, channel_first){ CHANNEL_CLOSED };
FIXTURE_VARIANT_ADD(cut_off, failed){ FATAL_EVENT };
FIXTURE_VARIANT_ADD(cut_off, calls_fail_first){ 0 };

FIXTURE_SETUP(cut_off)
{
	const struct shim_endpoint_opts opts = { .paths = SHIM_PATH_TCP,
						 .peer_timeout_ms = 2000 };

	self->descriptors = test_fd_count(0);
	side_open(&self->a, &opts);
	side_open(&self->b, &opts);
	pair_connect(&self->a, &self->b);
	must_exchange(&self->a, 1);
	ASSERT_EQ(SHIM_PATH_VERBS, side_info(&self->a).path);
}

FIXTURE_TEARDOWN(cut_off)
{
	side_close(&self->a);
	side_close(&self->b);
	EXPECT_EQ(self->descriptors, test_fd_count(0));
}

TEST_F(cut_off, operations_fail_and_tcp_takes_over)
{
	struct side *a = &self->a, *b = &self->b;
	char bytes[2];

	/* The NIC has accepted this one, so it is still delivered. */
	b->other = NULL;
	ASSERT_EQ(0, shim_send(b->ep, b->peer, "x", 1, NULL));
	ASSERT_EQ(0, side_next(b).error);

	unplug(a, variant->signs);
	ASSERT_EQ(0, shim_recv(a->ep, a->peer, &bytes[0], 1, NULL));
	ASSERT_EQ(0, shim_recv(a->ep, a->peer, &bytes[1], 1, NULL));
	ASSERT_EQ(0, shim_send(a->ep, a->peer, "", 1, NULL));
	EXPECT_EQ(0, wait_for_error(a));
	EXPECT_EQ('x', bytes[0]);
	EXPECT_EQ(ENODEV, wait_for_error(a));
	EXPECT_EQ(ENODEV, wait_for_error(a));
	EXPECT_NE(NULL, strstr(side_info(a).reason, "device was removed"));
	EXPECT_TRUE(sleeps(a));

	TURN_UNTIL(b, side_info(b).state == SHIM_PEER_LOST);
	pair_connect(a, b);
	must_exchange(a, 8);
	EXPECT_EQ(SHIM_PATH_TCP, side_info(a).path);
	EXPECT_TRUE(sleeps(a));
}

TEST_F(cut_off, an_injection_fails)
{
	const struct shim_msg msg = {
		.struct_size = sizeof(msg),
		.flags = SHIM_MSG_INJECT,
		.peer = self->a.peer,
	};

	unplug(&self->a, variant->signs);
	EXPECT_EQ(variant->signs & FATAL_EVENT ? -ENODEV : -ETIMEDOUT,
		  shim_sendmsg(self->a.ep, &msg));
}

static void delete_device(int sock, void *unused)
{
	(void)unused;
	MUST(test_await(sock));
	must_run("rdma link delete " FAR_DEVICE);
}

TEST(soft_roce_is_deleted_under_an_endpoint)
{
	struct test_child remover;
	struct side near, far;
	char node[128];

	if (!getenv("TEST_SOFT_ROCE"))
		SKIP(return, "the device is not the test's own");
	far_create();
	/* A later fork would inherit mappings of the device, and be a user too. */
	remover = test_child_start(delete_device, NULL);
	far_pair_open(&near, &far, NULL);
	snprintf(node, sizeof(node), "/dev/infiniband/%s",
		 side_link(&far)->path->device.context->device->dev_name);
	test_notify(remover.sock);
	TURN_UNTIL(&far, access(node, F_OK));

	EXPECT_TRUE(sleeps(&far));
	must_exchange(&far, 8);
	must_exchange(&near, 8);
	pair_close(&near, &far);
	EXPECT_EQ(0, test_child_wait(&remover));
}

TEST_HARNESS_MAIN
