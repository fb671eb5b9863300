// SPDX-License-Identifier: MIT
/* Bringing arrivals to the owner's receive queue, and resuming queued ones. */
#include "base/copy.h"
#include "proto/transfer.h"

static void *cookie_pointer(const struct shim_envelope *envelope)
{
	return (void *)(uintptr_t)envelope->cookie;
}

static inline void hand_back(struct proto *proto, struct shim_target *target,
			     const struct shim_envelope *envelope, size_t len,
			     int err)
{
	if (err)
		len = 0;
	else if (len < envelope->len)
		err = -EMSGSIZE;
	proto->feeder->owner_ops->received(proto->feeder, target, envelope, len,
					   -err);
}

static int finish_receive(struct transfer *t)
{
	struct proto *proto = t->proto;

	if (t->target)
		hand_back(proto, t->target, &t->envelope, t->want, t->error);
	else if (t->queued)
		queue_withdraw(proto, t->envelope.peer, t->queued, t->error);
	return 0;
}

static const struct transfer_type incoming = { .finish = finish_receive };

static int take_target(struct transfer *t, struct shim_target *target)
{
	int err = buffer_init(&t->buf, &t->proto->memory, target->iov,
			      target->iov_count, target->kind,
			      SHIM_ACCESS_WRITE);

	t->queued = NULL;
	t->target = target;
	transfer_name(t, target->user_data);
	t->want = min_u64(t->envelope.len, t->buf.len);
	return err;
}

static void start_transfer(struct transfer *t, struct shim_target *target)
{
	int err = take_target(t, target);

	if (err)
		transfer_end(t, err);
	else
		sink_start(t);
}

static __noinline void fill_vector(struct proto *proto,
				   struct shim_target *target,
				   const struct shim_envelope *envelope,
				   const char *bytes)
{
	size_t done = 0;

	for (uint32_t i = 0; i < target->iov_count; i++) {
		size_t part = min_u64(target->iov[i].iov_len,
				      envelope->len - done);

		copy_bytes(target->iov[i].iov_base, bytes + done, part);
		done += part;
	}
	hand_back(proto, target, envelope, done, 0);
}

static inline void fill_plain(struct proto *proto, struct shim_target *target,
			      const struct shim_envelope *envelope,
			      const char *bytes)
{
	if (unlikely(target->iov_count != 1 ||
		     target->iov->iov_len < envelope->len)) {
		fill_vector(proto, target, envelope, bytes);
		return;
	}
	copier_copy(&proto->copiers[0], target->iov->iov_base, bytes,
		    envelope->len, COPY_VECTOR);
	hand_back(proto, target, envelope, envelope->len, 0);
}

/* Takes over @held, and copies it as the device or the fence allows. */
static void fill_special(struct proto *proto, struct shim_target *target,
			 const struct shim_envelope *envelope, void *held)
{
	struct transfer *t = held ? transfer_new(proto, NULL, &incoming) : NULL;

	if (!t) {
		if (held)
			held_free(proto, envelope->peer, held, envelope->len);
		hand_back(proto, target, envelope, 0, -ENOMEM);
		return;
	}
	t->envelope = *envelope;
	t->held = held;
	start_transfer(t, target);
}

static __noinline void *hold_copy(struct proto *proto,
				  const struct shim_envelope *envelope,
				  const void *bytes)
{
	void *held = held_alloc(proto, envelope->peer, envelope->len);

	if (held)
		memcpy(held, bytes, envelope->len);
	return held;
}

static __noinline int queue_message(struct channel *channel,
				    struct shim_envelope *envelope,
				    const void *payload)
{
	struct proto *proto = channel->proto;
	void *held = NULL, *queued;
	int err;

	if (envelope->len <= INLINE_MAX) {
		copy_bytes(&envelope->cookie, payload, envelope->len);
	} else {
		held = hold_copy(proto, envelope, payload);
		if (!held)
			return fail(ENOMEM, "no memory to queue a message");
		envelope->cookie_type = COOKIE_HELD;
		envelope->cookie = (uintptr_t)held;
	}
	err = queue_add(channel, envelope, &queued);
	if (err && held)
		held_free(proto, envelope->peer, held, envelope->len);
	return err;
}

int receive_on_message(struct channel *channel, const struct frame *frame,
		       const void *payload)
{
	struct proto *proto = channel->proto;
	struct shim_envelope envelope = {
		.peer = channel->id,
		.tag = frame->flags & SHIM_MSG_TAGGED ? frame->arg[0] : 0,
		.data = frame->flags & SHIM_MSG_DATA ? frame->arg[1] : 0,
		.len = frame->len,
		.flags = frame->flags & WIRE_ENVELOPE_FLAGS,
	};
	struct shim_target *target;
	int err = headers_spend(channel) ?: credit_spend(channel, frame->len);

	if (unlikely(err))
		return err;
	channel->received[SHIM_PROTOCOL_EAGER] += frame->len;

	target = proto->feeder->owner_ops->match(proto->feeder, &envelope);
	if (!target)
		err = queue_message(channel, &envelope, payload);
	else if (likely(memory_is_plain_target(&proto->memory, target->kind)))
		fill_plain(proto, target, &envelope, payload);
	else
		fill_special(proto, target, &envelope,
			     hold_copy(proto, &envelope, payload));
	if (envelope.len > TINY_MAX)
		credit_review(channel);
	return err;
}

