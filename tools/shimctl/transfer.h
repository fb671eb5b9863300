/* SPDX-License-Identifier: MIT */
/*
 * How send and recv talk, and the part of it that is the same on both sides.
 *
 *	sender				receiver
 *	NOTE_OFFER	->
 *			<-		NOTE_ACCEPT, or NOTE_FAILED
 *	chunks		->
 *	an empty chunk	->
 *			<-		NOTE_DONE, once the file is in place
 *
 * Either side may end it with NOTE_FAILED. One that waits for a pipe sends
 * NOTE_ALIVE, so silence means that it is stopped or stuck.
 */
#ifndef SHIMCTL_TRANSFER_H
#define SHIMCTL_TRANSFER_H

#include "buffer.h"

#define TRANSFER_MAGIC "shimctl"
#define TRANSFER_VERSION 1
/* Chunks in flight, each in its own part of one buffer. */
#define SLOT_COUNT 4

/* An offer has its own tag, to be received from anybody. */
#define TAG_OFFER 1
#define TAG_NOTE 2
/* The other bits of a chunk's tag are its offset in the file. */
#define TAG_CHUNK (1ULL << 63)

enum note_type {
	NOTE_OFFER = 1,
	NOTE_ACCEPT,
	NOTE_ALIVE,
	NOTE_FAILED,
	NOTE_DONE,
};

/**
 * struct note - any message but a chunk; little-endian, alike in all versions
 * @magic: TRANSFER_MAGIC
 * @version: TRANSFER_VERSION
 * @type: enum note_type
 * @size: of an offer, the likely size, or all ones if that is unknown
 * @text: of NOTE_FAILED, the reason; otherwise left off
 */
struct note {
	char magic[8];
	uint32_t version;
	uint32_t type;
	uint64_t size;
	char text[488];
};

_Static_assert(sizeof(struct note) == 512, "the layout is fixed");

/* One send or receive. @result is valid once it is no longer @pending. */
struct operation {
	bool pending;
	struct shim_completion result;
};

/**
 * struct transfer - one side
 * @ep: the endpoint
 * @peer: the other side; SHIM_PEER_ANY until it is known
 * @peer_role: "sender" or "receiver"
 * @buffer: the slots
 * @slots: the operation on each
 * @on_offer: called when @offer_recv completes
 * @offer_recv: the receive into @offer
 * @offer: the offer that was last sent or received
 * @note_recv: the receive into @note, which also tells of the peer's death
 * @note: the note being received
 * @alive: NOTE_ALIVE, which never changes while it is being sent
 * @farewell_send: the send of @farewell
 * @farewell: this side's last note
 * @accepted: the offer was accepted
 * @done: the receiver said NOTE_DONE
 * @peer_gone: there is nobody left to tell of a failure
 * @reason: why a faster way was passed over
 * @bytes: payload moved so far
 * @arrived: as in struct shim_peer_info, at @checked_ms
 * @timeout_ms: how much silence ends the transfer
 * @silent_ms: how long the peer has been silent
 * @start_ms: when the offer was accepted
 * @checked_ms: when @silent_ms was brought up to date
 * @spoke_ms: when NOTE_ALIVE was last sent
 */
struct transfer {
	struct shim_endpoint *ep;
	shim_peer_t peer;
	const char *peer_role;
	struct buffer buffer;
	struct operation slots[SLOT_COUNT];
	int (*on_offer)(struct transfer *transfer);
	struct operation offer_recv;
	struct note offer;
	struct operation note_recv;
	struct note note;
	struct note alive;
	struct operation farewell_send;
	struct note farewell;
	bool accepted;
	bool done;
	bool peer_gone;
	char reason[SHIM_ERROR_TEXT_MAX];
	uint64_t bytes;
	uint64_t arrived;
	uint64_t timeout_ms;
	uint64_t silent_ms;
	uint64_t start_ms;
	uint64_t checked_ms;
	uint64_t spoke_ms;
};

struct note make_note(enum note_type type, const char *text);

/* Whether @len received bytes are a note, of whatever version. */
bool is_note(const struct note *note, size_t len);

/* Call transfer_close() whether or not this fails. */
int transfer_open(struct transfer *transfer, struct shim_context *ctx,
		  const struct args *args, const char *peer_role);

/* Starts listening to @peer, and timing its silence. */
int transfer_begin(struct transfer *transfer, shim_peer_t peer);

/*
 * Sends @note, which must last until the endpoint is closed, and ignores the
 * outcome. Returns what the library does, and reports nothing.
 */
int transfer_tell(struct transfer *transfer, shim_peer_t peer,
		  const struct note *note);

int transfer_send(struct transfer *transfer, struct operation *op,
		  const void *buf, size_t len, uint64_t tag);
int transfer_recv(struct transfer *transfer, struct operation *op,
		  shim_peer_t peer, void *buf, size_t len, uint64_t tag);

/*
 * Makes progress, waiting up to @wait_ms for some, and fails if the peer has
 * failed, died or gone silent. Call it at least once a tick.
 */
int transfer_step(struct transfer *transfer, int wait_ms);

/* Waits until @op has completed, and fails if it failed. */
int transfer_await(struct transfer *transfer, struct operation *op);

/* Says how many bytes went which way. @verb is "sent" or "received". */
void transfer_summarize(struct transfer *transfer, const char *verb);

/* Sends the last note: NOTE_DONE, or NOTE_FAILED with the last report. */
void transfer_farewell(struct transfer *transfer, enum note_type type);

void transfer_close(struct transfer *transfer);

#endif
