// SPDX-License-Identifier: MIT
/*
 * From device to device through a ring that the source owns; see device_ring.h.
 *
 *	source                                 sink
 *	                                   <-  CTS with WIRE_DEVICE
 *	RING (device, handle)              ->
 *	                                   <-  RING, once it has imported that
 *	FILLED (slot), after the copy in   ->
 *	                                   <-  DRAINED (slot), after the copy out
 *
 * A source that has no ring yet first names only its device, so that none is made
 * for a peer that cannot reach it. In the place of a RING, either end may send
 * REWIND, and both then switch to the host pipeline.
 *
 * The sink never reads the source's buffer, and a slot is announced only once it
 * is full. So neither end waits for the other to hand its buffer back. The
 * import cache keeps the ring mapped between requests, until the source frees it.
 */
#include "base/clock.h"
#include "proto/device_ring.h"
#include "proto/staging.h"
#include "share/internal.h"

/* It can be long, since a stopped source would feed no pipeline either. */
#define IMPORT_TIMEOUT_MS 2000
#define IMPORT_RETRY_NS (5 * NS_PER_S)

static const char *const refusals[] = {
	[RING_NOT_ON_DEVICE] = "",
	[RING_BUDGET_SPENT] =
		"the sender's rings for other peers have spent its budget of device memory",
	[RING_NO_MEMORY] = "the sender's device is too full for a ring",
	[RING_FAILED] = "the sender could not make a ring; it knows why",
	[RING_NOT_VISIBLE] =
		"the receiver does not see the sender's GPU: the processes see different GPUs",
	[RING_NO_PEER_ACCESS] =
		"the two devices cannot reach each other: there is no peer access",
	[RING_NOT_IMPORTED] =
		"the receiver could not import the ring; it knows why",
	[RING_SEVERAL_DEVICES] =
		"the buffer spans several devices, or a device and the host",
};

/* A sink's hold on the ring. */
struct ring_import {
	struct shim_handle handle;
	struct entry *pending;
	struct shim_import *import;
	const char *bytes;
	struct shim_mem_info mem;
};

static struct ring_transfer *state_of(struct request *req)
{
	return &req->state.device;
}

static void pop_piece(struct ring_transfer *state)
{
	memmove(&state->pieces[0], &state->pieces[1],
		--state->count * sizeof(state->pieces[0]));
}

static struct frame slot_frame(enum frame_type type,
			       const struct ring_slot *slot)
{
	return (struct frame){
		.type = type,
		.arg = { 0, (uint64_t)slot->ring << 32 | slot->offset,
			 slot->len },
	};
}

static struct ring_slot slot_in(const struct frame *frame)
{
	return (struct ring_slot){ frame->arg[1] >> 32, frame->arg[1],
				   min_u64(frame->arg[2], UINT32_MAX) };
}

static void return_slot(struct connection *conn, const struct ring_slot *slot)
{
	const struct frame drained = slot_frame(FRAME_DRAINED, slot);

	conn_control(conn, &drained);
}

/* Starts to copy the request's next bytes into @slot, or out of it. */
static int start_piece(struct request *req, const struct ring_slot *slot,
		       const struct shim_mem_info *ring)
{
	struct ring_transfer *state = state_of(req);
	struct ring_piece *piece = &state->pieces[state->count++];
	const uint64_t offset = state->started;

	*piece = (struct ring_piece){ .slot = *slot };
	state->started += slot->len;
	return buffer_copy_start(&req->buf, req->proto->memory.ctx, offset,
				 slot->len, (char *)ring->base + slot->offset,
				 ring, req->type->source, &piece->copy);
}

/* Lets the request that has waited longest for a slot try again. */
static void wake_waiter(struct device_ring *ring)
{
	struct request *req;

	if (!ring->conn || list_empty(&ring->waiters))
		return;
	req = list_first_entry(&ring->waiters, struct request,
			       state.device.waiting);
	source_grant(req, req->granted);
}

