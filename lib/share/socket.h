/* SPDX-License-Identifier: MIT */
/*
 * The socket route: one request and one reply on each connection. Neither side
 * sends the token; each proves that it knows it.
 */
#ifndef SHIM_SHARE_SOCKET_H
#define SHIM_SHARE_SOCKET_H

#include "base/unix.h"
#include "share/share.h"

/* A request and a refusal start with it, in every version. */
#define SOCKET_VERSION 1
/* A request of any version fits in this many bytes. */
#define REQUEST_SIZE_MAX 256

/*
 * Asks for the table and the liveness pipe too. They follow the file, if any.
 */
#define REQUEST_TABLE (1u << 0)
/*
 * Asks for a hold table, which comes last if the exporter counts this export.
 * The connection then stays open.
 */
#define REQUEST_HOLDS (1u << 1)

struct request {
	struct {
		uint32_t version;
		uint32_t flags;
		uint64_t generation;
		uint8_t nonce[SECRET_SIZE];
	} body;
	uint8_t proof[SECRET_SIZE];
};

/* Comes in place of a reply, and is told from one by its size. */
struct refusal {
	uint32_t version;
	/* A positive errno. */
	int32_t error;
};

struct reply {
	uint8_t proof[SECRET_SIZE];
	struct {
		uint8_t nonce[SECRET_SIZE];
		struct buffer_desc desc;
	} body;
};

/* A reply's body is longer than a request's, so no proof fits both. */
static inline size_t reply_body_size(const struct reply *reply)
{
	return SECRET_SIZE + buffer_desc_size(&reply->body.desc.description);
}

/* Socket names are public, so this one does not give the id away. */
struct unix_name server_name(const uint8_t exporter[EXPORTER_ID_SIZE]);

/* Starts the exporter's thread, once. Needs the lock. */
int server_start(struct share *share);
/* Starts the thread if need be, and has it serve the socket route. */
int server_listen(struct share *share);
/* Has the thread, if it runs, look again at what it must watch. */
void server_wake(struct share *share);
/* Joins the thread, if it runs. The lock must not be held. */
void server_stop(struct share *share);

/* Tells importers, in @handle, where the server listens. */
void server_locate(const struct server *server, struct handle *handle);

#endif
