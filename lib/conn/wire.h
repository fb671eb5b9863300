/* SPDX-License-Identifier: MIT */
/*
 * The frames, which are the same on every path.
 *
 * A message that fits one frame is a FRAME_MESSAGE. Everything else is a
 * request: its initiator numbers it and sends FRAME_RTS, bytes flow from a
 * source to a sink, and either end may stop it. Numbers never repeat, so a
 * late frame finds no request and is dropped. That is what invalidates a
 * cancelled buffer.
 *
 * Nothing is started while the bytes of an eager request are being sent. So a
 * message that is part way is the newest, and can be matched again in order.
 */
#ifndef SHIM_CONN_WIRE_H
#define SHIM_CONN_WIRE_H

#include <shim/rma.h>
#include <shim/share.h>

#include "path/rdma.h"

enum frame_type {
	/* arg: tag, data. The payload is the message. */
	FRAME_MESSAGE = 1,
	/* arg: number, length, tag or key. The payload is a struct wire_rts. */
	FRAME_RTS,
	/*
	 * This end has finished. arg: number, positive errno or 0, and for a list
	 * that failed, the segment at fault, counted from 1.
	 */
	FRAME_FIN,

	/* These go to the protocol of the request whose number is in arg[0]. */
	/* From the sink. Then: send up to here, bytes wanted in all. */
	FRAME_CTS,
	/* From the source. Then: offset. */
	FRAME_DATA,
	/* From a list's initiator. The payload is the next struct wire_range's. */
	FRAME_RANGES,
	/* The next three are for RDMA. From the sink. Then: the key. */
	FRAME_KEY,
	/* From the source. Then: offset, length. */
	FRAME_WRITTEN,
	/*
	 * Voids the grants not yet filled. With RDMA, the sink echoes it. With a
	 * ring, then: enum ring_refusal.
	 */
	FRAME_REWIND,
	/*
	 * From the sink, which will fetch the bytes in pieces. Then: how many it
	 * wants, and 1 once it has them. The source answers the first when its
	 * buffer is ready, with a mask of the interfaces that it prefers.
	 */
	FRAME_STRIPE,
	/* The rest are for a ring. The source's has a struct wire_ring. */
	FRAME_RING,
	/* From the source. Then: the ring << 32 | the slot's offset, its length. */
	FRAME_FILLED,
	/* Answers each of those with its slot, even if the request has ended. */
	FRAME_DRAINED,

	/* The next four are for proto/remote.h. arg: key, serial number, slot. */
	FRAME_LOOKUP,
	/* arg: key, serial. A struct wire_region follows if the key is known. */
	FRAME_REGION,
	/* arg: key, serial. */
	FRAME_CLOSED,
	/* arg: which counter, and how many operations besides a shared word's. */
	FRAME_ACCESSED,

	/*
	 * From the sink, in the place of an RTS: it starts a request for a piece
	 * of another. arg: its number, with PIECE_NUMBER; the other's. The flags
	 * are those for the other, and the payload is a struct wire_piece.
	 */
	FRAME_PIECE,
	/* See rail.c. arg: enum rails_step, and what that says. */
	FRAME_RAILS,

	/* From here on, flow control. arg: more bytes that may be sent eagerly. */
	FRAME_CREDIT,
	/* Asks for the credit beyond CREDIT_FLOOR. */
	FRAME_RECALL,
	/* arg: credit that will not be used. */
	FRAME_RETURN,
	/* arg: more messages that may be sent; 1 if TINY_MAX is suspended. */
	FRAME_HEADERS,
};

/* Flags of FRAME_MESSAGE and FRAME_RTS, with their public values. */
#define WIRE_ENVELOPE_FLAGS (SHIM_MSG_TAGGED | SHIM_MSG_DATA)
/* FRAME_RTS: the bytes follow eagerly. */
#define WIRE_EAGER (1u << 2)
/* FRAME_RTS: a handle follows, through which the sink may read the bytes. */
#define WIRE_OFFER (1u << 3)
/* FRAME_RTS: the source waits for FRAME_FIN, even if it is eager. */
#define WIRE_CONFIRM (1u << 4)
/* FRAME_RTS: the offered memory must not be freed under a reader. */
#define WIRE_PINNING (1u << 5)
/* FRAME_CTS: the receive cannot be cancelled, so no FRAME_FIN will follow. */
#define WIRE_NO_FIN (1u << 4)
/* FRAME_RTS: the source is on a device. FRAME_CTS: the sink asks for its ring. */
#define WIRE_DEVICE (1u << 6)
/* FRAME_KEY: the sink takes no FRAME_DATA in the place of a write. */
#define WIRE_KEY_ONLY (1u << 6)
/* Any later frame of a request: it comes from the initiator. */
#define WIRE_FROM_INITIATOR (1u << 7)

