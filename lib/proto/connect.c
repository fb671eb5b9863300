// SPDX-License-Identifier: MIT
/* Getting each peer exactly one link, on the best path that reaches it. */
#include <inttypes.h>

#include "base/clock.h"
#include "proto/bulk.h"

/* Time to answer that a peer gets on top, if it was we who were away. */
#define GRACE_NS NS_PER_S

static const struct address *address_of(const struct channel *channel)
{
	return &peer_slot_of(channel->proto, channel->id)->peer->address;
}

static void drop_link(struct channel *channel)
{
	if (channel->link)
		channel->link->ops->disconnect(channel->link);
	channel->link = NULL;
}

/* Notes why the current path failed, after why the better ones did. */
static void pass_over(struct channel *channel)
{
	const struct path_ops *ops =
		channel->proto->choices[channel->path_index++].ops;

	error_set("%s%s%s: %s", channel->reason ?: "",
		  channel->reason ? "; " : "", shim_path_name(ops->id),
		  shim_last_error());
	channel_explain(channel, "");
}

/* Starts on the next path that the peer has. @err is why the last one failed. */
static void dial(struct channel *channel, int err)
{
	const struct proto *proto = channel->proto;
	const struct address *address = address_of(channel);

	while (proto->choices[channel->path_index].ops) {
		const struct path_choice *choice =
			&proto->choices[channel->path_index];

		if (!choice->path) {
			error_set("%s", choice->why_not ?: "not open");
		} else if (!(address->paths & choice->ops->id)) {
			error_set("the peer does not listen on it");
		} else {
			log_line(&proto->host.ctx->settings, LOG_DEBUG,
				 "peer %#" PRIx64 ": calling by %s",
				 channel->id, shim_path_name(choice->ops->id));
			err = choice->ops->connect(choice->path, address,
						   &channel->link);
			if (!err)
				channel->link->user = channel;
			if (!err || err == -EAGAIN)
				return;
		}
		pass_over(channel);
	}
	channel_break(channel, err);
}

static void start_connecting(struct channel *channel)
{
	struct proto *proto = channel->proto;

	channel->state = SHIM_PEER_CONNECTING;
	channel->deadline = clock_ns() + proto->host.connect_timeout_ns;
	channel->deadline_extended = false;
	proto->polls_to_clock = 0;
	list_move_tail(&channel->connecting, &proto->connecting);
}

int channel_contact(struct proto *proto, shim_peer_t id, struct channel **out)
{
	struct channel *channel;
	struct peer_slot *slot;
	int err;

	if (proto->shut_down)
		return fail(ESHUTDOWN, "the endpoint is shut down");
	err = peer_lookup(proto, id, &slot);
	if (!err && !slot->channel)
		err = channel_create(proto, slot);
	if (err)
		return err;

	channel = slot->channel;
	if (channel->state == SHIM_PEER_IDLE) {
		peer_returned(channel);
		start_connecting(channel);
		dial(channel, -EHOSTUNREACH);
	}
	if (channel->error)
		return fail(-channel->error, "the peer is lost: %s",
			    channel->reason ?: error_name(-channel->error));
	*out = channel;
	return 0;
}

void channels_tick(struct proto *proto, uint64_t now, uint64_t since_last)
{
	list_for_each(pos, &proto->connecting) {
		struct channel *channel = container_of(pos, struct channel,
						       connecting);

		if (channel->error)
			continue;
		if (now >= channel->deadline && since_last > GRACE_NS &&
		    !channel->deadline_extended) {
			channel->deadline = now + GRACE_NS;
			channel->deadline_extended = true;
		}
		if (now >= channel->deadline)
			channel_break(
				channel,
				fail(ETIMEDOUT,
				     "the peer did not answer within %" PRIu64
				     " ms: it is stopped, makes no progress or is out of descriptors",
				     proto->host.connect_timeout_ns /
					     NS_PER_MS));
		else if (!channel->link)
			dial(channel, -EHOSTUNREACH);
	}
}

/* When both ends call at once, the link from the lower id wins. */
static bool has_better_link(const struct channel *channel, uint64_t their_id)
{
	if (channel->state == SHIM_PEER_CONNECTED)
		return true;
	return channel->link &&
	       address_id(&channel->proto->host.address) < their_id;
}

