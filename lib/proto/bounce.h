/* SPDX-License-Identifier: MIT */
/*
 * A short message in device memory is copied to pinned host memory first, and is
 * then sent eagerly like any other. One that arrives takes the way back.
 */
#ifndef SHIM_PROTO_BOUNCE_H
#define SHIM_PROTO_BOUNCE_H

#include "proto/request.h"

/* Most bytes of device memory that skip the rendezvous on this connection. */
static inline size_t bounce_max(const struct connection *conn)
{
	/* Above this, the ring is faster than two copies over the bus. */
	return conn->link->leases_out ? 16 * KIB : EAGER_MAX;
}

/* A step that gives 0 once a source's acquired buffer is host memory. */
int bounce_load(struct request *req);
/* A step that gives 0 once a sink's acquired buffer holds its part of @bytes. */
int bounce_store(struct request *req, const void *bytes);
/* As a protocol's release(). The source's buffer is invalid afterwards. */
int bounce_release(struct request *req);

#endif
