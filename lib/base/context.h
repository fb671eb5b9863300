/* SPDX-License-Identifier: MIT */
/* The context, through which each layer finds its own state. */
#ifndef SHIM_BASE_CONTEXT_H
#define SHIM_BASE_CONTEXT_H

#include <stdatomic.h>

#include "base/fork.h"
#include "base/hash.h"
#include "base/list.h"
#include "base/settings.h"

#define ALL_ACCESS (SHIM_ACCESS_READ | SHIM_ACCESS_WRITE)

struct shim_context {
	/* See fork_check(). */
	unsigned int epoch;
	/* Live dma-buf mappings plus vendor libraries in use; hmem keeps it. */
	atomic_uint special_memory;
	/*
	 * As @special_memory, plus the read-only mappings that the user can
	 * name.
	 */
	atomic_uint special_targets;
	/* A word that is NULL until the process loads a further library. */
	void *const *_Atomic next_library;
	/* Open endpoints, which keep the context from closing. */
	atomic_uint users;
	struct settings settings;
	struct module_client *module;
	struct hmem *hmem;
	struct share *share;
	/*
	 * Keeps an endpoint from being freed while a region of the context
	 * closes its views. It is taken before an endpoint's lock.
	 */
	struct lock views_lock;
	/* No other lock is taken under it. */
	pthread_mutex_t regions_lock;
	/* The context's own regions by key; see proto/region.h. */
	struct hash_table regions;
	/* See share/live_grant.h and proto/offer.c. The same lock guards them. */
	struct list live_grants;
	struct list key_watchers;
};

#endif
