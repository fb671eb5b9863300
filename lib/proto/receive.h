/* SPDX-License-Identifier: MIT */
/* Messages that arrive, between the dispatch of frames and the owner's queue. */
#ifndef SHIM_PROTO_RECEIVE_H
#define SHIM_PROTO_RECEIVE_H

#include "proto/request.h"

/* receive.c */
extern const struct request_type incoming_message;

/* Takes a MESSAGE frame. */
int receive_whole(struct connection *conn, const struct frame *frame,
		  const void *payload);
/* Matches or queues the message of a new request. An error loses the peer. */
int receive_accept(struct request *req);
/* Hands a cancelled receive back, and offers its message again. */
void receive_requeue(struct request *req);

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
/* Queues a message whose cookie is its number. */
int announcement_add(struct connection *conn,
		     const struct shim_envelope *envelope);
/* Forgets one. Returns its name in the owner's queue, or NULL if there is none. */
void *announcement_take(struct connection *conn, uint64_t number);
void announcements_withdraw(struct connection *conn);

#endif
