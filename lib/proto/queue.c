// SPDX-License-Identifier: MIT
/*
 * Putting messages in the owner's queue, and taking them back.
 *
 * A million messages may wait there that were only announced. A request for
 * each would be too large, so all they keep is a way to find them by number.
 */
#include "proto/receive.h"

int queue_add(struct connection *conn, const struct shim_envelope *envelope,
	      void **queued)
{
	struct proto *proto = proto_of(conn);

	*queued = proto->feeder->owner_ops->queue(proto->feeder, envelope);
	if (!*queued)
		return fail(ENOMEM, "no memory to queue a message");
	proto->conns.queued++;
	conn->queued++;
	return 0;
}

void queue_left(struct proto *proto, shim_peer_t peer)
{
	struct connection *conn = conn_find(&proto->conns, peer);

	proto->conns.queued--;
	if (conn)
		conn->queued--;
}

void queue_withdraw(struct proto *proto, shim_peer_t peer, void *queued,
		    int err)
{
	queue_left(proto, peer);
	proto->feeder->owner_ops->withdraw(proto->feeder, queued, -err);
}

int announcement_add(struct connection *conn,
		     const struct shim_envelope *envelope)
{
	struct pool *pool = &proto_of(conn)->announcement_pool;
	struct announcement *announcement;
	int err = conn->announced.buckets ? 0 : hash_init(&conn->announced);

	if (err)
		return err;
	announcement = pool_get(pool);
	if (!announcement)
		return fail_no_memory();
	err = queue_add(conn, envelope, &announcement->queued);
	if (err)
		pool_put(pool, announcement);
	else
		hash_insert(&conn->announced, &announcement->by_number,
			    envelope->cookie);
	return err;
}

void *announcement_take(struct connection *conn, uint64_t number)
{
	struct hash_table *table = &conn->announced;

	if (!table->count)
		return NULL;
	hash_for_each_possible(pos, table, number) {
		void *queued = container_of(pos, struct announcement, by_number)
				       ->queued;

		if (pos->hash != number)
			continue;
		hash_remove(table, pos);
		pool_put(&proto_of(conn)->announcement_pool, pos);
		if (!table->count && table->mask >= KIB)
			hash_destroy(table);
		return queued;
	}
	return NULL;
}

void announcements_withdraw(struct connection *conn)
{
	struct hash_table *table = &conn->announced;

	for (size_t i = 0; table->count; i++)
		while (table->count && table->buckets[i])
			queue_withdraw(proto_of(conn), conn->id,
				       announcement_take(
					       conn, table->buckets[i]->hash),
				       conn->error);
	hash_destroy(table);
}
