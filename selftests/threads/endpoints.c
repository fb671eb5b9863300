// SPDX-License-Identifier: GPL-2.0
/* What one thread at a time may use. See "Threads" in shim/common.h. */
#include <kselftest_harness.h>
#include <sched.h>

#include "endpoint/endpoint.h"
#include "path/shm/shm.h"
#include "conn/connection.h"
#include "share/helpers.h"
#include "threads/crew.h"

#define LEN (128 * KIB)

/* Threads 0 and 1 are a pair, and so are 2 and 3. */
struct pairs {
	struct shim_context *ctx;
	struct shim_endpoint *eps[CREW];
	shim_peer_t peers[CREW];
	/* Visible to peers, and sent from by all. */
	void *source;
};

static struct shim_endpoint *open_endpoint(struct shim_context *ctx,
					   uint32_t paths)
{
	const struct shim_endpoint_opts opts = { sizeof(opts), .paths = paths };
	struct shim_endpoint *ep;

	MUST(!shim_endpoint_open(ctx, &opts, &ep));
	return ep;
}

static void open_pairs(struct pairs *pairs, uint32_t paths)
{
	const struct shim_mem_opts visible = { sizeof(visible),
					       .flags = SHIM_MEM_PEER_VISIBLE };

	pairs->ctx = open_context(0);
	MUST(!shim_mem_alloc(pairs->ctx, LEN, &visible, &pairs->source));
	fill(pairs->source, LEN, 1);
	for (int i = 0; i < CREW; i++)
		pairs->eps[i] = open_endpoint(pairs->ctx, paths);
	for (int i = 0; i < CREW; i++)
		MUST(!shim_peer_add(pairs->eps[i],
				    shim_endpoint_address(pairs->eps[i ^ 1]),
				    &pairs->peers[i]));
}

static void close_endpoint(int index, void *pairs)
{
	MUST(!shim_endpoint_close(((struct pairs *)pairs)->eps[index]));
}

static void close_pairs(struct pairs *pairs)
{
	crew_run(close_endpoint, pairs);
	MUST(!shim_mem_free(pairs->ctx, pairs->source));
	MUST(!shim_context_close(pairs->ctx));
}

static struct shim_completion await(struct shim_endpoint *ep)
{
	struct shim_completion done;

	MUST(shim_wait(ep, &done, 1, PATIENCE_MS) == 1 && !done.error);
	return done;
}

static void swap_messages(int index, void *arg)
{
	const struct pairs *pairs = arg;
	struct shim_endpoint *ep = pairs->eps[index];
	char *in = malloc(LEN);

	for (int round = 0; round < 30; round++) {
		const size_t len = LEN >> round % 3 * 7;

		memset(in, 0, len);
		MUST(!shim_recv(ep, pairs->peers[index], in, len, NULL));
		MUST(!shim_send(ep, pairs->peers[index], pairs->source, len,
				NULL));
		await(ep);
		await(ep);
		MUST(!memcmp(in, pairs->source, len));
	}
	free(in);
}

#define ROUNDS 30

static struct shim_region *context_regions[CREW][ROUNDS];
static uint64_t region_words[CREW][ROUNDS];

/* Opens regions while the others run, and writes to its own through a peer. */
static void open_regions(int index, void *arg)
{
	const struct pairs *pairs = arg;
	struct shim_endpoint *ep = pairs->eps[index];

	for (uint64_t round = 0; round < ROUNDS; round++) {
		struct shim_region **region = &context_regions[index][round];
		const struct shim_msg msg = {
			.struct_size = sizeof(msg),
			.iov = &(struct iovec){ &round, sizeof(round) },
			.iov_count = 1,
			.peer = pairs->peers[index],
		};

		MUST(!shim_context_region_open(pairs->ctx,
					       &region_words[index][round],
					       sizeof(round), NULL, region));
		MUST(!shim_write(ep, &msg, shim_region_key(*region), 0));
		await(ep);
	}
	/* Serves the peer until it is done too. */
	MUST(!shim_recv(ep, pairs->peers[index], NULL, 0, NULL));
	MUST(!shim_send(ep, pairs->peers[index], NULL, 0, NULL));
	await(ep);
	await(ep);
}

