// SPDX-License-Identifier: MIT
#include "path/handshake.h"

#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"

#define HANDSHAKE_MAGIC 0x4d494853 /* "SHIM" */
/* A real client that is dropped to keep this limit just connects again. */
#define UNAUTHENTICATED_MAX 256
/* Unauthenticated connections get at most one descriptor in this many. */
#define UNAUTHENTICATED_SHARE 4
#define UNAUTHENTICATED_NS (60 * NS_PER_S)
/* With no descriptor to spare, one this old is dropped for a new client. */
#define UNAUTHENTICATED_GRACE_NS NS_PER_S

_Static_assert(sizeof(struct handshake_msg) == 56, "message layout");

static struct handshake_msg msg_of(enum handshake_step step)
{
	return (struct handshake_msg){
		.magic = HANDSHAKE_MAGIC,
		.version = WIRE_VERSION,
		.step = step,
	};
}

static void start(struct handshake *hs, struct link *link,
		  const struct address *server, enum handshake_step expect)
{
	*hs = (struct handshake){
		.expect = expect,
		.link = link,
		.transcript.server_id = address_id(server),
		.transcript.path = link->ops->id,
	};
	memcpy(hs->secret, server->secret, SECRET_SIZE);
	list_init(&hs->unauthenticated);
}

/* The step is part of the proof, so one side's is of no use to the other. */
static void prove(struct handshake *hs, enum handshake_step step,
		  uint8_t proof[SECRET_SIZE])
{
	hs->transcript.step = step;
	secret_mac(hs->secret, &hs->transcript, sizeof(hs->transcript), proof);
}

/* Makes a HELLO or a PAIR from the client's nonce. */
static void make_first_msg(struct handshake *hs, enum handshake_step step,
			   struct handshake_msg *msg)
{
	*msg = msg_of(step);
	msg->id = hs->transcript.client_id;
	msg->rail = hs->link->rail;
	memcpy(msg->nonce, hs->transcript.client_nonce, SECRET_SIZE);
	prove(hs, step, msg->proof);
}

int handshake_start_client(struct handshake *hs, struct link *link,
			   const struct address *server,
			   struct handshake_msg *hello)
{
	int err;

	start(hs, link, server, HANDSHAKE_CHALLENGE);
	hs->transcript.client_id = address_id(&link->host->address);
	err = random_fill(hs->transcript.client_nonce, SECRET_SIZE);
	make_first_msg(hs, HANDSHAKE_HELLO, hello);
	return err;
}

void handshake_pair(struct handshake *hs, struct handshake_msg *pair)
{
	memcpy(hs->transcript.client_nonce, hs->transcript.server_nonce,
	       SECRET_SIZE);
	memset(hs->transcript.server_nonce, 0, SECRET_SIZE);
	make_first_msg(hs, HANDSHAKE_PAIR, pair);
	hs->expect = HANDSHAKE_PAIRED;
}

bool handshake_pairs_with(struct handshake *second,
			  const struct handshake *first,
			  struct handshake_msg *paired)
{
	if (second->transcript.client_id != first->transcript.client_id ||
	    !secret_equal(second->transcript.client_nonce,
			  first->transcript.server_nonce))
		return false;
	*paired = msg_of(HANDSHAKE_PAIRED);
	prove(second, HANDSHAKE_PAIRED, paired->proof);
	return true;
}

static struct handshake *oldest_unauthenticated(struct path_host *host)
{
	return list_first_entry(&host->unauthenticated, struct handshake,
				unauthenticated);
}

static struct handshake *first_to_drop(struct path_host *host)
{
	list_for_each(pos, &host->unauthenticated) {
		struct handshake *hs = container_of(pos, struct handshake,
						    unauthenticated);

		if (!hs->valid_hello)
			return hs;
	}
	return oldest_unauthenticated(host);
}

static void drop(struct handshake *hs)
{
	hs->link->ops->disconnect(hs->link);
}

static unsigned int unauthenticated_max(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return UNAUTHENTICATED_MAX;
	return min_u64(limit.rlim_cur / UNAUTHENTICATED_SHARE, UNAUTHENTICATED_MAX) ?:
		       1;
}

/* A client that was only stopped connects again. */
static uint64_t time_to_prove(const struct path_host *host)
{
	return host->connect_timeout_ns ?: UNAUTHENTICATED_NS;
}

void handshake_start_server(struct handshake *hs, struct link *link)
{
	const unsigned int most = unauthenticated_max();
	struct path_host *host = link->host;

	while (host->unauthenticated_count >= most)
		drop(first_to_drop(host));
	start(hs, link, &host->address, HANDSHAKE_HELLO);
	hs->deadline = clock_ns() + time_to_prove(host);
	list_add_tail(&hs->unauthenticated, &host->unauthenticated);
	host->unauthenticated_count++;
}

void handshake_end(struct handshake *hs)
{
	if (!hs->link || list_empty(&hs->unauthenticated))
		return;
	list_del_init(&hs->unauthenticated);
	hs->link->host->unauthenticated_count--;
}

void handshake_expire(struct path_host *host, uint64_t now)
{
	while (host->unauthenticated_count &&
	       oldest_unauthenticated(host)->deadline <= now)
		drop(oldest_unauthenticated(host));
}

bool handshake_drop_slow_clients(struct path_host *host)
{
	const unsigned int before = host->unauthenticated_count;

	handshake_expire(host, clock_ns() + time_to_prove(host) -
				       UNAUTHENTICATED_GRACE_NS);
	return host->unauthenticated_count < before;
}

