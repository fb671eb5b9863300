// SPDX-License-Identifier: MIT
#include "proto/remote.h"

#include <ctype.h>
#include <stdio.h>

#include "base/clock.h"
#include "share/internal.h"
#include "share/live_grant.h"

/* Closed regions that are remembered, so that their keys fail at once. */
#define CLOSED_MAX 256
#define RETRY_NS NS_PER_S
/* Without the mapping the owner is needed too, so giving up early gains little. */
#define IMPORT_TIMEOUT_MS 2000

int remote_cache_open(struct connection *conn)
{
	struct remote_cache *cache = calloc(1, sizeof(*cache));
	int err = cache ? hash_init(&cache->by_key) : fail_no_memory();

	if (err) {
		free(cache);
		return err;
	}
	list_init(&cache->open);
	list_init(&cache->closed);
	list_init(&cache->batch_queue);
	conn->remote = cache;
	return 0;
}

static struct remote_region *oldest(const struct list *list)
{
	return list_first_entry(list, struct remote_region, lru);
}

void remote_cache_close(struct connection *conn)
{
	struct remote_cache *cache = conn->remote;

	if (!cache)
		return;
	list_for_each_safe(pos, &cache->open)
		remote_drop(conn, container_of(pos, struct remote_region, lru));
	list_for_each_safe(pos, &cache->closed)
		remote_drop(conn, container_of(pos, struct remote_region, lru));
	hash_destroy(&cache->by_key);
	free(cache);
	conn->remote = NULL;
}

static void unmap(struct remote_region *region)
{
	shim_import_release(region->import);
	region->import = NULL;
	region->mapped = NULL;
}

/* Lets go of what a region that no request holds does not need. */
static void tidy(struct proto *proto, struct remote_region *region)
{
	if (region->holders)
		return;
	/* Nothing would finish it, and other imports wait their turn. */
	if (region->importing)
		share_import_cancel(region->importing);
	region->importing = NULL;
	if (region->state < REMOTE_CLOSED)
		return;
	unmap(region);
	module_release(proto->memory.ctx, region->grant);
	region->grant = 0;
	if (region->state == REMOTE_DROPPED)
		free(region);
}

void remote_hold(struct connection *conn, struct remote_region *region)
{
	region->holders++;
	if (region->state != REMOTE_CLOSED)
		list_move_tail(&region->lru, &conn->remote->open);
}

void remote_put(struct proto *proto, struct remote_region *region)
{
	region->holders--;
	tidy(proto, region);
}

static void wake_waiters(struct remote_region *region)
{
	list_for_each_safe(pos, &region->waiters) {
		list_del_init(pos);
		request_schedule(container_of(pos, struct request, sending));
	}
}

void remote_drop(struct connection *conn, struct remote_region *region)
{
	struct remote_cache *cache = conn->remote;

	if (region->state == REMOTE_DROPPED)
		return;
	hash_remove(&cache->by_key, &region->by_key);
	list_del(&region->lru);
	cache->closed_count -= region->state == REMOTE_CLOSED;
	cache->slots_used[region->slot / 64] &= ~(UINT64_C(1)
						  << region->slot % 64);
	region->state = REMOTE_DROPPED;
	wake_waiters(region);
	tidy(proto_of(conn), region);
}

void remote_drop_between(struct connection *conn, int64_t start, int64_t end)
{
	list_for_each_safe(pos, &conn->remote->open) {
		struct remote_region *region =
			container_of(pos, struct remote_region, lru);

		if (region->state == REMOTE_ASKED ||
		    (region->answer.ways && region->answer.start < end &&
		     start < region->answer.end))
			remote_drop(conn, region);
	}
}

static int make_room(struct connection *conn)
{
	struct remote_cache *cache = conn->remote;
	struct remote_region *victim;

	if (cache->by_key.count < LINK_REGIONS)
		return 0;
	victim = oldest(cache->closed_count ? &cache->closed : &cache->open);
	if (victim->holders)
		return fail(
			ENOSPC,
			"%u of the peer's regions are in use, which is the limit",
			LINK_REGIONS);
	remote_drop(conn, victim);
	return 0;
}

/* The lowest that is free, which keeps the owner's table short. */
static uint32_t take_slot(struct remote_cache *cache)
{
	uint32_t word = 0, bit;

	while (cache->slots_used[word] == UINT64_MAX)
		word++;
	bit = __builtin_ctzll(~cache->slots_used[word]);
	cache->slots_used[word] |= UINT64_C(1) << bit;
	return word * 64 + bit;
}

int remote_ask(struct connection *conn, uint64_t key,
	       struct remote_region **out)
{
	struct remote_cache *cache = conn->remote;
	struct remote_region *region;
	int err = make_room(conn);

