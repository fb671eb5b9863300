// SPDX-License-Identifier: MIT
#include "proto/offer.h"

#include <stdio.h>

#include "share/internal.h"

/* A region that one peer has in a slot of its cache. */
struct offer {
	struct connection *conn;
	struct shim_region *region;
	struct list by_region;
	uint64_t serial;
	uint32_t slot;
	/* NULL unless the NIC serves it. */
	struct rdma_region *served;
};

/* A connection has one from the peer's first lookup on. */
struct offer_table {
	struct offer **by_slot;
	uint32_t size;
	/* In ctx->key_watchers, from an answer until @key_epoch next changes. */
	struct list watcher;
	_Atomic uint64_t *key_epoch;
	/* Without shared memory it is this word, which the NIC serves. */
	_Atomic uint64_t own_epoch;
	struct rdma_region *served_epoch;
	struct rdma_key epoch_key;
};

void offers_note_key_reuse(struct shim_context *ctx)
{
	list_for_each_safe(pos, &ctx->key_watchers) {
		list_del_init(pos);
		++*container_of(pos, struct offer_table, watcher)->key_epoch;
	}
}

static uint64_t watch_keys(struct connection *conn)
{
	struct shim_context *ctx = proto_of(conn)->memory.ctx;
	struct offer_table *table = conn->offers;
	uint64_t epoch;

	pthread_mutex_lock(&ctx->regions_lock);
	table->key_epoch = conn->link->our_regions ?
				   &conn->link->our_regions->key_epoch :
				   &table->own_epoch;
	list_move_tail(&table->watcher, &ctx->key_watchers);
	epoch = *table->key_epoch;
	pthread_mutex_unlock(&ctx->regions_lock);
	return epoch;
}

static void mark(const struct offer *offer, enum slot_state state)
{
	struct link_regions *ours = offer->conn->link->our_regions;

	if (ours)
		ours->slots[offer->slot] = slot_word(offer->serial, state);
}

/* Its slot is marked by now. The pin goes with a region's last offer. */
static void offer_free(struct offer *offer)
{
	struct shim_region *region = offer->region;

	offer->conn->offers->by_slot[offer->slot] = NULL;
	list_del(&offer->by_region);
	if (offer->served)
		offer->conn->link->rdma->regions->revoke(offer->served);
	if (list_empty(&region->offers))
		live_grant_close(region->ctx, &region->grant);
	free(offer);
}

static void withdraw(struct offer *offer)
{
	if (!offer)
		return;
	mark(offer, SLOT_VOID);
	offer_free(offer);
}

void offers_withdraw(struct connection *conn)
{
	struct shim_context *ctx = proto_of(conn)->memory.ctx;
	struct offer_table *table = conn->offers;

	if (!table)
		return;
	/* This goes first, or the peer would take its regions for closed. */
	if (table->served_epoch)
		conn->link->rdma->regions->revoke(table->served_epoch);
	for (uint32_t slot = 0; slot < table->size; slot++)
		withdraw(table->by_slot[slot]);
	pthread_mutex_lock(&ctx->regions_lock);
	/* Nothing will tell the peer of a key's reuse from now on. */
	if (table->key_epoch)
		++*table->key_epoch;
	list_del(&table->watcher);
	pthread_mutex_unlock(&ctx->regions_lock);
	free(table->by_slot);
	free(table);
	conn->offers = NULL;
}

void offers_close(struct shim_region *region)
{
	list_for_each_safe(pos, &region->offers) {
		struct offer *offer = container_of(pos, struct offer,
						   by_region);

		mark(offer, SLOT_CLOSED);
		conn_control(offer->conn,
			     &(struct frame){
				     .type = FRAME_CLOSED,
				     .arg = { region->key, offer->serial } });
		offer_free(offer);
	}
	/* A reader that sees a later store to the memory also sees the mark. */
	atomic_thread_fence(memory_order_seq_cst);
	conns_flush(&region->proto->conns);
}

static int offer_mapping(const struct shim_region *region,
			 const struct shim_mem_info *mem,
			 struct wire_region *answer)
{
	if (!(region->access & SHIM_ACCESS_READ))
		return fail(EACCES, "it cannot be read");
	if (!memory_may_be_mapped(&region->proto->memory, mem))
		return fail(EPERM, "it is not peer-visible");
	if (mem->flags & SHIM_MEM_LEGACY_IPC)
		return fail(EPERM, "it would be freed under a reader");
	answer->handle_offset = region->addr - (char *)mem->base;
	return share_export_cached(region->ctx, mem, &answer->handle);
}

static int offer_grant(struct shim_region *region,
		       const struct shim_mem_info *mem,
		       struct wire_region *answer)
{
	int err;

	if (mem->kind != SHIM_MEM_HOST)
		return fail(EMEDIUMTYPE, "the module grants only host memory");
	err = live_grant_open(region->ctx, &region->grant, region->addr,
			      region->len, region->access);
	if (!err)
		memcpy(answer->token, region->grant.token,
		       sizeof(answer->token));
	return err;
}

