// SPDX-License-Identifier: MIT
/* What a channel has yet to send, and how it ends. */
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>

#include "base/clock.h"
#include "proto/transfer.h"

/* Only a peer that asks without ever reading gets near this. */
#define CONTROLS_MAX (2 * THEIR_TRANSFERS_MAX)
/* Most operations to start per progress. */
#define START_BATCH 256
#define READERS_WAIT_MS 1000
/* After this many bytes a stream lets those behind it go first. */
#define STREAM_TURN (4 * MIB)

int channel_create(struct proto *proto, struct peer_slot *slot)
{
	struct channel *channel = calloc(1, sizeof(*channel));

	if (!channel)
		return fail_no_memory();
	channel->proto = proto;
	channel->id = slot->id;
	list_init(&channel->backlog);
	list_init(&channel->controls);
	list_init(&channel->unstarted);
	list_init(&channel->streams);
	list_init(&channel->in_flight);
	list_init(&channel->transfers);
	list_init(&channel->connecting);
	list_init(&channel->departed);
	list_init(&channel->creditor);
	list_init(&channel->throttled);
	list_init(&channel->receives);
	list_init(&channel->messages[0]);
	list_init(&channel->messages[1]);
	slot->channel = channel;
	return 0;
}

void channel_destroy(struct channel *channel)
{
	peer_returned(channel);
	channel->proto->budget_used -= channel->borrowed;
	free(channel->reason);
	free(channel);
}

void channel_reset(struct channel *channel)
{
	channel->state = SHIM_PEER_IDLE;
	channel->error = 0;
	channel->last_number = 0;
	channel->their_last_number = 0;
	channel->import_after = 0;
	channel->path_index = 0;
	free(channel->reason);
	channel->reason = NULL;
}

void channel_explain(struct channel *channel, const char *prefix)
{
	char text[SHIM_ERROR_TEXT_MAX];

	snprintf(text, sizeof(text), "%s%s%s", prefix, *prefix ? ": " : "",
		 shim_last_error());
	if (channel->error ||
	    (channel->reason && !strcmp(text, channel->reason)))
		return;
	log_line(&channel->proto->memory.ctx->settings, LOG_INFO,
		 "peer %#" PRIx64 ": %s", channel->id, text);
	free(channel->reason);
	channel->reason = strdup(text);
}

void channel_break(struct channel *channel, int err)
{
	if (channel->error)
		return;
	channel_explain(channel, "");
	channel->error = err;
	channel->clear = false;
	channel_schedule(channel);
}

static void drop_control(struct channel *channel, struct control *control)
{
	list_del(&control->node);
	channel->control_count--;
	pool_put(&channel->proto->control_pool, control);
}

static struct control *first_control(const struct channel *channel)
{
	return list_first_entry(&channel->controls, struct control, node);
}

static void end_transfers(struct channel *channel)
{
	while (!list_empty(&channel->transfers)) {
		struct transfer *t = list_first_entry(&channel->transfers,
						      struct transfer,
						      by_channel);
		int err = channel->error;

		transfer_note_reach(t);
		if (t->type->source && t->lease &&
		    lease_close(t, true) == LEASE_WAS_READ)
			err = 0;
		/* Its sender frees that memory on seeing the link close. */
		while (err == -ECANCELED && t->lease & WIRE_PINNING &&
		       copy_poll(&t->copy) == STEP_WAIT)
			sched_yield();
		transfer_count(t, err);
		transfer_detach(t);
		transfer_end_silently(t, err);
	}
}

void channel_lose(struct channel *channel, int err)
{
	struct proto *proto = channel->proto;
	struct shim_completion event = {
		.op = SHIM_OP_PEER_LOST,
		.peer = channel->id,
	};

	channel_break(channel, err);
	proto->connected -= channel->state == SHIM_PEER_CONNECTED;
	channel->state = SHIM_PEER_LOST;
	channel->credit_given = 0;
	credit_refill(channel);
	headers_stop(channel);

	sources_end_safe(channel);
	/* Leases lie in the link's memory, so it goes last. */
	end_transfers(channel);
	announcements_withdraw(channel);
	while (channel->control_count)
		drop_control(channel, first_control(channel));
	if (channel->link)
		channel->link->ops->disconnect(channel->link);
	channel->link = NULL;
	list_del_init(&channel->backlog);
	list_del_init(&channel->connecting);
	list_del_init(&channel->creditor);

	event.error = -channel->error;
	proto->feeder->owner_ops->lost(proto->feeder, channel->id, event.error);
	if (event.error != ECANCELED)
		proto->up->notify(proto, &event);
	peer_departed(channel);
}

