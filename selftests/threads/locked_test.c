// SPDX-License-Identifier: GPL-2.0
/*
 * Thread-safe endpoints, the progress thread, and waking. locked_test.sh runs
 * this under ThreadSanitizer too.
 */
#include <kselftest_harness.h>
#include <poll.h>
#include <shim/shim.h>

#include "endpoint/endpoint.h"
#include "threads/crew.h"

#define PATIENCE_MS 20000
#define LARGE (2 * MIB)
#define MESSAGES 2000

#define AWAIT(condition)                                                  \
	for (const uint64_t end = deadline_in(PATIENCE_MS); !(condition); \
	     usleep(100))                                                 \
	MUST(clock_ns() < end && #condition)

#define MSG(buffer, length, ...)                                           \
	(&(struct shim_msg){ .struct_size = sizeof(struct shim_msg),       \
			     .iov = &(struct iovec){ (buffer), (length) }, \
			     .iov_count = 1,                               \
			     __VA_ARGS__ })

/* @ep has the variant's flags. @far has a progress thread, and so needs no care. */
FIXTURE(locked)
{
	struct shim_context *ctx;
	struct shim_endpoint *ep, *far;
	shim_peer_t to_far;
	int fds;
};

FIXTURE_VARIANT(locked)
{
	uint32_t path, flags;
};

FIXTURE_VARIANT_ADD(locked, shm){ SHIM_PATH_SHM, SHIM_ENDPOINT_THREAD_SAFE };
FIXTURE_VARIANT_ADD(locked, tcp){ SHIM_PATH_TCP, SHIM_ENDPOINT_THREAD_SAFE };
FIXTURE_VARIANT_ADD(locked, shm_auto){ SHIM_PATH_SHM,
				       SHIM_ENDPOINT_AUTO_PROGRESS };
FIXTURE_VARIANT_ADD(locked, tcp_auto){ SHIM_PATH_TCP,
				       SHIM_ENDPOINT_AUTO_PROGRESS };

static struct shim_endpoint *open_endpoint(struct shim_context *ctx,
					   uint32_t path, uint32_t flags)
{
	const struct shim_endpoint_opts opts = { sizeof(opts), flags,
						 .paths = path };
	struct shim_endpoint *ep;

	MUST(!shim_endpoint_open(ctx, &opts, &ep));
	return ep;
}

static shim_peer_t add(struct shim_endpoint *ep, struct shim_endpoint *other)
{
	shim_peer_t peer;

	MUST(!shim_peer_add(ep, shim_endpoint_address(other), &peer));
	return peer;
}

FIXTURE_SETUP(locked)
{
	self->fds = test_fd_count(0);
	MUST(!shim_context_open(NULL, &self->ctx));
	self->ep = open_endpoint(self->ctx, variant->path, variant->flags);
	self->far = open_endpoint(self->ctx, variant->path,
				  SHIM_ENDPOINT_AUTO_PROGRESS);
	self->to_far = add(self->ep, self->far);
}

FIXTURE_TEARDOWN(locked)
{
	if (!__test_passed(_metadata))
		return;
	EXPECT_EQ(0, shim_endpoint_close(self->ep));
	EXPECT_EQ(0, shim_endpoint_close(self->far));
	EXPECT_EQ(0, shim_context_close(self->ctx));
	EXPECT_EQ(self->fds, test_fd_count(0));
}

static struct shim_completion next_completion(struct shim_endpoint *ep)
{
	struct shim_completion done;

	MUST(shim_wait(ep, &done, 1, PATIENCE_MS) == 1);
	return done;
}

/* One wait with no timeout, on a thread of its own. */
struct waiter {
	pthread_t thread;
	struct shim_endpoint *ep;
	struct shim_completion done;
	int result;
};

static void *wait_once(void *arg)
{
	struct waiter *waiter = arg;

	waiter->result = shim_wait(waiter->ep, &waiter->done, 1, -1);
	return NULL;
}

static bool all_asleep(struct shim_endpoint *ep, unsigned int count)
{
	MUST(!endpoint_lock(ep));
	return endpoint_unlock(
		ep, false,
		ep->threads.waiters == count &&
			ep->threads.sleepers[SLEEPER_LEADER].asleep);
}

static void start_waiters(struct shim_endpoint *ep, struct waiter *waiters,
			  unsigned int count)
{
	for (unsigned int i = 0; i < count; i++) {
		waiters[i].ep = ep;
		MUST(!pthread_create(&waiters[i].thread, NULL, wait_once,
				     &waiters[i]));
	}
	AWAIT(all_asleep(ep, count));
}

static int result_of(struct waiter *waiter)
{
	MUST(!pthread_join(waiter->thread, NULL));
	return waiter->result;
}

static void arm(struct shim_endpoint *ep)
{
	AWAIT(!shim_poll(ep, NULL, 0) && !shim_endpoint_arm(ep));
}

static bool is_readable(struct shim_endpoint *ep, int timeout_ms)
{
	struct pollfd fd = { .fd = shim_endpoint_fd(ep), .events = POLLIN };

	return poll(&fd, 1, timeout_ms) == 1;
}

static bool wait_runs_its_time(struct shim_endpoint *ep)
{
	const uint64_t end = deadline_in(5);

	return !shim_wait(ep, NULL, 0, 5) && clock_ns() >= end;
}

struct traffic {
	struct shim_endpoint *ep;
	shim_peer_t peer;
	uint64_t key;
	atomic_bool seen[2 * MESSAGES];
	atomic_int completed;
};

/* Two threads add to a counter, and two take whatever completes. */
static void post_or_wait(int index, void *arg)
{
	const uint64_t one = 1;
	const struct shim_atomic_args sum = { sizeof(sum), SHIM_ATOMIC_SUM,
					      SHIM_TYPE_UINT64, .count = 1,
					      .operand = &one };
	struct traffic *traffic = arg;
	struct shim_completion done[3];

	for (int i = index; index < 2 && i < 2 * MESSAGES; i += 2) {
		const struct shim_msg msg = { sizeof(msg),
					      .peer = traffic->peer,
					      .user_data = &traffic->seen[i] };

		MUST(!shim_atomic(traffic->ep, &msg, traffic->key, 0, &sum));
		if (i % 200 < 2)
			usleep(500);
	}
	while (index >= 2 && traffic->completed < 2 * MESSAGES) {
		int count = shim_wait(traffic->ep, done, ARRAY_SIZE(done), -1);

		MUST(count >= 0);
		while (count--) {
			MUST(!done[count].error);
			MUST(!atomic_exchange(
				(atomic_bool *)done[count].user_data, true));
			if (++traffic->completed == 2 * MESSAGES)
				MUST(!shim_endpoint_wake(traffic->ep));
		}
	}
}

TEST_F(locked, posters_and_waiters_see_each_operation_once)
{
	static struct traffic traffic;
	struct shim_region *region;
	uint64_t total = 0;

	ASSERT_EQ(0, shim_region_open(self->far, &total, 8, NULL, &region));
	traffic.ep = self->ep;
	traffic.peer = self->to_far;
	traffic.key = shim_region_key(region);
	crew_run(post_or_wait, &traffic);
	ASSERT_EQ(0, shim_region_close(region));
	EXPECT_EQ(2 * MESSAGES, total);
}

TEST_F(locked, each_waiter_gets_a_completion_that_another_call_made)
{
	struct waiter waiters[3];

	start_waiters(self->ep, waiters, 3);
	for (int i = 0; i < 3; i++) {
		ASSERT_EQ(0, shim_recv(self->ep, SHIM_PEER_ANY, NULL, 0, self));
		ASSERT_EQ(0, shim_cancel(self->ep, self));
	}
	for (int i = 0; i < 3; i++) {
		ASSERT_EQ(1, result_of(&waiters[i]));
		EXPECT_EQ(ECANCELED, waiters[i].done.error);
	}
}

TEST_F(locked, a_sleeper_drives_what_another_thread_posts)
{
	static char out[LARGE], in[LARGE];
	struct shim_completion done;
	struct waiter waiter;

	ASSERT_EQ(0, shim_recv(self->far, SHIM_PEER_ANY, in, LARGE, NULL));
	start_waiters(self->ep, &waiter, 1);
	ASSERT_EQ(0, shim_send(self->ep, self->to_far, out, LARGE, NULL));
	ASSERT_EQ(1, result_of(&waiter));
	EXPECT_EQ(0, waiter.done.error);

	/* The same for an event loop, which arms again only once it has woken. */
	ASSERT_EQ(0, shim_recv(self->far, SHIM_PEER_ANY, in, LARGE, NULL));
	arm(self->ep);
	ASSERT_EQ(0, shim_send(self->ep, self->to_far, out, LARGE, NULL));
	ASSERT_TRUE(is_readable(self->ep, PATIENCE_MS));
	while (!shim_poll(self->ep, &done, 1))
		if (!shim_endpoint_arm(self->ep))
			ASSERT_TRUE(is_readable(self->ep, PATIENCE_MS));
	EXPECT_EQ(0, done.error);
}

TEST_F(locked, the_descriptor_reports_what_another_poll_picked_up)
{
	const shim_peer_t peer = add(self->far, self->ep);

	for (uint64_t round = 1, received = 0; round <= 20; round++) {
		ASSERT_EQ(0, shim_recv(self->ep, SHIM_PEER_ANY, NULL, 0, NULL));
		arm(self->ep);
		ASSERT_EQ(0, shim_send(self->far, peer, NULL, 0, NULL));
		AWAIT(!shim_poll(self->ep, NULL, 0) &&
		      !shim_counter_read(self->ep, SHIM_OP_RECV, &received,
					 NULL) &&
		      received == round);
		ASSERT_TRUE(is_readable(self->ep, 0));
		ASSERT_EQ(SHIM_OP_RECV, next_completion(self->ep).op);
	}
}

TEST_F(locked, a_waiter_and_an_event_loop_do_not_keep_each_other_awake)
{
	struct waiter waiter;

	start_waiters(self->ep, &waiter, 1);
	ASSERT_EQ(0, shim_sendmsg(self->ep, MSG(NULL, 0, .peer = self->to_far,
						.flags = SHIM_MSG_QUIET)));
	AWAIT((arm(self->ep), !is_readable(self->ep, 20)));
	ASSERT_EQ(0, shim_endpoint_wake(self->ep));
	EXPECT_EQ(0, result_of(&waiter));
}

TEST_F(locked, a_wake_ends_every_wait_or_else_the_next)
{
	struct waiter waiters[3];

	start_waiters(self->ep, waiters, 3);
	ASSERT_EQ(0, shim_endpoint_wake(self->ep));
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(0, result_of(&waiters[i]));
	EXPECT_TRUE(wait_runs_its_time(self->ep));

	arm(self->ep);
	ASSERT_EQ(0, shim_endpoint_wake(self->ep));
	ASSERT_EQ(0, shim_endpoint_wake(self->ep));
	EXPECT_TRUE(is_readable(self->ep, 0));
	EXPECT_EQ(-EAGAIN, shim_endpoint_arm(self->ep));
	EXPECT_EQ(0, shim_wait(self->ep, NULL, 0, -1));
	EXPECT_TRUE(wait_runs_its_time(self->ep));
}

TEST(a_wake_needs_no_flag)
{
	struct shim_context *ctx;
	struct waiter waiter;

	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	waiter.ep = open_endpoint(ctx, 0, 0);
	/* It comes before the wait, during the spin, and during the sleep. */
	for (int pause_us = 0; pause_us < 600; pause_us += 10) {
		ASSERT_EQ(0, pthread_create(&waiter.thread, NULL, wait_once,
					    &waiter));
		usleep(pause_us);
		ASSERT_EQ(0, shim_endpoint_wake(waiter.ep));
		ASSERT_EQ(0, result_of(&waiter));
	}
	EXPECT_TRUE(wait_runs_its_time(waiter.ep));
	arm(waiter.ep);
	ASSERT_EQ(0, shim_endpoint_wake(waiter.ep));
	EXPECT_TRUE(is_readable(waiter.ep, PATIENCE_MS));
	EXPECT_EQ(0, shim_endpoint_close(waiter.ep));
	EXPECT_EQ(0, shim_context_close(ctx));
	EXPECT_EQ(-EINVAL, shim_endpoint_wake(NULL));
}

TEST(an_open_that_runs_out_of_descriptors_leaves_nothing)
{
	const struct shim_endpoint_opts opts = { sizeof(opts),
						 SHIM_ENDPOINT_AUTO_PROGRESS,
						 .paths = SHIM_PATH_SHM };
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	int fds, err = -EMFILE;

	ASSERT_EQ(0, shim_context_open(NULL, &ctx));
	fds = test_fd_count(0);
	for (int limit = fds; err == -EMFILE; limit++) {
		ASSERT_EQ(fds, test_fd_count(0));
		test_fd_limit(limit);
		err = shim_endpoint_open(ctx, &opts, &ep);
		test_fd_limit(256);
	}
	ASSERT_EQ(0, err);
	EXPECT_EQ(0, shim_endpoint_close(ep));
	EXPECT_EQ(0, shim_context_close(ctx));
}

TEST_F(locked, waiters_stop_a_close_and_a_shutdown_ends_their_wait)
{
	struct waiter waiters[3];

	start_waiters(self->ep, waiters, 3);
	ASSERT_EQ(-EBUSY, shim_endpoint_close(self->ep));
	EXPECT_NE(NULL, strstr(shim_last_error(), "a thread is waiting"));
	ASSERT_EQ(0, shim_endpoint_shutdown(self->ep));
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(0, result_of(&waiters[i]));
	EXPECT_EQ(0, shim_wait(self->ep, NULL, 0, -1));
}

static void *shut_down(void *ep)
{
	MUST(!shim_endpoint_shutdown(ep));
	return NULL;
}

static bool lingers_after_shutdown(struct shim_endpoint *ep)
{
	MUST(!endpoint_lock(ep));
	return endpoint_unlock(ep, false,
			       conns_of(ep)->shut_down &&
				       conns_of(ep)->paths[0]);
}

static bool has_unsafe_bytes(struct shim_endpoint *ep, shim_peer_t peer)
{
	struct link *link;

	MUST(!endpoint_lock(ep));
	link = conn_find(conns_of(ep), peer)->link;
	link->ops->update_safe(link);
	return endpoint_unlock(ep, false, link->taken - link->safe > 512 * KIB);
}

/* Returns whether the shutdown was still waiting after the other calls. */
static bool calls_pass_a_shutdown(void)
{
	static char out[32 * MIB], in[sizeof(out)];
	struct shim_endpoint *ep, *far;
	struct shim_region *region;
	struct shim_context *ctx;
	shim_peer_t to_far, to_ep;
	pthread_t thread;
	bool lingers;

	MUST(!shim_context_open(NULL, &ctx));
	ep = open_endpoint(ctx, SHIM_PATH_TCP, SHIM_ENDPOINT_AUTO_PROGRESS);
	far = open_endpoint(ctx, SHIM_PATH_TCP, 0);
	to_far = add(ep, far);
	to_ep = add(far, ep);
	MUST(!shim_context_region_open(ctx, out, 1, NULL, &region));
	MUST(!shim_read(far, MSG(in, 1, .peer = to_ep), shim_region_key(region),
			0));
	MUST(!next_completion(far).error);

	/* The far end asks for the bytes, and then reads no more. */
	MUST(!shim_send(ep, to_far, out, sizeof(out), NULL));
	AWAIT(!shim_peek(far, MSG(NULL, 0), NULL, NULL));
	MUST(!shim_recv(far, to_ep, in, sizeof(in), NULL));
	conns_flush(conns_of(far));
	AWAIT(has_unsafe_bytes(ep, to_far));

	MUST(!pthread_create(&thread, NULL, shut_down, ep));
	MUST(next_completion(ep).error == ECANCELED);
	MUST(!shim_region_close(region));
	MUST(shim_send(ep, to_far, NULL, 0, NULL) == -ESHUTDOWN);
	lingers = lingers_after_shutdown(ep);

	MUST(!shim_endpoint_close(far));
	MUST(!pthread_join(thread, NULL));
	MUST(!shim_endpoint_close(ep));
	MUST(!shim_context_close(ctx));
	return lingers;
}

TEST(a_shutdown_that_waits_for_a_peer_holds_up_no_other_thread)
{
	/* The far host may yet take all the bytes, and then nothing is waited for. */
	for (int tries = 1; !calls_pass_a_shutdown(); tries++)
		ASSERT_LT(tries, 10);
}

static void ignore_signal(int number)
{
	(void)number;
}

TEST_F(locked, a_signal_interrupts_any_waiter)
{
	struct waiter leader, follower = { .ep = self->ep };

	signal(SIGUSR1, ignore_signal);
	start_waiters(self->ep, &leader, 1);
	ASSERT_EQ(0,
		  pthread_create(&follower.thread, NULL, wait_once, &follower));
	/* One that comes just before the sleep interrupts nothing. */
	AWAIT(!pthread_tryjoin_np(follower.thread, NULL) ||
	      pthread_kill(follower.thread, SIGUSR1) == EINVAL);
	AWAIT(!pthread_tryjoin_np(leader.thread, NULL) ||
	      pthread_kill(leader.thread, SIGUSR1) == EINVAL);
	EXPECT_EQ(-EINTR, follower.result);
	EXPECT_EQ(-EINTR, leader.result);
}

static void try_inherited(int sock, void *ep)
{
	(void)sock;
	MUST(shim_poll(ep, NULL, 0) == -ECHILD);
	MUST(shim_wait(ep, NULL, 0, -1) == -ECHILD);
	MUST(shim_send(ep, 1, NULL, 0, NULL) == -ECHILD);
	MUST(shim_recv(ep, 1, NULL, 0, NULL) == -ECHILD);
	MUST(shim_endpoint_wake(ep) == -ECHILD);
	MUST(shim_endpoint_close(ep) == -ECHILD);
}

TEST_F(locked, a_child_is_refused_although_the_lock_was_held)
{
	struct test_child child;

	ASSERT_EQ(0, endpoint_lock(self->ep));
	child = test_child_start(try_inherited, self->ep);
	endpoint_unlock(self->ep, false, 0);
	EXPECT_EQ(0, test_child_wait(&child));
}

struct closing {
	struct shim_context *ctx;
	uint32_t path, flags;
	pthread_barrier_t viewed;
	struct shim_region *region;
	uint64_t key;
	char bytes[CREW][64 * KIB];
};

/* Each writes to the region through an endpoint of its own, which then closes. */
static void write_and_close(int index, void *arg)
{
	static char ones[64 * KIB] = { 1 };
	struct closing *closing = arg;
	struct shim_endpoint *ep = open_endpoint(closing->ctx, closing->path,
						 closing->flags);
	const struct shim_msg *msg = MSG(ones, sizeof(ones),
					 .peer = add(ep, ep));

	MUST(!shim_write(ep, msg, closing->key, index * sizeof(ones)));
	MUST(!next_completion(ep).error);
	MUST(!shim_write(ep, msg, closing->key, index * sizeof(ones)));
	pthread_barrier_wait(&closing->viewed);
	if (!index) {
		MUST(!shim_region_close(closing->region));
		memset(closing->bytes, 0, sizeof(closing->bytes));
	}
	if (index < 2) {
		const int error = next_completion(ep).error;

		MUST(!error || error == ENOKEY);
	}
	MUST(!shim_endpoint_close(ep));
}

TEST_F(locked, a_context_region_closes_while_endpoints_serve_and_close)
{
	static struct closing closing;

	closing.ctx = self->ctx;
	closing.path = variant->path;
	closing.flags = variant->flags;
	pthread_barrier_init(&closing.viewed, NULL, CREW);
	for (int round = 0; round < 5; round++) {
		ASSERT_EQ(0, shim_context_region_open(self->ctx, closing.bytes,
						      sizeof(closing.bytes),
						      NULL, &closing.region));
		closing.key = shim_region_key(closing.region);
		crew_run(write_and_close, &closing);
		for (int i = 0; i < CREW; i++)
			ASSERT_EQ(0, closing.bytes[i][0]);
	}
}

/* Keeps one message. Only the feeder's lock guards it. */
struct owner {
	struct shim_feeder feeder;
	struct shim_endpoint *ep;
	struct shim_envelope envelope;
	bool queued;
	size_t received;
};

static struct shim_target *match_none(struct shim_feeder *feeder,
				      const struct shim_envelope *envelope)
{
	MUST(feeder->owner_data && envelope->len == LARGE);
	return NULL;
}

static void *keep(struct shim_feeder *feeder,
		  const struct shim_envelope *envelope)
{
	struct owner *owner = feeder->owner_data;

	owner->envelope = *envelope;
	owner->queued = true;
	return owner;
}

static void withdraw(struct shim_feeder *feeder, void *queued, int error)
{
	MUST(queued == feeder->owner_data && error);
	((struct owner *)queued)->queued = false;
}

static void received(struct shim_feeder *feeder, struct shim_target *target,
		     const struct shim_envelope *envelope, size_t len,
		     int error)
{
	struct owner *owner = feeder->owner_data;

	MUST(target->iov->iov_len == envelope->len);
	owner->received = len;
	MUST(!error && !shim_endpoint_wake(owner->ep));
}

static void lost(struct shim_feeder *feeder, shim_peer_t peer, int error)
{
	MUST(feeder->owner_data && peer && error);
}

static bool start_if_queued(struct owner *owner, struct shim_target *target)
{
	struct shim_feeder *feeder = &owner->feeder;
	bool queued;

	feeder->ops->lock(feeder);
	queued = owner->queued;
	if (queued)
		feeder->ops->start_msg(feeder, &owner->envelope, target);
	feeder->ops->unlock(feeder);
	return queued;
}

TEST_F(locked, an_owner_starts_a_message_that_another_thread_queued)
{
	static const struct shim_owner_ops ops = {
		sizeof(ops), 0, match_none, keep, withdraw, received, lost
	};
	static char out[LARGE] = "first", in[LARGE];
	static struct owner owner = { .feeder = { .owner_ops = &ops,
						  .owner_data = &owner } };
	struct shim_target target = { &(struct iovec){ in, LARGE },
				      .iov_count = 1 };
	struct waiter waiter;

	owner.ep = open_endpoint(self->ctx, variant->path, variant->flags);
	ASSERT_EQ(0, shim_endpoint_feed(owner.ep, &owner.feeder));
	start_waiters(owner.ep, &waiter, 1);
	ASSERT_EQ(0, shim_send(self->far, add(self->far, owner.ep), out, LARGE,
			       NULL));
	AWAIT(start_if_queued(&owner, &target));
	ASSERT_EQ(0, result_of(&waiter));
	EXPECT_EQ(0, shim_endpoint_close(owner.ep));
	EXPECT_EQ(LARGE, owner.received);
	EXPECT_STREQ("first", in);
}

TEST_F(locked, the_progress_thread_takes_over_when_polling_stops)
{
	static char target[LARGE], out[LARGE];
	struct shim_region *region;

	ASSERT_EQ(0, shim_region_open(self->far, target, LARGE, NULL, &region));
	for (int round = 1; round <= 3; round++) {
		out[LARGE - 1] = (char)round;
		ASSERT_EQ(0, shim_write(self->ep,
					MSG(out, LARGE, .peer = self->to_far),
					shim_region_key(region), 0));
		ASSERT_EQ(0, next_completion(self->ep).error);
		/* The post wakes the thread, which then finds the program polling. */
		ASSERT_EQ(0,
			  shim_recv(self->far, SHIM_PEER_ANY, NULL, 0, self));
		ASSERT_EQ(0, shim_cancel(self->far, self));
		for (const uint64_t end = deadline_in(10); clock_ns() < end;)
			ASSERT_EQ(0, shim_poll(self->far, NULL, 0));
	}
	ASSERT_EQ(0, shim_region_close(region));
	EXPECT_EQ(3, target[LARGE - 1]);
}

static uint64_t thread_cpu_ns(struct shim_endpoint *ep)
{
	clockid_t clock;

	MUST(!pthread_getcpuclockid(ep->threads.progress_thread, &clock));
	return clock_read_ns(clock);
}

static bool thread_stays_asleep(struct shim_endpoint *ep, bool polling)
{
	const uint64_t before = thread_cpu_ns(ep), end = deadline_in(30);

	while (clock_ns() < end && !usleep(1000))
		MUST(!polling || !shim_poll(ep, NULL, 0));
	return thread_cpu_ns(ep) == before;
}

TEST_F(locked, an_idle_progress_thread_sleeps_and_takes_no_signal)
{
	sigset_t usr1;

	ASSERT_EQ(0, shim_send(self->ep, self->to_far, NULL, 0, NULL));
	ASSERT_EQ(0, next_completion(self->ep).error);
	AWAIT(thread_stays_asleep(self->far, false));
	AWAIT(thread_stays_asleep(self->far, true));

	/* It would end the process if any thread took it. */
	sigemptyset(&usr1);
	sigaddset(&usr1, SIGUSR1);
	pthread_sigmask(SIG_BLOCK, &usr1, NULL);
	kill(getpid(), SIGUSR1);
	EXPECT_EQ(SIGUSR1, sigwaitinfo(&usr1, NULL));
}

TEST_HARNESS_MAIN
