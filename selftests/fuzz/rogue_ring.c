// SPDX-License-Identifier: GPL-2.0
/* The rogue peer at either end of a device ring, on the fake GPU. */
#include <string.h>

#include "base/clock.h"
#include "fuzz/rogue_state.h"
#include "hmem/hmem.h"

/* An import needs the exporter's thread, and a new ring a copy. */
#define REPLY_WAIT_MS 20

/* Its own ring, or zeros without a GPU. */
static struct wire_ring ring;
/* The victim's FRAME_FILLED's that are yet to be answered. */
static struct frame filled[2 * RECENT];
static unsigned int filled_count;

void ring_open(void)
{
	struct shim_context *ctx = rogue.host.ctx;
	struct shim_mem_info mem;

	if (!victim_has_gpu()) {
		fuzz_waive("a ring is refused");
		fuzz_waive("a slot is filled");
		fuzz_waive("a slot is drained");
		return;
	}
	ring.kind = SHIM_MEM_CUDA;
	REQUIRE(!hmem_identify(ctx, make_offer(ring.kind, &ring.handle),
			       OFFER_LEN, ring.kind, true, &mem));
	memcpy(ring.uuid, hmem_device_uuid(ctx, &mem), sizeof(ring.uuid));
}

void ring_begin(void)
{
	filled_count = 0;
}

void ring_note_frame(const struct frame *frame, struct note *note)
{
	if (frame->type == FRAME_RING) {
		note->ring_frame = true;
	} else if (frame->type == FRAME_REWIND) {
		note->device = false;
		note->granted = 0;
		fuzz_reach("a ring is refused");
	} else if (frame->type == FRAME_DRAINED) {
		fuzz_reach("a slot is drained");
	} else if (frame->type == FRAME_FILLED) {
		if (filled_count < ARRAY_SIZE(filled))
			filled[filled_count++] = *frame;
		fuzz_reach("a slot is filled");
	}
}

static struct frame frame_of(const struct note *note, enum frame_type type)
{
	return (struct frame){ .type = type,
			       .flags = note->flags,
			       .arg = { note->number } };
}

static bool await_ring_frame(struct note *note)
{
	const uint64_t deadline = deadline_in(REPLY_WAIT_MS);
	bool came;

	do {
		step_both();
	} while (rogue.link && note->device && !note->ring_frame &&
		 clock_ns() < deadline);
	came = note->ring_frame;
	note->ring_frame = false;
	return came;
}

/* Returns whether it turned the ring down. */
static bool may_refuse(struct input *in, struct note *note)
{
	struct frame frame = frame_of(note, FRAME_REWIND);

	if (!take_chance(in, 8))
		return false;
	frame.arg[1] = take_byte(in) % 16;
	note->granted = 0;
	send_frame(in, &frame, rogue.filler);
	step_both();
	return true;
}

static bool offer_ring(struct input *in, struct note *note, size_t len)
{
	struct frame frame = frame_of(note, FRAME_RING);
	struct wire_ring offer = ring;

	frame.len = len;
	if (take_chance(in, 8))
		offer.handle = rogue.offer;
	take_damage(in, &offer, len);
	return !may_refuse(in, note) && send_frame(in, &frame, &offer) &&
	       await_ring_frame(note);
}

void ring_send(struct input *in, struct note *note)
{
	struct frame frame = frame_of(note, FRAME_FILLED);
	const bool accepted =
		(!take_chance(in, 2) ||
		 offer_ring(in, note, offsetof(struct wire_ring, handle))) &&
		offer_ring(in, note, sizeof(ring));

	note->device = false;
	while (accepted && note->moved < note->granted) {
		frame.arg[1] = take_chance(in, 4) ? take_number(in) : 0;
		frame.arg[2] = min_u64(note->granted - note->moved,
				       OFFER_LEN >> take_byte(in) % 6);
		if (!send_frame(in, &frame, rogue.filler))
			return;
		note->moved += frame.arg[2];
		if (take_chance(in, 4))
			victim_act(in);
		if (!take_chance(in, 2))
			step_both();
	}
}

static void return_slots(struct input *in)
{
	while (filled_count && !take_chance(in, 8)) {
		struct frame frame = filled[filled_count - 1];

		/* Now and then, one goes back twice. */
		filled_count -= !take_chance(in, 16);
		frame.type = FRAME_DRAINED;
		send_frame(in, &frame, rogue.filler);
	}
}

void ring_receive(struct input *in, struct note *note)
{
	const struct frame accept = frame_of(note, FRAME_RING);
	struct frame cts = frame_of(note, FRAME_CTS);

	cts.flags |= WIRE_DEVICE;
	cts.arg[1] = note->len;
	cts.arg[2] = note->len;
	if (!send_frame(in, &cts, rogue.filler))
		return;
	note->granted = note->len;
	/* A source that has no ring yet asks twice. */
	for (int i = 0; i < 2 && !filled_count && await_ring_frame(note); i++) {
		if (may_refuse(in, note))
			break;
		send_frame(in, &accept, rogue.filler);
		step_both();
	}
	note->device = false;
	if (take_chance(in, 4))
		victim_act(in);
	step_both();
	return_slots(in);
}