/* @t may be detached from @channel. Frees @t on failure. */
static int accept_message(struct transfer *t, struct channel *channel,
			  enum cookie_type type)
{
	struct shim_feeder *feeder = t->proto->feeder;
	struct shim_target *target = feeder->owner_ops->match(feeder,
							      &t->envelope);
	int err;

	if (target) {
		err = take_target(t, target) ?: sink_hold_if_needed(t);
		if (err)
			transfer_end(t, err);
		else
			sink_start(t);
		return 0;
	}

	if (t->protocol != SHIM_PROTOCOL_EAGER && !t->lease) {
		t->envelope.cookie_type = COOKIE_NUMBER;
		t->envelope.cookie = t->number;
		err = announcement_add(channel, &t->envelope);
		transfer_abandon(t);
		return err;
	}

	t->envelope.cookie_type = type;
	t->envelope.cookie = (uintptr_t)t;
	err = sink_hold_if_needed(t) ?:
		      queue_add(channel, &t->envelope, &t->queued);
	if (err)
		transfer_abandon(t);
	else if (t->channel && t->held && !t->envelope.len)
		sink_held_whole(t);
	return err;
}

/* Moves what has arrived out of the user's buffer. */
static bool hold_arrived(struct transfer *t)
{
	t->held = held_alloc(t->proto, t->envelope.peer, t->envelope.len);
	for (size_t done = 0; t->held && done < t->moved;) {
		const struct extent from = buffer_at(&t->buf, done);
		const size_t len = min_u64(from.len, t->moved - done);

		memcpy((char *)t->held + done, from.addr, len);
		done += len;
	}
	return t->held;
}

void receive_cancel(struct transfer *t)
{
	struct proto *proto = t->proto;
	struct channel *channel = channel_find(proto, t->envelope.peer);
	const struct shim_envelope none = { .peer = t->envelope.peer,
					    .tag = t->envelope.tag };
	const bool whole = t->held && t->moved == t->granted;
	struct shim_target *target = t->target;
	int err;

	if (proto->keep_matched)
		return;
	/* Its send fails with it, or its peer was removed. */
	if (t->protocol != SHIM_PROTOCOL_EAGER || !channel) {
		transfer_end(t, -ECANCELED);
		return;
	}
	/* In these two cases the receive goes on, and completes as done. */
	if (whole ? buffer_acquire(&t->buf, proto->memory.ctx) != -EAGAIN :
		    !t->held && !hold_arrived(t))
		return;

	list_del_init(&t->busy);
	transfer_unname(t);
	buffer_release(&t->buf, proto->memory.ctx);
	t->target = NULL;
	t->want = 0;
	hand_back(proto, target, &none, 0, -ECANCELED);
	err = accept_message(t, channel,
			     whole ? COOKIE_RETURNED : COOKIE_TRANSFER);
	if (err)
		channel_break(channel, err);
}

static bool start_is_sound(const struct channel *channel,
			   const struct frame *frame,
			   const struct wire_start *start)
{
	const size_t extra_len = frame->len - sizeof(*start);
	const uint64_t len = frame->arg[1];

	if (frame->arg[0] != channel->their_last_number + 1 ||
	    len > min_u64(SHIM_MSG_LEN_MAX, SIZE_MAX / 2))
		return false;

	switch (start->op) {
	case SHIM_OP_SEND:
	case SHIM_OP_WRITE:
		if (frame->flags & WIRE_EAGER)
			return !(frame->flags & WIRE_OFFER) && !extra_len &&
			       len <= EAGER_MAX;
		if (frame->flags & WIRE_OFFER)
			return channel->link->leases_in &&
			       extra_len == sizeof(struct shim_handle);
		return !extra_len;
	case SHIM_OP_READ:
		if (frame->flags & SHIM_MSG_DATA)
			return false;
		fallthrough;
	case SHIM_OP_ATOMIC:
		return !(frame->flags & (WIRE_EAGER | WIRE_OFFER)) &&
		       frame->len <= WIRE_START_MAX;
	default:
		return false;
	}
}

