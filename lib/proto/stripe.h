/* SPDX-License-Identifier: MIT */
/*
 * Striping: a large request moves in pieces, each of which is a request of its
 * own on one rail, and moves by any other protocol. The sink deals the pieces
 * out, or the initiator where the owner's NIC serves them.
 *
 * A piece that is late is ended before it is done again, and the whole request
 * outlasts its pieces. So no byte lands twice, or after the buffer is handed back.
 */
#ifndef SHIM_PROTO_STRIPE_H
#define SHIM_PROTO_STRIPE_H

#include "conn/rail.h"
#include "proto/request.h"

#define STRIPE_MIN (512 * KIB)
/* Most pieces that a rail has at a time. */
#define RAIL_DEPTH 16

struct piece {
	struct request *whole;
	/* NULL while it waits to be done again. */
	struct request *req;
	/* In the whole's pieces or undone, and in the rail's if we dealt it. */
	struct list node;
	struct list by_rail;
	struct rma_cursor start;
	uint64_t len;
	/* Its bytes that the rail's pace has taken into account. */
	uint64_t measured;
	uint8_t rail;
};

static inline struct request *stripe_request(struct list *node)
{
	return container_of(node, struct request, state.stripe.node);
}

/* stripe.c. Takes a FRAME_STRIPE for a request of any protocol. */
int stripe_on_frame(struct request *req, const struct frame *frame,
		    const void *payload);

/* stripe_deal.c. Whether to stripe a request of at least STRIPE_MIN bytes. */
bool stripe_pays(struct request *req);
/* Gives the rails pieces, and takes late ones back. Returns whether time matters. */
bool stripe_deal(struct connection *conn);

/* stripe_piece.c. Starts the next @len bytes on a rail, or the first undone. */
void piece_start(struct request *whole, unsigned int rail, uint64_t len);
void piece_start_again(struct request *whole);
int piece_on_frame(struct connection *conn, const struct frame *frame,
		   const void *payload);
/* As a protocol's release(). */
int pieces_release(struct request *whole);

#endif
