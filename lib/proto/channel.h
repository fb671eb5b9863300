/* SPDX-License-Identifier: MIT */
/*
 * A peer is a remote endpoint that has an id here. It gets a channel, which is
 * much larger, when either end first makes contact.
 */
#ifndef SHIM_PROTO_CHANNEL_H
#define SHIM_PROTO_CHANNEL_H

#include <string.h>

#include "proto/proto.h"

#define PROTOCOLS (SHIM_PROTOCOL_DIRECT + 1)

struct peer {
	shim_peer_t id;
	/* In proto->peers_by_address. */
	struct hash_node by_address;
	/* Zeros unless it was ever added. */
	struct address address;
};

struct peer_slot {
	/* The high half rises with each use of the slot. */
	shim_peer_t id;
	struct channel *channel;
	/* NULL in a free slot, where @next_free leads to the next one. */
	struct peer *peer;
	uint32_t next_free;
	/* The user holds it. */
	bool added;
};

/* A frame without payload that found the link full. */
struct control {
	struct list node;
	struct frame frame;
};

struct channel {
	struct link *link;
	struct proto *proto;
	shim_peer_t id;
	enum shim_peer_state state;
	/* Connected, and no send is waiting that a new one could overtake. */
	bool clear;

	/* See headers.c. Most payload that a header covers, and how many we have. */
	uint16_t tiny_max;
	uint64_t headers;
	/* The peer's, when to refill them, and its share of the pool. */
	int32_t headers_given;
	int32_t headers_low;
	uint32_t headers_lent;
	/* The peer was told to announce tiny messages too. */
	bool over_budget;
	/* For the endpoint's own queue: receives that name it, and its messages. */
	struct list receives;
	struct list messages[2];

	/* Bytes that we may send unasked, and that the peer may. */
	uint64_t credit;
	uint64_t credit_given;
	uint64_t refill_below;
	/* Bytes of the peer's that we hold, and our share of the budget. */
	uint64_t held;
	uint64_t borrowed;
	/* In proto->creditors, with the tick of its last refill. */
	struct list creditor;
	uint64_t refilled_at;
	/* All that it had sent when its credit was last recalled. */
	uint64_t received_at_recall;
	uint64_t sent[PROTOCOLS];
	uint64_t received[PROTOCOLS];

	/* In proto->backlog. The three lists below are sent in that order. */
	struct list backlog;
	struct list controls;
	struct list unstarted;
	struct list streams;
	uint32_t control_count;
	/* Sends that the link has taken whole, but that are not safe yet. */
	struct list in_flight;

	/* All its transfers, and how many the peer initiated. */
	struct list transfers;
	uint32_t their_transfers;
	uint64_t last_number;
	uint64_t their_last_number;
	uint64_t leases_used[LINK_LEASES / 64];
	/* Staging chunks in use by its sinks and by its sources. */
	unsigned int chunks[2];
	/* After a failed import, offers are declined until then. */
	uint64_t import_after;
	/* Its messages in the owner's queue, and those only announced. */
	uint32_t queued;
	struct hash_table announced;
	/* In proto->throttled. */
	struct list throttled;

	/* In proto->departed. */
	struct list departed;
	/* In proto->connecting. */
	struct list connecting;
	uint64_t deadline;
	bool deadline_extended;
	/* Index in proto->choices of the one being tried. */
	unsigned int path_index;
	uint32_t path;

	/* Negative errno. Once set, the next progress loses the peer. */
	int error;
	char *reason;
};

static inline struct peer_slot *peer_slot_of(const struct proto *proto,
					     shim_peer_t id)
{
	const uint32_t index = (uint32_t)id;

	if (unlikely(index >= proto->peer_slots ||
		     proto->peers[index].id != id))
		return NULL;
	return &proto->peers[index];
}

/* NULL for a peer that is unknown, removed or not yet contacted. */
static inline struct channel *channel_find(const struct proto *proto,
					   shim_peer_t id)
{
	const struct peer_slot *slot = peer_slot_of(proto, id);

	return likely(slot) ? slot->channel : NULL;
}

/* peer.c */
int peers_init(struct proto *proto);
void peers_destroy(struct proto *proto);
/* Finds or makes the peer whose address has this id. */
int peer_for_address(struct proto *proto, uint64_t address_id,
		     struct peer_slot **slot);
int peer_lookup(struct proto *proto, shim_peer_t id, struct peer_slot **slot);
/* Keeps a lost peer for as long as the user may ask about it. */
void peer_departed(struct channel *channel);
void peer_returned(struct channel *channel);

/* connect.c */
extern const struct path_upcalls channel_upcalls;
/* Gives a channel that is connected or on its way, or the peer's error. */
int channel_contact(struct proto *proto, shim_peer_t id,
		    struct channel **channel);