static int on_admit(struct link *link, uint64_t id)
{
	struct proto *proto = proto_of(link->host);
	struct channel *channel;
	struct peer_slot *slot;
	int err = peer_for_address(proto, id, &slot);

	if (!err && !slot->channel)
		err = channel_create(proto, slot);
	if (err)
		return err;

	channel = slot->channel;
	if (has_better_link(channel, id))
		return -EAGAIN;
	/* Operations on a channel that broke must fail before it starts anew. */
	if (channel->error && channel->state != SHIM_PEER_LOST)
		return -EAGAIN;
	if (channel->state == SHIM_PEER_LOST) {
		/* The failures that it explains may not have been read yet. */
		char *reason = channel->reason;

		channel->reason = NULL;
		channel_reset(channel);
		channel->reason = reason;
	}
	peer_returned(channel);

	drop_link(channel);
	channel->link = link;
	link->user = channel;
	start_connecting(channel);
	return 0;
}

static void on_connected(struct link *link)
{
	struct channel *channel = link->user;

	list_del_init(&channel->connecting);
	channel->state = SHIM_PEER_CONNECTED;
	channel->path = link->ops->id;
	channel->proto->connected++;
	channel->credit = CREDIT_FLOOR;
	channel->credit_given = CREDIT_FLOOR;
	/* A peer that sends only tiny messages is lent nothing of the budget. */
	channel->refill_below = CREDIT_FLOOR;
	channel->clear = list_empty(&channel->unstarted) && !channel->error;
	headers_start(channel);
	channel_schedule(channel);
	log_line(&link->host->ctx->settings, LOG_DEBUG,
		 "peer %#" PRIx64 ": connected by %s", channel->id,
		 shim_path_name(channel->path));
}

static void on_lost(struct link *link, int err)
{
	struct channel *channel = link->user;
	const struct peer *peer =
		peer_slot_of(channel->proto, channel->id)->peer;

	if (channel->state == SHIM_PEER_CONNECTED || !peer->address.version ||
	    channel->error) {
		channel_lose(channel, err == -EAGAIN ? -ECONNRESET : err);
		return;
	}
	if (err != -EAGAIN)
		pass_over(channel);
	drop_link(channel);
	/* The next tick tries the same path again. */
	if (err != -EAGAIN)
		dial(channel, err);
}

static __noinline int on_other_frame(struct channel *channel,
				     const struct frame *frame,
				     const void *payload)
{
	switch (frame->type) {
	case FRAME_START:
		return receive_on_start(channel, frame, payload);
	case FRAME_PULL:
		return source_on_pull(channel, frame);
	case FRAME_DATA:
		return sink_on_data(channel, frame, payload);
	case FRAME_END:
		return transfer_on_end(channel, frame);
	case FRAME_KEY:
		return bulk_on_key(channel, frame);
	case FRAME_WRITTEN:
		return bulk_on_written(channel, frame);
	case FRAME_REWIND:
		return bulk_on_rewind(channel, frame);
	case FRAME_CREDIT:
		channel->credit += frame->arg[0];
		return 0;
	case FRAME_RECALL:
		credit_on_recall(channel);
		return 0;
	case FRAME_RETURN:
		return credit_on_return(channel, frame->arg[0]);
	case FRAME_HEADERS:
		headers_on_grant(channel, frame);
		return 0;
	default:
		return fail(EPROTO, "the peer sent a frame of unknown type %u",
			    frame->type);
	}
}

static int on_frame(struct link *link, const struct frame *frame,
		    const void *payload)
{
	if (likely(frame->type == FRAME_MESSAGE))
		return receive_on_message(link->user, frame, payload);
	return on_other_frame(link->user, frame, payload);
}

static void *on_place(struct link *link, const struct frame *frame,
		      size_t *room)
{
	void *place;

	*room = 0;
	if (frame->type != FRAME_DATA)
		return NULL;
	place = sink_place(link->user, frame, room);
	if (!place)
		*room = frame->len;
	return place;
}

const struct path_upcalls channel_upcalls = {
	.admit = on_admit,
	.connected = on_connected,
	.deliver = on_frame,
	.place = on_place,
	.lost = on_lost,
};
