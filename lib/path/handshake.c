// SPDX-License-Identifier: MIT
#include "path/handshake.h"

#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"

#define GREETING_MAGIC 0x4d494853 /* "SHIM" */
/* A real caller that is pushed out just calls again. */
#define STRANGERS_MAX 256
/* They get at most one in this many of the process's descriptors. */
#define STRANGERS_SHARE 4
/* With no descriptor to spare, a stranger this old makes way for a caller. */
#define STRANGER_GRACE_NS NS_PER_S

_Static_assert(sizeof(struct greeting) == 56, "greeting layout");

static struct greeting greeting_of(enum greeting_step step)
{
	return (struct greeting){
		.magic = GREETING_MAGIC,
		.version = WIRE_VERSION,
		.step = step,
	};
}

static void start(struct handshake *shake, struct link *link,
		  const struct address *listener, enum greeting_step expect)
{
	*shake = (struct handshake){
		.expect = expect,
		.link = link,
		.transcript.listener_id = address_id(listener),
		.transcript.path = link->ops->id,
	};
	memcpy(shake->secret, listener->secret, SECRET_SIZE);
	list_init(&shake->stranger);
}

/* The step is part of the proof, so one side's is of no use to the other. */
static void prove(struct handshake *shake, enum greeting_step step,
		  uint8_t proof[SECRET_SIZE])
{
	shake->transcript.step = step;
	secret_mac(shake->secret, &shake->transcript, sizeof(shake->transcript),
		   proof);
}

/* The first greeting on a socket, from the caller's nonce. */
static void introduce(struct handshake *shake, enum greeting_step step,
		      struct greeting *greeting)
{
	*greeting = greeting_of(step);
	greeting->id = shake->transcript.caller_id;
	memcpy(greeting->nonce, shake->transcript.caller_nonce, SECRET_SIZE);
	prove(shake, step, greeting->proof);
}

int handshake_call(struct handshake *shake, struct link *link,
		   const struct address *listener, struct greeting *hello)
{
	int err;

	start(shake, link, listener, GREETING_CHALLENGE);
	shake->transcript.caller_id = address_id(&link->host->address);
	err = random_fill(shake->transcript.caller_nonce, SECRET_SIZE);
	introduce(shake, GREETING_HELLO, hello);
	return err;
}

void handshake_pair(struct handshake *shake, struct greeting *pair)
{
	memcpy(shake->transcript.caller_nonce, shake->transcript.listener_nonce,
	       SECRET_SIZE);
	memset(shake->transcript.listener_nonce, 0, SECRET_SIZE);
	introduce(shake, GREETING_PAIR, pair);
	shake->expect = GREETING_PAIRED;
}

bool handshake_pairs_with(struct handshake *second,
			  const struct handshake *first,
			  struct greeting *paired)
{
	if (second->transcript.caller_id != first->transcript.caller_id ||
	    !secret_equal(second->transcript.caller_nonce,
			  first->transcript.listener_nonce))
		return false;
	*paired = greeting_of(GREETING_PAIRED);
	prove(second, GREETING_PAIRED, paired->proof);
	return true;
}

static struct handshake *oldest_stranger(struct path_host *host)
{
	return list_first_entry(&host->strangers, struct handshake, stranger);
}

static struct handshake *least_likely_stranger(struct path_host *host)
{
	list_for_each(pos, &host->strangers) {
		struct handshake *shake = container_of(pos, struct handshake,
						       stranger);

		if (!shake->vouched)
			return shake;
	}
	return oldest_stranger(host);
}

static void drop(struct handshake *stranger)
{
	stranger->link->ops->disconnect(stranger->link);
}

static unsigned int strangers_max(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return STRANGERS_MAX;
	return min_u64(limit.rlim_cur / STRANGERS_SHARE, STRANGERS_MAX) ?: 1;
}

void handshake_listen(struct handshake *shake, struct link *link)
{
	const unsigned int most = strangers_max();
	struct path_host *host = link->host;

	while (host->stranger_count >= most)
		drop(least_likely_stranger(host));
	start(shake, link, &host->address, GREETING_HELLO);
	shake->deadline = clock_ns() + host->connect_timeout_ns;
	list_add_tail(&shake->stranger, &host->strangers);
	host->stranger_count++;
}

void handshake_end(struct handshake *shake)
{
	if (!shake->link || list_empty(&shake->stranger))
		return;
	list_del_init(&shake->stranger);
	shake->link->host->stranger_count--;
}

void handshake_expire(struct path_host *host, uint64_t now)
{
	while (host->stranger_count && oldest_stranger(host)->deadline <= now)
		drop(oldest_stranger(host));
}

bool handshake_drop_slow_strangers(struct path_host *host)
{
	const unsigned int before = host->stranger_count;

	handshake_expire(host, clock_ns() + host->connect_timeout_ns -
				       STRANGER_GRACE_NS);
	return host->stranger_count < before;
}