static int check_proof(struct handshake *hs, const struct handshake_msg *msg)
{
	uint8_t proof[SECRET_SIZE];

	prove(hs, msg->step, proof);
	if (!secret_equal(proof, msg->proof))
		return fail(
			EACCES,
			"the other end does not know the address's secret; the address is wrong or out of date");
	return 0;
}

static void read_first_msg(struct handshake *hs,
			   const struct handshake_msg *hello)
{
	uint8_t proof[SECRET_SIZE];

	hs->transcript.client_id = hello->id;
	memcpy(hs->transcript.client_nonce, hello->nonce, SECRET_SIZE);
	prove(hs, hello->step, proof);
	hs->valid_hello = secret_equal(proof, hello->proof);
}

/* A client with a wrong secret is answered too, so that it can tell its user. */
static int on_hello(struct handshake *hs, const struct handshake_msg *hello,
		    struct handshake_msg *challenge)
{
	int err;

	read_first_msg(hs, hello);
	hs->link->rail = hello->rail;
	err = random_fill(hs->transcript.server_nonce, SECRET_SIZE);
	if (err)
		return err;

	*challenge = msg_of(HANDSHAKE_CHALLENGE);
	memcpy(challenge->nonce, hs->transcript.server_nonce, SECRET_SIZE);
	prove(hs, HANDSHAKE_CHALLENGE, challenge->proof);
	hs->expect = HANDSHAKE_RESPONSE;
	return 0;
}

static int on_challenge(struct handshake *hs,
			const struct handshake_msg *challenge,
			struct handshake_msg *response)
{
	int err;

	memcpy(hs->transcript.server_nonce, challenge->nonce, SECRET_SIZE);
	err = check_proof(hs, challenge);
	if (err)
		return err;

	*response = msg_of(HANDSHAKE_RESPONSE);
	prove(hs, HANDSHAKE_RESPONSE, response->proof);
	hs->expect = HANDSHAKE_RESULT;
	return 0;
}

/* RESPONSE, PAIR and PAIRED each end the handshake for their reader. */
static int on_last_proof(struct handshake *hs, const struct handshake_msg *msg)
{
	int err = check_proof(hs, msg);

	if (!err)
		hs->expect = 0;
	return err;
}

static int on_response(struct handshake *hs,
		       const struct handshake_msg *response,
		       struct handshake_msg *result)
{
	int err = on_last_proof(hs, response);

	if (!err)
		*result = msg_of(HANDSHAKE_RESULT);
	return err;
}

static int on_result(struct handshake *hs, const struct handshake_msg *result)
{
	int error = result->error > ERRNO_MAX ? EPROTO : (int)result->error;

	if (handshake_is_shortage(error))
		return fail(error,
			    "the peer is out of descriptors: %s; raise its %s",
			    error_name(error),
			    error == EMFILE ? "limit (ulimit -n)" :
					      "host's fs.file-max");
	if (error)
		return fail(error, "the peer refused the connection: %s",
			    error_name(error));
	hs->expect = 0;
	return 0;
}

int handshake_receive(struct handshake *hs, const struct handshake_msg *msg,
		      struct handshake_msg *reply)
{
	*reply = (struct handshake_msg){};
	if (msg->magic != HANDSHAKE_MAGIC)
		return fail(
			EPROTO,
			"the other end is not libshim, or has another byte order");
	if (msg->version != WIRE_VERSION) {
		/* Any message of ours tells the client our version. */
		if (hs->expect == HANDSHAKE_HELLO)
			*reply = msg_of(HANDSHAKE_CHALLENGE);
		return fail(
			EPROTONOSUPPORT,
			"the peer speaks wire version %u, and this libshim version %u; upgrade the older",
			msg->version, WIRE_VERSION);
	}
	if (msg->step == HANDSHAKE_PAIR && hs->expect == HANDSHAKE_HELLO &&
	    hs->transcript.path == SHIM_PATH_TCP) {
		read_first_msg(hs, msg);
		return on_last_proof(hs, msg);
	}
	if (msg->step == HANDSHAKE_RESULT &&
	    handshake_is_shortage(msg->error) &&
	    (hs->expect == HANDSHAKE_CHALLENGE ||
	     hs->expect == HANDSHAKE_PAIRED))
		return on_result(hs, msg);
	if (msg->step != hs->expect)
		return fail(EPROTO,
			    "the peer broke the order of the handshake");

	switch (hs->expect) {
	case HANDSHAKE_HELLO:
		return on_hello(hs, msg, reply);
	case HANDSHAKE_CHALLENGE:
		return on_challenge(hs, msg, reply);
	case HANDSHAKE_RESPONSE:
		return on_response(hs, msg, reply);
	case HANDSHAKE_PAIRED:
		return on_last_proof(hs, msg);
	default:
		return on_result(hs, msg);
	}
}

struct handshake_msg handshake_refusal(int err)
{
	struct handshake_msg result = msg_of(HANDSHAKE_RESULT);

	result.error = -err;
	return result;
}

int handshake_admit(struct handshake *hs, int err, struct handshake_msg *result)
{
	struct link *link = hs->link;

	handshake_end(hs);
	if (!err)
		err = link->host->up->admit(link, hs->transcript.client_id);
	if (err)
		*result = handshake_refusal(err);
	return err;
}