static enum abort_result device_abort(struct request *req,
				      enum abort_cause cause)
{
	struct ring_transfer *state = state_of(req);

	(void)cause;
	if (state->ring && !list_empty(&state->waiting)) {
		list_del_init(&state->waiting);
		wake_waiter(state->ring);
	}
	return ABORT_STOPPED;
}

/* A step that gives 0 once every copy out has ended, or the error of one. */
static int drain(struct request *req)
{
	struct ring_transfer *state = state_of(req);
	int result = 0;

	while (!result && state->count) {
		result = copy_poll(&state->pieces->copy);
		if (result == STEP_WAIT)
			break;
		if (req->conn)
			return_slot(req->conn, &state->pieces->slot);
		pop_piece(state);
	}
	return result;
}

static int release_sink(struct request *req)
{
	struct ring_import *import = state_of(req)->import;
	const int result = drain(req);

	if (result || !import)
		return result;
	if (import->pending)
		share_import_cancel(import->pending);
	if (import->import)
		shim_import_release(import->import);
	payload_free(req->proto, import, sizeof(*import));
	return 0;
}

static int release_source(struct request *req)
{
	struct ring_transfer *state = state_of(req);

	if (!state->ring)
		return 0;
	if (ring_await_zeros(state->ring) == STEP_WAIT)
		return STEP_WAIT;
	for (; state->count; pop_piece(state)) {
		if (copy_poll(&state->pieces->copy) == STEP_WAIT)
			return STEP_WAIT;
		ring_untake(state->ring, &state->pieces->slot);
		wake_waiter(state->ring);
	}
	ring_put(req->proto, state->ring);
	return 0;
}

static int device_release(struct request *req)
{
	return req->type->source ? release_source(req) : release_sink(req);
}

/* Call before any copy has started. */
static int fall_back(struct request *req)
{
	device_release(req);
	list_del_init(&req->sending);
	req->granted = 0;
	req->wants_ring = false;
	req->ring_refused = true;
	return protocol_switch(req);
}

static int refuse(struct request *req, enum ring_refusal why)
{
	request_control(req, FRAME_REWIND, why, 0);
	return fall_back(req);
}

static void explain(struct connection *conn, enum ring_refusal why)
{
	error_set("%s", refusals[why]);
	conn_explain(conn, "device");
}

/* Passes on why the source has no ring, given the last error. */
static int refuse_for(struct request *req, int err)
{
	conn_explain(req->conn, "device");
	if (err == -ENOSPC)
		return refuse(req, RING_BUDGET_SPENT);
	return refuse(req, err == -ENOMEM ? RING_NO_MEMORY : RING_FAILED);
}

static int send_offer(struct request *req)
{
	struct shim_context *ctx = req->proto->memory.ctx;
	const struct shim_mem_info *mem = req->buf.segments->mem;
	struct ring_transfer *state = state_of(req);
	struct wire_ring offer = { .kind = mem->kind };
	struct frame frame = {
		.type = FRAME_RING,
		.flags = request_frame_flags(req),
		.len = offsetof(struct wire_ring, handle),
		.arg = { req->number },
	};
	int result = 0;

	state->ring = state->ring ?: ring_get(req->conn, mem);
	if (!state->ring && state->reachable)
		result = ring_create(req->conn, mem, &state->ring);
	if (state->ring) {
		frame.len = sizeof(offer);
		result = ring_await_zeros(state->ring);
		if (!result)
			result = share_export_cached(ctx, &state->ring->mem,
						     &offer.handle);
	}
	if (result)
		return result < 0 ? refuse_for(req, result) : result;

	memcpy(offer.uuid, hmem_device_uuid(ctx, mem), sizeof(offer.uuid));
	if (conn_send(req->conn, &frame, &offer))
		return STEP_FULL;
	state->offered = true;
	return 0;
}

