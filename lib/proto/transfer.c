// SPDX-License-Identifier: MIT
#include "proto/bulk.h"
#include "share/lend.h"

struct transfer *transfer_new(struct proto *proto, struct channel *channel,
			      const struct transfer_type *type)
{
	struct transfer *t = pool_get(&proto->transfer_pool);

	if (!t)
		return NULL;
	*t = (struct transfer){
		.type = type,
		.proto = proto,
		.channel = channel,
	};
	list_init(&t->by_channel);
	list_init(&t->sending);
	list_init(&t->busy);
	list_init(&t->chunks);
	list_init(&t->by_region);
	list_init(&t->by_user_data);
	if (channel)
		list_add_tail(&t->by_channel, &channel->transfers);
	return t;
}

static uint64_t hash_of(const struct channel *channel, uint64_t number,
			bool initiator)
{
	return hash_mix(number * 2 + initiator, channel->id);
}

void transfer_publish(struct transfer *t, uint64_t number)
{
	t->number = number;
	t->findable = true;
	t->channel->their_transfers += !t->initiator;
	hash_insert(&t->proto->transfers, &t->by_number,
		    hash_of(t->channel, number, t->initiator));
}

struct transfer *transfer_find(struct channel *channel,
			       const struct frame *frame)
{
	const bool initiator = !(frame->flags & WIRE_FROM_INITIATOR);
	const uint64_t hash = hash_of(channel, frame->arg[0], initiator);

	hash_for_each_possible(pos, &channel->proto->transfers, hash) {
		struct transfer *t = container_of(pos, struct transfer,
						  by_number);

		if (t->number == frame->arg[0] && t->channel == channel &&
		    t->initiator == initiator)
			return t;
	}
	return NULL;
}

static void unpublish(struct transfer *t)
{
	if (!list_empty(&t->sending)) {
		list_del_init(&t->sending);
		/* The channel may be clear now. */
		channel_schedule(t->channel);
	}
	if (!t->findable)
		return;
	t->findable = false;
	t->channel->their_transfers -= !t->initiator;
	hash_remove(&t->proto->transfers, &t->by_number);
}

void transfer_detach(struct transfer *t)
{
	unpublish(t);
	list_for_each(pos, &t->chunks) {
		struct chunk *chunk = container_of(pos, struct chunk, node);

		if (chunk->share)
			--*chunk->share;
		chunk->share = NULL;
	}
	list_del_init(&t->by_channel);
	t->channel = NULL;
}

void transfer_name(struct transfer *t, void *user_data)
{
	t->user_data = user_data;
	multimap_add(&t->proto->cancelable, &t->by_user_data);
}

void transfer_unname(struct transfer *t)
{
	if (!list_empty(&t->by_user_data))
		multimap_remove(&t->proto->cancelable, &t->by_user_data);
}

const void *transfer_user_data(struct list *link)
{
	return container_of(link, struct transfer, by_user_data)->user_data;
}

void transfer_abandon(struct transfer *t)
{
	struct proto *proto = t->proto;

	transfer_unname(t);
	transfer_detach(t);
	list_del(&t->busy);
	list_del(&t->by_region);
	buffer_release(&t->buf, proto->memory.ctx);
	if (t->held)
		held_free(proto, t->envelope.peer, t->held, t->envelope.len);
	if (t->extra)
		extra_free(proto, t->extra, t->extra_len);
	if (t->bulk)
		free(t->bulk);
	pool_put(&proto->transfer_pool, t);
}

void transfer_control(struct transfer *t, enum frame_type type, uint64_t arg1,
		      uint64_t arg2)
{
	const struct frame frame = {
		.type = type,
		.flags = transfer_flags(t),
		.arg = { t->number, arg1, arg2 },
	};

	channel_control(t->channel, &frame);
}

/* A completion has only an errno, so the peer's reason gets the text. */
static void explain(struct transfer *t, int err)
{
	if (err < 0 && err != -ECANCELED && t->channel)
		channel_explain(t->channel, "transfer");
}

/* Returns whether a device or a NIC still has some of the transfer's memory. */
static bool copies_in_flight(struct transfer *t)
{
	int result;

	if (t->bulk && !bulk_release(t))
		return true;
	result = copy_poll(&t->copy);
	for (struct chunk *chunk; result != STEP_WAIT;) {
		explain(t, result);
		t->error = t->error ?: result;
		chunk = chunk_first(t);
		if (!chunk)
			return false;
		result = copy_poll(&chunk->copy);
		if (result != STEP_WAIT)
			chunk_put(t, chunk);
	}
	return true;
}

