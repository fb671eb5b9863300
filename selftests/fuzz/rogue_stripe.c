// SPDX-License-Identifier: GPL-2.0
/* The rogue peer as the client of rails, and the sink of a striped request. */
#include "fuzz/rogue_state.h"

#define PIECES_MAX 4

void stripe_note_frame(const struct frame *frame)
{
	if (frame->type == FRAME_RAILS)
		fuzz_reach("rails are offered");
	else if (frame->type == FRAME_DATA && frame->arg[0] & PIECE_NUMBER)
		fuzz_reach("a piece is sent");
}

static void ask_for_rails(struct input *in)
{
	struct frame frame = { .type = FRAME_RAILS };

	frame.arg[0] = take_chance(in, 2) ? RAILS_PAIRED : RAILS_ASK;
	frame.arg[1] = take_byte(in) % 4 + 1;
	frame.arg[2] = take_chance(in, 4) ? take_number(in) : 0;
	send_frame(in, &frame, rogue.filler);
}

static void fetch_piece(struct input *in, const struct note *whole,
			uint64_t offset, uint64_t len)
{
	struct wire_piece piece = { offset, len };
	const uint64_t number = PIECE_NUMBER | ++rogue.last_piece;
	const struct frame frame = { .type = FRAME_PIECE,
				     .flags = whole->flags,
				     .len = sizeof(piece),
				     .arg = { number, whole->number } };
	const bool takes_back = take_chance(in, 8);
	const struct frame next = {
		.type = takes_back ? FRAME_FIN : FRAME_CTS,
		.flags = WIRE_FROM_INITIATOR,
		.arg = { number, takes_back ? ECANCELED : len, len },
	};

	take_damage(in, &piece, sizeof(piece));
	send_frame(in, &frame, &piece);
	if (take_chance(in, 4))
		victim_act(in);
	send_frame(in, &next, rogue.filler);
	if (!take_chance(in, 2))
		step_both();
}

void stripe_receive(struct input *in, struct note *note)
{
	const uint64_t pieces = min_u64(take_byte(in) % PIECES_MAX + 1,
					note->len);
	struct frame frame = { .type = FRAME_STRIPE,
			       .flags = note->flags,
			       .arg = { note->number, note->len } };

	if (take_chance(in, 2))
		ask_for_rails(in);
	send_frame(in, &frame, rogue.filler);
	note->granted = note->len;
	step_both();
	for (uint64_t i = 0; i < pieces; i++) {
		const uint64_t start = note->len / pieces * i;

		fetch_piece(in, note, start,
			    i + 1 < pieces ? note->len / pieces :
					     note->len - start);
	}
	frame.arg[2] = 1;
	send_frame(in, &frame, rogue.filler);
}