/* Tries again where a path asked for that, and enforces the deadlines. */
void channels_tick(struct proto *proto, uint64_t now, uint64_t since_last);

/* channel.c */
int channel_create(struct proto *proto, struct peer_slot *slot);
void channel_destroy(struct channel *channel);
/* Makes an idle or lost channel ready for a new link. */
void channel_reset(struct channel *channel);
/* Records shim_last_error() as what shim_peer_query() says. */
void channel_explain(struct channel *channel, const char *prefix);
/* Ends all that the channel does. Call only from the top of a progress or call. */
void channel_lose(struct channel *channel, int err);
/* Has the next progress do that. Safe anywhere. */
void channel_break(struct channel *channel, int err);
/* Sends a frame without payload, now or as soon as there is room. */
void channel_control(struct channel *channel, const struct frame *frame);
/* Sends what waits. Returns whether anything happened. */
bool channel_push(struct channel *channel);
/*
 * Before disconnecting one peer, or all for SHIM_PEER_ANY: takes back the memory
 * that must outlive its reader.
 */
int channels_await_readers(struct proto *proto, shim_peer_t id);

static inline void channel_schedule(struct channel *channel)
{
	if (list_empty(&channel->backlog))
		list_add_tail(&channel->backlog, &channel->proto->backlog);
}

static inline int channel_send(struct channel *channel,
			       const struct frame *frame, const void *payload)
{
	return channel->link->ops->send(channel->link, frame, payload);
}

/* credit.c */
void credit_refill(struct channel *channel);
void credit_on_recall(struct channel *channel);
int credit_on_return(struct channel *channel, uint64_t len);
/* Whether the budget is spent, and the peer has had its free part too. */
bool credit_is_over_budget(struct channel *channel);

/* Accounts for @len bytes that the peer sent unasked. */
static inline int credit_spend(struct channel *channel, uint64_t len)
{
	if (len <= TINY_MAX)
		return 0;
	if (unlikely(len > channel->credit_given))
		return fail(EPROTO,
			    "the peer sent more than it had credit for");
	channel->credit_given -= len;
	return 0;
}

/* Call once spent bytes are held or delivered. */
static inline void credit_review(struct channel *channel)
{
	if (unlikely(channel->credit_given < channel->refill_below))
		credit_refill(channel);
}

/* headers.c */
void headers_start(struct channel *channel);
void headers_stop(struct channel *channel);
int headers_refill(struct channel *channel);
/* Refills the throttled channels, now that receives may have made room. */
void headers_review(struct proto *proto);
void headers_on_grant(struct channel *channel, const struct frame *frame);
/* For shim_peer_query(). NULL unless the peer is holding our sends back. */
const char *headers_why_waiting(const struct channel *channel);

/* Accounts for one message of the peer's. */
static inline int headers_spend(struct channel *channel)
{
	if (unlikely(--channel->headers_given < channel->headers_low))
		return headers_refill(channel);
	return 0;
}

/* Any few bytes; tiny sizes come from a pool. */
void *extra_alloc(struct proto *proto, size_t len);
void extra_free(struct proto *proto, void *bytes, size_t len);

/* Memory for @len bytes that came unasked and have nowhere to go yet. */
void *held_alloc(struct proto *proto, shim_peer_t id, size_t len);
void held_free(struct proto *proto, shim_peer_t id, void *bytes, size_t len);

/*
 * Sends a whole message in one frame. Gives -EAGAIN if it has to wait, and
 * -EMSGSIZE if it must go another way. Set @must_be_safe if there is no transfer
 * that could wait for that.
 */
static inline int channel_send_message(struct channel *channel, uint32_t flags,
				       uint64_t tag, uint64_t data,
				       const void *bytes, size_t len,
				       bool must_be_safe)
{
	const struct frame frame = {
		.type = FRAME_MESSAGE,
		.flags = flags & WIRE_ENVELOPE_FLAGS,
		.injected = flags & SHIM_MSG_INJECT,
		.must_be_safe = must_be_safe,
		.len = len,
		.arg = { tag, data },
	};
	int err;

	if (unlikely(!channel->headers))
		return -EAGAIN;
	if (len > channel->tiny_max &&
	    (len <= TINY_MAX || len > channel->link->message_max ||
	     len > channel->credit))
		return -EMSGSIZE;
	err = channel_send(channel, &frame, bytes);
	if (unlikely(err))
		return err;
	channel->headers--;
	if (len > TINY_MAX)
		channel->credit -= len;
	channel->sent[SHIM_PROTOCOL_EAGER] += len;
	return 0;
}

#endif
