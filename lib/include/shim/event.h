/* SPDX-License-Identifier: MIT */
/* What other processes do to a context's exports and imports. */
#ifndef SHIM_EVENT_H
#define SHIM_EVENT_H

#include <shim/share.h>

SHIM_BEGIN_DECLS

/* An import gets one event at most, for whichever happens first. */
enum shim_event_type {
	/* The last import of a SHIM_EXPORT_NOTIFY_IDLE export is done or dead. */
	SHIM_EVENT_IDLE = 1,
	/* An import's export was revoked. */
	SHIM_EVENT_REVOKED,
	/* An import's export was released, or its memory freed. */
	SHIM_EVENT_RELEASED,
	/* An import's exporter exited, was killed or called exec. */
	SHIM_EVENT_EXPORTER_GONE,
};

/**
 * struct shim_event - one event
 * @struct_size: set by the caller
 * @type: enum shim_event_type; skip any that you do not know
 * @exp: the export, for SHIM_EVENT_IDLE; otherwise NULL
 * @imp: the import, for the others; otherwise NULL
 * @user_data: from its options
 * @done: for SHIM_EVENT_IDLE, imports so far that were released
 * @died: and those that ended with their process. A frame that was handed to
 *	N consumers is free once @done + @died has grown by N.
 */
struct shim_event {
	uint32_t struct_size;
	uint32_t type;
	struct shim_export *exp;
	struct shim_import *imp;
	void *user_data;
	uint64_t done;
	uint64_t died;
};

/**
 * shim_event_fd() - get a descriptor that signals events
 * @ctx: the context, which owns the descriptor
 *
 * When poll() or epoll finds it readable, call shim_event_read() until that
 * gives EAGAIN, which may be at once.
 *
 * Return: the descriptor, or a negative errno.
 */
int shim_event_fd(struct shim_context *ctx);

/**
 * shim_event_read() - take the oldest event
 * @ctx: the context
 * @event: gets the event
 * @timeout_ms: how long to wait for one; -1 for ever. A signal does not end the
 *	wait.
 *
 * It also drops cached imports that have gone stale. No event is lost, but
 * releasing an object discards its unread one, and an export's unread events
 * merge. SHIM_EVENT_IDLE is given only if the export has no holder at this call.
 *
 * Return: 0, or a negative errno as from shim_export_query(), or:
 * - EAGAIN: there was none in time
 */
int shim_event_read(struct shim_context *ctx, struct shim_event *event,
		    int timeout_ms);

SHIM_END_DECLS

#endif
