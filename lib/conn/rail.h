/* SPDX-License-Identifier: MIT */
/*
 * A rail is one of the links to a peer, between one interface at each end. Rail
 * 0 is the connection itself. Each further one is a connection of its own that
 * the user never sees, and whose loss ends only the requests on it.
 */
#ifndef SHIM_CONN_RAIL_H
#define SHIM_CONN_RAIL_H

#include "conn/connection.h"
#include "path/inet/inet.h"

/* One of the endpoint's chosen interfaces. */
struct nic {
	struct iface_addr addr;
	/* By the index in set->choices. Each is opened when a rail needs it. */
	struct nic_path {
		struct path *path;
		uint64_t retry_at;
		char why_not[SHIM_ERROR_TEXT_MAX];
	} paths[PATHS_MAX];
	/* The last few devices asked about, and how far each is from it. */
	struct {
		uint64_t pci;
		unsigned int distance;
	} devices[16];
};

/* For proto/: what the pieces on a rail have shown. A new link starts anew. */
struct rail_pace {
	/* Recent bytes, and the time for which it had pieces. */
	double bytes;
	double ns;
	/* Bytes that it has moved since it last held a request up. */
	uint64_t trusted;
	/* When it was last measured, began its oldest piece, and got one. */
	uint64_t measured_at;
	uint64_t began_at;
	uint64_t used_at;
	/* Trials in a row that have not earned it more than another trial. */
	uint8_t probes;
	/* How long it has moved nothing while others did. */
	uint64_t silent_ns;
	/* After that it gets no piece for a time, which doubles. */
	uint64_t rest_ns;
	uint64_t resume_at;
};

struct rail {
	/* NULL while it is down. */
	struct connection *conn;
	/* Indices among each end's interfaces. */
	uint8_t nic;
	uint8_t their_nic;
	uint64_t stalled_since;
	/* Why it last went down, or NULL. */
	char *why_down;

	/* For proto/. Bytes of pieces: received, and then sent. */
	uint64_t carried[2];
	uint64_t last_piece;
	uint64_t their_last_piece;
	/* Those that this end has dealt out, oldest first, and their new bytes. */
	struct list pieces;
	uint64_t unmeasured;
	struct rail_pace pace;
};

struct rails {
	/* Until the interfaces are paired, only the first is counted. */
	unsigned int count;
	bool paired;
	/* We have sent a RAILS_ASK or a RAILS_OFFER, and await the answer. */
	bool asked;
	uint64_t asked_at;
	uint32_t token;
	/* A mask of those that the server has lost since its last offer. */
	uint8_t given_up;
	/* For proto/: the requests that it stripes, and the least round trip. */
	struct list stripes;
	uint64_t rtt_ns;
	struct rail at[RAILS_MAX];
};

static inline bool rail_is_up(const struct rail *rail)
{
	return rail->conn && rail->conn->state == SHIM_PEER_CONNECTED &&
	       !rail->conn->error;
}

static inline bool rails_are_possible(const struct connection *conn)
{
	return conn->set->nic_count && conn->link->inet &&
	       address_id(&conn->link->inet->remote) !=
		       address_id(&conn->set->host.address);
}

/* rail.c. Makes @conn->rails for a link with @inet. NULL without memory. */
struct rails *rails_get(struct connection *conn);
/* Call during large transfers. Dials the rails that are down, or have stalled. */
void rails_review(struct connection *conn, uint64_t now);
int rails_on_frame(struct connection *conn, const struct frame *frame,
		   const void *payload);
/* As admit() in struct path_upcalls. @slot may be NULL. */
int rail_admit(struct peer_slot *slot, struct link *link);
/* Frees the connection of a further rail that has broken. */
void rail_lose(struct connection *conn);
/* Breaks the rails of a lost connection. The next progress frees them. */
void rails_close(struct connection *conn);
/* Frees those now. */
void rails_reap(struct conn_set *set);
/* For shim_peer_query(). The second appends to @text. */
uint64_t rails_arrived(const struct connection *conn);
void rails_describe(const struct connection *conn, char *text, size_t size);

/* nic.c. Fills in the NICs of the rails, and their count. */
void nics_pair(const struct connection *conn, const struct wire_nic *theirs,
	       unsigned int count);
/* A mask of the NICs that are nearest to the device at the address @pci. */
uint8_t nics_nearest(struct conn_set *set, uint64_t pci);

#endif
