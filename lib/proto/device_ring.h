/* SPDX-License-Identifier: MIT */
/*
 * A ring is device memory that this end fills and one peer reads; see
 * rndv_device.c. A slot is a run of it. It is taken, filled, lent to the peer,
 * and free again only when the peer says so. So a peer that is stopped or lost
 * never reads bytes of a later message, and no ring serves a second connection.
 */
#ifndef SHIM_PROTO_DEVICE_RING_H
#define SHIM_PROTO_DEVICE_RING_H

#include "proto/request.h"

struct device_ring {
	/* In rings->all. */
	struct list node;
	/* NULL once the ring has failed or its peer is lost. */
	struct connection *conn;
	uint32_t id;
	/* Requests that hold it, and those of them that wait for a slot. */
	uint32_t users;
	struct list waiters;
	struct shim_mem_info mem;
	struct hmem_copy *zeroing;
	/* A bit for each 64th of it. */
	uint64_t taken;
	uint64_t lent;
	uint64_t used_at;
};

static inline size_t ring_slot_max(const struct device_ring *ring)
{
	return ring->mem.size / 2;
}

/* Holds the connection's ring on the device of @mem, or returns NULL. */
struct device_ring *ring_get(struct connection *conn,
			     const struct shim_mem_info *mem);
/* Makes and holds one. -ENOSPC if the budget is spent. */
int ring_create(struct connection *conn, const struct shim_mem_info *mem,
		struct device_ring **ring);
/* A step that gives 0 once the peer may see the ring. */
int ring_await_zeros(struct device_ring *ring);
/* Call after ring_await_zeros() has given anything but STEP_WAIT. */
void ring_put(struct proto *proto, struct device_ring *ring);

/* Finds a place for @slot->len bytes. Returns false if there is no room. */
bool ring_take(struct device_ring *ring, struct ring_slot *slot);
void ring_lend(struct device_ring *ring, const struct ring_slot *slot);
/* Frees a slot that was never lent. */
void ring_untake(struct device_ring *ring, const struct ring_slot *slot);
/* Frees one that the peer has read. Returns its ring, or NULL if it was not lent. */
struct device_ring *ring_return(struct connection *conn,
				const struct ring_slot *slot);
void rings_on_lost(struct connection *conn);

#endif
