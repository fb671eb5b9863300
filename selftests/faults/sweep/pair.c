// SPDX-License-Identifier: GPL-2.0
#include "faults/sweep/pair.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"

enum {
	OPERATION,
	PEER
};

#define for_each_side(side, pair)                  \
	for (struct side *side = &(pair)->a; side; \
	     side = side == &(pair)->a ? &(pair)->b : NULL)

void pair_open(struct pair *pair, uint32_t paths, bool swept)
{
	const struct shim_endpoint_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_ENDPOINT_PEER_EVENTS,
		.paths = paths,
	};
	struct side *a = &pair->a, *b = &pair->b;

	*pair = (struct pair){ .a.other = b, .b.other = a };
	sweep_pause();
	REQUIRE(!shim_context_open(NULL, &a->ctx));
	REQUIRE(!shim_context_open(NULL, &b->ctx));
	REQUIRE(!shim_endpoint_open(b->ctx, &opts, &b->ep));
	if (swept) {
		STEP(shim_endpoint_open(a->ctx, &opts, &a->ep));
		STEP(shim_peer_add(a->ep, shim_endpoint_address(b->ep),
				   &a->peer));
		sweep_pause();
	} else {
		REQUIRE(!shim_endpoint_open(a->ctx, &opts, &a->ep));
		REQUIRE(!shim_peer_add(a->ep, shim_endpoint_address(b->ep),
				       &a->peer));
	}
	REQUIRE(!shim_peer_add(b->ep, shim_endpoint_address(a->ep), &b->peer));
}

void pair_close(struct pair *pair, bool swept)
{
	for_each_side(side, pair)
	{
		struct shim_completion done;

		if (swept)
			sweep_step("closing");
		else
			sweep_pause();
		REQUIRE(!shim_endpoint_shutdown(side->ep));
		while (shim_poll(side->ep, &done, 1) == 1)
			REQUIRE(done.op == SHIM_OP_PEER_LOST);
		REQUIRE(!shim_endpoint_close(side->ep));
		REQUIRE(!shim_context_close(side->ctx));
	}
}

static struct shim_peer_info query(const struct side *side)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };

	REQUIRE(!shim_peer_query(side->ep, side->peer, &info));
	return info;
}

static void note_error(struct side *side, int which, int error,
		       const char *cause)
{
	side->errors[which] = side->errors[which] ?: error;
	if (sweep_injected(error) || !*side->cause)
		snprintf(side->cause, sizeof(side->cause), "%s", cause);
}

static void try_to_sleep(struct side *side)
{
	const int err = side->asleep ? 0 : shim_endpoint_arm(side->ep);

	if (err && err != -EAGAIN)
		sweep_blame(-err, shim_last_error());
	side->asleep = !err;
}

void *side_user_data(struct side *side)
{
	REQUIRE(~side->pending);
	return &side->slots[__builtin_ctzll(~side->pending)];
}

static uint64_t bit_of(const struct side *side, const char *user_data)
{
	REQUIRE(user_data >= side->slots &&
		user_data < side->slots + sizeof(side->slots));
	return UINT64_C(1) << (user_data - side->slots);
}

void side_posted(struct side *side, int result)
{
	if (result)
		note_error(side, OPERATION, -result, shim_last_error());
	else
		side->pending |= bit_of(side, side_user_data(side));
	side->asleep = false;
	/* The other side's next move must wake it. */
	try_to_sleep(side);
}

bool pair_has_failed(const struct pair *pair)
{
	return pair->a.errors[OPERATION] || pair->a.errors[PEER] ||
	       pair->b.errors[OPERATION] || pair->b.errors[PEER];
}

