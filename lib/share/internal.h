/* SPDX-License-Identifier: MIT */
/* What messaging uses of sharing, beside shim_import_open(). All thread-safe. */
#ifndef SHIM_SHARE_INTERNAL_H
#define SHIM_SHARE_INTERNAL_H

#include <shim/share.h>

#include "base/context.h"

struct entry;

/*
 * Gives a handle for reading the whole allocation that @info describes, from
 * the export cache. The same allocation gives the same handle, with no system
 * call, until it is freed or evicted. With the module, @info may instead have
 * id 0 and the base and size of a range of ordinary memory, which is pinned.
 */
int share_lend(struct shim_context *ctx, const struct shim_mem_info *info,
	       struct shim_handle *handle);

/*
 * An import for the library's own use: read-only, cached, silent in the
 * user's events, and with no vendor call unless @vendor_calls. It ends with
 * shim_import_release().
 *
 * It never waits for the exporter. After -EINPROGRESS, call again with the same
 * @pending, which starts as NULL; or cancel that, if it has been set.
 */
int share_borrow(struct shim_context *ctx, const struct shim_handle *handle,
		 bool vendor_calls, unsigned int timeout_ms,
		 struct entry **pending, struct shim_import **imp);
void share_borrow_cancel(struct entry *pending);

#endif
