/* SPDX-License-Identifier: MIT */
/* The importer's side of the three routes. */
#ifndef SHIM_SHARE_ROUTE_H
#define SHIM_SHARE_ROUTE_H

#include "share/import/import.h"

struct route {
	enum shim_route id;
	/*
	 * Gets the exporter's table if this is the first contact, and then the
	 * file and the buffer descriptor. Takes the lock as needed. The caller
	 * closes @fetched->fd, even after a failure.
	 */
	int (*fetch)(struct entry *entry, struct fetched *fetched);
	int (*support)(struct shim_context *ctx, struct shim_support *support);
};

extern const struct route module_route, pidfd_route, socket_route;

/*
 * Tries each of @routes in order, and tells in @used which one worked. The caller
 * sets @fetched->call, and with one gets -EINPROGRESS until there is an answer.
 */
int route_fetch(struct entry *entry, uint32_t routes, struct fetched *fetched,
		enum shim_route *used);

/* Counts one use of a counted entry in the module. */
int module_route_count(struct shim_import *imp);
/* Releases the module's import *@id as dead, and sets that to 0. */
int module_route_abandon(struct shim_context *ctx, uint64_t *id);

#endif