static int check_proof(struct handshake *shake, const struct greeting *greeting)
{
	uint8_t proof[SECRET_SIZE];

	prove(shake, greeting->step, proof);
	if (!secret_equal(proof, greeting->proof))
		return fail(
			EACCES,
			"the other end does not know the address's secret; the address is wrong or out of date");
	return 0;
}

void handshake_preview(struct handshake *shake, const struct greeting *hello)
{
	uint8_t proof[SECRET_SIZE];

	shake->transcript.caller_id = hello->id;
	memcpy(shake->transcript.caller_nonce, hello->nonce, SECRET_SIZE);
	prove(shake, hello->step, proof);
	shake->vouched = secret_equal(proof, hello->proof);
}

/* A caller with a wrong secret is answered too, so that it can tell its user. */
static int on_hello(struct handshake *shake, const struct greeting *hello,
		    struct greeting *challenge)
{
	int err;

	handshake_preview(shake, hello);
	err = random_fill(shake->transcript.listener_nonce, SECRET_SIZE);
	if (err)
		return err;

	*challenge = greeting_of(GREETING_CHALLENGE);
	memcpy(challenge->nonce, shake->transcript.listener_nonce, SECRET_SIZE);
	prove(shake, GREETING_CHALLENGE, challenge->proof);
	shake->expect = GREETING_RESPONSE;
	return 0;
}

static int on_challenge(struct handshake *shake,
			const struct greeting *challenge,
			struct greeting *response)
{
	int err;

	memcpy(shake->transcript.listener_nonce, challenge->nonce, SECRET_SIZE);
	err = check_proof(shake, challenge);
	if (err)
		return err;

	*response = greeting_of(GREETING_RESPONSE);
	prove(shake, GREETING_RESPONSE, response->proof);
	shake->expect = GREETING_VERDICT;
	return 0;
}

/* Both PAIR and PAIRED are the last greeting that their reader gets. */
static int on_pairing(struct handshake *shake, const struct greeting *greeting)
{
	int err = check_proof(shake, greeting);

	if (!err)
		shake->expect = 0;
	return err;
}

static int on_verdict(struct handshake *shake, const struct greeting *verdict)
{
	int error = verdict->error > ERRNO_MAX ? EPROTO : (int)verdict->error;

	if (handshake_is_shortage(error))
		return fail(error,
			    "the peer is out of descriptors: %s; raise its %s",
			    error_name(error),
			    error == EMFILE ? "limit (ulimit -n)" :
					      "host's fs.file-max");
	if (error)
		return fail(error, "the peer refused the connection: %s",
			    error_name(error));
	shake->expect = 0;
	return 0;
}

int handshake_receive(struct handshake *shake, const struct greeting *greeting,
		      struct greeting *reply)
{
	*reply = (struct greeting){};
	if (greeting->magic != GREETING_MAGIC)
		return fail(
			EPROTO,
			"the other end is not libshim, or has another byte order");
	if (greeting->version != WIRE_VERSION) {
		/* Any greeting of ours tells the caller our version. */
		if (shake->expect == GREETING_HELLO)
			*reply = greeting_of(GREETING_CHALLENGE);
		return fail(
			EPROTONOSUPPORT,
			"the peer speaks wire version %u, and this libshim version %u; upgrade the older",
			greeting->version, WIRE_VERSION);
	}
	if (greeting->step == GREETING_PAIR &&
	    shake->expect == GREETING_HELLO &&
	    shake->transcript.path == SHIM_PATH_TCP) {
		handshake_preview(shake, greeting);
		return on_pairing(shake, greeting);
	}
	if (greeting->step == GREETING_VERDICT &&
	    handshake_is_shortage(greeting->error) &&
	    (shake->expect == GREETING_CHALLENGE ||
	     shake->expect == GREETING_PAIRED))
		return on_verdict(shake, greeting);
	if (greeting->step != shake->expect)
		return fail(EPROTO,
			    "the peer broke the order of the handshake");

	switch (shake->expect) {
	case GREETING_HELLO:
		return on_hello(shake, greeting, reply);
	case GREETING_CHALLENGE:
		return on_challenge(shake, greeting, reply);
	case GREETING_RESPONSE:
		return check_proof(shake, greeting);
	case GREETING_PAIRED:
		return on_pairing(shake, greeting);
	default:
		return on_verdict(shake, greeting);
	}
}

struct greeting handshake_refusal(int err)
{
	struct greeting verdict = greeting_of(GREETING_VERDICT);

	verdict.error = -err;
	return verdict;
}

int handshake_admit(struct handshake *shake, int err, struct greeting *verdict)
{
	struct link *link = shake->link;

	handshake_end(shake);
	if (!err)
		err = link->host->up->admit(link, shake->transcript.caller_id);
	if (!err)
		shake->expect = 0;
	*verdict = err ? handshake_refusal(err) : greeting_of(GREETING_VERDICT);
	return err;
}