void channel_control(struct channel *channel, const struct frame *frame)
{
	struct control *control = NULL;

	if (channel->error ||
	    (!channel->control_count && !channel_send(channel, frame, NULL)))
		return;

	if (channel->control_count < CONTROLS_MAX)
		control = pool_get(&channel->proto->control_pool);
	if (!control) {
		channel_break(channel,
			      fail(ENOBUFS,
				   "no room to queue a reply to the peer"));
		return;
	}
	control->frame = *frame;
	list_add_tail(&control->node, &channel->controls);
	channel->control_count++;
	/* A new operation must not overtake the end of a cancelled one. */
	channel->clear = false;
	channel_schedule(channel);
}

static bool push_controls(struct channel *channel)
{
	const uint32_t count = channel->control_count;

	while (channel->control_count &&
	       !channel_send(channel, &first_control(channel)->frame, NULL))
		drop_control(channel, first_control(channel));
	return channel->control_count != count;
}

static bool push_unstarted(struct channel *channel)
{
	unsigned int started = 0;

	while (!list_empty(&channel->unstarted) && started < START_BATCH &&
	       !channel_is_mid_eager(channel) &&
	       !operation_start(list_first_entry(&channel->unstarted,
						 struct transfer, sending)))
		started++;
	return started;
}

static bool push_streams(struct channel *channel)
{
	bool worked = false;

	list_for_each_safe(pos, &channel->streams) {
		struct transfer *t = container_of(pos, struct transfer,
						  sending);
		const uint64_t moved = t->moved;
		const int result = source_push(t);

		worked |= !result || t->moved != moved;
		channel->proto->waits_on_memory |= result == STEP_WAIT;
		if (result != STEP_FULL && result != STEP_AGAIN)
			continue;
		if (t->moved / STREAM_TURN != moved / STREAM_TURN)
			list_move_tail(pos, &channel->streams);
		break;
	}
	return worked;
}

bool channel_push(struct channel *channel)
{
	bool worked;

	if (channel->error) {
		channel_lose(channel, channel->error);
		return true;
	}
	if (channel->state != SHIM_PEER_CONNECTED) {
		/* Connecting schedules it again. */
		list_del_init(&channel->backlog);
		return false;
	}

	worked = push_controls(channel);
	worked |= !channel->control_count && push_unstarted(channel);
	worked |= push_streams(channel);
	worked |= sources_end_safe(channel);
	if (channel->error)
		return true;

	channel->clear = list_empty(&channel->unstarted) &&
			 !channel->control_count &&
			 !channel_is_mid_eager(channel);
	if (!list_empty(&channel->in_flight))
		channel->proto->waits_on_link = true;
	else if (channel->clear && list_empty(&channel->streams))
		list_del_init(&channel->backlog);
	return worked;
}

/* Returns whether none is left whose memory a peer is still reading. */
static bool try_cancel_leases(struct channel *channel)
{
	bool all = true;

	list_for_each_safe(pos, &channel->transfers) {
		struct transfer *t = container_of(pos, struct transfer,
						  by_channel);

		if (t->type->source && t->lease & WIRE_PINNING)
			all &= transfer_try_cancel(t, -ECANCELED);
	}
	return all;
}

static bool try_cancel_all_leases(struct proto *proto, shim_peer_t id)
{
	struct channel *channel = channel_find(proto, id);
	bool all = !channel || try_cancel_leases(channel);

	for (uint32_t i = 0; id == SHIM_PEER_ANY && i < proto->peer_slots; i++)
		if (proto->peers[i].channel)
			all &= try_cancel_leases(proto->peers[i].channel);
	return all;
}

int channels_await_readers(struct proto *proto, shim_peer_t id)
{
	const uint64_t deadline = deadline_in(READERS_WAIT_MS);

	/* Progress may start another such send, so the last look comes after. */
	while (!try_cancel_all_leases(proto, id)) {
		if (clock_ns() > deadline)
			return fail(
				EBUSY,
				"a peer is still reading CUDA memory by IPC; wait for that send, or use SHIM_MSG_CANCELABLE");
		if (!proto_progress(proto))
			sched_yield();
	}
	return 0;
}
