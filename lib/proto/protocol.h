/* SPDX-License-Identifier: MIT */
/*
 * A protocol is one way to move a request's bytes. It has one file, one row in
 * this form, and one member of the union below, which no other file reads.
 */
#ifndef SHIM_PROTO_PROTOCOL_H
#define SHIM_PROTO_PROTOCOL_H

#include "conn/wire.h"
#include "proto/buffer.h"

struct connection;
struct request;

/* What a step gives besides 0, for "no more to do", and a negative errno. */
enum step_result {
	/* It did some work and has more. */
	STEP_AGAIN = 1,
	/* It waits for a device copy or a fence. */
	STEP_WAIT,
	/* The link is full. */
	STEP_FULL,
};

enum abort_cause {
	/* The user asks. Only then may the protocol refuse to stop. */
	CAUSE_CANCEL,
	CAUSE_END,
	/* The link goes as soon as the call returns. */
	CAUSE_DISCONNECT,
};

enum abort_result {
	ABORT_STOPPED,
	/* The peer has all the bytes, so the request has succeeded. */
	ABORT_TOO_LATE,
	/* The request goes on, and ends by itself. */
	ABORT_REFUSED,
	/* The message goes on without the buffer, and needs another receive. */
	ABORT_REQUEUE,
};

/* start(), on_frame() and progress() may end the request, and so free it. */
struct protocol {
	const char *name;
	enum shim_protocol counted_as;

	/*
	 * For the user's operation, sends the first frame, or gives STEP_FULL to
	 * be called again. For any other request, it is called once that has its
	 * buffer. The caller ends the request after an error.
	 */
	int (*start)(struct request *req);
	/* Takes any frame but RTS and FIN. An error loses the peer. */
	int (*on_frame)(struct request *req, const struct frame *frame,
			const void *payload);
	/* Optional. Where a sink's next bytes go, if it can take them as DATA. */
	struct extent (*place)(const struct request *req);
	/* One step: for source_push(), or after request_schedule(). */
	int (*progress)(struct request *req);
	/* Optional. Stops the peer from reaching the buffer. */
	enum abort_result (*abort)(struct request *req, enum abort_cause cause);
	/*
	 * Optional. Frees its state. It is called until it gives 0, which means
	 * that no device has the buffer any more.
	 */
	int (*release)(struct request *req);
};

extern const struct protocol eager_protocol;
extern const struct protocol rndv_copy_protocol;
extern const struct protocol rndv_ipc_protocol;
extern const struct protocol rndv_rdma_protocol;
extern const struct protocol rndv_device_protocol;
extern const struct protocol stripe_protocol;
extern const struct protocol rma_sw_protocol;
extern const struct protocol rma_list_protocol;
extern const struct protocol rma_lookup_protocol;
extern const struct protocol rma_ipc_protocol;
extern const struct protocol rma_rdma_protocol;

/* Enough to keep the device and the link busy at the same time. */
#define STAGING_DEPTH 4

/* Host chunks between device memory and a link; see staging.h. */
struct staging {
	struct hmem_chunk *chunks[STAGING_DEPTH];
	unsigned int count;
	/* Where the last chunk ends in the request's bytes. */
	uint64_t end;
};

/* A copy into a sink's buffer from memory that is mapped here. */
struct local_copy {
	const char *from;
	struct shim_mem_info from_mem;
	uint64_t done;
	struct hmem_copy *in_flight;
};

/* A place in the initiator's ranges. Zeros are the start. */
struct rma_cursor {
	/* Bytes before it, and those of them in range @index. */
	uint64_t done;
	uint64_t skip;
	uint32_t index;
};

struct rma_ipc_state {
	struct rma_cursor cursor;
	/* Where the bytes of this step end. They start at the request's @moved. */
	uint64_t end;
	struct hmem_copy *in_flight;
	struct hmem_chunk *chunk;
	/* Held regions that are ready for the copies. */
	uint32_t prepared;
	bool devices;
};

/* The largest slots that a ring in device memory holds; see device_ring.h. */
#define RING_DEPTH 4

struct ring_slot {
	uint32_t ring;
	uint32_t offset;
	uint32_t len;
};

struct ring_transfer {
	/* Slots that are being filled or drained, oldest first. */
	struct ring_piece {
		struct ring_slot slot;
		struct hmem_copy *copy;
	} pieces[RING_DEPTH];
	uint8_t count;
	/* The sink can reach the source's device. */
	bool reachable;
	/* The source awaits an answer; the sink has the handle. */
	bool offered;
	/* The sink has imported the ring. */
	bool accepted;
	/* Where the last piece ends in the request's bytes. */
	uint64_t started;
	/* A source's ring, and its place among those that wait for a slot. */
	struct device_ring *ring;
	struct list waiting;
	/* From payload_alloc(), once a sink has been offered the ring. */
	struct ring_import *import;
};

/* A request that moves in pieces; see stripe.h. */
struct stripe {
	/* Its pieces that have a request, and those that must be done again. */
	struct list pieces;
	struct list undone;
	uint32_t piece_count;
	/* In rails->stripes, at the end that deals the pieces out. */
	struct list node;
	/* Where the bytes start that were never in a piece. */
	struct rma_cursor next;
	uint64_t in_place;
	/* What has made a piece fail on the first link. */
	int failure;
	/* A mask of the rails that are nearest to the memory at both ends. */
	uint8_t nearest;
	/* When the sink asked the source, or 0 once that has answered. */
	uint64_t asked_at;
};

/* It is zeroed when a protocol is chosen. */
union protocol_state {
	struct {
		/* Bytes that wait for their buffer; from held_alloc(). */
		void *held;
		struct local_copy unload;
	} eager;
	struct {
		struct staging staging;
	} copy;
	struct {
		bool leased;
		struct entry *importing;
		struct shim_import *import;
		struct local_copy read;
	} ipc;
	struct {
		struct staging staging;
		struct rdma_state *more;
	} rdma;
	struct ring_transfer device;
	struct stripe stripe;
	struct {
		/* Ranges that were sent, or that have arrived. */
		uint32_t done;
	} list;
	struct rma_ipc_state rma;
	struct nic_state *nic;
};

/* select.c. The last two give what the protocol's start() does. */
void protocol_select(struct request *req, bool may_offer);
/* Chooses a protocol unless one is under way, and starts it. */
int protocol_start(struct request *req);
/* For protocol_switch(). */
int protocol_start_next(struct request *req);

/* eager.c: gives a new eager request its whole message, from held_alloc(). */
void eager_adopt(struct request *req, void *held);

/* rndv_device.c: takes a FRAME_DRAINED, or a FRAME_FILLED that has no request. */
int rndv_device_on_slot(struct connection *conn, const struct frame *frame);

#endif
