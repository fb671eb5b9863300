// SPDX-License-Identifier: MIT
/* Memory for bytes that the library keeps for a while. */
#include "proto/request.h"

void *payload_alloc(struct proto *proto, size_t len)
{
	return len <= TINY_MAX ? pool_get(&proto->tiny_pool) : malloc(len);
}

void payload_free(struct proto *proto, void *bytes, size_t len)
{
	if (len <= TINY_MAX)
		pool_put(&proto->tiny_pool, bytes);
	else
		free(bytes);
}

void *held_alloc(struct proto *proto, const struct shim_envelope *envelope)
{
	struct connection *conn = conn_find(&proto->conns, envelope->peer);
	void *bytes = payload_alloc(proto, envelope->len);

	if (bytes && conn)
		conn->held += max_u64(envelope->len, TINY_MAX);
	return bytes;
}

void held_free(struct proto *proto, const struct shim_envelope *envelope,
	       void *bytes)
{
	struct connection *conn = conn_find(&proto->conns, envelope->peer);

	payload_free(proto, bytes, envelope->len);
	if (conn)
		credit_release(conn, max_u64(envelope->len, TINY_MAX));
}