TEST(a_region_of_the_context_opens_while_endpoints_run)
{
	struct pairs pairs;

	open_pairs(&pairs, SHIM_PATH_SHM);
	crew_run(open_regions, &pairs);
	for (int round = 0; round < ROUNDS; round++)
		for (int i = 0; i < CREW; i++)
			EXPECT_EQ(round, region_words[i][round]);

	/* The endpoints close at once, and unlink their views as they go. */
	crew_run(close_endpoint, &pairs);
	memset(pairs.eps, 0, sizeof(pairs.eps));
	for (int round = 0; round < ROUNDS; round++)
		for (int i = 0; i < CREW; i++)
			EXPECT_EQ(0,
				  shim_region_close(context_regions[i][round]));
	close_pairs(&pairs);
}

TEST(endpoints_of_one_context_need_no_ordering)
{
	for (uint32_t path = SHIM_PATH_SHM; path <= SHIM_PATH_TCP; path *= 2) {
		struct shim_peer_info info = { .struct_size = sizeof(info) };
		struct pairs pairs;

		open_pairs(&pairs, path);
		crew_run(swap_messages, &pairs);
		ASSERT_EQ(0,
			  shim_peer_query(pairs.eps[0], pairs.peers[0], &info));
		EXPECT_EQ(path == SHIM_PATH_SHM,
			  !!info.sent[SHIM_PROTOCOL_DIRECT]);
		close_pairs(&pairs);
	}
}

static struct connection *conn_of(const struct pairs *pairs, int index)
{
	return conn_find(conns_of(pairs->eps[index]), pairs->peers[index]);
}

/*
 * ThreadSanitizer goes by addresses, so it checks a ring only if both ends use
 * one mapping. This connects without a frame, and then makes them do so.
 */
static void join_mappings(const struct pairs *pairs, int caller)
{
	struct shm_segment *own;
	struct shm_link *listener;

	MUST(!shim_recv(pairs->eps[caller], pairs->peers[caller], NULL, 0,
			NULL));
	while (conn_of(pairs, caller)->state != SHIM_PEER_CONNECTED)
		for (int i = caller; i <= caller + 1; i++)
			MUST(!shim_poll(pairs->eps[i], NULL, 0));
	MUST(!shim_cancel(pairs->eps[caller], NULL));
	MUST(shim_poll(pairs->eps[caller], &(struct shim_completion){}, 1) ==
	     1);

	listener = shm_link_of(conn_of(pairs, caller + 1)->link);
	own = listener->segment;
	listener->segment = shm_link_of(conn_of(pairs, caller)->link)->segment;
	shm_ring_attach(listener, 1, 0);
	listener->segment = own;
}

/* Sleeping would order the threads by way of the socket. */
static void spin_for(struct shim_endpoint *ep, int count)
{
	struct shim_completion done = {};

	while (count) {
		const int got = shim_poll(ep, &done, 1);

		MUST(got >= 0 && !done.error);
		count -= got;
		if (!got)
			sched_yield();
	}
}

/* Each burst laps the slots and the heap. The last rounds are single replies. */
static void lap_the_rings(int index, void *arg)
{
	const struct pairs *pairs = arg;
	struct shim_endpoint *ep = pairs->eps[index];
	char *buf = malloc(8 * KIB);

	for (int round = 0; round < 24; round++) {
		const int burst = round < 4 ? 2 * SHM_SLOTS : 1;
		const size_t len = round / 2 % 2 ? 8 * KIB : 8;
		const bool sends = (index + round) % 2;

		memset(buf, sends ? round : -1, len);
		for (int i = 0; i < burst; i++)
			MUST(!(sends ? shim_send(ep, pairs->peers[index], buf,
						 len, NULL) :
				       shim_recv(ep, pairs->peers[index], buf,
						 len, NULL)));
		spin_for(ep, burst);
		MUST(buf[len - 1] == round);
	}
	free(buf);
}

