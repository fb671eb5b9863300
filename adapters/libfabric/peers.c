// SPDX-License-Identifier: MIT
#include "peers.h"

#include <inttypes.h>

#define FIRST_SIZE 16

/* A link is an fi_addr_t plus one, so that NULL user data is no address. */
static uint32_t first_link(struct shim_endpoint *shim, shim_peer_t id)
{
	return (uintptr_t)shim_peer_user_data(shim, id);
}

static void set_first_link(struct shim_endpoint *shim, shim_peer_t id,
			   uintptr_t link)
{
	shim_peer_set_user_data(shim, id, (void *)link);
}

static int grow(struct peers *peers, fi_addr_t at)
{
	size_t size = peers->size ?: FIRST_SIZE;
	shim_peer_t *ids;

	while (size <= at)
		size *= 2;
	ids = calloc(size, sizeof(*ids) + sizeof(*peers->next));
	if (!ids)
		return -FI_ENOMEM;
	if (peers->size) {
		memcpy(ids, peers->ids, peers->size * sizeof(*ids));
		memcpy(ids + size, peers->next,
		       peers->size * sizeof(*peers->next));
	}
	free(peers->ids);
	peers->size = size;
	peers->ids = ids;
	peers->next = (uint32_t *)(ids + size);
	return 0;
}

int peers_add(struct peers *peers, struct shim_endpoint *shim, fi_addr_t at,
	      const struct shim_address *address)
{
	int err = at < peers->size ? 0 : grow(peers, at);
	shim_peer_t id = SHIM_PEER_ANY;

	if (!err)
		err = fabric_result(shim_peer_add(shim, address, &id));
	if (err)
		return err;
	peers->ids[at] = id;
	peers->next[at] = first_link(shim, id);
	set_first_link(shim, id, at + 1);
	return 0;
}

fi_addr_t peers_find(struct shim_endpoint *shim, shim_peer_t id)
{
	const uint32_t link = first_link(shim, id);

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
	uint32_t first = first_link(shim, id), *link = &first;

	/* A forked child gets no user data, whatever @at is. */
	if (!first)
		return;
	while (*link != at + 1)
		link = &peers->next[*link - 1];
	*link = peers->next[at];
	peers->ids[at] = SHIM_PEER_ANY;
	set_first_link(shim, id, first);
	if (first)
		return;
	if (reporting())
		add_traffic(peers->past, shim, id);
	shim_peer_release(shim, id);
}

void peers_free(struct peers *peers, struct shim_endpoint *shim)
{
	/* An fi_enable() that failed may be repeated. */
	for (size_t i = 0; i < peers->size; i++)
		if (peers->ids[i])
			set_first_link(shim, peers->ids[i], 0);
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
		if (peers->ids[i] && peers_find(shim, peers->ids[i]) == i)
			add_traffic(all, shim, peers->ids[i]);
	for (int i = 0; i < PATH_SLOTS; i++)
		if (all[i].sent || all[i].received)
			FI_INFO(&provider, FI_LOG_EP_DATA,
				"path %s: sent %" PRIu64
				" bytes, received %" PRIu64 "\n",
				shim_path_name(1 << i), all[i].sent,
				all[i].received);
}
