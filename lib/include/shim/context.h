/* SPDX-License-Identifier: MIT */
/* A context owns allocations, exports, imports and their caches. */
#ifndef SHIM_CONTEXT_H
#define SHIM_CONTEXT_H

#include <shim/common.h>

SHIM_BEGIN_DECLS

/*
 * Keep no released import mapped, and start no thread for the cache. Exports are
 * then cached by their importers only if the socket route has been offered.
 */
#define SHIM_CONTEXT_NO_IMPORT_CACHE (1u << 0)
/* Never load or call a GPU vendor's library. */
#define SHIM_CONTEXT_NO_VENDOR_CALLS (1u << 1)

/**
 * struct shim_context_opts - options of shim_context_open()
 * @struct_size: see common.h
 * @flags: SHIM_CONTEXT_*
 * @routes: mask of SHIM_ROUTE_* that may be used; 0 for all. The SHIM_ROUTE
 *	setting narrows it further.
 * @cache_entries: most released imports to keep mapped; 0 for 8192
 * @cache_bytes: most bytes that they may cover; 0 for 16 GiB
 */
struct shim_context_opts {
	uint32_t struct_size;
	uint32_t flags;
	uint32_t routes;
	uint32_t cache_entries;
	uint64_t cache_bytes;
};

/**
 * shim_context_open() - open a context
 * @opts: or NULL
 * @ctx: gets the context
 *
 * Reads the settings from the environment. One context is enough for a process.
 *
 * Return: 0, or a negative errno:
 * - EINVAL: a setting has a bad value, or SHIM_ROUTE leaves out every route in
 *   @opts
 */
int shim_context_open(const struct shim_context_opts *opts,
		      struct shim_context **ctx);

/**
 * shim_context_close() - close a context, and drop its cached imports
 * @ctx: or NULL
 *
 * Return: 0, or a negative errno:
 * - EBUSY: an endpoint, region, export, import, allocation or other object of
 *   it remains
 */
int shim_context_close(struct shim_context *ctx);

SHIM_END_DECLS

#endif