static int offer_rdma(struct offer *offer, const struct shim_mem_info *mem,
		      struct wire_region *answer)
{
	const struct shim_region *region = offer->region;
	struct offer_table *table = offer->conn->offers;
	struct link *link = offer->conn->link;
	const struct shim_mem_info host = { .kind = SHIM_MEM_HOST };
	const struct rdma_range range = { region->addr, region->len, mem,
					  NULL };
	const struct rdma_range epoch = { (char *)&table->own_epoch,
					  sizeof(table->own_epoch), &host,
					  NULL };
	int err;

	if (mem->flags & SHIM_MEM_NEEDS_SYNC)
		return fail(EMEDIUMTYPE,
			    "the NIC would not wait for its fences");
	err = link->rdma->regions->serve(link, &range, region->access,
					 region->may_remap, &answer->rdma_key,
					 &offer->served);
	if (err)
		return err;
	/* If this fails, only refusals need the owner. */
	if (!table->served_epoch)
		link->rdma->regions->serve(link, &epoch, SHIM_ACCESS_READ,
					   false, &table->epoch_key,
					   &table->served_epoch);
	answer->epoch_key = table->epoch_key;
	return 0;
}

/* Records how the attempt to offer @way ended. */
static void note_way(struct wire_region *answer, uint32_t way, int err)
{
	const size_t used = strlen(answer->why);

	if (!err) {
		answer->ways |= way;
		return;
	}
	snprintf(answer->why + used, sizeof(answer->why) - used, "%s%s",
		 used ? "; " : "", shim_last_error());
	answer->retry |= err == -ENOMEM || err == -ENOBUFS || err == -EMFILE ||
			 err == -EDQUOT || err == -EFAULT || err == -EAGAIN;
}

static void describe(struct offer *offer, struct wire_region *answer)
{
	struct shim_region *region = offer->region;
	const struct proto *proto = region->proto;
	const uint32_t ways = link_ways(offer->conn->link);
	struct shim_mem_info mem;
	int err;

	answer->first_offset = region->first_offset;
	answer->len = region->len;
	answer->access = region->access;
	answer->start = (intptr_t)((uintptr_t)region->addr - (uintptr_t)proto);
	answer->end = (int64_t)((uint64_t)answer->start + region->len);

	if (proto->late_writes)
		err = fail(EAGAIN, "a cancelled write has yet to land");
	else if (!region->len)
		err = fail(EINVAL, "it is empty");
	else
		err = hmem_identify(region->ctx, region->addr, region->len,
				    region->kind, proto->memory.vendor_calls,
				    &mem);
	if (err) {
		note_way(answer, 0, err);
		return;
	}
	if (ways & WAY_RDMA)
		note_way(answer, WAY_RDMA, offer_rdma(offer, &mem, answer));
	if (ways & WAY_MAPPING)
		note_way(answer, WAY_MAPPING,
			 offer_mapping(region, &mem, answer));
	/* Where there is a mapping, only writes need the pin. */
	if (ways & WAY_GRANT &&
	    (!answer->ways || region->access & SHIM_ACCESS_WRITE))
		note_way(answer, WAY_GRANT, offer_grant(region, &mem, answer));
}

static bool grow_table(struct connection *conn, uint32_t slot)
{
	struct offer_table *table = conn->offers;
	const uint32_t size = min_u64(2 * slot + 16, LINK_REGIONS);
	struct offer **by_slot;

	if (!table) {
		table = calloc(1, sizeof(*table));
		if (!table)
			return false;
		list_init(&table->watcher);
		conn->offers = table;
	}
	if (slot < table->size)
		return true;
	by_slot = reallocarray(table->by_slot, size, sizeof(struct offer *));
	if (!by_slot)
		return false;
	while (table->size < size)
		by_slot[table->size++] = NULL;
	table->by_slot = by_slot;
	return true;
}

int offer_answer(struct connection *conn, const struct frame *frame,
		 struct shim_region *region)
{
	struct frame reply = { .type = FRAME_REGION,
			       .arg = { frame->arg[0], frame->arg[1] } };
	const uint64_t slot = frame->arg[2];
	struct wire_region answer = {};
	struct offer *offer = NULL;

	if (slot >= LINK_REGIONS || !link_ways(conn->link))
		return out_of_turn(frame);
	if (region && grow_table(conn, slot))
		offer = malloc(sizeof(*offer));
	if (!offer) {
		conn_control(conn, &reply);
		return 0;
	}

	*offer = (struct offer){ conn, region, .serial = frame->arg[1],
				 .slot = slot };
	/* In this order, a region that is asked for again keeps its pin. */
	list_add_tail(&offer->by_region, &region->offers);
	withdraw(conn->offers->by_slot[slot]);
	conn->offers->by_slot[slot] = offer;

	describe(offer, &answer);
	answer.key_epoch = watch_keys(conn);
	mark(offer, SLOT_OPEN);
	reply.len = sizeof(answer);
	conn_control_with(conn, &reply, &answer);
	return 0;
}
