// SPDX-License-Identifier: GPL-2.0
/*
 * Messages. A tag holds a class, the sender's life and a number, and gives the
 * length and the payload.
 *
 * Nobody cancels a strict message, so those of one connection must arrive
 * without a gap.
 */
#include <inttypes.h>

#include "faults/chaos/worker.h"

#define CLASS_SHIFT 62
#define LIFE_SHIFT 40
#define NUMBER_MASK ((UINT64_C(1) << LIFE_SHIFT) - 1)
#define SENDER_MASK ((UINT64_C(1) << CLASS_SHIFT) - 1)

enum class {
	STRICT,
	SMALL,
	MEDIUM,
	LARGE,
	CLASSES
};

static const size_t longest[CLASSES] = { 96 * KIB, 512, 96 * KIB, BUFFER_MAX };

/* The last of these names its sender. */
static const enum class class_of_receive[RECEIVES] = {
	STRICT, SMALL, SMALL, MEDIUM, MEDIUM, LARGE, LARGE, SMALL,
};

/* The last message that came from each seat, by class. */
static struct arrival {
	unsigned int life;
	unsigned int receive_serial;
	uint64_t number;
} arrivals[SEATS_MAX][CLASSES];

/* Each power of two in the upper part of the class is as likely. */
static size_t length_of(uint64_t tag)
{
	const enum class class = tag >> CLASS_SHIFT;
	const uint64_t bits = scramble(~tag);

	return (bits >> 8) %
	       ((longest[class] >> bits % (class == STRICT ? 12 : 5)) + 1);
}

static void check_error(const struct op *op, unsigned int life, int error)
{
	if (error && !(error == ECANCELED && op->may_cancel))
		check_explained(life, error);
}

static void sent(struct op *op, const struct shim_completion *done)
{
	if (done->error == EINPROGRESS)
		CHECK(op_was_abandoned(op),
		      "a send ended with EINPROGRESS unasked");
	else
		check_error(op, op->life, done->error);
	ledger_sent(op->life, op->seed & NUMBER_MASK, done->error);
	MUST(done->op == SHIM_OP_SEND);
	MUST(done->len == (done->error ? 0 : op->len));
	/* A reader that comes late now delivers a wrong payload. */
	buffer_take_back(&op->buffer, op->len);
}

void messages_send_one(void)
{
	static const enum class mix[] = { STRICT, STRICT, SMALL,  SMALL,
					  SMALL,  MEDIUM, MEDIUM, LARGE };
	const enum class class = mix[roll(ARRAY_SIZE(mix))];
	struct op *op = &me.sends[roll(SENDS)];
	struct peer *peer = peer_pick();
	struct iovec iov[2];
	struct shim_msg msg;
	uint64_t number;

	if (!peer || op->completed)
		return;
	number = ledger_add(peer->life,
			    class == STRICT ? peer->last_strict : 0);
	if (!number)
		return;
	op->seed = (uint64_t) class << CLASS_SHIFT |
		   (uint64_t)me.life << LIFE_SHIFT | number;
	op->len = length_of(op->seed);
	op->may_cancel = class != STRICT;
	buffer_prepare(&op->buffer, op->len);
	buffer_fill(&op->buffer, op->len, op->seed ^ scramble(peer->life));

	msg = op_message(op, peer, iov);
	msg.tag = op->seed;
	msg.flags = SHIM_MSG_TAGGED | (roll(4) ? 0 : SHIM_MSG_CONFIRM) |
		    (roll(2) ? 0 : SHIM_MSG_CANCELABLE);
	if (op->len <= SHIM_INJECT_MAX && !roll(4))
		msg.flags |= SHIM_MSG_INJECT;
	if (!op_posted(op, shim_sendmsg(me.ep, &msg), sent))
		ledger_sent(peer->life, number, ECANCELED);
	else if (class == STRICT)
		peer->last_strict = number;
}

static void check_order(const struct op *op, unsigned int life, uint64_t tag)
{
	const enum class class = tag >> CLASS_SHIFT;
	struct arrival *last = &arrivals[seat_of(life)][class];
	const uint64_t number = tag & NUMBER_MASK;
	const uint64_t previous = ledger_arrived(life, number);
	const bool first = last->life != life;

	if (life < last->life)
		return;
	CHECK(first || (number != last->number &&
			(number > last->number) ==
				(op->serial > last->receive_serial)),
	      "message %#" PRIx64 " came twice or out of order", tag);
	if (previous)
		CHECK((!first && last->number == previous) ||
			      life_has_ended(life) ||
			      me.peers[seat_of(life)].was_lost,
		      "the message before %#" PRIx64 " is missing", tag);
	*last = (struct arrival){ life, op->serial, number };
}

static void received(struct op *op, const struct shim_completion *done)
{
	const unsigned int life = (done->tag & SENDER_MASK) >> LIFE_SHIFT;
	const struct peer *peer = &me.peers[seat_of(life)];

	MUST(done->op == SHIM_OP_RECV);
	if (done->error) {
		check_error(op, op->life ?: life, done->error);
		buffer_take_back(&op->buffer, op->len);
		return;
	}
	MUST(done->tag >> CLASS_SHIFT == class_of_receive[op - me.receives]);
	MUST(done->len == length_of(done->tag));
	MUST(!op->life || op->life == life);
	MUST(peer->life != life || peer->id == done->peer);
	buffer_check(&op->buffer, done->len, done->tag ^ scramble(me.life));
	check_order(op, life, done->tag);
}

void messages_post_receives(void)
{
	for (int i = 0; i < RECEIVES; i++) {
		const enum class class = class_of_receive[i];
		const bool named = i == RECEIVES - 1;
		const struct peer *peer = named ? peer_pick() : NULL;
		struct op *op = &me.receives[i];
		struct iovec iov[2];
		struct shim_msg msg;

		/* Some messages have to wait for their receive. */
		if (op->completed || (named && !peer) || !roll(4))
			continue;
		op->len = longest[class];
		op->may_cancel = class != STRICT;
		op->may_wait_forever = true;
		buffer_prepare(&op->buffer, op->len);
		msg = op_message(op, peer, iov);
		msg.flags = SHIM_MSG_TAGGED;
		msg.tag = (uint64_t) class << CLASS_SHIFT;
		msg.ignore = SENDER_MASK;
		op_posted(op, shim_recvmsg(me.ep, &msg), received);
	}
}

bool message_is_queued(unsigned int life, uint64_t number)
{
	const struct shim_msg filter = {
		.struct_size = sizeof(filter),
		.flags = SHIM_MSG_TAGGED,
		.peer = SHIM_PEER_ANY,
		.tag = (uint64_t)life << LIFE_SHIFT | number,
		.ignore = ~SENDER_MASK,
	};

	return !shim_peek(me.ep, &filter, NULL, NULL);
}
