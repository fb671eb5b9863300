// SPDX-License-Identifier: GPL-2.0
#include <string.h>

#include "common/process.h"
#include "fuzz/rogue_state.h"
#include "proto/atomic.h"

#define LEASE_STATE_BITS 2

struct rogue rogue;

static struct note *note_of(bool own, uint64_t number)
{
	return &rogue.notes[own][number % RECENT];
}

static int on_admit(struct link *link, uint64_t id)
{
	(void)link;
	(void)id;
	return -EAGAIN;
}

static void on_connected(struct link *link)
{
	(void)link;
	rogue.connected = true;
}

static int on_frame(struct link *link, const struct frame *frame,
		    const void *payload)
{
	struct note *note = note_of(!(frame->flags & WIRE_FROM_INITIATOR),
				    frame->arg[0]);
	struct wire_rts rts;

	(void)link;
	if (frame->type == FRAME_RTS && frame->len >= sizeof(rts)) {
		memcpy(&rts, payload, sizeof(rts));
		rogue.last_number[0] = frame->arg[0];
		*note_of(false, frame->arg[0]) = (struct note){
			.number = frame->arg[0],
			.len = frame->arg[1],
			.granted = frame->flags & WIRE_EAGER ? frame->arg[1] :
							       0,
			.op = rts.op,
			.offered = frame->flags & WIRE_OFFER,
			.device = frame->flags & WIRE_DEVICE,
		};
		if (rts.flags & RTS_NOTICE)
			fuzz_reach("a notice is sent");
	} else if (frame->type == FRAME_HEADERS) {
		fuzz_reach("header credit is given");
	} else if (frame->type == FRAME_CTS) {
		note->granted = frame->arg[1];
		note->device = frame->flags & WIRE_DEVICE;
	} else if (frame->type == FRAME_FIN && !frame->arg[1] && note->flags) {
		if (note->op == SHIM_OP_READ && note->len)
			fuzz_reach("a region is read");
		if (note->op == SHIM_OP_ATOMIC)
			fuzz_reach("a region is updated");
		if (note->list && note->len)
			fuzz_reach("a list is served");
	}
	rma_note_frame(frame);
	stripe_note_frame(frame);
	ring_note_frame(frame, note);
	return 0;
}

static int on_place(struct link *link, const struct frame *frame,
		    struct iovec *iov, int max)
{
	(void)link;
	(void)iov;
	(void)max;
	return frame->type == FRAME_DATA ? 0 : -EMSGSIZE;
}

static void on_lost(struct link *link, int err)
{
	(void)err;
	if (rogue.kind->closing)
		rogue.kind->closing(link);
	link->ops->disconnect(link);
	rogue.link = NULL;
}

static const struct path_upcalls upcalls = {
	.admit = on_admit,
	.connected = on_connected,
	.deliver = on_frame,
	.place = on_place,
	.lost = on_lost,
};

void step_both(void)
{
	victim_step();
	loop_run(&rogue.host.loop, 0);
	if (!rogue.path->idle)
		rogue.path->ops->poll(rogue.path);
}

bool send_frame(struct input *in, const struct frame *honest,
		const void *payload)
{
	struct frame frame = *honest;
	const unsigned int lie = take_byte(in);

	if (lie >= 1 && lie <= 6)
		frame.arg[lie % 3] = take_number(in);
	else if (lie <= 9 && lie)
		frame.arg[lie % 3] += (int8_t)take_byte(in);
	else if (lie == 10)
		frame.flags = take_byte(in);
	else if (lie == 11)
		frame.type = take_frame_type(in);
	if (lie == 11 && payload != rogue.filler)
		victim_expect_garbage();
	return rogue.link && rogue.kind->send(in, rogue.link, &frame, payload);
}

static uint32_t take_frame_len(struct input *in)
{
	return min_u64(take_number(in) % VICTIM_LEN_MAX, rogue.link->piece_max);
}

static void send_anything(struct input *in)
{
	struct frame frame = { .type = take_frame_type(in) };

	frame.flags = take_byte(in);
	frame.len = take_frame_len(in);
	for (size_t i = 0; i < ARRAY_SIZE(frame.arg); i++)
		frame.arg[i] = take_number(in);
	send_frame(in, &frame, rogue.filler);
}