/* Requests take slots in turn, so that a long one holds up no other. */
static bool take_slot(struct ring_transfer *state, struct ring_slot *slot)
{
	struct device_ring *ring = state->ring;

	if (list_empty(&state->waiting))
		list_add_tail(&state->waiting, &ring->waiters);
	if (ring->waiters.next != &state->waiting || !ring_take(ring, slot))
		return false;
	list_del_init(&state->waiting);
	wake_waiter(ring);
	return true;
}

static int announce_filled(struct request *req)
{
	struct ring_transfer *state = state_of(req);

	for (; state->count; pop_piece(state)) {
		const struct ring_slot *slot = &state->pieces->slot;
		struct frame filled = slot_frame(FRAME_FILLED, slot);
		const int result = copy_poll(&state->pieces->copy);

		if (result)
			return result == STEP_WAIT ? 0 : result;
		filled.flags = request_frame_flags(req);
		filled.arg[0] = req->number;
		if (conn_send(req->conn, &filled, NULL))
			return STEP_FULL;
		ring_lend(state->ring, slot);
		req->moved += slot->len;
	}
	return 0;
}

/* Each piece of a list is a batch, which costs the driver far more than a copy. */
static size_t piece_max(const struct request *req)
{
	const struct device_ring *ring = req->state.device.ring;

	return req->rts.flags & RTS_LIST ? ring_slot_max(ring) :
					   ring->mem.size / RING_DEPTH;
}

static int fill(struct request *req)
{
	struct ring_transfer *state = state_of(req);
	struct device_ring *ring = state->ring;
	int result = announce_filled(req);

	while (!result && state->started < req->want &&
	       state->count < RING_DEPTH) {
		struct ring_slot slot = {
			.len = min_u64(req->want - state->started,
				       piece_max(req)),
		};

		if (!take_slot(state, &slot))
			break;
		result = start_piece(req, &slot, &ring->mem);
	}
	/* If only a slot is awaited, wake_waiter() brings us back. */
	return result ?: state->count ? STEP_WAIT : 0;
}

static int on_accepted(struct request *req)
{
	struct ring_transfer *state = state_of(req);

	state->offered = false;
	state->reachable = true;
	state->accepted = state->ring;
	source_grant(req, req->granted);
	return 0;
}

static int ask(struct request *req)
{
	const int result = request_acquire(req);

	if (result)
		return result;
	req->wants_ring = true;
	sink_grant(req, req->want);
	return 0;
}

static int map_ring(struct request *req, struct ring_import *import)
{
	const struct memory_policy *policy = &req->proto->memory;
	int err = share_import_internal(policy->ctx, &import->handle, true,
					IMPORT_TIMEOUT_MS, &import->pending,
					&import->import);

	if (!err)
		err = import_locate(policy, import->import, 0, 1,
				    &import->bytes, &import->mem);
	if (!err && (import->mem.kind != req->buf.segments->mem->kind ||
		     import->mem.base != import->bytes))
		return fail(EPROTO, "it is no whole allocation on the device");
	return err;
}

static int import_ring(struct request *req)
{
	const int err = map_ring(req, state_of(req)->import);

	if (err == -EINPROGRESS)
		return STEP_WAIT;
	if (err) {
		conn_explain(req->conn, "device: cannot import the ring");
		if (err != -ESTALE)
			req->conn->ring_after = clock_coarse_ns() +
						IMPORT_RETRY_NS;
		return refuse(req, RING_NOT_IMPORTED);
	}
	state_of(req)->accepted = true;
	request_control(req, FRAME_RING, 0, 0);
	return 0;
}

