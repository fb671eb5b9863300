/* SPDX-License-Identifier: MIT */
/*
 * A peer is a remote endpoint that has an id here. It gets a connection, which is
 * much larger, when either end first makes contact.
 */
#ifndef SHIM_CONN_CONNECTION_H
#define SHIM_CONN_CONNECTION_H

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
	struct connection *conn;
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

struct connection {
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

	/* Bytes that we may send eagerly, and that the peer may. */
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

	/* All its requests, and how many the peer initiated. */
	struct list requests;
	uint32_t their_requests;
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
static inline struct connection *conn_find(const struct proto *proto,
					   shim_peer_t id)
{
	const struct peer_slot *slot = peer_slot_of(proto, id);

	return likely(slot) ? slot->conn : NULL;
}

/* peer.c */
int peers_init(struct proto *proto);
void peers_destroy(struct proto *proto);
/* Finds or makes the peer whose address has this id. */
int peer_for_address(struct proto *proto, uint64_t address_id,
		     struct peer_slot **slot);
int peer_lookup(struct proto *proto, shim_peer_t id, struct peer_slot **slot);
/* Keeps a lost peer for as long as the user may ask about it. */
void peer_departed(struct connection *conn);
void peer_returned(struct connection *conn);

/* connect.c */
extern const struct path_upcalls conn_upcalls;
/* Gives a connection that is connected or on its way, or the peer's error. */
int conn_contact(struct proto *proto, shim_peer_t id, struct connection **conn);
/* Tries again where a path asked for that, and enforces the deadlines. */
void conns_tick(struct proto *proto, uint64_t now, uint64_t since_last);

/* connection.c */
int conn_create(struct proto *proto, struct peer_slot *slot);
void conn_destroy(struct connection *conn);
/* Makes an idle or lost connection ready for a new link. */
void conn_reset(struct connection *conn);
/* Records shim_last_error() as what shim_peer_query() says. */
void conn_explain(struct connection *conn, const char *prefix);
/* Ends all that the connection does. Call only from the top of a progress or call. */
void conn_lose(struct connection *conn, int err);
/* Has the next progress do that. Safe anywhere. */
void conn_break(struct connection *conn, int err);
/* Sends a frame without payload, now or as soon as there is room. */
void conn_control(struct connection *conn, const struct frame *frame);
/* Sends what waits. Returns whether anything happened. */
bool conn_push(struct connection *conn);
/*
 * Before disconnecting one peer, or all for SHIM_PEER_ANY: takes back the memory
 * that must outlive its reader.
 */
int conns_await_readers(struct proto *proto, shim_peer_t id);

static inline void conn_schedule(struct connection *conn)
{
	if (list_empty(&conn->backlog))
		list_add_tail(&conn->backlog, &conn->proto->backlog);
}

static inline int conn_send(struct connection *conn, const struct frame *frame,
			    const void *payload)
{
	return conn->link->ops->send(conn->link, frame, payload);
}

/* credit.c */
void credit_refill(struct connection *conn);
void credit_on_recall(struct connection *conn);
int credit_on_return(struct connection *conn, uint64_t len);
/* Whether the budget is spent, and the peer has had its free part too. */
bool credit_is_over_budget(struct connection *conn);

/* Accounts for @len bytes that the peer sent eagerly. */
static inline int credit_spend(struct connection *conn, uint64_t len)
{
	if (len <= TINY_MAX)
		return 0;
	if (unlikely(len > conn->credit_given))
		return fail(EPROTO,
			    "the peer sent more than it had credit for");
	conn->credit_given -= len;
	return 0;
}

/* Call once spent bytes are held or delivered. */
static inline void credit_review(struct connection *conn)
{
	if (unlikely(conn->credit_given < conn->refill_below))
		credit_refill(conn);
}

/* headers.c */
void headers_start(struct connection *conn);
void headers_stop(struct connection *conn);
int headers_refill(struct connection *conn);
/* Refills the throttled connections, now that receives may have made room. */
void headers_review(struct proto *proto);
void headers_on_grant(struct connection *conn, const struct frame *frame);
/* For shim_peer_query(). NULL unless the peer is holding our sends back. */
const char *headers_why_waiting(const struct connection *conn);

/* Accounts for one message of the peer's. */
static inline int headers_spend(struct connection *conn)
{
	if (unlikely(--conn->headers_given < conn->headers_low))
		return headers_refill(conn);
	return 0;
}

/* Any few bytes; tiny sizes come from a pool. */
void *extra_alloc(struct proto *proto, size_t len);
void extra_free(struct proto *proto, void *bytes, size_t len);

/* Memory for @len bytes that came eagerly and have nowhere to go yet. */
void *held_alloc(struct proto *proto, shim_peer_t id, size_t len);
void held_free(struct proto *proto, shim_peer_t id, void *bytes, size_t len);

/*
 * Sends a whole message in one frame. Gives -EAGAIN if it has to wait, and
 * -EMSGSIZE if it must go another way. Set @must_be_safe if there is no request
 * that could wait for that.
 */
static inline int conn_send_message(struct connection *conn, uint32_t flags,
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

	if (unlikely(!conn->headers))
		return -EAGAIN;
	if (len > conn->tiny_max &&
	    (len <= TINY_MAX || len > conn->link->message_max ||
	     len > conn->credit))
		return -EMSGSIZE;
	err = conn_send(conn, &frame, bytes);
	if (unlikely(err))
		return err;
	conn->headers--;
	if (len > TINY_MAX)
		conn->credit -= len;
	conn->sent[SHIM_PROTOCOL_EAGER] += len;
	return 0;
}

#endif
