/* SPDX-License-Identifier: MIT */
/*
 * One end of a request; see wire.h.
 *
 * It ends once, through request_end(). From then on no frame finds it and no
 * new copy starts. When its keys are invalid, and the writes and device copies
 * in flight are over, its type's finish() hands the buffer back.
 */
#ifndef SHIM_PROTO_REQUEST_H
#define SHIM_PROTO_REQUEST_H

#include "path/bulk.h"
#include "conn/connection.h"

/* What a step gives besides 0, for "no more to do", and a negative errno. */
enum step_result {
	/* It did some work and has more. */
	STEP_AGAIN = 1,
	/* It waits for a device copy, a fence or an exporter's answer. */
	STEP_WAIT,
	/* The link is full. */
	STEP_FULL,
};

struct request;

struct request_type {
	/* The bytes flow away from this end. */
	bool source;
	/* Returns a negative errno if the end is worse than @req->error says. */
	int (*finish)(struct request *req);
};

struct request {
	const struct request_type *type;
	struct proto *proto;
	/* NULL once it needs no peer, or has lost it. */
	struct connection *conn;
	struct list by_conn;
	/* 0 until FRAME_RTS. While frames may find it, it is in the hash. */
	uint64_t number;
	struct hash_node by_number;
	bool findable;
	bool initiator;
	/* It ends when the other end says so, not with its last byte. */
	bool awaits_fin;
	/* The other end does. */
	bool owes_fin;
	bool ending;
	/* We gave it up so late that the peer may still act on it. */
	bool may_arrive;
	/* enum shim_protocol */
	uint8_t protocol;
	/* WIRE_OFFER and WIRE_PINNING, while the lease is out. */
	uint8_t lease;
	/* Negative errno, once ending or once a cancel has had to wait. */
	int error;

	/* In conn->unstarted, ->streams or ->in_flight. */
	struct list sending;
	/* In the last of those: where its last frame ends in the link's stream. */
	uint64_t safe_at;
	/* In proto->busy, where progress calls @step. */
	struct list busy;
	int (*step)(struct request *req);

	/* moved <= granted <= want. Only @want may be less than the length. */
	uint64_t want;
	uint64_t granted;
	uint64_t moved;
	struct buffer buf;
	/* Staging chunks by offset, and where the last one ends. */
	struct list chunks;
	uint64_t staged;
	/* NULL unless the link's hardware moves the bytes; see bulk.h. */
	struct bulk *bulk;

	/* The user's operation, or the peer's. */
	struct shim_envelope envelope;
	struct wire_rts rts;
	void *user_data;
	/* In proto->cancelable, if it is the user's own. */
	struct list by_user_data;
	void *user_buf;
	/* From extra_alloc(): what follows @start in its frame, or a copy to send. */
	void *extra;
	uint32_t extra_len;

	/* A message's target, or its name in the owner's queue. */
	struct shim_target *target;
	void *queued;
	/* Eager bytes that wait for their buffer; from held_alloc(). */
	void *held;
	/* A local copy: its source, and the device's part in it. */
	struct shim_import *import;
	/* Before that, while share_borrow() is in progress. */
	struct entry *importing;
	const char *from;
	struct shim_mem_info from_mem;
	struct hmem_copy *copy;
	struct shim_region *region;
	struct list by_region;
};

/* For any frame of the request but its first. */
static inline uint8_t request_flags(const struct request *req)
{
	return req->initiator ? WIRE_FROM_INITIATOR : 0;
}

/* Whether an eager request has bytes left to send; see wire.h. */
static inline bool conn_is_mid_eager(const struct connection *conn)
{
	return !list_empty(&conn->streams) &&
	       list_first_entry(&conn->streams, struct request, sending)
			       ->protocol == SHIM_PROTOCOL_EAGER;
}

struct chunk;

/* request.c */
struct request *request_new(struct proto *proto, struct connection *conn,
			    const struct request_type *type);
/* Frees a request that nobody else has seen. */
void request_abandon(struct request *req);
void request_publish(struct request *req, uint64_t number);
struct request *request_find(struct connection *conn,
			     const struct frame *frame);
/* Cuts it off from its connection, with no word to the peer. */
void request_detach(struct request *req);
void request_control(struct request *req, enum frame_type type, uint64_t arg1,
		     uint64_t arg2);
/* Both may free @req. The second is for an end that the peer caused. */
void request_end(struct request *req, int err);
void request_end_silently(struct request *req, int err);
/* Lets shim_cancel() find it by @user_data, and undoes that. */
void request_name(struct request *req, void *user_data);
void request_unname(struct request *req);
const void *request_user_data(struct list *link);
/* Adds its bytes to its connection's counts, given how it ends. */
void request_count(struct request *req, int err);
/* Sets @req->may_arrive. Call before giving it up. */
void request_note_reach(struct request *req);
/* Ends it unless the peer is reading memory that must not be freed under it. */
bool request_try_cancel(struct request *req, int err);
/* Has progress call @step until it gives 0. An error ends the request. */
void request_schedule(struct request *req, int (*step)(struct request *req));
/* Runs the steps of all busy requests. Returns whether any did work. */
bool requests_step(struct proto *proto);
int request_on_end(struct connection *conn, const struct frame *frame);

/* send.c */
/* Makes the initiator's end of the user's operation @op. */
int operation_new(struct proto *proto, enum shim_op op,
		  const struct shim_msg *msg, struct request **req);