static bool poll_side(struct side *side)
{
	struct shim_completion done;
	const int got = shim_poll(side->ep, &done, 1);

	REQUIRE(got >= 0);
	side->asleep = false;
	if (!got || done.op == SHIM_OP_REMOTE_WRITE)
		return got;
	if (done.op != SHIM_OP_PEER_LOST) {
		/* Exactly once. */
		REQUIRE(side->pending & bit_of(side, done.user_data));
		side->pending &= ~bit_of(side, done.user_data);
		side->done = done;
	}
	if (done.error)
		note_error(side,
			   done.op == SHIM_OP_PEER_LOST ? PEER : OPERATION,
			   done.error, query(side).reason);
	return true;
}

bool pair_poll(struct pair *pair)
{
	const bool completed = poll_side(&pair->a);

	return poll_side(&pair->b) || completed;
}

/* A side that sleeps is left alone until its descriptor is readable. */
static void take_turn(struct pair *pair)
{
	struct pollfd fds[] = { { shim_endpoint_fd(pair->a.ep), POLLIN, 0 },
				{ shim_endpoint_fd(pair->b.ep), POLLIN, 0 } };
	bool both;

	try_to_sleep(&pair->a);
	try_to_sleep(&pair->b);
	both = pair->a.asleep && pair->b.asleep;
	if (poll(fds, 2, both ? SWEEP_PATIENCE_MS : 0) <= 0 && both)
		sweep_fail("nothing woke the endpoints: \"%s\", \"%s\"",
			   query(&pair->a).reason, query(&pair->b).reason);
	for_each_side(side,
		      pair) if (!side->asleep || fds[side == &pair->b].revents)
		poll_side(side);
}

void pair_await(struct pair *pair)
{
	const uint64_t deadline = deadline_in(SWEEP_PATIENCE_MS);

	while (pair->a.pending || pair->b.pending) {
		REQUIRE(clock_ns() < deadline);
		for_each_side(side, pair)
		{
			if (!side->pending || !pair_has_failed(pair))
				continue;
			side->asleep = false;
			shim_cancel(
				side->ep,
				&side->slots[__builtin_ctzll(side->pending)]);
		}
		take_turn(pair);
	}
}

static bool ends_agree(const struct pair *pair)
{
	const uint32_t a = query(&pair->a).state, b = query(&pair->b).state;

	return a != SHIM_PEER_CONNECTING && b != SHIM_PEER_CONNECTING &&
	       (a == SHIM_PEER_CONNECTED) == (b == SHIM_PEER_CONNECTED);
}

/* One side must name the fault. The other may just see the consequence. */
static void blame(struct pair *pair)
{
	const struct side *witness = NULL;
	int named = 0;

	for_each_side(side, pair) for (int i = OPERATION; i <= PEER; i++)
	{
		const int error = side->errors[i];
		const bool consequence = error == ECONNRESET ||
					 error == ECANCELED ||
					 error == EINPROGRESS;

		if (!error || (consequence && witness))
			continue;
		if (!consequence && !sweep_injected(error))
			sweep_blame(error, side->cause);
		witness = side;
		named = error;
	}
	/* A side that had no operation to fail can only record the cause. */
	for_each_side(side, pair) if (!sweep_injected(named))
		named = sweep_error_named_in(query(side).reason) ?: named;
	sweep_blame(named, witness ? witness->cause : "");
}

static void recover(struct pair *pair)
{
	while (pair_poll(pair) || !ends_agree(pair))
		;
	while (pair_poll(pair))
		;
	blame(pair);
	for_each_side(side, pair)
	{
		memset(side->errors, 0, sizeof(side->errors));
		*side->cause = '\0';
		REQUIRE(!shim_peer_add(side->ep,
				       shim_endpoint_address(side->other->ep),
				       &side->peer));
	}
}

void pair_step(struct pair *pair, const char *name,
	       void (*attempt)(struct pair *pair, void *arg), void *arg)
{
	sweep_step(name);
	for (;;) {
		try_to_sleep(&pair->b);
		attempt(pair, arg);
		pair_await(pair);
		if (!pair_has_failed(pair))
			break;
		recover(pair);
	}
	sweep_pause();
}