	if (err)
		return err;
	region = calloc(1, sizeof(*region));
	if (!region)
		return fail_no_memory();
	region->key = key;
	region->serial = ++cache->last_serial;
	region->slot = take_slot(cache);
	list_init(&region->waiters);
	list_add_tail(&region->lru, &cache->open);
	hash_insert(&cache->by_key, &region->by_key, hash_mix(key, 0));
	conn_control(conn, &(struct frame){
				   .type = FRAME_LOOKUP,
				   .arg = { key, region->serial, region->slot },
			   });
	*out = region;
	return 0;
}

enum remote_state remote_check(const struct connection *conn,
			       const struct remote_region *region)
{
	const struct link_regions *theirs = conn->link->their_regions;
	uint32_t word;

	if (region->state != REMOTE_READY || !theirs)
		return region->state;
	/* Pairs with the fence in offers_close(). */
	atomic_thread_fence(memory_order_acquire);
	word = atomic_load(&theirs->slots[region->slot]);
	if (word == slot_word(region->serial, SLOT_CLOSED))
		return REMOTE_CLOSED;
	if (word != slot_word(region->serial, SLOT_OPEN) ||
	    (region->import && share_exporter_died(region->import)))
		return REMOTE_DROPPED;
	return REMOTE_READY;
}

bool remote_is_stale(const struct connection *conn,
		     const struct remote_region *region)
{
	const struct link_regions *theirs = conn->link->their_regions;
	const enum remote_state state = remote_check(conn, region);

	if (state == REMOTE_CLOSED)
		return !region->answer.ways ||
		       (theirs &&
			theirs->key_epoch != region->answer.key_epoch);
	return state == REMOTE_DROPPED ||
	       (region->retry_at && !region->answer.ways &&
		clock_coarse_ns() >= region->retry_at);
}

static int import_mapping(struct proto *proto, struct remote_region *region)
{
	const struct memory_policy *policy = &proto->memory;
	const struct wire_region *answer = &region->answer;
	const int err =
		share_import_internal(policy->ctx, &answer->handle,
				      policy->vendor_calls, IMPORT_TIMEOUT_MS,
				      &region->importing, &region->import);

	return err   ?:
		       import_locate(policy, region->import,
				     answer->handle_offset, answer->len,
				     &region->mapped, &region->mem);
}

static void lose_way(struct remote_region *region, uint32_t way)
{
	region->answer.ways &= ~way;
	region->retry_at = clock_coarse_ns() + RETRY_NS;
	snprintf(region->answer.why, sizeof(region->answer.why), "%s",
		 shim_last_error());
}

int remote_import(struct proto *proto, struct remote_region *region)
{
	const struct wire_region *answer = &region->answer;
	int err = answer->ways & WAY_MAPPING ? import_mapping(proto, region) :
					       0;

	if (err == -EINPROGRESS)
		return STEP_WAIT;
	if (err) {
		lose_way(region, WAY_MAPPING);
		unmap(region);
	}
	if (answer->ways & WAY_GRANT &&
	    live_grant_import(proto->memory.ctx, answer->token, &region->grant))
		lose_way(region, WAY_GRANT);
	region->state = REMOTE_READY;
	return 0;
}

static void take_answer(struct connection *conn, struct remote_region *region,
			const void *payload)
{
	struct wire_region *answer = &region->answer;

	memcpy(answer, payload, sizeof(*answer));
	answer->ways &= link_ways(conn->link);
	answer->why[sizeof(answer->why) - 1] = '\0';
	for (char *c = answer->why; *c; c++)
		if (iscntrl((unsigned char)*c))
			*c = '?';
	if (answer->retry)
		region->retry_at = clock_coarse_ns() + RETRY_NS;
	region->state = REMOTE_ANSWERED;
	wake_waiters(region);
}

static void take_close(struct connection *conn, struct remote_region *region)
{
	struct remote_cache *cache = conn->remote;

	region->state = REMOTE_CLOSED;
	list_move_tail(&region->lru, &cache->closed);
	tidy(proto_of(conn), region);
	if (++cache->closed_count > CLOSED_MAX)
		remote_drop(conn, oldest(&cache->closed));
}

int remote_on_frame(struct connection *conn, const struct frame *frame,
		    const void *payload)
{
	struct remote_region *region =
		conn->remote ? remote_find(conn, frame->arg[0]) : NULL;
	const bool answers = frame->type == FRAME_REGION;

	/* A region that was dropped leaves frames on their way. */
	if (!region || region->serial != frame->arg[1])
		return 0;
	if (answers != (region->state == REMOTE_ASKED) ||
	    region->state == REMOTE_CLOSED ||
	    (frame->len && frame->len != sizeof(region->answer)))
		return out_of_turn(frame);

	if (!answers) {
		take_close(conn, region);
	} else if (frame->len) {
		take_answer(conn, region, payload);
	} else {
		region->unknown = true;
		remote_drop(conn, region);
	}
	return 0;
}