/* Queues it behind earlier operations. It may be freed on return. */
void operation_post(struct request *req);
/* Sends the first frame of the oldest. Gives 0 or STEP_FULL. */
int operation_start(struct request *req);
int operation_set_extra(struct request *req, size_t len);

/* source.c */
/* Lets the source send up to @limit. */
void source_grant(struct request *req, uint64_t limit);
/* Sends some of what was granted. Gives 0, after which @req may be freed. */
int source_push(struct request *req);
/* Call once the link has taken the last byte of a send. May free @req. */
void source_end_when_safe(struct request *req);
/* Ends the sends that have become safe. Returns whether there were any. */
bool sources_end_safe(struct connection *conn);
/* Starts device copies ahead. Gives 0 and the chunk once @offset is in one. */
int source_stage(struct request *req, uint64_t offset, struct chunk **chunk);
int source_on_pull(struct connection *conn, const struct frame *frame);

/* sink.c */
/* Starts to move req->want bytes into req->buf, by whatever the source chose. */
void sink_start(struct request *req);
/* Takes eager bytes into held memory, if req->buf is unknown, short or special. */
int sink_hold_if_needed(struct request *req);
void sink_held_whole(struct request *req);
/* Asks the source for the bytes, as room for them becomes ready. */
int sink_pull(struct request *req);
void sink_grant(struct request *req, uint64_t limit);
/* Swaps emptied chunks for new ones. Gives 0 if it awaits only the peer. */
int sink_restock(struct request *req);
/* Copies some of the request's bytes in the way that suits its size. */
void sink_copy(struct request *req, void *to, const void *from, size_t len);
/* Accounts for @len bytes at the next place, and passes a full chunk on. */
int sink_advance(struct request *req, size_t len);
/* Call after that, with its result. May free @req. */
void sink_arrived(struct request *req, int err);
/* Where the frame's first bytes will be stored, or NULL if nowhere. */
void *sink_place(struct connection *conn, const struct frame *frame,
		 size_t *room);
int sink_on_data(struct connection *conn, const struct frame *frame,
		 const void *payload);

/* direct.c */
/* Makes the offer's handle if req->buf can be read in place by the peer. */
bool direct_prepare(struct request *req, struct shim_handle *handle);
/* Gives the WIRE_* flags of a new lease on req->number, or 0 if none is free. */
uint8_t lease_open(struct request *req);
enum lease_outcome {
	LEASE_WITHDRAWN,
	LEASE_BEING_READ,
	LEASE_WAS_READ
};
enum lease_outcome lease_close(struct request *req, bool force);
/* Steps of a sink: read an offer, or unload held bytes, and end. */
int direct_accept(struct request *req);
int direct_unload(struct request *req);

/* receive.c */
int receive_on_message(struct connection *conn, const struct frame *frame,
		       const void *payload);
int receive_on_start(struct connection *conn, const struct frame *frame,
		     const void *payload);

/* Cancels a receive that has matched, and loses no message whose send is done. */
void receive_cancel(struct request *req);

/* queue.c */
struct announcement {
	/* In conn->announced. The hash is the request's number. */
	struct hash_node by_number;
	void *queued;
};

int queue_add(struct connection *conn, const struct shim_envelope *envelope,
	      void **queued);
/* Call when the owner has started or discarded a message. */
void queue_left(struct proto *proto, shim_peer_t peer);
void queue_withdraw(struct proto *proto, shim_peer_t peer, void *queued,
		    int err);
/* Queues a message whose cookie is COOKIE_NUMBER. */
int announcement_add(struct connection *conn,
		     const struct shim_envelope *envelope);
/* Forgets one. Returns its name in the owner's queue, or NULL if there is none. */
void *announcement_take(struct connection *conn, uint64_t number);
void announcements_withdraw(struct connection *conn);

/* rma.c: the target's side of a new write, read or atomic. */
void rma_accept(struct request *req);

/* staging.c */
#define CHUNK_SIZE (256 * KIB)

struct chunk {
	struct list node;
	char *bytes;
	/* The part of the request that it carries. */
	uint64_t offset;
	size_t len;
	struct hmem_copy *copy;
	/* The connection whose share it counts against, while there is one. */
	unsigned int *share;
	/* Mask of the memory kinds that it is registered with. */
	uint32_t registered;
	struct bulk_pin pin;
};

/*
 * Adds a chunk for the bytes from req->staged, up to @limit. Gives NULL in
 * @chunk if the request or its connection has its share already.
 */
int chunk_add(struct request *req, uint64_t limit, struct chunk **chunk);
/* Starts the device copy into the chunk, or out of it for a sink. */
int chunk_copy(struct request *req, struct chunk *chunk);
/* Gives 0 once no copy is in flight, STEP_WAIT before, or the copy's error. */
int copy_poll(struct hmem_copy **copy);
void chunk_put(struct request *req, struct chunk *chunk);
void chunks_destroy(struct proto *proto);

static inline struct chunk *chunk_first(const struct request *req)
{
	return list_empty(&req->chunks) ?
		       NULL :
		       list_first_entry(&req->chunks, struct chunk, node);
}

/* NULL if the byte at @offset is in none. Earlier chunks may be gone. */
static inline struct chunk *chunk_at(const struct request *req, uint64_t offset)
{
	list_for_each(pos, &req->chunks) {
		struct chunk *chunk = container_of(pos, struct chunk, node);

		if (offset < chunk->offset + chunk->len)
			return chunk;
	}
	return NULL;
}

#endif