static void send_message(struct input *in)
{
	const uint8_t choice = take_byte(in);
	const struct frame frame = {
		.type = FRAME_MESSAGE,
		.flags = choice & WIRE_ENVELOPE_FLAGS,
		.len = take_frame_len(in),
		.arg = { choice >> 6 },
	};

	send_frame(in, &frame, rogue.filler);
}

/* Gives, recalls or returns credit. A true peer may also withhold it. */
static void send_credit(struct input *in)
{
	static const uint8_t types[] = { FRAME_HEADERS, FRAME_CREDIT,
					 FRAME_RECALL, FRAME_RETURN };
	struct frame frame = {
		.type = types[take_byte(in) % ARRAY_SIZE(types)]
	};

	/* A ring fills before the credit is spent, so that takes two rounds. */
	if (take_chance(in, 8)) {
		victim_fill_link();
		step_both();
		victim_fill_link();
	}
	frame.arg[0] = take_number(in) % CREDIT_FLOOR;
	frame.arg[1] = frame.type == FRAME_HEADERS && take_chance(in, 2);
	send_frame(in, &frame, rogue.filler);
}

struct rts_payload {
	struct wire_rts rts;
	char extra[WIRE_RTS_MAX];
};

static void take_atomic(struct input *in, struct frame *frame,
			struct rts_payload *payload)
{
	struct wire_rts *rts = &payload->rts;
	struct atomic_shape shape;

	rts->atomic_op = take_byte(in) % (SHIM_ATOMIC_SWAP_GE + 2);
	rts->atomic_type = take_byte(in) % (SHIM_TYPE_DOUBLE + 2);
	rts->count = take_number(in);
	if (atomic_check(rts->atomic_op, rts->atomic_type, rts->count, &shape))
		return;
	frame->len += shape.arrays * shape.len;
	frame->arg[1] = take_chance(in, 2) ? 0 : shape.len;
	take_bytes(in, payload->extra, 8);
}

static void take_offer(struct input *in, struct frame *frame,
		       struct rts_payload *payload)
{
	frame->flags |= WIRE_OFFER | (take_chance(in, 4) ? WIRE_PINNING : 0);
	frame->len += sizeof(rogue.offer);
	payload->rts.offer_offset = take_number(in);
	memcpy(payload->extra, &rogue.offer, sizeof(rogue.offer));
	if (rogue.link->leases_out)
		rogue.link->leases_out[frame->arg[0] % LINK_LEASES] =
			frame->arg[0] << LEASE_STATE_BITS | 1;
}

struct note *start_request(struct input *in, const struct frame *frame,
			   const struct wire_rts *rts)
{
	struct note *note;

	if (!send_frame(in, frame, rts))
		return NULL;
	note = note_of(true, ++rogue.last_number[1]);
	*note = (struct note){
		.number = frame->arg[0],
		.len = frame->arg[1],
		.granted = frame->flags & WIRE_EAGER ? frame->arg[1] : 0,
		.op = rts->op,
		.list = rts->flags == RTS_LIST,
		.flags = WIRE_FROM_INITIATOR,
		.device = rts->op == SHIM_OP_READ &&
			  frame->arg[2] == VICTIM_DEVICE_KEY,
	};
	return note;
}

static void send_rts(struct input *in)
{
	static const uint8_t ops[] = { SHIM_OP_SEND, SHIM_OP_WRITE,
				       SHIM_OP_SEND, SHIM_OP_READ,
				       SHIM_OP_ATOMIC };
	const uint8_t op = ops[take_byte(in) % ARRAY_SIZE(ops)];
	const uint8_t choice = take_byte(in);
	const bool sends = op == SHIM_OP_SEND || op == SHIM_OP_WRITE;
	struct rts_payload payload = { .rts.op = op };
	struct frame frame = {
		.type = FRAME_RTS,
		.flags = choice & (sends ? WIRE_ENVELOPE_FLAGS | WIRE_CONFIRM :
					   WIRE_CONFIRM),
		.len = sizeof(payload.rts),
		.arg = { rogue.last_number[1] + 1, take_number(in),
			 (choice >> 5) % (VICTIM_REGIONS + 1) },
	};

	if (op != SHIM_OP_SEND)
		payload.rts.region_offset = take_number(in);
	if (op == SHIM_OP_ATOMIC)
		take_atomic(in, &frame, &payload);
	else if (sends && choice & WIRE_EAGER)
		frame.flags |= WIRE_EAGER;
	else if (sends && choice & WIRE_OFFER &&
		 (rogue.link->leases_out || take_chance(in, 16)))
		take_offer(in, &frame, &payload);
	else if (sends && !take_chance(in, 4))
		frame.flags |= WIRE_DEVICE;
	if (take_chance(in, 4))
		take_damage(in, &payload, frame.len);
	if (take_chance(in, 32))
		frame.len = take_number(in) % sizeof(payload);
	start_request(in, &frame, &payload.rts);
}