/* Payload that a header's credit always covers. */
#define INLINE_MAX sizeof(uint64_t)
/* Payload that it covers while the receiver is within its budget. */
#define TINY_MAX SHIM_INJECT_MAX
#define EAGER_MAX (64 * KIB)
/* Credit that each end has from the start, and may always get back. */
#define CREDIT_FLOOR EAGER_MAX
#define HEADER_FLOOR 256

/* An offer's handle, or an atomic's operand and compare arrays, may follow. */
struct wire_rts {
	uint64_t data;
	uint64_t region_offset;
	/* Where the bytes start in what the handle covers. */
	uint64_t offer_offset;
	/* SHIM_OP_SEND, _WRITE, _READ or _ATOMIC. */
	uint8_t op;
	uint8_t atomic_op;
	uint8_t atomic_type;
	/* RTS_* */
	uint8_t flags;
	/* An atomic's elements, or a list's segments. */
	uint32_t count;
};

/* A read or a write of a list, whose FRAME_RANGES follow. */
#define RTS_LIST (1u << 0)
/* The read or write is over, and the owner has only to report it. */
#define RTS_NOTICE (1u << 1)

/* Where one segment of a list lies at the owner. */
struct wire_range {
	uint64_t key;
	uint64_t offset;
	uint64_t len;
};

#define PIECE_NUMBER (UINT64_C(1) << 63)

struct wire_piece {
	uint64_t offset;
	uint64_t len;
};

/* The client is the end that dialled the first link. */
enum rails_step {
	/* From the client. */
	RAILS_ASK,
	/*
	 * From the server, with a struct wire_nic for each of its interfaces.
	 * Then: the token; a mask of the rails that it has given up.
	 */
	RAILS_OFFER,
	/* From the client. Then: how many rails; a byte for each, with its NICs. */
	RAILS_PAIRED,
};

struct wire_nic {
	uint8_t ip[16];
	/* Zeros if the server cannot listen there. */
	uint8_t port[2];
};

/* The ways to a region that need nothing from its owner. */
#define WAY_MAPPING (1u << 0)
#define WAY_GRANT (1u << 1)
#define WAY_RDMA (1u << 2)

static inline uint32_t link_ways(const struct link *link)
{
	if (link->rdma)
		return WAY_RDMA;
	return link->their_regions ? WAY_MAPPING | WAY_GRANT : 0;
}

/* What an owner tells a peer that has a region's key. */
struct wire_region {
	uint64_t first_offset;
	uint64_t len;
	/* Where it lies, from an arbitrary origin. This shows which overlap. */
	int64_t start;
	int64_t end;
	/* That of struct link_regions. */
	uint64_t key_epoch;
	uint32_t access;
	/* WAY_* */
	uint16_t ways;
	/* A way is lacking only for now. */
	uint16_t retry;
	/* WAY_MAPPING: its allocation, and where it starts in that. */
	struct shim_handle handle;
	uint64_t handle_offset;
	/* WAY_GRANT: the module's token. */
	uint8_t token[16];
	/* WAY_RDMA: its key, and unless zeros, one to read the key epoch with. */
	struct rdma_key rdma_key;
	struct rdma_key epoch_key;
	/* Why there are no more ways. */
	char why[320];
};

enum slot_state {
	/* The owner has forgotten the slot, whatever became of the region. */
	SLOT_VOID,
	SLOT_OPEN,
	SLOT_CLOSED,
};

/* What the owner stores in struct link_regions for the lookup @serial. */
static inline uint32_t slot_word(uint64_t serial, enum slot_state state)
{
	return serial << 2 | state;
}

/* Most segments in the lists that one end has begun and not ended. */
#define OPEN_SEGMENTS_MAX (2 * SHIM_LIST_MAX)

/* Offers a ring. One that is yet to be made ends before @handle. */
struct wire_ring {
	uint64_t kind;
	uint8_t uuid[16];
	struct shim_handle handle;
};

enum ring_refusal {
	RING_NOT_ON_DEVICE,
	RING_BUDGET_SPENT,
	RING_NO_MEMORY,
	RING_FAILED,
	RING_NOT_VISIBLE,
	RING_NO_PEER_ACCESS,
	RING_NOT_IMPORTED,
	RING_SEVERAL_DEVICES,
};

#define WIRE_RTS_MAX (sizeof(struct wire_rts) + 2 * SHIM_ATOMIC_LEN_MAX)

_Static_assert(sizeof(struct wire_rts) == 32, "RTS layout");
_Static_assert(WIRE_RTS_MAX <= LINK_FRAME_MIN, "an atomic fits one frame");

#endif
