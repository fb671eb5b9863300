// SPDX-License-Identifier: MIT
/* Choosing how a request's bytes move. */
#include <inttypes.h>

#include "base/clock.h"
#include "proto/bounce.h"
#include "proto/rma.h"
#include "proto/stripe.h"

/* Below this, two copies cost less than the round trip of an offer. */
#define IPC_MIN IDENTIFY_MIN
/* Up to here, an RDMA key costs more than the copies that it saves. */
#define RDMA_MIN EAGER_MAX

struct choice {
	const struct protocol *protocol;
	const char *why;
};

static bool peer_may_map(const struct request *req)
{
	const struct shim_mem_info *mem = req->buf.segments->mem;

	if (!req->conn->link->leases_out || req->buf.count != 1 ||
	    (req->buf.len < IPC_MIN && !req->buf.staged))
		return false;
	if (mem->flags & SHIM_MEM_LEGACY_IPC &&
	    req->envelope.flags & SHIM_MSG_CANCELABLE)
		return false;
	return memory_may_be_mapped(&req->proto->memory, mem);
}

static bool has_credit(const struct request *req)
{
	if (req->buf.len > TINY_MAX)
		return req->buf.len <= req->conn->credit;
	if (req->rts.op != SHIM_OP_SEND)
		return true;
	/* A confirmed send costs the peer a request, however short it is. */
	return (req->awaits_fin ? TINY_MAX : req->buf.len) <=
	       req->conn->tiny_max;
}

static bool may_use_ring(const struct request *req)
{
	const struct connection *conn = req->conn;

	if (req->type->source)
		return req->wants_ring;
	/* A reader cannot know where the region is, so it asks. */
	return (req->initiator || req->rts_flags & WIRE_DEVICE) &&
	       req->buf.staged && conn->link->leases_in &&
	       req->want > bounce_max(conn) && !req->ring_refused &&
	       clock_coarse_ns() >= conn->ring_after;
}

static bool may_stripe(struct request *req)
{
	return req->want >= STRIPE_MIN && !req->piece && !req->striped &&
	       stripe_pays(req);
}

static struct choice choose_without_owner(struct request *req)
{
	if (!req->held.checked)
		return (struct choice){ &rma_lookup_protocol,
					"the regions may not need their owner" };
	if (req->conn->link->rdma && !req->held.refusal && may_stripe(req))
		return (struct choice){ &stripe_protocol,
					"several NICs may serve the regions" };
	if (req->conn->link->rdma)
		return (struct choice){ &rma_rdma_protocol,
					"the owner's NIC serves the regions" };
	return (struct choice){ &rma_ipc_protocol,
				"the regions are mapped or granted" };
}

static struct choice choose(struct request *req, bool may_offer)
{
	const bool is_first = req->initiator ? !req->number : !req->protocol;
	const char *why = "the source is not eager";

	if (req->rts.flags & RTS_NOTICE)
		return (struct choice){ &rma_sw_protocol,
					"the bytes have moved already" };
	if (rma_may_skip_owner(req))
		return choose_without_owner(req);
	if (is_first && req->rts.flags & RTS_LIST)
		return (struct choice){ &rma_list_protocol,
					"the regions' owner must look them up" };
	if (is_first && req->rts.op != SHIM_OP_SEND &&
	    !(req->initiator && req->type->source))
		return (struct choice){ &rma_sw_protocol,
					"the region's owner must look it up" };

	if (req->initiator && !req->number) {
		const bool ready = !request_acquire(req);
		/* The receiver answers an RTS only once it is matched. */
		const bool sync = req->envelope.flags & SHIM_MSG_SYNC;

		if (ready && !sync && req->buf.staged &&
		    req->buf.len <= bounce_max(req->conn) && has_credit(req))
			return (struct choice){ &eager_protocol,
						"it is short" };
		if ((ready || req->after) && may_offer && peer_may_map(req))
			return (struct choice){ &rndv_ipc_protocol,
						"the peer may map the memory" };
		if (!ready)
			why = "a fence or a stream is pending";
		else if (sync)
			why = "it must wait for its receive";
		else if (req->buf.staged)
			why = "the memory is on a device";
		else if (req->buf.len > EAGER_MAX)
			why = "it is too long to be eager";
		else if (!has_credit(req))
			why = "the peer has given too little credit";
		else
			return (struct choice){ &eager_protocol,
						"it is short" };
	} else if (req->rts_flags & WIRE_EAGER) {
		return (struct choice){ &eager_protocol,
					"the source is eager" };
	} else if (req->rts_flags & WIRE_OFFER && req->want) {
		return (struct choice){ &rndv_ipc_protocol,
					"the source offers its memory" };
	} else if (may_use_ring(req)) {
		return (struct choice){ &rndv_device_protocol,
					"the sink is on a device" };
	}

	if (!req->type->source && may_stripe(req))
		return (struct choice){ &stripe_protocol,
					"the peer may have several links" };
	if (req->conn->link->rdma && req->want > RDMA_MIN)
		return (struct choice){ &rndv_rdma_protocol, why };
	return (struct choice){ &rndv_copy_protocol, why };
}

void protocol_select(struct request *req, bool may_offer)
{
	const struct choice choice = choose(req, may_offer);

	req->protocol = choice.protocol;
	req->counted_as = choice.protocol->counted_as;
	memset(&req->state, 0, sizeof(req->state));
	log_line(&req->proto->memory.ctx->settings, LOG_DEBUG,
		 "peer %#" PRIx64 ": %" PRIu64 " bytes by %s: %s",
		 req->envelope.peer, req->envelope.len, choice.protocol->name,
		 choice.why);
}

int protocol_start(struct request *req)
{
	if (!req->protocol || (req->initiator && !req->number))
		protocol_select(req, true);
	return req->protocol->start(req);
}

int protocol_start_next(struct request *req)
{
	protocol_select(req, false);
	return req->protocol->start(req);
}
