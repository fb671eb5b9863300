/* SPDX-License-Identifier: MIT */
/*
 * Both ends of a new link prove that they know the secret in the server's
 * address, without sending it:
 *
 *	client				server
 *	HELLO (id, nonce, proof) ->
 *				<-	CHALLENGE (nonce, proof)
 *	RESPONSE (proof)	->
 *				<-	RESULT (error)
 *
 * A HELLO can be replayed, so its proof authenticates nobody. It only decides
 * which connections are dropped first when too many are unauthenticated.
 *
 * On tcp the client then adds a second socket. Its nonce is the server's from
 * above, so it names the link and is of no use for another:
 *
 *	PAIR (id, nonce, proof)	->
 *				<-	PAIRED (proof)
 *
 * The path carries these messages; this file makes and checks them.
 */
#ifndef SHIM_PATH_HANDSHAKE_H
#define SHIM_PATH_HANDSHAKE_H

#include "path/path.h"

/* Covers the handshake, the rings and the frames. */
#define WIRE_VERSION 3

enum handshake_step {
	HANDSHAKE_HELLO = 1,
	HANDSHAKE_CHALLENGE,
	HANDSHAKE_RESPONSE,
	HANDSHAKE_RESULT,
	HANDSHAKE_PAIR,
	HANDSHAKE_PAIRED,
};

/* In the sender's byte order, which @magic shows. */
struct handshake_msg {
	uint32_t magic;
	uint16_t version;
	uint16_t step;
	uint64_t id;
	uint8_t nonce[SECRET_SIZE];
	uint8_t proof[SECRET_SIZE];
	uint32_t error;
	/* In a HELLO, as in struct link. */
	uint32_t rail;
};

struct handshake {
	/* The message that comes next, or 0 once the handshake has passed. */
	enum handshake_step expect;
	uint8_t secret[SECRET_SIZE];
	/* What the proofs cover. */
	struct {
		uint64_t client_id;
		uint64_t server_id;
		uint8_t client_nonce[SECRET_SIZE];
		uint8_t server_nonce[SECRET_SIZE];
		uint32_t path;
		uint32_t step;
	} transcript;
	struct link *link;
	/* In host->unauthenticated, from accepting the link to admitting it. */
	struct list unauthenticated;
	uint64_t deadline;
	/* Its HELLO had a good proof. */
	bool valid_hello;
};

/* Starts the client's side, and makes its HELLO. */
int handshake_start_client(struct handshake *hs, struct link *link,
			   const struct address *server,
			   struct handshake_msg *hello);

/* Starts the server's side. May drop other unauthenticated connections. */
void handshake_start_server(struct handshake *hs, struct link *link);

/*
 * Checks the next message. Send @reply if its step is set, also on failure.
 * A good PAIR gets its reply from handshake_pairs_with().
 */
int handshake_receive(struct handshake *hs, const struct handshake_msg *msg,
		      struct handshake_msg *reply);

/*
 * A busy server may drop a connection that is not established yet. Connecting
 * again tells it from a server that is gone.
 */
static inline int handshake_retry_if_reset(int err)
{
	return err == -ECONNRESET ? -EAGAIN : err;
}

/* Whether the positive @error says that descriptors have run out. */
static inline bool handshake_is_shortage(uint32_t error)
{
	return error == EMFILE || error == ENFILE;
}

/* A RESULT of @err. For a shortage, it may stand in for any other answer. */
struct handshake_msg handshake_refusal(int err);

/*
 * Call after a good RESPONSE. Offers the link to admit(), unless the path has
 * failed with @err. On failure, turns @result into a refusal.
 */
int handshake_admit(struct handshake *hs, int err,
		    struct handshake_msg *result);

/* Continues a client's handshake that has passed, and makes its PAIR. */
void handshake_pair(struct handshake *hs, struct handshake_msg *pair);
/* Whether @second got the PAIR of the admitted @first. Makes the reply if so. */
bool handshake_pairs_with(struct handshake *second,
			  const struct handshake *first,
			  struct handshake_msg *paired);

/* Call before freeing a link whose handshake was started. */
void handshake_end(struct handshake *hs);

/* Drops the unauthenticated connections whose deadline is @now or earlier. */
void handshake_expire(struct path_host *host, uint64_t now);

/*
 * Frees descriptors by dropping the connections that have been unauthenticated
 * for a second. Returns whether there were any.
 */
bool handshake_drop_slow_clients(struct path_host *host);

#endif