static struct note *take_note(struct input *in)
{
	const uint8_t choice = take_byte(in);
	const bool own = !rogue.last_number[0] ||
			 (choice & 1 && rogue.last_number[1]);

	return note_of(own, rogue.last_number[own] -
				    (choice < 192 ? 0 : choice / 2));
}

static void send_data(struct input *in, struct note *note)
{
	struct frame frame = { .type = FRAME_DATA, .flags = note->flags };
	const uint64_t most = take_chance(in, 2) ? take_number(in) :
						   VICTIM_LEN_MAX;
	const uint64_t stop = take_chance(in, 32) ? UINT64_MAX : note->granted;
	uint64_t left = stop - min_u64(stop, note->moved);

	for (left = min_u64(left, most % MIB); left && rogue.link;
	     left -= frame.len) {
		frame.len = min_u64(min_u64(left, VICTIM_LEN_MAX),
				    rogue.link->piece_max);
		frame.arg[0] = note->number;
		frame.arg[1] = note->moved;
		if (!send_frame(in, &frame, rogue.filler))
			return;
		note->moved += frame.len;
	}
}

static void send_cts(struct input *in, struct note *note)
{
	const uint64_t more = take_chance(in, 2) ? take_number(in) : note->len;
	const uint64_t limit = min_u64(note->granted + more, note->len);
	const struct frame frame = {
		.type = FRAME_CTS,
		.flags = note->flags,
		.arg = { note->number, limit, note->len },
	};

	if (limit > note->granted && send_frame(in, &frame, rogue.filler))
		note->granted = limit;
}

static void send_fin(struct input *in, const struct note *note, int error)
{
	const struct frame frame = {
		.type = FRAME_FIN,
		.flags = note->flags,
		.arg = { note->number, error },
	};

	send_frame(in, &frame, rogue.filler);
}

static void set_lease(struct input *in, const struct note *note)
{
	_Atomic uint64_t *leases = note->flags ? rogue.link->leases_out :
						 rogue.link->leases_in;

	/* The highest state says that the offer was read. */
	if (leases)
		leases[note->number % LINK_LEASES] =
			note->number << LEASE_STATE_BITS |
			(take_chance(in, 2) ? take_byte(in) & 3 : 3);
}

/* Takes a request further, as its source or its sink. */
static void advance(struct input *in, struct note *note)
{
	bool pushed, sends, whole;

	if (rogue.link && note->offered && !take_chance(in, 4)) {
		set_lease(in, note);
		if (take_chance(in, 2))
			send_fin(in, note, 0);
		return;
	}
	pushed = note->op == SHIM_OP_SEND || note->op == SHIM_OP_WRITE;
	sends = pushed == !!note->flags;
	if (note->device && sends)
		ring_send(in, note);
	else if (note->device && !note->granted && rogue.link &&
		 rogue.link->leases_in && !take_chance(in, 4))
		ring_receive(in, note);
	else if (!sends && note->len && !note->granted && rogue.link &&
		 rogue.link->inet && take_chance(in, 4))
		stripe_receive(in, note);
	if (sends)
		send_data(in, note);
	else
		send_cts(in, note);
	whole = (sends ? note->moved : note->granted) == note->len;
	if (whole && !note->flags && !take_chance(in, 4)) {
		step_both();
		send_fin(in, note, 0);
	}
}

static void carry_on(struct input *in)
{
	step_both();
	answer_lookups(in);
	advance(in, take_note(in));
}

