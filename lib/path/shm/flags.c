// SPDX-License-Identifier: MIT
/*
 * Finding the ring with a frame among dozens that are in use.
 *
 * Each such link has a flag in the endpoint's doorbell page, which its producer
 * sets after publishing. So a poll reads one cache line instead of every ring.
 * Any peer can garble the flags, so ticks and arming look at the rings
 * themselves.
 */
#include "path/shm/shm.h"

static uint64_t bit_of(uint32_t index)
{
	return UINT64_C(1) << index % 64;
}

static void publish_flag(struct shm_link *link, uint16_t flag)
{
	link->flag = flag;
	atomic_store_explicit(&link->ours->flag, flag, memory_order_relaxed);
}

bool shm_flag_take(struct shm_link *link)
{
	struct shm_path *path = link->path;

	for (uint32_t word = 0; word < SHM_FLAGS / 64; word++) {
		const uint64_t vacant = ~path->flags_taken[word];
		uint32_t index;

		if (!vacant)
			continue;
		index = 64 * word + __builtin_ctzll(vacant);
		path->flags_taken[word] |= bit_of(index);
		path->by_flag[index] = link;
		publish_flag(link, index + 1);
		return true;
	}
	return false;
}

void shm_flag_drop(struct shm_link *link)
{
	const uint32_t index = link->flag - 1;

	if (!link->flag)
		return;
	link->path->flags_taken[index / 64] &= ~bit_of(index);
	link->path->by_flag[index] = NULL;
	publish_flag(link, 0);
}

void shm_flag_raise(struct shm_link *link)
{
	const uint32_t index = atomic_load_explicit(&link->theirs->flag,
						    memory_order_relaxed) -
			       1;

	if (index < SHM_FLAGS && link->their_doorbell_page)
		atomic_fetch_or_explicit(
			&link->their_doorbell_page->flags[index / 64],
			bit_of(index), memory_order_release);
}

/* A flag stays set until a later poll, so that clearing it delays no frame. */
static bool poll_flag(struct shm_path *path, uint32_t index)
{
	struct shm_link *link = path->by_flag[index];

	if (!link || !shm_ring_pending(link)) {
		atomic_fetch_and_explicit(
			&path->doorbell_page->flags[index / 64], ~bit_of(index),
			memory_order_acquire);
		if (!link || !shm_ring_pending(link))
			return false;
		/* It may have more than a batch. */
		atomic_fetch_or_explicit(&path->doorbell_page->flags[index / 64],
					 bit_of(index), memory_order_relaxed);
	}
	shm_ring_consume(link);
	return true;
}

bool shm_poll_flagged(struct shm_path *path)
{
	bool any = false;

	for (uint32_t word = 0; word < SHM_FLAGS / 64; word++) {
		uint64_t raised =
			atomic_load_explicit(&path->doorbell_page->flags[word],
					     memory_order_relaxed);

		for (; raised; raised &= raised - 1)
			any |= poll_flag(path,
					 64 * word + __builtin_ctzll(raised));
	}
	return any;
}
