// SPDX-License-Identifier: GPL-2.0
/* The rogue peer's lists and notices, and both ends of the lookup of a region. */
#include <string.h>

#include "fuzz/rogue_state.h"

#define RANGES_MAX 8

/* The victim's latest lookups, and how many it has sent and had answered. */
static struct frame lookups[RECENT];
static unsigned int asked, answered;
/* The victim has told of one of its regions. */
static bool knows_region;

void rma_begin(void)
{
	asked = 0;
	answered = 0;
	knows_region = false;
}

void rma_note_frame(const struct frame *frame)
{
	if (frame->type == FRAME_LOOKUP) {
		lookups[asked++ % RECENT] = *frame;
	} else if (frame->type == FRAME_REGION && frame->len) {
		knows_region = true;
		fuzz_reach("a lookup is answered");
	} else if (frame->type == FRAME_CLOSED) {
		fuzz_reach("a close is announced");
	} else if (frame->type == FRAME_ACCESSED) {
		fuzz_reach("a count is sent");
	}
}

static void mark_slot(struct input *in, const struct frame *lookup,
		      enum slot_state state)
{
	struct link_regions *ours = rogue.link ? rogue.link->our_regions : NULL;

	if (!ours)
		return;
	ours->slots[lookup->arg[2] % LINK_REGIONS] =
		slot_word(lookup->arg[1],
			  take_chance(in, 16) ? take_byte(in) % 4 : state);
	ours->key_epoch += take_chance(in, 8);
}

static void answer(struct input *in, const struct frame *lookup)
{
	const uint8_t choice = take_byte(in);
	struct wire_region region = {
		.len = OFFER_LEN,
		.end = OFFER_LEN,
		.access = SHIM_ACCESS_READ | SHIM_ACCESS_WRITE,
		.ways = choice & (WAY_MAPPING | WAY_GRANT | WAY_RDMA),
		.retry = choice & 8,
		.handle = rogue.offer,
	};
	const struct frame frame = {
		.type = FRAME_REGION,
		.len = choice < 240 ? sizeof(region) : 0,
		.arg = { lookup->arg[0], lookup->arg[1] },
	};

	if (take_chance(in, 8)) {
		region.first_offset = take_number(in);
		region.len = take_number(in);
		region.handle_offset = take_number(in);
	}
	take_damage(in, &region, sizeof(region));
	mark_slot(in, lookup, SLOT_OPEN);
	send_frame(in, &frame, &region);
}

void answer_lookups(struct input *in)
{
	if (answered == asked)
		return;
	if (asked - answered > RECENT)
		answered = asked - RECENT;
	while (answered < asked)
		answer(in, &lookups[answered++ % RECENT]);
	step_both();
}

static void close_region(struct input *in)
{
	const struct frame *lookup =
		&lookups[(asked - 1 - take_byte(in) % min_u64(asked, RECENT)) %
			 RECENT];
	const struct frame frame = {
		.type = FRAME_CLOSED,
		.arg = { lookup->arg[0], lookup->arg[1] },
	};

	answer_lookups(in);
	mark_slot(in, lookup, SLOT_CLOSED);
	/* The word may be seen long before the frame. */
	if (!take_chance(in, 4))
		send_frame(in, &frame, rogue.filler);
}

static uint64_t take_key(struct input *in)
{
	const uint8_t choice = take_byte(in);

	return choice < 240 ? choice % VICTIM_REGIONS : VICTIM_REGIONS;
}

static void look_up(struct input *in)
{
	struct frame frame = { .type = FRAME_LOOKUP };

	frame.arg[0] = take_key(in);
	frame.arg[1] = take_number(in);
	frame.arg[2] = take_byte(in) % RECENT;
	send_frame(in, &frame, rogue.filler);
	step_both();
}

static void count_access(struct input *in)
{
	struct link_regions *theirs = rogue.link->their_regions;
	const unsigned int counter = take_byte(in) % LINK_COUNTERS;
	const uint64_t count = take_number(in);
	const struct frame frame = { .type = FRAME_ACCESSED,
				     .arg = { counter, !theirs } };

	if (theirs)
		theirs->counts[counter] = count;
	send_frame(in, &frame, rogue.filler);
	step_both();
	if (rogue.link && theirs && count && !theirs->counts[counter])
		fuzz_reach("a count is taken");
}

static struct frame take_rts(struct input *in, struct wire_rts *rts)
{
	const uint8_t choice = take_byte(in);

	rts->op = choice & 1 ? SHIM_OP_READ : SHIM_OP_WRITE;
	return (struct frame){
		.type = FRAME_RTS,
		.flags = choice & (SHIM_MSG_DATA | WIRE_CONFIRM | WIRE_DEVICE),
		.len = sizeof(*rts),
		.arg = { rogue.last_number[1] + 1 },
	};
}

static void send_notice(struct input *in)
{
	struct wire_rts rts = { .flags = RTS_NOTICE };
	struct frame frame = take_rts(in, &rts);

	frame.arg[1] = take_number(in);
	frame.arg[2] = take_key(in);
	rts.region_offset = take_number(in);
	if (take_chance(in, 2)) {
		rts.flags |= RTS_LIST;
		rts.count = take_number(in);
	}
	start_request(in, &frame, &rts);
}

void use_regions(struct input *in)
{
	const uint8_t choice = take_byte(in) % 4;
	/* A frame that is out of turn ends the connection, so it is rare. */
	const bool anyway = take_chance(in, 16);

	if (choice == 1 && asked)
		close_region(in);
	else if (choice == 2 && (knows_region || anyway))
		count_access(in);
	else if (choice && (link_ways(rogue.link) || anyway))
		look_up(in);
	else
		send_notice(in);
}

static void send_ranges(struct input *in, const struct note *note,
			const struct wire_range *ranges, unsigned int count)
{
	struct frame frame = { .type = FRAME_RANGES,
			       .flags = note->flags,
			       .arg = { note->number } };

	for (unsigned int part; count; ranges += part, count -= part) {
		part = count - take_byte(in) % count;
		frame.len = part * sizeof(*ranges) - take_chance(in, 64);
		send_frame(in, &frame, ranges);
		/* Such as to close a region that the list has named. */
		if (take_chance(in, 4)) {
			victim_step();
			victim_act(in);
		}
	}
}

void send_list(struct input *in)
{
	const unsigned int count = take_byte(in) % (RANGES_MAX + 1);
	struct wire_rts rts = { .flags = RTS_LIST, .count = count };
	struct frame frame = take_rts(in, &rts);
	struct wire_range ranges[RANGES_MAX];
	const struct note *note;

	for (unsigned int i = 0; i < count; i++) {
		const bool wild = take_chance(in, 8);

		/* Every region has the offsets from 64 to 100. */
		ranges[i].key = take_key(in);
		ranges[i].offset = wild ? take_number(in) : 64 + i;
		ranges[i].len = wild ? take_number(in) : i * 3 + 1;
		frame.arg[1] += ranges[i].len;
	}
	if (take_chance(in, 16))
		rts.count = take_number(in);
	note = start_request(in, &frame, &rts);
	if (note)
		send_ranges(in, note, ranges, count);
}
