/* SPDX-License-Identifier: MIT */
/* What the protocols for one-sided access share. */
#ifndef SHIM_PROTO_RMA_H
#define SHIM_PROTO_RMA_H

#include "proto/request.h"

/* The rights that a read or a write needs of its regions. */
static inline uint32_t rma_access(const struct request *req)
{
	return req->rts.op == SHIM_OP_WRITE ? SHIM_ACCESS_WRITE :
					      SHIM_ACCESS_READ;
}

/* On the initiator, a single read or write has one range, like a short list. */
static inline uint32_t rma_range_count(const struct request *req)
{
	return req->rts.flags & RTS_LIST ? req->rts.count : 1;
}

static inline struct wire_range rma_range(const struct request *req,
					  uint32_t index)
{
	if (req->rts.flags & RTS_LIST)
		return ((const struct wire_range *)req->extra)[index];
	return (struct wire_range){ req->envelope.tag, req->rts.region_offset,
				    req->want };
}

/* Whether the user's request has yet to be left to the regions' owner. */
static inline bool rma_may_skip_owner(const struct request *req)
{
	return (req->rts.op == SHIM_OP_READ || req->rts.op == SHIM_OP_WRITE) &&
	       req->initiator && !req->through_owner &&
	       !(req->rts.flags & RTS_NOTICE) && rma_range_count(req) &&
	       req->conn->state == SHIM_PEER_CONNECTED &&
	       link_ways(req->conn->link);
}

/* Bytes that lie together at both ends. They start in range @index. */
struct rma_piece {
	struct extent local;
	uint64_t key;
	uint64_t offset;
	uint32_t index;
};

/* rma.c. Steps over up to @max_len bytes. Returns false if none is left. */
bool rma_next(const struct request *req, struct rma_cursor *cursor,
	      uint64_t max_len, struct rma_piece *piece);
/* Sets the initiator's text for an error that the owner gives, and returns it. */
int rma_refusal(int err);

/* rma_sw.c. Makes a new request the owner's end of a peer's operation. */
void rma_accept(struct request *req);
/* Once that has its buffer, switches to a protocol that moves the bytes. */
int rma_move_bytes(struct request *req);

#endif
