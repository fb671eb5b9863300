// SPDX-License-Identifier: GPL-2.0
/*
 * Sending, receiving and completing an 8-byte message with a tag of its own,
 * where either all the receives or all the messages come first. The endpoint
 * sends to itself, so that no other core's latency hides the matching.
 */
#include <stdio.h>

#include "bench.h"

#define DEEPEST 10000
#define MESSAGES 100000
#define BATCH 50

enum order {
	OLDEST_FIRST,
	NEWEST_FIRST,
	SHUFFLED,
	ORDERS
};

struct queues {
	struct shim_endpoint *eps[2];
	shim_peer_t selves[2];
	bool unexpected;
	enum order order;
	uint32_t tags[DEEPEST];
};

/* Posts @count sends or receives, with @tags or else in rising order. */
static void post_all(struct queues *queues, int which, bool sends,
		     const uint32_t *tags, size_t count)
{
	struct shim_endpoint *ep = queues->eps[which];
	const shim_peer_t self = queues->selves[which];
	struct shim_completion done[2 * BATCH];
	static uint64_t out, in;

	for (size_t i = 0; i < count; i++) {
		const uint64_t tag = tags ? tags[i] : i;

		if (sends)
			MUST(!shim_tsend(ep, self, &out, 8, tag, NULL));
		else
			MUST(!shim_trecv(ep, self, &in, 8, tag, 0, NULL));
		if (i % BATCH == BATCH - 1)
			MUST(shim_poll(ep, done, ARRAY_SIZE(done)) >= 0);
	}
}

static uint64_t received(struct shim_endpoint *ep)
{
	uint64_t count;

	MUST(!shim_counter_read(ep, SHIM_OP_RECV, &count, NULL));
	return count;
}

static double measure(void *arg, int which)
{
	const size_t depth = which ? DEEPEST : DEEPEST / 10;
	struct queues *queues = arg;
	const uint64_t before = received(queues->eps[which]);
	uint64_t start = 0;

	shuffle(queues->tags, depth);
	for (size_t i = 0; queues->order != SHUFFLED && i < depth; i++)
		queues->tags[i] = queues->order == OLDEST_FIRST ? i :
								  depth - 1 - i;
	/* The first pass warms up. */
	for (size_t pass = 0; pass <= MESSAGES / depth; pass++) {
		post_all(queues, which, queues->unexpected, NULL, depth);
		post_all(queues, which, !queues->unexpected, queues->tags,
			 depth);
		start = start ?: clock_ns();
	}
	MUST(received(queues->eps[which]) == before + MESSAGES + depth);
	return (double)(clock_ns() - start) / MESSAGES;
}

static void open_connected(struct queues *queues, int which,
			   struct shim_context *ctx)
{
	struct shim_endpoint *ep = open_endpoint(ctx, SHIM_PATH_SHM);
	shim_peer_t *self = &queues->selves[which];

	queues->eps[which] = ep;
	MUST(!shim_peer_add(ep, shim_endpoint_address(ep), self));
	MUST(!shim_recv(ep, *self, NULL, 0, NULL));
	MUST(!shim_send(ep, *self, NULL, 0, NULL));
	await_success(ep);
	await_success(ep);
}

void bench_queues(void)
{
	static const char *const orders[] = { "oldest first", "newest first",
					      "shuffled" };
	static struct queues queues;
	struct shim_context *ctx;
	char name[64];

	MUST(!shim_context_open(NULL, &ctx));
	print_heading("Message, ns, at a queue depth of", "1,000", "10,000");
	for (int i = 0; i < 2 * ORDERS; i++) {
		queues.unexpected = i / ORDERS;
		queues.order = i % ORDERS;
		snprintf(name, sizeof(name), "%s, %s",
			 queues.unexpected ? "unexpected messages" :
					     "posted receives",
			 orders[queues.order]);
		open_connected(&queues, 0, ctx);
		open_connected(&queues, 1, ctx);
		compare(name, measure, &queues, SCALE_TARGET);
		MUST(!shim_endpoint_close(queues.eps[0]) &&
		     !shim_endpoint_close(queues.eps[1]));
	}
	MUST(!shim_context_close(ctx));
}
