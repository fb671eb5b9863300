// SPDX-License-Identifier: GPL-2.0
/* Frames on the stream: nonsense, short counts, bursts, copies and scale. */
#include <kselftest_harness.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/allocations.h"
#include "net/raw.h"
#include "path/tcp/header.h"
#include "conn/wire.h"

/* The library's socket calls pass through here. */
static struct {
	unsigned long writes, reads, epolls, quick_acks, delays_started;
	/* TCP_NODELAY was last turned off. */
	bool delays;
	/* Bytes that went straight from or to this buffer. */
	const char *watched;
	size_t watched_len, direct;
	/* Unless 0, calls are interrupted, refused or cut to at most this. */
	size_t most;
	unsigned int seed;
} tap;

static ssize_t tapped(long call, int sock, const struct msghdr *msg, int flags)
{
	size_t budget = tap.most ? rand_r(&tap.seed) % tap.most + 1 : SIZE_MAX;
	struct msghdr cut = *msg;
	struct iovec iov[LINK_IOV_MAX + 1];
	int domain = 0;
	ssize_t result;

	getsockopt(sock, SOL_SOCKET, SO_DOMAIN, &domain,
		   &(socklen_t){ sizeof(domain) });
	if (domain == AF_NETLINK)
		return syscall(call, sock, msg, flags);
	if (tap.most && rand_r(&tap.seed) % 4 == 0) {
		errno = rand_r(&tap.seed) % 2 ? EINTR : EAGAIN;
		return -1;
	}
	for (size_t i = 0; i < msg->msg_iovlen; i++) {
		iov[i] = msg->msg_iov[i];
		iov[i].iov_len = min_u64(iov[i].iov_len, budget);
		budget -= iov[i].iov_len;
	}
	cut.msg_iov = iov;
	result = syscall(call, sock, &cut, flags);
	tap.writes += call == SYS_sendmsg;
	tap.reads += call == SYS_recvmsg;

	budget = result > 0 ? result : 0;
	for (size_t i = 0; i < msg->msg_iovlen; i++) {
		const size_t len = min_u64(iov[i].iov_len, budget);

		if ((uintptr_t)iov[i].iov_base - (uintptr_t)tap.watched <
		    tap.watched_len)
			tap.direct += len;
		budget -= len;
	}
	return result;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	return tapped(SYS_sendmsg, fd, message, flags);
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	return tapped(SYS_recvmsg, fd, message, flags);
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
	struct iovec iov = { (void *)buf, n };
	const struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };

	return tapped(SYS_sendmsg, fd, &msg, flags);
}

ssize_t recv(int fd, void *buf, size_t n, int flags)
{
	struct iovec iov = { buf, n };
	const struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };

	return tapped(SYS_recvmsg, fd, &msg, flags);
}

int setsockopt(int fd, int level, int optname, const void *optval,
	       socklen_t optlen)
{
	if (level == IPPROTO_TCP && optname == TCP_NODELAY) {
		tap.delays = !*(const int *)optval;
		tap.delays_started += tap.delays;
	}
	tap.quick_acks += level == IPPROTO_TCP && optname == TCP_QUICKACK;
	return syscall(SYS_setsockopt, fd, level, optname, optval, optlen);
}

int epoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
	tap.epolls++;
	return epoll_pwait(epfd, events, maxevents, timeout, NULL);
}

FIXTURE(pair)
{
	struct node a, b;
};

FIXTURE_SETUP(pair)
{
	self->a = node_open_tcp(NULL);
	self->b = node_open_tcp(NULL);
	node_pair(&self->a, &self->b);
	node_transfer(&self->a, &self->b, 1);
	/* Now each has heard of the other's credit. */
	node_transfer(&self->b, &self->a, 1);
}

FIXTURE_TEARDOWN(pair)
{
	node_close(&self->a);
	node_close(&self->b);
}

static void await_successes(struct node *node, int count)
{
	while (count--)
		MUST(!node_await(node).error);
}

/* @a sends messages of many sizes in one go, and @b checks them. */
static void exchange(struct node *a, struct node *b, size_t longest)
{
	char *sent[64], *got[64];
	size_t lens[64];
	int count = 0;

	for (size_t len = 0; len <= longest; len += len / 2 + 1) {
		lens[count] = len;
		sent[count] = pattern_new(len, len);
		got[count] = calloc(1, len + 1);
		MUST(!shim_trecv(b->ep, b->peer, got[count], len, len, 0,
				 NULL));
		MUST(!shim_tsend(a->ep, a->peer, sent[count], len, len, NULL));
		count++;
	}
	await_successes(a, count);
	await_successes(b, count);
	while (count--) {
		MUST(pattern_matches(got[count], lens[count], lens[count]));
		free(sent[count]);
		free(got[count]);
	}
}

