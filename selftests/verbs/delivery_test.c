// SPDX-License-Identifier: GPL-2.0
/* A send that succeeded arrives, on a fabric that loses packets too. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "far.h"
#include "path/verbs/verbs.h"

#include "harness.h"

#define LOSS_PERCENT 5

static const struct shim_endpoint_opts hasty = { .peer_timeout_ms = 1000 };

enum ending {
	BY_CLOSE,
	BY_EXIT,
	BY_KILL
};

struct run {
	size_t len;
	unsigned int count;
	bool injected;
	/* The receiver makes no call until the sender has ended. */
	bool stopped;
	enum ending ending;
};

FIXTURE(fabric)
{
	struct side near, far;
};

FIXTURE_SETUP(fabric)
{
	if (!getenv("TEST_SOFT_ROCE"))
		SKIP(return, "the interface is not the test's own");
	far_create();
}

FIXTURE_TEARDOWN(fabric)
{
	if (getenv("TEST_SOFT_ROCE"))
		set_loss(0, 0);
}

static int inject(struct side *side, void *bytes, size_t len)
{
	const struct shim_msg msg = {
		.struct_size = sizeof(msg),
		.flags = SHIM_MSG_INJECT | SHIM_MSG_QUIET,
		.iov = &(struct iovec){ bytes, len },
		.iov_count = 1,
		.peer = side->peer,
	};
	int err;

	TURN_UNTIL(side, (err = shim_sendmsg(side->ep, &msg)) != -EAGAIN);
	return err;
}

static void first_exchange(struct side *side)
{
	char byte = 0;

	MUST(!inject(side, &byte, 1));
	MUST(!shim_recv(side->ep, side->peer, &byte, 1, NULL));
	MUST(!side_next(side).error);
}

/* Ends as soon as the last send has succeeded. */
static void send_and_end(int sock, void *arg)
{
	const struct run *run = arg;
	char *bytes = map_anonymous(NULL, run->count * run->len);
	struct side side;

	use_iface(NEAR_IFACE);
	side_meet(&side, sock);
	first_exchange(&side);
	MUST(test_await(sock));
	for (unsigned int i = 0; i < run->count; i++, bytes += run->len) {
		side_fill(&side, bytes, run->len, i);
		if (run->injected)
			MUST(!inject(&side, bytes, run->len));
		else
			MUST(!shim_send(side.ep, side.peer, bytes, run->len,
					NULL));
	}
	for (unsigned int i = 0; i < run->count && !run->injected; i++)
		MUST(!side_next(&side).error);

	if (run->ending == BY_CLOSE)
		side_close(&side);
	if (run->ending == BY_KILL)
		raise(SIGKILL);
	_exit(0);
}

static void must_deliver(struct run run)
{
	const int status = run.ending == BY_KILL ? 128 + SIGKILL : 0;
	struct test_child child = test_child_start(send_and_end, &run);
	char *bytes = map_anonymous(NULL, run.len);
	struct side side;

	use_iface(FAR_IFACE);
	side_meet(&side, child.sock);
	first_exchange(&side);
	test_notify(child.sock);
	MUST(!run.stopped || test_child_wait(&child) == status);

	for (unsigned int i = 0; i < run.count; i++) {
		const struct shim_msg chatter = {
			.struct_size = sizeof(chatter),
			.flags = SHIM_MSG_QUIET,
			.peer = side.peer,
		};
		struct shim_completion done;

		/* These may fail, and must not take the others with them. */
		shim_sendmsg(side.ep, &chatter);
		MUST(!shim_recv(side.ep, side.peer, bytes, run.len, NULL));
		do {
			done = side_next(&side);
		} while (done.op != SHIM_OP_RECV);
		MUST(!done.error && done.len == run.len);
		MUST(side_holds(&side, bytes, run.len, i));
	}
	MUST(run.stopped || test_child_wait(&child) == status);
	TURN_UNTIL(&side, side_info(&side).state == SHIM_PEER_LOST);
	side_close(&side);
	munmap(bytes, run.len);
}

static void must_survive_each_ending(struct run run)
{
	set_loss(LOSS_PERCENT, LOSS_PERCENT);
	for (run.ending = BY_CLOSE; run.ending <= BY_KILL; run.ending++)
		must_deliver(run);
}

TEST_F(fabric, injections_reach_a_stopped_receiver)
{
	must_survive_each_ending(
		(struct run){ 256, 40, .injected = true, .stopped = true });
}

TEST_F(fabric, sends_reach_a_stopped_receiver)
{
	must_survive_each_ending((struct run){ KIB, 50, .stopped = true });
}

