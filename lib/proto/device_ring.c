// SPDX-License-Identifier: MIT
/* A ring's life: its share of the budget, its slots, and its end when idle. */
#include "proto/device_ring.h"

#include <stdio.h>

#include "base/clock.h"
#include "proto/staging.h"

#define BUDGET (64 * MIB)
#define RING_MIN (BUDGET / 16)
#define UNITS 64
/* Far longer than a step of a job, whose messages must not allocate. */
#define IDLE_NS (2 * NS_PER_S)
/* How soon the driver is asked again after it has refused. */
#define RETRY_NS (250 * NS_PER_MS)

static struct device_ring *ring_at(struct list *node)
{
	return container_of(node, struct device_ring, node);
}

struct device_ring *ring_get(struct connection *conn,
			     const struct shim_mem_info *mem)
{
	list_for_each(pos, &proto_of(conn)->rings.all) {
		struct device_ring *ring = ring_at(pos);

		if (ring->conn == conn && ring->mem.kind == mem->kind &&
		    ring->mem.device == mem->device) {
			ring->users++;
			return ring;
		}
	}
	return NULL;
}

/*
 * A slot comes back some 20 us after it was taken, and within a GPU that is the
 * time to copy 16 MiB twice. So the first peer gets twice that. Copies between
 * GPUs are slower, and seven more peers share the rest.
 */
static size_t next_size(const struct device_rings *rings)
{
	const size_t left = BUDGET - rings->bytes;

	if (!rings->bytes)
		return BUDGET / 2;
	if (left >= BUDGET / 2)
		return 2 * RING_MIN;
	return left >= RING_MIN ? RING_MIN : 0;
}

int ring_create(struct connection *conn, const struct shim_mem_info *mem,
		struct device_ring **out)
{
	struct device_rings *rings = &proto_of(conn)->rings;
	const size_t size = next_size(rings);
	struct device_ring *ring;
	int err;

	if (!size)
		return fail(
			ENOSPC,
			"the rings of other peers have spent the budget of %d MiB of device memory",
			(int)(BUDGET / MIB));
	if (clock_coarse_ns() < rings->retry_at)
		return fail(-rings->error, "cannot make a ring: %s",
			    rings->cause);
	ring = calloc(1, sizeof(*ring));
	if (!ring)
		return fail_no_memory();
	err = hmem_ring_alloc(proto_of(conn)->memory.ctx, mem, size, &ring->mem,
			      &ring->zeroing);
	if (err) {
		free(ring);
		rings->retry_at = clock_coarse_ns() + RETRY_NS;
		rings->error = err;
		snprintf(rings->cause, sizeof(rings->cause), "%s%s",
			 err == -ENOMEM ? "the device is full: " : "",
			 shim_last_error());
		return fail(-err, "cannot make a ring: %s", rings->cause);
	}
	ring->conn = conn;
	ring->id = ++rings->last_id;
	ring->users = 1;
	list_init(&ring->waiters);
	list_add_tail(&ring->node, &rings->all);
	rings->bytes += size;
	*out = ring;
	return 0;
}

int ring_await_zeros(struct device_ring *ring)
{
	const int result = copy_poll(&ring->zeroing);

	if (result < 0)
		ring->conn = NULL;
	if (result || ring->conn)
		return result;
	return fail(EIO, "the ring could not be cleared");
}

/* A peer that is still reading keeps the memory through its import. */
static void ring_free(struct proto *proto, struct device_ring *ring)
{
	proto->rings.bytes -= ring->mem.size;
	list_del(&ring->node);
	hmem_ring_free(proto->memory.ctx, &ring->mem);
	free(ring);
}

void ring_put(struct proto *proto, struct device_ring *ring)
{
	ring->used_at = clock_coarse_ns();
	if (!--ring->users && !ring->conn)
		ring_free(proto, ring);
}

static size_t unit_of(const struct device_ring *ring)
{
	return ring->mem.size / UNITS;
}

static uint64_t units_of(const struct device_ring *ring,
			 const struct ring_slot *slot)
{
	const size_t unit = unit_of(ring);

	return ((UINT64_C(1) << (slot->len + unit - 1) / unit) - 1)
	       << slot->offset / unit;
}

/* The lowest place is the likeliest to be in the device's cache. */
bool ring_take(struct device_ring *ring, struct ring_slot *slot)
{
	uint64_t units;

	slot->ring = ring->id;
	slot->offset = 0;
	for (units = units_of(ring, slot); units & ring->taken; units <<= 1) {
		if (units >> (UNITS - 1))
			return false;
		slot->offset += unit_of(ring);
	}
	ring->taken |= units;
	return true;
}

void ring_lend(struct device_ring *ring, const struct ring_slot *slot)
{
	ring->lent |= units_of(ring, slot);
}

void ring_untake(struct device_ring *ring, const struct ring_slot *slot)
{
	ring->taken &= ~units_of(ring, slot);
}

struct device_ring *ring_return(struct connection *conn,
				const struct ring_slot *slot)
{
	list_for_each(pos, &proto_of(conn)->rings.all) {
		struct device_ring *ring = ring_at(pos);

		if (ring->conn != conn || ring->id != slot->ring)
			continue;
		if (slot->offset >= ring->mem.size ||
		    slot->len > ring_slot_max(ring) ||
		    units_of(ring, slot) & ~ring->lent)
			return NULL;
		ring->lent &= ~units_of(ring, slot);
		ring_untake(ring, slot);
		ring->used_at = clock_coarse_ns();
		return ring;
	}
	return NULL;
}

void rings_on_lost(struct connection *conn)
{
	list_for_each_safe(pos, &proto_of(conn)->rings.all) {
		struct device_ring *ring = ring_at(pos);

		if (ring->conn != conn)
			continue;
		ring->conn = NULL;
		if (!ring->users)
			ring_free(proto_of(conn), ring);
	}
}

static bool is_unused(const struct device_ring *ring)
{
	return !ring->users && !ring->taken;
}

bool proto_has_idle_rings(struct proto *proto)
{
	list_for_each(pos, &proto->rings.all)
		if (is_unused(ring_at(pos)))
			return true;
	return false;
}

void proto_trim_rings(struct proto *proto, uint64_t coarse_now)
{
	list_for_each_safe(pos, &proto->rings.all) {
		struct device_ring *ring = ring_at(pos);

		if (is_unused(ring) && coarse_now >= ring->used_at + IDLE_NS)
			ring_free(proto, ring);
	}
}