static int read_start(struct transfer *t, const struct frame *frame,
		      const char *payload)
{
	if (frame->len >= sizeof(t->start))
		memcpy(&t->start, payload, sizeof(t->start));
	if (!start_is_sound(t->channel, frame, &t->start))
		return fail(EPROTO, "the peer sent a malformed request");
	if (t->channel->their_transfers == THEIR_TRANSFERS_MAX)
		return fail(ENOBUFS,
			    "the peer has %u transfers open, which is the limit",
			    THEIR_TRANSFERS_MAX);

	t->extra_len = frame->len - sizeof(t->start);
	if (t->extra_len) {
		t->extra = extra_alloc(t->proto, t->extra_len);
		if (!t->extra)
			return fail_no_memory();
		memcpy(t->extra, payload + sizeof(t->start), t->extra_len);
	}

	t->envelope.peer = t->channel->id;
	t->envelope.flags = frame->flags & WIRE_ENVELOPE_FLAGS;
	t->envelope.len = frame->arg[1];
	if (t->start.op != SHIM_OP_SEND || frame->flags & SHIM_MSG_TAGGED)
		t->envelope.tag = frame->arg[2];
	if (frame->flags & SHIM_MSG_DATA)
		t->envelope.data = t->start.data;

	t->owes_end = frame->flags & WIRE_CONFIRM ||
		      !(frame->flags & WIRE_EAGER);
	if (frame->flags & WIRE_OFFER)
		t->lease = frame->flags & (WIRE_OFFER | WIRE_PINNING);
	if (!(frame->flags & WIRE_EAGER)) {
		t->protocol = SHIM_PROTOCOL_PIPELINE;
		return 0;
	}
	t->granted = t->envelope.len;
	return credit_spend(t->channel, t->granted);
}

int receive_on_start(struct channel *channel, const struct frame *frame,
		     const void *payload)
{
	struct transfer *t = transfer_new(channel->proto, channel, &incoming);
	int err;

	if (!t)
		return fail_no_memory();
	err = read_start(t, frame, payload);
	if (!err && t->start.op == SHIM_OP_SEND)
		err = headers_spend(channel);
	if (err) {
		transfer_abandon(t);
		return err;
	}
	transfer_publish(t, ++channel->their_last_number);
	if (t->start.op == SHIM_OP_SEND)
		err = accept_message(t, channel, COOKIE_TRANSFER);
	else
		rma_accept(t);
	credit_review(channel);
	return err;
}

static void end_announced(struct channel *channel, uint64_t number, int err)
{
	const struct frame end = { .type = FRAME_END, .arg = { number, -err } };

	channel_control(channel, &end);
}

static __noinline void start_announced(struct proto *proto,
				       const struct shim_envelope *envelope,
				       struct shim_target *target)
{
	struct channel *channel = channel_find(proto, envelope->peer);
	struct transfer *t = transfer_new(proto, channel, &incoming);

	announcement_take(channel, envelope->cookie);
	if (!t) {
		end_announced(channel, envelope->cookie, -ENOMEM);
		hand_back(proto, target, envelope, 0, -ENOMEM);
		return;
	}
	t->envelope = *envelope;
	t->start.op = SHIM_OP_SEND;
	t->protocol = SHIM_PROTOCOL_PIPELINE;
	t->owes_end = true;
	transfer_publish(t, envelope->cookie);
	start_transfer(t, target);
}

static void start_queued(struct shim_feeder *feeder,
			 const struct shim_envelope *envelope,
			 struct shim_target *target)
{
	struct proto *proto = feeder->data;
	void *held = envelope->cookie_type == COOKIE_HELD ?
			     cookie_pointer(envelope) :
			     NULL;
	/* The owner may free its envelope in received(). */
	const struct shim_envelope copy = *envelope;

	queue_left(proto, copy.peer);
	if (copy.cookie_type == COOKIE_NUMBER) {
		start_announced(proto, &copy, target);
	} else if (copy.cookie_type >= COOKIE_TRANSFER) {
		start_transfer(cookie_pointer(&copy), target);
	} else if (memory_is_plain_target(&proto->memory, target->kind)) {
		fill_plain(proto, target, &copy, held ?: (void *)&copy.cookie);
		if (held)
			held_free(proto, copy.peer, held, copy.len);
	} else {
		fill_special(proto, target, &copy,
			     held ?: hold_copy(proto, &copy, &copy.cookie));
	}
}

static void discard_queued(struct shim_feeder *feeder,
			   const struct shim_envelope *envelope)
{
	struct proto *proto = feeder->data;

	queue_left(proto, envelope->peer);
	if (envelope->cookie_type == COOKIE_HELD) {
		held_free(proto, envelope->peer, cookie_pointer(envelope),
			  envelope->len);
	} else if (envelope->cookie_type == COOKIE_NUMBER) {
		struct channel *channel = channel_find(proto, envelope->peer);

		announcement_take(channel, envelope->cookie);
		end_announced(channel, envelope->cookie, 0);
	} else if (envelope->cookie_type >= COOKIE_TRANSFER) {
		struct transfer *t = cookie_pointer(envelope);

		t->queued = NULL;
		t->owes_end = true;
		transfer_end(t, 0);
	}
}

/* An envelope says whether it is tagged, so one pair of calls serves both. */
static const struct shim_feeder_ops feeder_ops = {
	.struct_size = sizeof(feeder_ops),
	.start_msg = start_queued,
	.start_tag = start_queued,
	.discard_msg = discard_queued,
	.discard_tag = discard_queued,
};

void proto_feed(struct proto *proto, struct shim_feeder *feeder)
{
	feeder->ops = &feeder_ops;
	feeder->data = proto;
	proto->feeder = feeder;
}
