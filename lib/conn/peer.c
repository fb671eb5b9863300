// SPDX-License-Identifier: MIT
/* The table of peers. */
#include <inttypes.h>
#include <stdio.h>

#include "base/sized.h"
#include "conn/connection.h"

#define GENERATION (UINT64_C(1) << 32)
/* Lost peers that were never added and that the user can still ask about. */
#define DEPARTED_KEPT 1024

int peers_init(struct proto *proto)
{
	list_init(&proto->departed);
	return hash_init(&proto->peers_by_address);
}

/* The table doubles, but a slot is not touched before it is needed. */
static int add_slot(struct proto *proto)
{
	const uint32_t index = proto->peer_slots ?: 1;

	if (index > PEERS_MAX)
		return fail(ENOSPC, "an endpoint has at most %u peers",
			    PEERS_MAX);
	if (!(index & (index - 1))) {
		struct peer_slot *slots = reallocarray(proto->peers,
						       2 * (size_t)index,
						       sizeof(*slots));

		if (!slots)
			return fail_no_memory();
		slots[0] = (struct peer_slot){};
		proto->peers = slots;
	}
	proto->peers[index] = (struct peer_slot){ .id = index };
	proto->free_slot = index;
	proto->peer_slots = index + 1;
	return 0;
}

int peer_for_address(struct proto *proto, uint64_t address_id,
		     struct peer_slot **slot)
{
	/* The mix is one to one, so equal hashes mean equal ids. */
	const uint64_t hash = hash_mix(address_id, 0);
	struct peer *peer;

	hash_for_each_possible(pos, &proto->peers_by_address, hash) {
		if (pos->hash != hash)
			continue;
		peer = container_of(pos, struct peer, by_address);
		*slot = peer_slot_of(proto, peer->id);
		return 0;
	}

	if (!proto->free_slot) {
		int err = add_slot(proto);

		if (err)
			return err;
	}
	peer = calloc(1, sizeof(*peer));
	if (!peer)
		return fail_no_memory();

	*slot = &proto->peers[proto->free_slot];
	proto->free_slot = (*slot)->next_free;
	(*slot)->peer = peer;
	peer->id = (*slot)->id;
	hash_insert(&proto->peers_by_address, &peer->by_address, hash);
	return 0;
}

int peer_lookup(struct proto *proto, shim_peer_t id, struct peer_slot **slot)
{
	*slot = peer_slot_of(proto, id);
	if (*slot && (*slot)->peer)
		return 0;
	if (id == SHIM_PEER_ANY)
		return fail(EINVAL,
			    "this call needs a peer, not SHIM_PEER_ANY");
	return fail(ENOENT,
		    "%#" PRIx64
		    " is not a peer of this endpoint, or was removed",
		    id);
}

/* The peer has no link, and none of its requests is left. */
static void forget(struct proto *proto, struct peer_slot *slot)
{
	hash_remove(&proto->peers_by_address, &slot->peer->by_address);
	free(slot->peer);
	if (slot->conn)
		conn_destroy(slot->conn);

	*slot = (struct peer_slot){ .id = slot->id + GENERATION,
				    .next_free = proto->free_slot };
	proto->free_slot = (uint32_t)slot->id;
}

void peers_destroy(struct proto *proto)
{
	for (uint32_t i = 0; i < proto->peer_slots; i++)
		if (proto->peers[i].peer)
			forget(proto, &proto->peers[i]);
	free(proto->peers);
	hash_destroy(&proto->peers_by_address);
}

void peer_returned(struct connection *conn)
{
	conn->proto->departed_count -= !list_empty(&conn->departed);
	list_del_init(&conn->departed);
}

void peer_departed(struct connection *conn)
{
	struct proto *proto = conn->proto;

	if (peer_slot_of(proto, conn->id)->added)
		return;
	peer_returned(conn);
	list_add_tail(&conn->departed, &proto->departed);
	proto->departed_count++;

	/* Two per newcomer, so that those with unread messages cannot pile up. */
	for (int i = 0; i < 2 && proto->departed_count > DEPARTED_KEPT; i++) {
		struct connection *oldest = list_first_entry(&proto->departed,
							     struct connection,
							     departed);

		if (oldest->queued)
			list_move_tail(&oldest->departed, &proto->departed);
		else
			forget(proto, peer_slot_of(proto, oldest->id));
	}
}

int proto_peer_add(struct proto *proto, const struct shim_address *bytes,
		   shim_peer_t *id)
{
	struct peer_slot *slot;
	struct address address;
	int err = address_decode(bytes, &address) ?:
			  peer_for_address(proto, address_id(&address), &slot);

	if (err)
		return err;
	/* A sender that has come and gone stays lost the first time. */
	if (slot->peer->address.version && slot->conn &&
	    slot->conn->state == SHIM_PEER_LOST)
		conn_reset(slot->conn);
	if (slot->conn)
		peer_returned(slot->conn);
	slot->added = true;
	slot->peer->address = address;
	*id = slot->id;
	return 0;
}

int proto_peer_release(struct proto *proto, shim_peer_t id)
{
	struct peer_slot *slot;
	int err = peer_lookup(proto, id, &slot);

	if (err || !slot->added)
		return err;
	slot->added = false;
	if (!slot->conn)
		forget(proto, slot);
	else if (slot->conn->state == SHIM_PEER_LOST ||
		 slot->conn->state == SHIM_PEER_IDLE)
		peer_departed(slot->conn);
	return 0;
}

int proto_peer_disconnect(struct proto *proto, shim_peer_t id)
{
	struct peer_slot *slot;
	struct connection *conn;
	int err = peer_lookup(proto, id, &slot);

	if (!err)
		err = conns_await_readers(proto, id);
	conn = conn_find(proto, id);
	if (!err && conn && conn->state != SHIM_PEER_LOST)
		conn_lose(conn, fail(ECANCELED, "it was disconnected here"));
	return err;
}

void proto_peer_forget(struct proto *proto, shim_peer_t id)
{
	struct peer_slot *slot = peer_slot_of(proto, id);

	if (slot)
		forget(proto, slot);
}

int proto_peer_query(struct proto *proto, shim_peer_t id,
		     struct shim_peer_info *out)
{
	struct shim_peer_info info = {};
	const struct connection *conn;
	struct peer_slot *slot;
	int err = peer_lookup(proto, id, &slot);

	if (err)
		return err;
	conn = slot->conn;
	if (conn) {
		info.state = conn->error ? SHIM_PEER_LOST : conn->state;
		info.path = conn->path;
		info.error = -conn->error;
		memcpy(info.sent, conn->sent, sizeof(conn->sent));
		memcpy(info.received, conn->received, sizeof(conn->received));
		snprintf(info.reason, sizeof(info.reason), "%s",
			 headers_why_waiting(conn) ?:
				 conn->reason	   ?:
						     "");
	}
	return sized_write(out, &info, sizeof(info));
}
