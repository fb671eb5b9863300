/* SPDX-License-Identifier: MIT */
/* Registering memory with the device, within the memlock limit. */
#ifndef SHIM_PATH_VERBS_MEMORY_H
#define SHIM_PATH_VERBS_MEMORY_H

#include "path/rdma.h"
#include "path/verbs/device.h"

/* The cache holds this many allocations, or blocks of VERBS_PIECE_MAX at most. */
#define VERBS_CACHE_ENTRIES 256
#define VERBS_PIECE_MAX (4 * MIB)

struct verbs_memory {
	struct verbs_device *device;
	/* The process's memlock limit, or UINT64_MAX if none binds it. */
	uint64_t limit;
	/* Most bytes in one registration; 0 if the limit allows no RDMA. */
	size_t piece;
	/* Host bytes that are registered for RDMA, and those of them exposed. */
	uint64_t pinned;
	uint64_t exposed;
	bool has_dmabuf;
	bool survives_fork;
	uint64_t last_iova;

	struct hash_table cache;
	/* Unused registrations, oldest first: the cache's, and those of chunks. */
	struct list idle_blocks;
	struct list idle_chunks;
	uint64_t swept_at;
};

struct verbs_registration {
	struct verbs_memory *memory;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	char *base;
	size_t len;
	/* Its share of memory->pinned. */
	size_t pinned;
	/* What the device calls @base. */
	uint64_t iova;
	/* The allocation, as far as it is known. */
	uint32_t kind;
	uint64_t id;
	unsigned int users;

	/* With neither of these it has one user, and its own remote key. */
	struct hmem_chunk *chunk;
	bool cached;
	/* The chunk's registration with another device, or NULL. */
	void *next_of_chunk;
	struct hash_node by_block;
	struct list idle;
	uint64_t used_at;
};

uint64_t verbs_memlock_limit(void);
/* Sets an error that names the limit, and how high it must be for @needed. */
int verbs_memlock_refusal(size_t needed);

int verbs_memory_init(struct verbs_memory *memory, struct verbs_device *device);
/* No registration is in use by now. */
void verbs_memory_destroy(struct verbs_memory *memory);

/*
 * Registers the start of @range. For a peer to write it if @exposing: through a
 * window if the result lasts, and otherwise through its own remote key.
 */
int verbs_memory_get(struct verbs_memory *memory, struct rdma_range *range,
		     bool exposing, struct verbs_registration **registration);
/* The same for a batch, with the errors of add() in struct rdma_region_ops. */
int verbs_memory_get_local(struct verbs_memory *memory,
			   struct rdma_range *range, bool writable,
			   bool scattered,
			   struct verbs_registration **registration);
/* Registers exactly @range in @pd, as serve() in that struct says. */
int verbs_memory_get_region(struct verbs_memory *memory, struct ibv_pd *pd,
			    const struct rdma_range *range, uint32_t access,
			    bool may_remap,
			    struct verbs_registration **registration);
void verbs_memory_put(struct verbs_registration *registration);

/* Drops one unused registration, and returns whether there was one. */
bool verbs_memory_evict(struct verbs_memory *memory);
/* Drops the cached blocks of freed allocations, and those long unused. */
void verbs_memory_sweep(struct verbs_memory *memory, uint64_t now);

static inline bool verbs_registration_lasts(const struct verbs_registration *r)
{
	return r->chunk || r->cached;
}

#endif