/* Reads or writes enough of the device's region for a ring. */
static void use_device(struct input *in)
{
	const struct wire_rts rts = { .op = take_chance(in, 2) ?
						    SHIM_OP_READ :
						    SHIM_OP_WRITE };
	const struct frame frame = {
		.type = FRAME_RTS,
		.flags = WIRE_DEVICE,
		.len = sizeof(rts),
		.arg = { rogue.last_number[1] + 1,
			 16 * KIB + take_number(in) % OFFER_LEN,
			 VICTIM_DEVICE_KEY },
	};
	struct note *note = start_request(in, &frame, &rts);

	step_both();
	if (note)
		advance(in, note);
}

static void interrupt(struct input *in)
{
	const struct note *note = take_note(in);

	if (take_chance(in, 2))
		set_lease(in, note);
	else
		send_fin(in, note, take_chance(in, 8) ? 0 : ECANCELED);
}

static void scribble(struct input *in)
{
	victim_expect_garbage();
	rogue.kind->scribble(in, rogue.link);
}

static void step(struct input *in)
{
	if (take_chance(in, 2))
		step_both();
	else
		victim_step();
}

static void act(struct input *in)
{
	static void (*const acts[])(struct input * in) = {
		step,	      victim_act, send_rts,    carry_on,   victim_act,
		send_message, send_rts,	  carry_on,    victim_act, carry_on,
		step,	      interrupt,  send_credit, send_list,  use_regions,
		carry_on,     victim_act, use_regions,
	};
	const uint8_t choice = take_byte(in);

	/* The last three are slow or mostly end the connection, so they are rare. */
	if (!rogue.link)
		victim_act(in);
	else if (choice < 236)
		acts[choice % ARRAY_SIZE(acts)](in);
	else if (choice < 240)
		use_device(in);
	else if (choice < 246)
		send_anything(in);
	else
		scribble(in);
}

static void hang_up(void)
{
	if (rogue.link)
		on_lost(rogue.link, 0);
}

void rogue_run(struct input *in)
{
	const int fds_at_rest = test_fd_count(0);
	const struct address address = victim_address();
	const bool removed = take_chance(in, 4);

	memset(rogue.notes, 0, sizeof(rogue.notes));
	memset(rogue.last_number, 0, sizeof(rogue.last_number));
	rogue.last_piece = 0;
	rma_begin();
	ring_begin();
	rogue.connected = false;
	REQUIRE(!rogue.path->ops->connect(rogue.path, &address, &rogue.link));
	rogue.link->user = &rogue;
	while (!rogue.connected) {
		step_both();
		REQUIRE(rogue.link);
	}
	victim_begin(&rogue.host.address);

	while (in->left)
		act(in);
	step_both();
	hang_up();
	while (!removed && !victim_peer_error())
		victim_step();
	victim_end();
	/* A link may linger, and the exporter's thread may lag. */
	while (test_fd_count(0) > fds_at_rest)
		step_both();
}

/* Importing it now leaves the exporter's files open for all inputs alike. */
void *make_offer(uint32_t kind, struct shim_handle *handle)
{
	const struct shim_import_opts opts = { sizeof(opts),
					       .timeout_ms = INT32_MAX };
	const struct shim_mem_opts memory = { sizeof(memory), .kind = kind };
	struct shim_context *ctx = rogue.host.ctx;
	struct shim_export *exp;
	struct shim_import *imp;
	void *buf;

	REQUIRE(!shim_mem_alloc(ctx, OFFER_LEN, &memory, &buf));
	REQUIRE(!shim_mem_copy(ctx, buf, rogue.filler, OFFER_LEN));
	REQUIRE(!shim_export_mem(ctx, buf, OFFER_LEN, NULL, &exp));
	*handle = *shim_export_handle(exp);
	REQUIRE(!shim_import_open(ctx, handle, &opts, &imp));
	return buf;
}

void rogue_open(const struct rogue_path *kind)
{
	struct path_host *host = &rogue.host;

	fuzz_isolate();
	rogue.kind = kind;
	memset(rogue.filler, FILLER, sizeof(rogue.filler));
	host->ctx = fuzz_context();
	host->up = &upcalls;
	list_init(&host->unauthenticated);
	REQUIRE(!loop_open(&host->loop) && !address_create(&host->address));
	REQUIRE(!kind->ops->open(host, &rogue.path));
	host->address.paths = kind->ops->id;
	make_offer(SHIM_MEM_HOST, &rogue.offer);
	victim_open(host->ctx, kind->ops->id);
	ring_open();
}
