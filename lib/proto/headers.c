// SPDX-License-Identifier: MIT
/*
 * Bounding how many messages arrive before their receive.
 *
 * Each message takes one header of credit. That covers a payload of up to
 * TINY_MAX bytes too, until we say that the budget for payload is spent. So a
 * sender that has only run ahead waits for credit, and its small sends do not
 * start to wait for their receives.
 */
#include "proto/channel.h"

/* More credit than this makes no link faster. */
#define HEADER_WINDOW 8192
/* What all peers together may have beyond HEADER_FLOOR. */
#define HEADER_POOL (16 * HEADER_WINDOW)

static void lend(struct channel *channel, uint32_t window)
{
	const uint32_t lent = window - min_u64(window, HEADER_FLOOR);

	channel->proto->headers_lent += lent - channel->headers_lent;
	channel->headers_lent = lent;
}

static uint32_t window_for(const struct channel *channel)
{
	const struct proto *proto = channel->proto;
	const uint32_t to_others = proto->headers_lent - channel->headers_lent;

	if (proto->queued >= UNEXPECTED_MAX)
		return channel->queued < HEADER_FLOOR ? HEADER_FLOOR : 0;
	return min_u64(HEADER_FLOOR +
			       min_u64(HEADER_POOL / 4 / proto->connected,
				       HEADER_POOL - to_others),
		       HEADER_WINDOW);
}

int headers_refill(struct channel *channel)
{
	struct proto *proto = channel->proto;
	const uint32_t window = window_for(channel);
	const bool over_budget = credit_is_over_budget(channel);
	struct frame frame = { .type = FRAME_HEADERS, .arg[1] = over_budget };

	if (channel->headers_given < 0)
		return fail(
			EPROTO,
			"the peer sent more messages than it had credit for");
	if (window >= channel->headers_given + HEADER_FLOOR / 4u)
		frame.arg[0] = window - channel->headers_given;
	if (frame.arg[0] || over_budget != channel->over_budget)
		channel_control(channel, &frame);

	channel->headers_given += (int32_t)frame.arg[0];
	channel->headers_low = (int32_t)(window - window / 4);
	channel->over_budget = over_budget;
	lend(channel, channel->headers_given);

	if (window && !over_budget)
		list_del_init(&channel->throttled);
	else if (list_empty(&channel->throttled))
		list_add_tail(&channel->throttled, &proto->throttled);
	return 0;
}

void headers_start(struct channel *channel)
{
	channel->headers = HEADER_FLOOR;
	channel->headers_given = HEADER_FLOOR;
	channel->tiny_max = TINY_MAX;
	channel->over_budget = false;
	headers_refill(channel);
}

void headers_stop(struct channel *channel)
{
	lend(channel, 0);
	list_del_init(&channel->throttled);
}

void headers_review(struct proto *proto)
{
	list_for_each_safe(pos, &proto->throttled)
		headers_refill(container_of(pos, struct channel, throttled));
}

void headers_on_grant(struct channel *channel, const struct frame *frame)
{
	channel->headers += frame->arg[0];
	channel->tiny_max = frame->arg[1] ? INLINE_MAX : TINY_MAX;
}

const char *headers_why_waiting(const struct channel *channel)
{
	if (channel->state != SHIM_PEER_CONNECTED || channel->error)
		return NULL;
	if (!channel->headers)
		return "sends wait for header credit: the peer is not polling, or too many messages wait there for a receive";
	if (channel->tiny_max < TINY_MAX)
		return "the peer's unexpected_bytes are spent: small sends wait for their receive, and cannot be injected";
	return NULL;
}