TEST(the_rings_order_all_that_they_carry)
{
	struct pairs pairs;

	open_pairs(&pairs, SHIM_PATH_SHM);
	for (int caller = 0; caller < CREW; caller += 2)
		join_mappings(&pairs, caller);
	crew_run(lap_the_rings, &pairs);
	for (int i = CREW - 1; i >= 0; i--) {
		close_endpoint(i, &pairs);
		pairs.eps[i] = NULL;
	}
	close_pairs(&pairs);
}

/* Each thread ends what the one before it began. */
struct baton {
	pthread_mutex_t lock;
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	shim_peer_t itself;
	struct shim_region *region;
	struct shim_claim *claim;
	struct shim_copy *copy;
	uint64_t turn, received, written, copied;
};

static struct shim_msg word_msg(const struct baton *baton,
				const struct iovec *iov)
{
	return (struct shim_msg){ .struct_size = sizeof(struct shim_msg),
				  .iov = iov,
				  .iov_count = !!iov,
				  .peer = baton->itself };
}

static void begin_turn(struct baton *baton)
{
	const size_t size = sizeof(baton->turn);
	const struct shim_msg filter = word_msg(baton, NULL);
	const struct iovec iov = { &baton->turn, size };
	const struct shim_msg msg = word_msg(baton, &iov);
	struct shim_envelope envelope;

	baton->turn++;
	MUST(!shim_sendmsg(baton->ep, &msg));
	await(baton->ep);
	while (shim_peek(baton->ep, &filter, &envelope, &baton->claim))
		sched_yield();
	MUST(!shim_region_open(baton->ep, &baton->written, size, NULL,
			       &baton->region));
	MUST(!shim_write(baton->ep, &msg, shim_region_key(baton->region), 0));
	MUST(!shim_copy_start(baton->ctx, &baton->copied, &baton->turn, size,
			      &baton->copy));
}

static void end_turn(struct baton *baton)
{
	const struct iovec iov = { &baton->received, sizeof(baton->received) };
	const struct shim_msg msg = word_msg(baton, &iov);

	MUST(!shim_claim_recv(baton->ep, baton->claim, &msg));
	await(baton->ep);
	await(baton->ep);
	MUST(!shim_region_close(baton->region));
	MUST(!shim_copy_wait(baton->copy, -1));
	MUST(baton->received == baton->turn && baton->written == baton->turn &&
	     baton->copied == baton->turn);
}

static void take_turns(int index, void *arg)
{
	struct baton *baton = arg;

	(void)index;
	for (int round = 0; round < 10; round++) {
		pthread_mutex_lock(&baton->lock);
		end_turn(baton);
		begin_turn(baton);
		pthread_mutex_unlock(&baton->lock);
		sched_yield();
	}
}

/* The endpoint's own receive queue takes the claim through a feeder. */
TEST(an_endpoint_and_a_copy_may_change_threads)
{
	for (uint32_t path = SHIM_PATH_SHM; path <= SHIM_PATH_TCP; path *= 2) {
		struct baton baton = { .lock = PTHREAD_MUTEX_INITIALIZER,
				       .ctx = open_context(0) };

		baton.ep = open_endpoint(baton.ctx, path);
		ASSERT_EQ(0, shim_peer_add(baton.ep,
					   shim_endpoint_address(baton.ep),
					   &baton.itself));
		begin_turn(&baton);
		crew_run(take_turns, &baton);
		end_turn(&baton);
		EXPECT_EQ(10 * CREW + 1, baton.turn);
		EXPECT_EQ(0, shim_endpoint_close(baton.ep));
		EXPECT_EQ(0, shim_context_close(baton.ctx));
	}
}

TEST_HARNESS_MAIN
