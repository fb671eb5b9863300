// SPDX-License-Identifier: MIT
/* Opening and closing an endpoint's set of connections. */
#include "base/clock.h"
#include "conn/rail.h"

int conns_open(struct conn_set *set, struct shim_context *ctx,
	       const struct shim_endpoint_opts *opts,
	       const struct path_upcalls *upcalls, conn_lost_fn *on_lost)
{
	int err;

	*set = (struct conn_set){
		.on_lost = on_lost,
		.budget = opts->unexpected_bytes,
		.last_tick = clock_coarse_ns(),
		.host.ctx = ctx,
		.host.up = upcalls,
	};
	list_init(&set->host.unauthenticated);
	list_init(&set->backlog);
	list_init(&set->connecting);
	list_init(&set->creditors);
	list_init(&set->throttled);
	list_init(&set->departed);
	pool_init(&set->control_pool, sizeof(struct control));

	err = loop_open(&set->host.loop);
	if (err)
		return err;
	err = hash_init(&set->peers_by_address);
	if (!err)
		err = address_create(&set->host.address) ?:
							   paths_open(set, opts);
	if (err)
		conns_close(set);
	return err;
}

void conns_shutdown(struct conn_set *set)
{
	set->shut_down = true;
	for (uint32_t i = 0; i < set->peer_slots; i++) {
		struct connection *conn = set->peers[i].conn;

		if (conn && conn->state != SHIM_PEER_LOST)
			conn_lose(conn,
				  fail(ECANCELED, "the endpoint is shut down"));
	}
	rails_reap(set);
	conns_finish_shutdown(set);
}

bool conns_finish_shutdown(struct conn_set *set)
{
	bool lingers = false;

	for (struct path **path = set->paths; *path; path++)
		lingers |= (*path)->ops->linger && (*path)->ops->linger(*path);
	if (!lingers)
		paths_close(set);
	return !lingers;
}

void conns_close(struct conn_set *set)
{
	paths_close(set);
	peers_destroy(set);
	pool_destroy(&set->control_pool);
	loop_close(&set->host.loop);
}
