// SPDX-License-Identifier: GPL-2.0
/* What has to find one entry among many by something else than an exact tag. */
#include "bench.h"

#define MOST 100000
#define TARGET 3.0
#define REMOVALS 50

struct search {
	struct shim_context *ctx;
	struct shim_endpoint *ep;
	shim_peer_t self;
	size_t count;
	uint32_t order[MOST];
	/* Their addresses serve as user data. */
	char names[MOST];
};

static void drain(struct shim_endpoint *ep)
{
	struct shim_completion done[256];

	while (shim_poll(ep, done, ARRAY_SIZE(done)) > 0)
		;
}

static struct search *begin(struct search *s, int which)
{
	s->count = which ? MOST : MOST / 10;
	shuffle(s->order, s->count);
	s->ep = open_endpoint(s->ctx, SHIM_PATH_SHM);
	MUST(!shim_peer_add(s->ep, shim_endpoint_address(s->ep), &s->self));
	MUST(!shim_recv(s->ep, s->self, NULL, 0, NULL));
	MUST(!shim_send(s->ep, s->self, NULL, 0, NULL));
	await_success(s->ep);
	await_success(s->ep);
	return s;
}

static double end(struct search *s, uint64_t start, size_t operations)
{
	const double each = (double)(clock_ns() - start) / (double)operations;

	MUST(!shim_endpoint_close(s->ep));
	return each;
}

static void post_receives(struct search *s)
{
	for (size_t i = 0; i < s->count; i++)
		MUST(!shim_recv(s->ep, s->self, NULL, 0, &s->names[i]));
}

static void queue_messages(struct search *s)
{
	for (size_t i = 0; i < s->count; i++) {
		MUST(!shim_tsend(s->ep, s->self, NULL, 0, i << 8 | 5, NULL));
		await_success(s->ep);
	}
	drain(s->ep);
}

static double cancel_all(struct search *s)
{
	const uint64_t start = clock_ns();

	for (size_t i = 0; i < s->count; i++)
		MUST(!shim_cancel(s->ep, &s->names[s->order[i]]));
	return end(s, start, s->count);
}

static double cancel_receives(void *arg, int which)
{
	post_receives(begin(arg, which));
	return cancel_all(arg);
}

static double cancel_sends(void *arg, int which)
{
	static char large[MIB];
	struct search *s = begin(arg, which);

	for (size_t i = 0; i < s->count; i++) {
		MUST(!shim_send(s->ep, s->self, large, MIB, &s->names[i]));
		drain(s->ep);
	}
	return cancel_all(s);
}

/* Exact receives take turns with two sorts that ignore some bits. */
static double receive_masked(void *arg, int which)
{
	static const uint64_t masks[] = { 0, 0xff, 0x0f };
	struct search *s = begin(arg, which);
	uint64_t start;

	queue_messages(s);
	start = clock_ns();
	for (size_t i = 0; i < s->count; i++) {
		MUST(!shim_trecv(s->ep, s->self, NULL, 0,
				 (uint64_t)s->order[i] << 8 | 5,
				 masks[i % ARRAY_SIZE(masks)], NULL));
		await_success(s->ep);
	}
	return end(s, start, s->count);
}

static double remove_peers(void *arg, int which)
{
	struct shim_endpoint *others[REMOVALS];
	struct search *s = begin(arg, which);
	shim_peer_t ids[REMOVALS];
	uint64_t start;
	double each;

	queue_messages(s);
	post_receives(s);
	for (int i = 0; i < REMOVALS; i++) {
		others[i] = open_endpoint(s->ctx, SHIM_PATH_SHM);
		MUST(!shim_peer_add(s->ep, shim_endpoint_address(others[i]),
				    &ids[i]));
		MUST(!shim_recv(s->ep, ids[i], NULL, 0, NULL));
	}
	start = clock_ns();
	for (int i = 0; i < REMOVALS; i++)
		MUST(!shim_peer_remove(s->ep, ids[i]));
	each = end(s, start, REMOVALS);
	for (int i = 0; i < REMOVALS; i++)
		MUST(!shim_endpoint_close(others[i]));
	return each;
}

void bench_searches(void)
{
	static struct search s;

	MUST(!shim_context_open(NULL, &s.ctx));
	print_heading("Shuffled, ns, among", "10,000", "100,000");
	compare("cancelling a receive", cancel_receives, &s, TARGET);
	compare("cancelling a send", cancel_sends, &s, TARGET);
	compare("receiving with three masks in turn", receive_masked, &s,
		TARGET);
	compare("removing another peer", remove_peers, &s, SCALE_TARGET);
	MUST(!shim_context_close(s.ctx));
}
