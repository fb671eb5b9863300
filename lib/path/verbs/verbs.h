/* SPDX-License-Identifier: MIT */
/*
 * The verbs path. A link has a QP for frames, and a TCP socket that carries
 * control messages and reports a dead peer. Once they are needed, it also has a
 * data QP in each direction for RDMA writes of payload, and region QPs, by which
 * one end reads and writes the other's regions.
 *
 * A write to an invalidated key puts its QP into the error state. So it costs
 * only a data QP, which the next request replaces, and never the frames.
 */
#ifndef SHIM_PATH_VERBS_VERBS_H
#define SHIM_PATH_VERBS_VERBS_H

#include "path/verbs/memory.h"

#define VERBS_RING_MIN (16 * KIB)
#define VERBS_RING_MAX (128 * KIB)
/* Writes of frames that a link may have in flight. */
#define VERBS_SENDS 32
/* One in use, and a spare: only the owner's process can replace a failed one. */
#define VERBS_REGION_QPS 2

enum verbs_ctrl_type {
	/* From the client, and then from the server: its QP for frames. */
	CTRL_LINK = 1,
	/* From the server, at any time until it admits the link. */
	CTRL_REFUSED,
	/* The sink has made a data QP, and the source replies with its own. */
	CTRL_QP_REQUEST,
	CTRL_QP_REPLY,
	CTRL_QP_SINK_CLOSED,
	CTRL_QP_SOURCE_CLOSED,
	/* The last message. It makes up for late or lost acknowledgements. */
	CTRL_CLOSED,
	/* The initiator has made a region QP, and the owner replies or refuses. */
	CTRL_REGION_QP_REQUEST,
	CTRL_REGION_QP_REPLY,
};

/*
 * A control message, on the socket after the handshake. Unused bytes are sent
 * as zero and ignored, so a later version can offer more in them.
 */
struct verbs_ctrl {
	uint32_t type;
	/* A positive errno, a data QP's generation, or a region QP's index. */
	uint32_t number;
	union {
		struct {
			uint64_t ring_addr;
			struct verbs_queue_name queue;
			struct verbs_port port;
			uint32_t ring_key;
			uint32_t ring_size;
			uint32_t takes_rdma;
			/* Of a region QP; 0 refuses it. */
			uint32_t read_depth;
		};
		char cause[120];
		/* How far the end that closed had read its ring. */
		uint64_t read;
	};
};

_Static_assert(sizeof(struct verbs_ctrl) == 128, "message layout");

/* One direction of frames, in bytes since the link began, as link.taken is. */
struct verbs_ring {
	char *bytes;
	/* Ours: posted, and known to be read. The peer's: only read. */
	uint64_t posted;
	uint64_t tail;
};

struct verbs_link {
	struct link link;
	struct verbs_path *path;
	struct list by_path;
	struct inet_conn conn;
	bool connected;
	struct verbs_ctrl ctrl;
	size_t ctrl_have;
	/* In path->unacked, while a control message may be unacknowledged. */
	struct list unacked;

	struct verbs_queue queue;
	struct verbs_port their_port;
	/* Holds both rings. */
	struct ibv_mr *mr;
	size_t ring_size;
	struct verbs_ring tx;
	struct verbs_ring rx;
	uint64_t their_ring;
	uint32_t their_key;
	/* Receives that the peer has posted for us, and that it has yet to hear of. */
	unsigned int credits;
	unsigned int credits_owed;
	size_t room_owed;
	/* In path->unflushed, from a frame until the next flush. */
	struct list unflushed;
	/* Where each write in flight ends, from index @writes_done on. */
	uint64_t write_ends[VERBS_SENDS];
	unsigned int writes_done;

	/* We are the sink of @inbound, and the source of @outbound. */
	struct verbs_data_qp *inbound;
	struct verbs_data_qp *outbound;
	uint32_t last_generation;
	/* After a data QP could not be made, the next try waits until then. */
	uint64_t data_qp_retry_at;
	/* NULL until the peer uses a region of ours, and until we use one of its. */
	struct verbs_owner *owner;
	struct verbs_initiator *initiator;

	/* In path->failed, once @error is set. */
	struct list failed;
	int error;
	char *cause;
	/* The peer sent something malformed, so the rest is not delivered. */
	bool discarding;
};

struct verbs_path {
	struct path path;
	struct verbs_device device;
	struct verbs_memory memory;
	struct inet_listener listener;
	struct list links;
	unsigned int link_count;
	unsigned int writes_in_flight;
	struct list unflushed;
	struct list unacked;
	struct list failed;
};

static inline struct verbs_path *verbs_path_of(struct path *path)
{
	return container_of(path, struct verbs_path, path);
}

static inline struct verbs_link *verbs_link_of(struct link *link)
{
	return container_of(link, struct verbs_link, link);
}

static inline int verbs_ctrl_out_of_turn(void)
{
	return fail(EPROTO, "the peer sent a control message out of turn");
}

/* connect.c */
extern const struct inet_ops verbs_inet_ops;
int verbs_connect(struct path *path, const struct address *address,
		  struct link **link);
void verbs_disconnect(struct link *link);
/* Call when the first write has arrived, which shows that the fabric works. */
int verbs_link_establish(struct verbs_link *link);
void verbs_ctrl_send(struct verbs_link *link, const struct verbs_ctrl *ctrl);
/* Reads the socket, if it is ready. Makes no upcall once @link is connected. */
void verbs_ctrl_receive(struct verbs_link *link);
/* Keeps shim_last_error() for poll(), which delivers what has arrived first. */
void verbs_link_fail(struct verbs_link *link, int err);
/* Returns that error, and restores its text. */
int verbs_link_error(const struct verbs_link *link);

/* ring.c */
/* Bytes that a link locks for rings of this size. */
size_t verbs_rings_footprint(size_t ring_size);
/* Makes the queue pair, and rings of @ring_size or else less. */
int verbs_rings_open(struct verbs_link *link, size_t ring_size);
void verbs_rings_describe(const struct verbs_link *link,
			  struct verbs_ctrl *ctrl);
int verbs_rings_connect(struct verbs_link *link, const struct verbs_ctrl *ctrl);
/* Gives the frames that are not safe yet a short time to arrive. */
void verbs_rings_drain(struct verbs_link *link);
void verbs_rings_close(struct verbs_link *link);
/* Writes the frames held back, if any, and the credits owed. */
void verbs_rings_post(struct verbs_link *link);
void verbs_rings_arrived(struct verbs_link *link, const struct ibv_wc *done);
int verbs_send(struct link *link, const struct frame *frame,
	       const void *payload);
void verbs_flush(struct path *path);
void verbs_update_safe(struct link *link);

/* data_qp.c */
extern const struct rdma_ops verbs_rdma_ops;
int verbs_data_qps_on_ctrl(struct verbs_link *link,
			   const struct verbs_ctrl *ctrl);
void verbs_data_qps_close(struct verbs_link *link);

/* owner.c */
int verbs_serve(struct link *link, const struct rdma_range *range,
		uint32_t access, bool may_remap, struct rdma_key *key,
		struct rdma_region **region);
void verbs_revoke(struct rdma_region *region);
int verbs_owner_on_request(struct verbs_link *link,
			   const struct verbs_ctrl *ctrl);
void verbs_owner_close(struct verbs_link *link);

/* initiator.c */
extern const struct rdma_region_ops verbs_region_ops;
int verbs_initiator_on_reply(struct verbs_link *link,
			     const struct verbs_ctrl *ctrl);
void verbs_initiator_close(struct verbs_link *link);

#endif
