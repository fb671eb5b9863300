// SPDX-License-Identifier: MIT
/* Opening and closing the protocols. */
#include <sched.h>

#include "base/clock.h"
#include "proto/request.h"

static void init_state(struct proto *proto, struct shim_context *ctx,
		       const struct shim_endpoint_opts *opts)
{
	proto->memory = (struct memory_policy){
		.ctx = ctx,
		.vendor_calls = !(opts->flags & SHIM_ENDPOINT_NO_VENDOR_CALLS),
		.peers_may_map = opts->flags & SHIM_ENDPOINT_PEERS_MAY_MAP,
	};
	proto->keep_matched = opts->flags & SHIM_ENDPOINT_KEEP_MATCHED;
	proto->budget = opts->unexpected_bytes;
	proto->last_tick = clock_coarse_ns();
	proto->host.ctx = ctx;
	proto->host.up = &conn_upcalls;
	proto->host.connect_timeout_ns = opts->connect_timeout_ms * NS_PER_MS;

	list_init(&proto->host.strangers);
	proto->copiers[1].read_from_memory = true;
	list_init(&proto->backlog);
	list_init(&proto->busy);
	list_init(&proto->connecting);
	list_init(&proto->creditors);
	list_init(&proto->throttled);
	list_init(&proto->idle_chunks);
	multimap_init(&proto->cancelable, request_user_data);
	pool_init(&proto->announcement_pool, sizeof(struct announcement));
	pool_init(&proto->request_pool, sizeof(struct request));
	pool_init(&proto->control_pool, sizeof(struct control));
	pool_init(&proto->tiny_pool, TINY_MAX);
}

int proto_open(struct proto *proto, struct shim_context *ctx,
	       const struct shim_endpoint_opts *opts,
	       const struct proto_upcalls *up)
{
	int err;

	*proto = (struct proto){ .up = up };
	init_state(proto, ctx, opts);
	err = loop_open(&proto->host.loop);
	if (err)
		return err;

	err = peers_init(proto);
	if (!err)
		err = hash_init(&proto->requests) ?: hash_init(&proto->regions);
	if (!err)
		err = address_create(&proto->host.address);
	if (!err)
		err = paths_open(proto, opts);
	if (err)
		proto_close(proto);
	return err;
}

int proto_shutdown(struct proto *proto)
{
	int err = conns_await_readers(proto, SHIM_PEER_ANY);

	if (err)
		return err;
	proto->shut_down = true;
	for (uint32_t i = 0; i < proto->peer_slots; i++) {
		struct connection *conn = proto->peers[i].conn;

		if (conn && conn->state != SHIM_PEER_LOST)
			conn_lose(conn,
				  fail(ECANCELED, "the endpoint is shut down"));
	}
	paths_close(proto);

	/* What is left waits for a fence, or for the device to let go. */
	list_for_each_safe(pos, &proto->busy)
		request_end(container_of(pos, struct request, busy),
			    -ECANCELED);
	while (!list_empty(&proto->busy))
		if (!requests_step(proto))
			sched_yield();
	return 0;
}

void proto_close(struct proto *proto)
{
	paths_close(proto);
	peers_destroy(proto);
	chunks_destroy(proto);
	hash_destroy(&proto->requests);
	hash_destroy(&proto->regions);
	multimap_destroy(&proto->cancelable);
	pool_destroy(&proto->request_pool);
	pool_destroy(&proto->announcement_pool);
	pool_destroy(&proto->control_pool);
	pool_destroy(&proto->tiny_pool);
	loop_close(&proto->host.loop);
}
