/* SPDX-License-Identifier: MIT */
/* The exports and imports that messaging makes. All are thread-safe. */
#ifndef SHIM_SHARE_INTERNAL_H
#define SHIM_SHARE_INTERNAL_H

#include <shim/share.h>

#include "base/context.h"

struct entry;

/*
 * Gives a handle for reading the whole allocation that @info describes, from
 * the export cache. The same allocation gives the same handle, with no system
 * call, until it is freed or evicted.
 */
int share_export_cached(struct shim_context *ctx,
			const struct shim_mem_info *info,
			struct shim_handle *handle);

/*
 * Makes a read-only, cached import for the library's own use. The user gets no
 * event for it, and no vendor's library is called unless @vendor_calls is set.
 * It ends with shim_import_release().
 *
 * It never waits for the exporter. @pending starts as NULL. After -EINPROGRESS,
 * either call again with the same @pending, or cancel that if it has been set.
 */
int share_import_internal(struct shim_context *ctx,
			  const struct shim_handle *handle, bool vendor_calls,
			  unsigned int timeout_ms, struct entry **pending,
			  struct shim_import **imp);
void share_import_cancel(struct entry *pending);

/* Needs no system call, and so gives false for an exporter that has no thread. */
bool share_exporter_died(const struct shim_import *imp);

#endif
