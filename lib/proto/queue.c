// SPDX-License-Identifier: MIT
/*
 * Putting messages in the owner's queue, and taking them back.
 *
 * A million messages may wait there that were only announced. A transfer for
 * each would be too large, so all they keep is a way to find them by number.
 */
#include "proto/transfer.h"

int queue_add(struct channel *channel, const struct shim_envelope *envelope,
	      void **queued)
{
	struct proto *proto = channel->proto;

	*queued = proto->feeder->owner_ops->queue(proto->feeder, envelope);
	if (!*queued)
		return fail(ENOMEM, "no memory to queue a message");
	proto->queued++;
	channel->queued++;
	return 0;
}

void queue_left(struct proto *proto, shim_peer_t peer)
{
	struct channel *channel = channel_find(proto, peer);

	proto->queued--;
	if (channel)
		channel->queued--;
}

void queue_withdraw(struct proto *proto, shim_peer_t peer, void *queued,
		    int err)
{
	queue_left(proto, peer);
	proto->feeder->owner_ops->withdraw(proto->feeder, queued, -err);
}

int announcement_add(struct channel *channel,
		     const struct shim_envelope *envelope)
{
	struct pool *pool = &channel->proto->announcement_pool;
	struct announcement *announcement;
	int err = channel->announced.buckets ? 0 :
					       hash_init(&channel->announced);

	if (err)
		return err;
	announcement = pool_get(pool);
	if (!announcement)
		return fail_no_memory();
	err = queue_add(channel, envelope, &announcement->queued);
	if (err)
		pool_put(pool, announcement);
	else
		hash_insert(&channel->announced, &announcement->by_number,
			    envelope->cookie);
	return err;
}

void *announcement_take(struct channel *channel, uint64_t number)
{
	struct hash_table *table = &channel->announced;

	if (!table->count)
		return NULL;
	hash_for_each_possible(pos, table, number) {
		void *queued = container_of(pos, struct announcement, by_number)
				       ->queued;

		if (pos->hash != number)
			continue;
		hash_remove(table, pos);
		pool_put(&channel->proto->announcement_pool, pos);
		if (!table->count && table->mask >= KIB)
			hash_destroy(table);
		return queued;
	}
	return NULL;
}

void announcements_withdraw(struct channel *channel)
{
	struct hash_table *table = &channel->announced;

	for (size_t i = 0; table->count; i++)
		while (table->count && table->buckets[i])
			queue_withdraw(
				channel->proto, channel->id,
				announcement_take(channel,
						  table->buckets[i]->hash),
				channel->error);
	hash_destroy(table);
}