TEST_F(pair, short_counts_and_interruptions_lose_nothing)
{
	for (tap.most = 3; tap.most < MIB; tap.most *= 7) {
		exchange(&self->a, &self->b, min_u64(tap.most * KIB, 4 * MIB));
		exchange(&self->b, &self->a, min_u64(tap.most * KIB, 4 * MIB));
	}
	tap.most = 0;
}

TEST(a_handshake_survives_short_counts)
{
	for (int round = 0; round < 8; round++) {
		struct node a = node_open_tcp(NULL), b = node_open_tcp(NULL);

		node_pair(&a, &b);
		tap.most = 60;
		node_transfer(&a, &b, 1000);
		node_close(&a);
		node_close(&b);
	}
}

TEST_F(pair, a_send_is_complete_only_with_its_own_copy_of_the_rest)
{
	const size_t len = 60 * KIB;
	char *bytes = pattern_new(len, 1);

	tap.most = 1000;
	ASSERT_EQ(0, shim_tsend(self->a.ep, self->a.peer, bytes, len, 1, NULL));
	await_successes(&self->a, 1);
	memset(bytes, 0, len);
	free(bytes);
	node_recv_pattern(&self->b, len, 1);
	tap.most = 0;
}

TEST_F(pair, segments_are_gathered_and_scattered_despite_short_counts)
{
	const size_t part = 30001, len = SHIM_IOV_MAX * part;
	char *out = pattern_new(len, 1), *in = calloc(1, len);
	struct iovec from[SHIM_IOV_MAX], to[SHIM_IOV_MAX];
	struct shim_msg msg = { .struct_size = sizeof(msg),
				.iov_count = SHIM_IOV_MAX };

	/* Backwards, so that none is joined with the next. */
	for (size_t i = 0; i < SHIM_IOV_MAX; i++) {
		from[i] = (struct iovec){ out + len - (i + 1) * part, part };
		to[i] = (struct iovec){ in + len - (i + 1) * part, part };
	}
	tap.most = 3 * part;
	msg.iov = to;
	ASSERT_EQ(0, shim_recvmsg(self->b.ep, &msg));
	msg.iov = from;
	msg.peer = self->a.peer;
	ASSERT_EQ(0, shim_sendmsg(self->a.ep, &msg));
	await_successes(&self->a, 1);
	await_successes(&self->b, 1);
	tap.most = 0;
	EXPECT_TRUE(pattern_matches(in, len, 1));
	free(out);
	free(in);
}

TEST_F(pair, a_lone_send_leaves_during_the_call)
{
	static const size_t lens[] = { 0, 8, 4 * KIB, 40 * KIB };
	struct node *a = &self->a, *b = &self->b;

	/* The sender makes no other call, as if it computed in between. */
	b->partner = NULL;
	for (size_t i = 0; i < ARRAY_SIZE(lens); i++) {
		char *bytes = pattern_new(lens[i], i);

		tap.writes = 0;
		ASSERT_EQ(0,
			  shim_tsend(a->ep, a->peer, bytes, lens[i], i, NULL));
		EXPECT_EQ(1, tap.writes);
		node_recv_pattern(b, lens[i], i);
		free(bytes);
		usleep(1000);
	}
}

TEST_F(pair, a_burst_shares_its_system_calls)
{
	struct node *a = &self->a, *b = &self->b;
	struct shim_completion done;
	uint64_t got[1000];
	const uint64_t count = ARRAY_SIZE(got);

	for (uint64_t i = 0; i < count; i++)
		ASSERT_EQ(0, shim_recv(b->ep, b->peer, &got[i], 8, NULL));
	tap.writes = 0;
	for (uint64_t i = 0; i < count; i++)
		ASSERT_EQ(0, shim_send(a->ep, a->peer, &i, 8, NULL));
	/* Once the sender can know of one completion, all have left. */
	ASSERT_EQ(1, shim_poll(a->ep, &done, 1));
	EXPECT_LT(tap.writes, count / 10);

	b->partner = NULL;
	await_successes(b, count);
	for (uint64_t i = 0; i < count; i++)
		ASSERT_EQ(i, got[i]);
}