void transfer_count(struct transfer *t, int err)
{
	uint64_t *counts = t->type->source ? t->channel->sent :
					     t->channel->received;

	counts[t->protocol] += err ? t->moved : t->want;
}

static void finish(struct transfer *t)
{
	struct channel *channel = t->channel;
	int err;

	if (t->importing)
		share_borrow_cancel(t->importing);
	if (t->import)
		shim_import_release(t->import);
	buffer_release(&t->buf, t->proto->memory.ctx);
	err = t->type->finish(t) ?: t->error;

	if (channel)
		transfer_count(t, err);
	if (channel && t->number && t->owes_end)
		transfer_control(t, FRAME_END, -err, 0);
	transfer_abandon(t);
}

static int finish_when_idle(struct transfer *t)
{
	if (copies_in_flight(t))
		return STEP_WAIT;
	finish(t);
	return 0;
}

static void end(struct transfer *t, int err)
{
	t->ending = true;
	t->error = err;
	if (t->type->source && t->lease &&
	    lease_close(t, true) == LEASE_WAS_READ)
		t->error = 0;
	unpublish(t);
	transfer_unname(t);

	if (copies_in_flight(t))
		transfer_schedule(t, finish_when_idle);
	else
		finish(t);
}

void transfer_end(struct transfer *t, int err)
{
	if (t->ending)
		return;
	explain(t, err);
	t->owes_end |= err < 0;
	end(t, err);
}

void transfer_end_silently(struct transfer *t, int err)
{
	if (t->ending)
		return;
	t->owes_end = false;
	end(t, err);
}

void transfer_note_reach(struct transfer *t)
{
	if (t->ending || !t->initiator || t->start.op == SHIM_OP_READ)
		return;
	if (t->start.op == SHIM_OP_SEND)
		t->may_arrive = t->safe_at ||
				(t->number && t->moved == t->want);
	else
		t->may_arrive = t->number;
}

bool transfer_try_cancel(struct transfer *t, int err)
{
	transfer_note_reach(t);
	if (t->type->source && t->lease) {
		enum lease_outcome outcome = lease_close(t, false);

		if (outcome == LEASE_BEING_READ) {
			/* For if the reader gives up, and pulls instead. */
			t->error = err;
			return false;
		}
		if (outcome == LEASE_WAS_READ)
			err = 0;
	}
	transfer_end(t, err);
	return true;
}

int transfer_on_end(struct channel *channel, const struct frame *frame)
{
	struct transfer *t = transfer_find(channel, frame);
	const uint64_t error = frame->arg[1];

	if (error > ERRNO_MAX || (t && !error && !t->type->source &&
				  (!t->awaits_end || t->moved != t->want)))
		return fail(EPROTO, "the peer ended a transfer out of turn");
	if (!t) {
		void *queued = error && frame->flags & WIRE_FROM_INITIATOR ?
				       announcement_take(channel,
							 frame->arg[0]) :
				       NULL;

		if (queued)
			queue_withdraw(channel->proto, channel->id, queued,
				       -(int)error);
		return 0;
	}
	if (error)
		explain(t, fail((int)error, "it failed at the peer: %s",
				error_name((int)error)));
	transfer_end_silently(t, -(int)error);
	return 0;
}

void transfer_schedule(struct transfer *t, int (*step)(struct transfer *t))
{
	t->step = step;
	if (list_empty(&t->busy))
		list_add_tail(&t->busy, &t->proto->busy);
}

bool transfers_step(struct proto *proto)
{
	struct list due;
	bool worked = false;

	/* A step may end other transfers, so no list is walked under it. */
	list_init(&due);
	list_add(&due, &proto->busy);
	list_del_init(&proto->busy);

	while (!list_empty(&due)) {
		struct transfer *t = list_first_entry(&due, struct transfer,
						      busy);
		int result;

		list_del_init(&t->busy);
		result = t->step(t);
		if (result < 0)
			transfer_end(t, result);
		else if (result)
			transfer_schedule(t, t->step);
		worked |= result != STEP_WAIT;
		proto->waits_on_memory |= result == STEP_WAIT;
	}
	return worked;
}

bool proto_cancel(struct proto *proto, void *user_data, bool receives_only)
{
	struct list *named = multimap_lookup(&proto->cancelable, user_data);

	list_for_each(pos, named) {
		struct transfer *t = container_of(pos, struct transfer,
						  by_user_data);

		if (t->user_data != user_data || (receives_only && !t->target))
			continue;
		/* One that goes on to finish must not take the next cancel too. */
		list_move_tail(pos, named);
		if (t->target)
			receive_cancel(t);
		else
			transfer_try_cancel(t, -ECANCELED);
		return true;
	}
	return false;
}
