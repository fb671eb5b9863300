// SPDX-License-Identifier: MIT
/*
 * Bounding the payload that arrives before its receive.
 *
 * A peer sends unasked only what it has credit for, and otherwise announces by
 * header. The credit that it has, plus its bytes that we hold, is what it can
 * cost us. Up to CREDIT_FLOOR of that is free; the rest is borrowed from the
 * endpoint's budget.
 */
#include "proto/channel.h"

/* More credit than this makes no link faster. */
#define CREDIT_WINDOW (2 * MIB)

static void settle_budget(struct channel *channel)
{
	const uint64_t cost = channel->credit_given + channel->held;
	const uint64_t borrowed = cost - min_u64(cost, CREDIT_FLOOR);

	channel->proto->budget_used += borrowed - channel->borrowed;
	channel->borrowed = borrowed;
}

void credit_refill(struct channel *channel)
{
	const struct proto *proto = channel->proto;
	struct frame frame = { .type = FRAME_CREDIT };
	uint64_t window, affordable;

	settle_budget(channel);
	if (channel->state != SHIM_PEER_CONNECTED)
		return;

	/* A peer that goes idle keeps its credit, so each gets a modest share. */
	window = min_u64(CREDIT_FLOOR + proto->budget / 4 / proto->connected,
			 CREDIT_WINDOW);
	affordable =
		CREDIT_FLOOR + channel->borrowed +
		(proto->budget - min_u64(proto->budget, proto->budget_used));
	affordable -= min_u64(affordable, channel->held);

	channel->refill_below = max_u64(window - window / 4, CREDIT_FLOOR);
	window = min_u64(window, affordable);
	if (window < channel->credit_given + LINK_FRAME_MIN)
		return;

	frame.arg[0] = window - channel->credit_given;
	channel->credit_given = window;
	settle_budget(channel);
	channel_control(channel, &frame);
}

void *extra_alloc(struct proto *proto, size_t len)
{
	return len <= TINY_MAX ? pool_get(&proto->tiny_pool) : malloc(len);
}

void extra_free(struct proto *proto, void *bytes, size_t len)
{
	if (len <= TINY_MAX)
		pool_put(&proto->tiny_pool, bytes);
	else
		free(bytes);
}

void *held_alloc(struct proto *proto, shim_peer_t id, size_t len)
{
	void *bytes = extra_alloc(proto, len);

	if (bytes && len > TINY_MAX)
		channel_find(proto, id)->held += len;
	return bytes;
}

void held_free(struct proto *proto, shim_peer_t id, void *bytes, size_t len)
{
	struct channel *channel = channel_find(proto, id);

	extra_free(proto, bytes, len);
	if (!channel || len <= TINY_MAX)
		return;
	channel->held -= len;
	settle_budget(channel);
	credit_review(channel);
}