TEST_F(fabric, a_send_in_pieces_reaches_a_stopped_receiver)
{
	must_survive_each_ending((struct run){ 60 * KIB, 1, .stopped = true });
}

TEST_F(fabric, more_than_the_rings_hold_arrives)
{
	must_survive_each_ending((struct run){ .len = 256, .count = 600 });
}

TEST_F(fabric, rdma_writes_arrive)
{
	must_survive_each_ending((struct run){ .len = 80 * KIB, .count = 2 });
}

TEST_F(fabric, a_send_fails_on_a_silent_fabric_and_polls_go_on)
{
	struct shim_completion done;
	unsigned int polls = 0;

	far_pair_open(&self->near, &self->far, &hasty);
	set_loss(100, 0);
	ASSERT_EQ(0, shim_send(self->near.ep, self->near.peer, "", 1, NULL));
	TURN_UNTIL(&self->near, ++polls && shim_poll(self->near.ep, &done, 1));
	EXPECT_EQ(ETIMEDOUT, done.error);
	EXPECT_GT(polls, 10);
	pair_close(&self->near, &self->far);
}

TEST_F(fabric, an_injection_fails_on_a_silent_fabric)
{
	far_pair_open(&self->near, &self->far, &hasty);
	set_loss(100, 0);
	EXPECT_EQ(-ETIMEDOUT, inject(&self->near, "", 1));
	EXPECT_NE(NULL, strstr(shim_last_error(), "RDMA port was silent"));
	pair_close(&self->near, &self->far);
}

/* It lasts longer than the retries of a data QP, whose pieces then go as frames. */
TEST_F(fabric, an_outage_within_the_peer_timeout_loses_nothing)
{
	static char source[128 * KIB], sink[sizeof(source)];
	struct side *near = &self->near, *far = &self->far;
	struct shim_completion done;

	far_pair_open(near, far, NULL);
	must_exchange(near, sizeof(source));
	side_fill(near, source, sizeof(source), 7);
	ASSERT_EQ(0, shim_send(near->ep, near->peer, source, sizeof(source),
			       NULL));
	EXPECT_EQ(0, shim_wait(far->ep, &done, 1, 100));
	ASSERT_EQ(0, shim_recv(far->ep, far->peer, sink, sizeof(sink), NULL));
	EXPECT_EQ(0, shim_wait(far->ep, &done, 1, 100));
	set_loss(100, 100);
	ASSERT_EQ(0, shim_send(near->ep, near->peer, "", 1, NULL));
	EXPECT_EQ(0, shim_wait(near->ep, &done, 1, 3000));
	EXPECT_EQ(1, side_info(near).unanswered);
	set_loss(0, 0);

	EXPECT_EQ(0, side_next(near).error);
	EXPECT_EQ(0, side_next(near).error);
	EXPECT_EQ(0, side_next(far).error);
	EXPECT_TRUE(side_holds(far, sink, sizeof(sink), 7));
	pair_close(near, far);
}

TEST_F(fabric, a_receiver_that_closes_makes_up_for_lost_acknowledgements)
{
	struct side *near = &self->near, *far = &self->far;
	char byte;

	far_pair_open(near, far, NULL);
	set_loss(0, 100);
	near->other = NULL;
	far->other = NULL;
	ASSERT_EQ(0, shim_recv(far->ep, far->peer, &byte, 1, NULL));
	ASSERT_EQ(0, shim_send(near->ep, near->peer, "", 1, NULL));
	ASSERT_EQ(0, side_next(far).error);
	ASSERT_EQ(0, shim_send(near->ep, near->peer, "", 1, NULL));
	side_close(far);
	EXPECT_EQ(0, side_next(near).error);
	EXPECT_NE(0, side_next(near).error);
	side_close(near);
}

static struct side *latecomer;
static int late_result;

static void inject_late(void)
{
	late_result = inject(latecomer, "", 1);
}

/* The receiver has delivered all that it will, but still has its queue pair. */
TEST_F(fabric, a_receiver_that_has_given_up_acknowledges_nothing)
{
	struct side *near = &self->near, *far = &self->far;

	far_pair_open(near, far, &hasty);
	near->other = NULL;
	far->other = NULL;
	latecomer = near;
	spy.before_destroy_qp = inject_late;
	ASSERT_EQ(0, shutdown(side_link(far)->conn.watch.fd, SHUT_RD));
	TURN_UNTIL(far, side_info(far).state == SHIM_PEER_LOST);
	EXPECT_EQ(-ETIMEDOUT, late_result);
	pair_close(near, far);
}

TEST_HARNESS_MAIN