TEST_F(pair, so_does_a_burst_of_messages_that_take_two_frames)
{
	enum {
		COUNT = 60,
		LEN = 20 * KIB
	};
	struct node *a = &self->a, *b = &self->b;
	char *sent[COUNT], *got[COUNT];

	/* This earns the credit. */
	node_transfer(a, b, 40 * KIB);
	node_transfer(b, a, 1);
	for (int i = 0; i < COUNT; i++) {
		sent[i] = pattern_new(LEN, i);
		got[i] = calloc(1, LEN);
		ASSERT_EQ(0, shim_recv(b->ep, b->peer, got[i], LEN, NULL));
	}
	tap.writes = 0;
	for (int i = 0; i < COUNT; i++)
		ASSERT_EQ(0, shim_send(a->ep, a->peer, sent[i], LEN, NULL));
	await_successes(a, COUNT);
	EXPECT_LT(tap.writes, COUNT);

	await_successes(b, COUNT);
	for (int i = 0; i < COUNT; i++) {
		EXPECT_TRUE(pattern_matches(got[i], LEN, i));
		free(sent[i]);
		free(got[i]);
	}
}

static bool inject_burst(struct node *node, uint64_t count)
{
	uint64_t i = 0;
	const struct shim_msg msg = {
		.struct_size = sizeof(msg),
		.flags = SHIM_MSG_INJECT | SHIM_MSG_QUIET,
		.iov = &(struct iovec){ &i, sizeof(i) },
		.iov_count = 1,
		.peer = node->peer,
	};

	while (i < count && !shim_sendmsg(node->ep, &msg))
		i++;
	return i == count;
}

TEST_F(pair, an_injected_burst_is_coalesced_and_needs_no_further_call)
{
	struct node *a = &self->a, *b = &self->b;
	uint64_t got[300];
	const uint64_t count = ARRAY_SIZE(got);

	for (uint64_t i = 0; i < count; i++)
		ASSERT_EQ(0, shim_recv(b->ep, b->peer, &got[i], 8, NULL));
	ASSERT_TRUE(inject_burst(a, count));
	EXPECT_LE(1, tap.delays_started);

	b->partner = NULL;
	await_successes(b, count);
	for (uint64_t i = 0; i < count; i++)
		ASSERT_EQ(i, got[i]);
	/* The tail need not wait for the kernel's delayed acknowledgement. */
	shim_endpoint_arm(b->ep);
	EXPECT_LE(1, tap.quick_acks);

	node_progress(a);
	EXPECT_EQ(false, tap.delays);
}

static void inject_until_refused(struct node *node)
{
	/* Being preempted makes the link look idle, so try again. */
	for (const uint64_t until = deadline_in(PATIENCE_MS);
	     inject_burst(node, 16); node_progress(node))
		MUST(clock_ns() < until);
}

TEST_F(pair, a_stream_is_refused_injection_until_it_polls_or_pauses)
{
	struct node *a = &self->a;

	for (int pause = 0; pause < 2; pause++) {
		inject_until_refused(a);
		if (pause)
			usleep(1000);
		else
			node_progress(a);
		EXPECT_TRUE(inject_burst(a, 1));
	}
}

TEST_F(pair, a_sleeper_that_was_refused_injection_is_woken)
{
	struct node *a = &self->a;
	struct pollfd fd = { shim_endpoint_fd(a->ep), POLLIN, 0 };

	inject_until_refused(a);
	/* Housekeeping would wake it too, but only after 250 ms. */
	if (!shim_endpoint_arm(a->ep))
		EXPECT_EQ(1, poll(&fd, 1, 150));
	node_progress(a);
	EXPECT_TRUE(inject_burst(a, 1));
}

TEST_F(pair, a_stream_of_replies_does_not_shut_out_injection)
{
	struct node *a = &self->a, *b = &self->b;
	struct shim_region *region;
	uint64_t word = 0, copy;
	const struct shim_msg msg = {
		.struct_size = sizeof(msg),
		.flags = SHIM_MSG_QUIET,
		.iov = &(struct iovec){ &copy, sizeof(copy) },
		.iov_count = 1,
		.peer = b->peer,
	};
	bool refused = false;

	ASSERT_EQ(0,
		  shim_region_open(a->ep, &word, sizeof(word), NULL, &region));
	for (int round = 0; round < 200; round++) {
		const bool is_retry = refused;

		for (int i = 0; i < 8; i++)
			ASSERT_EQ(0, shim_read(b->ep, &msg,
					       shim_region_key(region), 0));
		shim_poll(b->ep, NULL, 0);
		shim_poll(a->ep, NULL, 0);
		refused = !inject_burst(a, 1);
		ASSERT_FALSE(is_retry && refused);
	}
	EXPECT_EQ(0, shim_region_close(region));
	/* Reads are still under way. */
	EXPECT_EQ(0, shim_endpoint_shutdown(b->ep));
}

