/* SPDX-License-Identifier: GPL-2.0 */
/* What the files of the rogue peer share. */
#ifndef SELFTESTS_FUZZ_ROGUE_STATE_H
#define SELFTESTS_FUZZ_ROGUE_STATE_H

#include "fuzz/rogue.h"

/* It remembers this many of each end's latest requests, and of lookups. */
#define RECENT 4
#define OFFER_LEN (512 * KIB)

/* What an honest peer would know of a request. */
struct note {
	uint64_t number;
	uint64_t len;
	uint64_t moved;
	uint64_t granted;
	uint8_t op;
	bool offered;
	bool list;
	/* WIRE_FROM_INITIATOR, or 0. */
	uint8_t flags;
	/* The victim's end of it is on a device. */
	bool device;
	/* The victim has sent a FRAME_RING that is yet to be answered. */
	bool ring_frame;
};

extern struct rogue {
	const struct rogue_path *kind;
	struct path_host host;
	struct path *path;
	/* Of OFFER_LEN bytes of FILLER. */
	struct shim_handle offer;
	char filler[VICTIM_LEN_MAX];

	/* NULL once it is lost. */
	struct link *link;
	bool connected;
	/* Index 0 has the victim's requests, and 1 its own. */
	struct note notes[2][RECENT];
	uint64_t last_number[2];
	uint64_t last_piece;
} rogue;

/* rogue.c */
void step_both(void);
/* Now and then, one field of an honest frame is wrong. Returns whether it went. */
bool send_frame(struct input *in, const struct frame *honest,
		const void *payload);
/* Gives the note of the request, or NULL if its FRAME_RTS did not go. */
struct note *start_request(struct input *in, const struct frame *frame,
			   const struct wire_rts *rts);
/* Allocates OFFER_LEN bytes of FILLER, and exports them for good. */
void *make_offer(uint32_t kind, struct shim_handle *handle);

/* rogue_rma.c */
void rma_begin(void);
void rma_note_frame(const struct frame *frame);
/* Answers the victim's lookups, and lets it go on. */
void answer_lookups(struct input *in);
/* Looks a region up, counts an access, closes a region, or sends a notice. */
void use_regions(struct input *in);
void send_list(struct input *in);

/* rogue_ring.c */
void ring_open(void);
void ring_begin(void);
void ring_note_frame(const struct frame *frame, struct note *note);
/* Each takes a request through a device ring, and leaves the rest to frames. */
void ring_send(struct input *in, struct note *note);
void ring_receive(struct input *in, struct note *note);

/* rogue_stripe.c */
void stripe_note_frame(const struct frame *frame);
/* Fetches the bytes of a request in pieces. */
void stripe_receive(struct input *in, struct note *note);

#endif