static int on_offer(struct request *req, const struct frame *frame,
		    const void *payload)
{
	struct ring_transfer *state = state_of(req);
	const bool has_handle = frame->len == sizeof(struct wire_ring);
	struct wire_ring offer;
	enum hmem_reach reach;

	if (!has_handle && frame->len != offsetof(struct wire_ring, handle))
		return out_of_turn(frame);
	memcpy(&offer, payload, frame->len);
	reach = hmem_device_reach(req->proto->memory.ctx,
				  req->buf.segments->mem, offer.kind,
				  offer.uuid);
	if (reach == HMEM_NOT_VISIBLE || reach == HMEM_NO_PEER_ACCESS) {
		const enum ring_refusal why = reach == HMEM_NOT_VISIBLE ?
						      RING_NOT_VISIBLE :
						      RING_NO_PEER_ACCESS;

		explain(req->conn, why);
		return refuse(req, why);
	}
	if (!has_handle) {
		request_control(req, FRAME_RING, 0, 0);
		return 0;
	}
	state->import = payload_alloc(req->proto, sizeof(*state->import));
	if (!state->import) {
		fail_no_memory();
		conn_explain(req->conn, "device");
		return refuse(req, RING_NOT_IMPORTED);
	}
	*state->import = (struct ring_import){ .handle = offer.handle };
	state->offered = true;
	request_schedule(req);
	return 0;
}

static int on_filled(struct request *req, const struct frame *frame)
{
	struct ring_transfer *state = state_of(req);
	const struct ring_slot slot = slot_in(frame);

	if (!state->accepted || state->count == RING_DEPTH || !slot.len ||
	    !range_fits(slot.offset, slot.len, state->import->mem.size) ||
	    !range_fits(req->moved, slot.len, req->want))
		return out_of_turn(frame);
	req->moved += slot.len;
	request_schedule(req);
	sink_arrived(req, start_piece(req, &slot, &state->import->mem));
	return 0;
}

static int device_on_frame(struct request *req, const struct frame *frame,
			   const void *payload)
{
	const struct ring_transfer *state = state_of(req);
	const bool source = req->type->source;

	if (frame->type == FRAME_FILLED && !source)
		return on_filled(req, frame);
	/* The source awaits an answer to its offer, and the sink an offer. */
	if (!req->granted || state->offered != source)
		return out_of_turn(frame);
	if (frame->type == FRAME_RING)
		return source ? on_accepted(req) :
				on_offer(req, frame, payload);
	if (frame->type != FRAME_REWIND ||
	    frame->arg[1] >= ARRAY_SIZE(refusals))
		return out_of_turn(frame);
	if (frame->arg[1] != RING_NOT_ON_DEVICE)
		explain(req->conn, frame->arg[1]);
	return fall_back(req);
}

static int device_start(struct request *req)
{
	int result;

	list_init(&state_of(req)->waiting);
	if (!req->buf.staged)
		return refuse(req, RING_NOT_ON_DEVICE);
	if (!buffer_on_one_device(&req->buf)) {
		explain(req->conn, RING_SEVERAL_DEVICES);
		/* A sink has yet to ask, so it has nothing to take back. */
		return req->type->source ? refuse(req, RING_SEVERAL_DEVICES) :
					   fall_back(req);
	}
	if (req->type->source)
		return 0;
	result = ask(req);
	if (result == STEP_WAIT)
		request_schedule(req);
	return result < 0 ? result : 0;
}

static int device_progress(struct request *req)
{
	const struct ring_transfer *state = state_of(req);

	if (state->accepted)
		return req->type->source ? fill(req) : drain(req);
	if (req->type->source)
		return send_offer(req);
	return req->granted ? import_ring(req) : ask(req);
}

int rndv_device_on_slot(struct connection *conn, const struct frame *frame)
{
	const struct ring_slot slot = slot_in(frame);
	struct device_ring *ring;

	if (frame->type == FRAME_FILLED) {
		return_slot(conn, &slot);
		return 0;
	}
	ring = ring_return(conn, &slot);
	if (!ring)
		return out_of_turn(frame);
	wake_waiter(ring);
	return 0;
}

const struct protocol rndv_device_protocol = {
	.name = "rndv_device",
	.counted_as = SHIM_PROTOCOL_DEVICE,
	.start = device_start,
	.on_frame = device_on_frame,
	.progress = device_progress,
	.abort = device_abort,
	.release = device_release,
};