TEST_F(pair, a_send_after_an_injected_burst_is_not_delayed)
{
	ASSERT_TRUE(inject_burst(&self->a, 300));
	EXPECT_LE(1, tap.delays_started);
	/* Having been preempted, the burst may have ended with a plain write. */
	while (!tap.delays)
		ASSERT_TRUE(inject_burst(&self->a, 1));
	usleep(1000);
	ASSERT_TRUE(inject_burst(&self->a, 1));
	EXPECT_EQ(false, tap.delays);
}

TEST_F(pair, the_active_socket_is_read_without_asking_epoll)
{
	const unsigned long rounds = 1000;
	const uint64_t start = clock_ns();

	tap.epolls = 0;
	for (unsigned long i = 0; i < rounds; i++) {
		node_transfer(&self->a, &self->b, 8);
		node_transfer(&self->b, &self->a, 8);
	}
	/* Each endpoint's housekeeping asks once a millisecond at most. */
	EXPECT_LT(tap.epolls, 100 + 2 * ms_since(start));
}

TEST(a_path_without_links_makes_no_system_call)
{
	struct node node = node_open_tcp(NULL);
	const uint64_t start = clock_ns();

	for (int i = 0; i < 100000; i++)
		node_progress(&node);
	EXPECT_EQ(0, tap.reads);
	EXPECT_LT(tap.epolls, 10 + ms_since(start));
	node_close(&node);
}

TEST_F(pair, large_payloads_skip_the_library_buffers)
{
	const size_t len = 16 * MIB;
	char *bytes = pattern_new(2 * len, 1);

	for (size_t half = 0; half < 2; half++) {
		tap.watched = bytes + half * len;
		tap.watched_len = len;
		tap.direct = 0;
		ASSERT_EQ(0, shim_recv(self->b.ep, self->b.peer, bytes + len,
				       len, NULL));
		ASSERT_EQ(0, shim_send(self->a.ep, self->a.peer, bytes, len,
				       NULL));
		await_successes(&self->a, 1);
		await_successes(&self->b, 1);
		EXPECT_GT(tap.direct, len - len / 16);
	}
	EXPECT_TRUE(pattern_matches(bytes + len, len, 1));
	free(bytes);
}

TEST_F(pair, messages_need_no_allocation)
{
	static char from[MIB], to[MIB];
	struct node *a = &self->a, *b = &self->b;
	unsigned long before = 0;

	if (!test_fail_allocation(0))
		SKIP(return, "AddressSanitizer's build allocates on purpose");
	for (int round = 0; round <= 100; round++) {
		if (round == 1)
			before = test_allocation_count();
		for (size_t len = 1; len <= MIB; len *= 4) {
			MUST(!shim_recv(b->ep, b->peer, to, len, NULL));
			MUST(!shim_send(a->ep, a->peer, from, len, NULL));
			await_successes(a, 1);
			await_successes(b, 1);
		}
	}
	/* A pause gives a link's buffers back, and they are then made again. */
	EXPECT_LT(test_allocation_count() - before, 20);
}

TEST(an_endpoint_sends_to_itself)
{
	struct node node = node_open_tcp(NULL);

	node_add(&node, node_address(&node));
	exchange(&node, &node, 32 * MIB);
	EXPECT_EQ(SHIM_PATH_TCP, node_query(&node, node.peer).path);
	node_close(&node);
}

static size_t put_frame(char *out, struct frame frame)
{
	return tcp_header_write(out, &frame);
}

