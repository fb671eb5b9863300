// SPDX-License-Identifier: MIT
/*
 * The protocol of a request that moves in pieces; see stripe.h.
 *
 *	source				sink
 *				<-	STRIPE (bytes wanted)
 *	STRIPE (nearest NICs)	->
 *				<-	PIECE, on any rail, as often as it takes
 *				<-	STRIPE (all have come)
 *
 * The source answers once its buffer is ready, so a piece never waits for a fence
 * or a stream. A read or a write that the owner's NIC serves needs no frame.
 */
#include "proto/stripe.h"

#include "base/clock.h"

/* A longer wait for the answer was not the network's. */
#define RTT_MAX_NS (200 * NS_PER_MS)

static uint8_t nearest_nics(const struct request *req)
{
	struct shim_context *ctx = req->proto->memory.ctx;
	const bool on_device = buffer_on_one_device(&req->buf);

	return nics_nearest(
		req->conn->set,
		on_device ? hmem_device_pci(ctx, req->buf.segments->mem) : 0);
}

/* Lets the rails have its pieces. If the ends disagree, ours decides. */
static void enlist(struct request *req, uint64_t their_nics)
{
	struct stripe *stripe = &req->state.stripe;
	struct rails *rails = req->conn->rails;
	const uint8_t our_nics = nearest_nics(req);
	uint8_t ours = 0, theirs = 0;

	for (unsigned int i = 0; i < RAILS_MAX; i++) {
		const bool unknown = !rails->paired;

		ours |= (unknown || our_nics >> rails->at[i].nic & 1) << i;
		theirs |= (unknown || their_nics >> rails->at[i].their_nic & 1)
			  << i;
	}
	stripe->nearest = ours & theirs & ((1u << rails->count) - 1) ?
				  ours & theirs :
				  ours;
	list_add_tail(&stripe->node, &rails->stripes);
}

static int stripe_start(struct request *req)
{
	struct stripe *stripe = &req->state.stripe;

	req->striped = true;
	list_init(&stripe->pieces);
	list_init(&stripe->undone);
	list_init(&stripe->node);
	request_schedule(req);
	return 0;
}

static int take_over_source(struct request *req, const struct frame *frame)
{
	const struct protocol *old = req->protocol;

	if ((old != &rndv_copy_protocol && old != &rndv_rdma_protocol) ||
	    req->granted || req->piece || !req->conn->link->inet ||
	    !frame->arg[1] || frame->arg[1] > req->want)
		return out_of_turn(frame);
	if (!rails_get(req->conn)) {
		request_end(req, fail_no_memory());
		return 0;
	}
	if (old->release(req))
		return out_of_turn(frame);
	list_del_init(&req->sending);
	req->want = frame->arg[1];
	req->protocol = &stripe_protocol;
	req->state.stripe = (struct stripe){};
	return stripe_start(req);
}

static void choose_count(struct request *req)
{
	if (req->state.stripe.in_place > req->want / 2)
		req->counted_as = SHIM_PROTOCOL_DIRECT;
}

int stripe_on_frame(struct request *req, const struct frame *frame,
		    const void *payload)
{
	struct stripe *stripe = &req->state.stripe;
	struct rails *rails = req->conn->rails;

	(void)payload;
	if (frame->type != FRAME_STRIPE)
		return out_of_turn(frame);
	if (req->protocol != &stripe_protocol)
		return req->type->source ? take_over_source(req, frame) :
					   out_of_turn(frame);
	if (req->type->source ? !req->granted : !stripe->asked_at)
		return out_of_turn(frame);

	if (req->type->source) {
		req->moved = req->want;
		choose_count(req);
		if (!req->awaits_fin)
			request_end(req, 0);
		return 0;
	}
	rails->rtt_ns = min_u64(clock_ns() - stripe->asked_at,
				rails->rtt_ns ?: RTT_MAX_NS);
	stripe->asked_at = 0;
	enlist(req, frame->arg[1]);
	request_schedule(req);
	return 0;
}

/* A step that gives 0 once the buffer is ready, and the other end is told. */
static int begin(struct request *req)
{
	const int result = request_acquire(req);

	if (result)
		return result;
	if (req->held.checked) {
		enlist(req, UINT8_MAX);
	} else if (req->type->source) {
		request_control(req, FRAME_STRIPE, nearest_nics(req), 0);
	} else {
		req->state.stripe.asked_at = clock_ns();
		request_control(req, FRAME_STRIPE, req->want, 0);
	}
	req->granted = req->want;
	return 0;
}

/* The protocol that follows tells the owner, or does it all and finds the fault. */
static int return_to_first_link(struct request *req)
{
	if (pieces_release(req))
		return STEP_WAIT;
	if (req->moved != req->want)
		req->moved = 0;
	req->granted = 0;
	list_del_init(&req->busy);
	return protocol_switch(req);
}

static int stripe_progress(struct request *req)
{
	struct stripe *stripe = &req->state.stripe;
	struct connection *conn = req->conn;
	const bool over = req->moved == req->want && !stripe->piece_count;
	int result = req->granted ? 0 : begin(req);

	if (result)
		return result;
	if (req->held.checked && stripe->failure)
		return return_to_first_link(req);
	if (list_empty(&stripe->node))
		return 0;
	if (stripe->failure)
		return fail(-stripe->failure, "a piece failed: %s",
			    error_name(-stripe->failure));
	/* One request watches the clock for all. */
	if (!over)
		return stripe_deal(conn) && conn->rails->stripes.next ==
						    &stripe->node ?
			       STEP_WAIT :
			       0;

	list_del_init(&stripe->node);
	stripe_deal(conn);
	if (req->held.checked)
		return return_to_first_link(req);
	choose_count(req);
	request_control(req, FRAME_STRIPE, req->want, 1);
	sink_arrived(req, 0);
	return 0;
}

/* The sink may have the bytes of pieces that have not ended here. */
static enum abort_result stripe_abort(struct request *req,
				      enum abort_cause cause)
{
	const struct stripe *stripe = &req->state.stripe;
	uint64_t sent = req->moved;

	(void)cause;
	list_for_each(pos, &stripe->pieces)
		sent += container_of(pos, struct piece, node)->req->moved;
	req->may_arrive |= req->initiator && req->type->source &&
			   sent >= req->want;
	return ABORT_STOPPED;
}

const struct protocol stripe_protocol = {
	.name = "stripe",
	.counted_as = SHIM_PROTOCOL_PIPELINE,
	.start = stripe_start,
	.on_frame = stripe_on_frame,
	.progress = stripe_progress,
	.abort = stripe_abort,
	.release = pieces_release,
};
