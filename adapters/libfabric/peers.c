// SPDX-License-Identifier: MIT
#include "peers.h"

#include <inttypes.h>

#define FIRST_SIZE 16

static uint32_t *bucket_of(const struct peers *peers, shim_peer_t id)
{
	const uint64_t hash = id * UINT64_C(0x9e3779b97f4a7c15) >> 32;

	return &peers->buckets[hash & (peers->size - 1)];
}

static void insert(struct peers *peers, fi_addr_t at, shim_peer_t id)
{
	uint32_t *bucket = bucket_of(peers, id);

	peers->ids[at] = id;
	peers->next[at] = *bucket;
	*bucket = at + 1;
}

static int grow(struct peers *peers, fi_addr_t at)
{
	const struct peers old = *peers;
	size_t size = old.size ?: FIRST_SIZE;
	shim_peer_t *arrays;

	while (size <= at)
		size *= 2;
	arrays = calloc(size, sizeof(*arrays) + 2 * sizeof(uint32_t));
	if (!arrays)
		return -FI_ENOMEM;
	peers->size = size;
	peers->ids = arrays;
	peers->buckets = (uint32_t *)(arrays + size);
	peers->next = peers->buckets + size;
	for (size_t i = 0; i < old.size; i++)
		if (old.ids[i])
			insert(peers, i, old.ids[i]);
	free(old.ids);
	return 0;
}

int peers_add(struct peers *peers, struct shim_endpoint *shim, fi_addr_t at,
	      const struct shim_address *address)
{
	int err = at < peers->size ? 0 : grow(peers, at);
	shim_peer_t id = SHIM_PEER_ANY;

	if (!err)
		err = fabric_result(shim_peer_add(shim, address, &id));
	if (!err)
		insert(peers, at, id);
	return err;
}

fi_addr_t peers_find(const struct peers *peers, shim_peer_t id)
{
	uint32_t link = peers->size ? *bucket_of(peers, id) : 0;

	while (link && peers->ids[link - 1] != id)
		link = peers->next[link - 1];
	return link ? link - 1 : FI_ADDR_NOTAVAIL;
}

static bool reporting(void)
{
	return fi_log_enabled(&provider, FI_LOG_INFO, FI_LOG_EP_DATA);
}

static void add_traffic(struct traffic *by_path, struct shim_endpoint *shim,
			shim_peer_t id)
{
	struct shim_peer_info info = { .struct_size = sizeof(info) };
	struct traffic *traffic;

	if (shim_peer_query(shim, id, &info) || !info.path)
		return;
	traffic = &by_path[__builtin_ctz(info.path) % PATH_SLOTS];
	for (size_t i = 0; i < count_of(info.sent); i++) {
		traffic->sent += info.sent[i];
		traffic->received += info.received[i];
	}
}

void peers_remove(struct peers *peers, struct shim_endpoint *shim, fi_addr_t at)
{
	const shim_peer_t id = peers_id(peers, at);
	uint32_t *link;

	if (!id)
		return;
	for (link = bucket_of(peers, id); *link != at + 1;)
		link = &peers->next[*link - 1];
	*link = peers->next[at];
	peers->ids[at] = SHIM_PEER_ANY;

	/* The same address may have been inserted twice. */
	if (peers_find(peers, id) != FI_ADDR_NOTAVAIL)
		return;
	if (reporting())
		add_traffic(peers->past, shim, id);
	shim_peer_release(shim, id);
}

void peers_free(struct peers *peers)
{
	free(peers->ids);
	*peers = (struct peers){};
}

void peers_report(const struct peers *peers, struct shim_endpoint *shim)
{
	struct traffic all[PATH_SLOTS];

	if (!reporting())
		return;
	memcpy(all, peers->past, sizeof(all));
	for (size_t i = 0; i < peers->size; i++)
		if (peers->ids[i] && peers_find(peers, peers->ids[i]) == i)
			add_traffic(all, shim, peers->ids[i]);
	for (int i = 0; i < PATH_SLOTS; i++)
		if (all[i].sent || all[i].received)
			FI_INFO(&provider, FI_LOG_EP_DATA,
				"path %s: sent %" PRIu64
				" bytes, received %" PRIu64 "\n",
				shim_path_name(1 << i), all[i].sent,
				all[i].received);
}