/* Writes the @nth kind of nonsense, and returns its length, or 0 past the last. */
static size_t nonsense(char *out, int nth)
{
	static const struct frame frames[] = {
		{ .type = 0 },
		{ .type = 200, .len = 4 },
		{ .type = FRAME_MESSAGE, .len = TCP_MESSAGE_MAX + 1 },
		{ .type = FRAME_MESSAGE, .len = UINT32_MAX },
		{ .type = FRAME_DATA, .len = TCP_PIECE_MAX + 1, .arg = { 1 } },
		{ .type = FRAME_RTS, .len = 3, .arg = { 1 } },
	};
	const int bits = 8 * sizeof(struct tcp_header);
	size_t len;

	if (nth < bits) {
		len = put_frame(out, (struct frame){ .type = FRAME_MESSAGE,
						     .len = 8 });
		out[nth / 8] ^= (char)(1 << nth % 8);
		return len + 8;
	}
	nth -= bits;
	return nth < (int)ARRAY_SIZE(frames) ? put_frame(out, frames[nth]) + 8 :
					       0;
}

TEST_F(pair, nonsense_costs_only_its_sender_the_connection)
{
	const int fds = test_fd_count(0);
	char bytes[64] = {};
	size_t len;

	for (int nth = 0; (len = nonsense(bytes, nth)); nth++) {
		struct shim_address client;
		struct raw raw;

		raw_establish(&raw, &self->b);
		test_send(raw.sock, bytes, len);
		raw_await_end(&raw);

		client = bytes_of(&raw.host.address);
		ASSERT_EQ(
			EPROTO,
			node_query(&self->b, node_add(&self->b, &client)).error)
		TH_LOG("kind %d", nth);
		node_transfer(&self->a, &self->b, 100);
	}
	EXPECT_EQ(fds, test_fd_count(0));
}

TEST_F(pair, half_a_frame_holds_up_nobody_and_is_never_delivered)
{
	char bytes[TCP_HEADER_MAX + 100] = {}, got[200];
	const struct frame frame = { .type = FRAME_MESSAGE,
				     .len = sizeof(got) };
	struct shim_completion done;
	struct raw raw;

	ASSERT_EQ(0,
		  shim_recv(self->b.ep, SHIM_PEER_ANY, got, sizeof(got), got));
	raw_establish(&raw, &self->b);
	test_send(raw.sock, bytes, put_frame(bytes, frame) + 100);
	node_transfer(&self->a, &self->b, MIB);
	shutdown(raw.sock, SHUT_WR);
	raw_await_end(&raw);
	EXPECT_EQ(0, shim_poll(self->b.ep, &done, 1));
}

TEST_F(pair, a_receive_cancelled_in_mid_frame_is_not_written_again)
{
	const size_t len = 8 * MIB;
	char *from = pattern_new(len, 1), *to = calloc(1, len);

	tap.most = 100 * KIB;
	ASSERT_EQ(0, shim_recv(self->b.ep, self->b.peer, to, len, to));
	ASSERT_EQ(0, shim_send(self->a.ep, self->a.peer, from, len, from));
	NODE_RUN_UNTIL(&self->b, to[0] || to[1])
		;
	ASSERT_EQ(0, shim_cancel(self->b.ep, to));
	EXPECT_EQ(ECANCELED, node_await(&self->b).error);
	memset(to, 0, len);

	node_await(&self->a);
	node_transfer(&self->a, &self->b, MIB);
	EXPECT_TRUE(all_zero(to, len));
	tap.most = 0;
	free(from);
	free(to);
}

#define CROWD 256

TEST(many_links_are_served_and_cost_little_when_idle)
{
	struct node hub = node_open_tcp(NULL), *spokes;
	size_t heap;

	test_fd_limit(4096);
	spokes = calloc(CROWD, sizeof(*spokes));
	for (int i = 0; i < CROWD; i++)
		spokes[i] = node_open_tcp(NULL);
	for (int i = 0; i < CROWD; i++) {
		node_pair(&hub, &spokes[i]);
		node_transfer(&spokes[i], &hub, 8);
		exchange(&hub, &spokes[i], 100 * KIB);
		exchange(&spokes[i], &hub, 100 * KIB);
	}

	/* A turn costs one call, not one for each link. */
	hub.partner = NULL;
	node_run_for(&hub, 1500);
	tap.reads = 0;
	tap.epolls = 0;
	for (int i = 0; i < 1000; i++)
		node_progress(&hub);
	EXPECT_LT(tap.reads + tap.epolls, 2000);

	heap = heap_in_use();
	node_close(&hub);
	EXPECT_LT(heap - heap_in_use(), CROWD * 4 * KIB);
	for (int i = 0; i < CROWD; i++) {
		spokes[i].partner = NULL;
		node_close(&spokes[i]);
	}
	free(spokes);
}

TEST_HARNESS_MAIN
