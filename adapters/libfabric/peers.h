/* SPDX-License-Identifier: MIT */
/*
 * One endpoint's peer for each fi_addr_t of its address vector. The peer's user
 * data leads back to the fi_addr_t.
 */
#ifndef SHIM_PROVIDER_PEERS_H
#define SHIM_PROVIDER_PEERS_H

#include "provider.h"

/* One for each bit that an enum shim_path may be. */
#define PATH_SLOTS 8

struct traffic {
	uint64_t sent;
	uint64_t received;
};

struct peers {
	/* By fi_addr_t; SHIM_PEER_ANY where there is no address. */
	shim_peer_t *ids;
	/* Of each array: 0 or a power of two. */
	size_t size;
	/* Links the entries of an address that was inserted more than once. */
	uint32_t *next;
	/* That of the peers that were removed, by path. */
	struct traffic past[PATH_SLOTS];
};

int peers_add(struct peers *peers, struct shim_endpoint *shim, fi_addr_t at,
	      const struct shim_address *address);
/* Does nothing where there is no address. */
void peers_remove(struct peers *peers, struct shim_endpoint *shim,
		  fi_addr_t at);
void peers_free(struct peers *peers, struct shim_endpoint *shim);

/* FI_ADDR_NOTAVAIL for a peer that was not added. */
fi_addr_t peers_find(struct shim_endpoint *shim, shim_peer_t id);

/* Logs the bytes that went each way, for FI_LOG_LEVEL=info. */
void peers_report(const struct peers *peers, struct shim_endpoint *shim);

static inline shim_peer_t peers_id(const struct peers *peers, fi_addr_t at)
{
	return likely(at < peers->size) ? peers->ids[at] : SHIM_PEER_ANY;
}

#endif
