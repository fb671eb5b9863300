// SPDX-License-Identifier: MIT
/*
 * One copy, straight from the sender's memory.
 *
 * The source offers a handle and opens a lease: a word that both ends reach.
 * After copying, the sink swaps it to READ; to take its buffer back, the source
 * swaps it to 0. Whichever comes first decides between done and cancelled, so
 * neither end ever waits for the other. Memory that must not be freed under a
 * reader is the exception: there the sink swaps it to READING first.
 *
 * A source that awaits its stream offers at once, to keep its place in matching,
 * with the lease PENDING until then.
 *
 * A sink that cannot map the memory sends a CTS, and both ends switch protocol.
 */
#include <sched.h>

#include "base/clock.h"
#include "proto/staging.h"
#include "share/internal.h"

/* How long a sender has to answer, and how soon one that did not is asked again. */
#define IMPORT_TIMEOUT_MS 100
#define IMPORT_RETRY_NS (5 * NS_PER_S)

enum lease_state {
	LEASE_PENDING,
	LEASE_OFFERED,
	LEASE_READING,
	LEASE_READ,
	/* The word is 0, or another request's. */
	LEASE_NONE
};

static uint64_t lease_value(uint64_t number, enum lease_state state)
{
	return state == LEASE_NONE ? 0 : number << 2 | state;
}

/* Returns what the word held, which is @from if it was swapped. */
static enum lease_state lease_swap(const struct request *req,
				   enum lease_state from, enum lease_state to)
{
	const struct link *link = req->conn->link;
	_Atomic uint64_t *words = req->type->source ? link->leases_out :
						      link->leases_in;
	uint64_t found = lease_value(req->number, from);

	atomic_compare_exchange_strong(&words[req->number % LINK_LEASES],
				       &found, lease_value(req->number, to));
	return found >> 2 == req->number ? found & 3 : LEASE_NONE;
}

static uint64_t *lease_bits(struct connection *conn, uint64_t number)
{
	return &conn->leases_used[number % LINK_LEASES / 64];
}

static uint64_t lease_bit(uint64_t number)
{
	return UINT64_C(1) << number % 64;
}

static int fall_back(struct request *req)
{
	req->rts_flags &= ~(WIRE_OFFER | WIRE_PINNING);
	return protocol_switch(req);
}

static int start_source(struct request *req)
{
	const struct extent *only = req->buf.segments;
	struct connection *conn = req->conn;
	const uint64_t number = conn->last_number + 1;
	const uint8_t pinning = only->mem->flags & SHIM_MEM_LEGACY_IPC ?
					WIRE_PINNING :
					0;
	const bool pending = req->after && request_acquire(req);
	struct shim_handle handle;

	if (*lease_bits(conn, number) & lease_bit(number))
		return fall_back(req);
	if (share_export_cached(req->proto->memory.ctx, only->mem, &handle)) {
		conn_explain(conn, "direct");
		return fall_back(req);
	}
	req->rts.offer_offset = only->addr - (char *)only->mem->base;
	atomic_store_explicit(&conn->link->leases_out[number % LINK_LEASES],
			      lease_value(number, pending ? LEASE_PENDING :
							    LEASE_OFFERED),
			      memory_order_relaxed);
	if (request_send_rts(req, WIRE_OFFER | pinning, &handle,
			     sizeof(handle)))
		return STEP_FULL;
	*lease_bits(conn, number) |= lease_bit(number);
	req->state.ipc.leased = true;
	if (pending)
		request_schedule(req);
	return 0;
}

static int open_lease(struct request *req)
{
	const int result = request_acquire(req);

	if (!result)
		lease_swap(req, LEASE_PENDING, LEASE_OFFERED);
	return result;
}

static int ipc_start(struct request *req)
{
	if (req->type->source)
		return start_source(req);
	request_schedule(req);
	return 0;
}

static enum abort_result close_lease(struct request *req, bool force)
{
	enum lease_state found = lease_swap(req, LEASE_OFFERED, LEASE_NONE);

	if (found == LEASE_PENDING) {
		lease_swap(req, LEASE_PENDING, LEASE_NONE);
		list_del_init(&req->busy);
	}
	if (req->rts_flags & WIRE_PINNING && found == LEASE_READING) {
		if (!force)
			return ABORT_REFUSED;
		found = lease_swap(req, LEASE_READING, LEASE_NONE);
	}
	*lease_bits(req->conn, req->number) &= ~lease_bit(req->number);
	req->state.ipc.leased = false;
	/* A write has also to be reported at its target, which may yet fail. */
	return found == LEASE_READ && req->rts.op == SHIM_OP_SEND ?
		       ABORT_TOO_LATE :
		       ABORT_STOPPED;
}

static enum abort_result ipc_abort(struct request *req, enum abort_cause cause)
{
	if (req->state.ipc.leased)
		return close_lease(req, cause != CAUSE_CANCEL);
	/* The sender frees that memory on seeing the link close. */
	while (cause == CAUSE_DISCONNECT && req->conn->error == -ECANCELED &&
	       req->rts_flags & WIRE_PINNING &&
	       copy_poll(&req->state.ipc.read.in_flight) == STEP_WAIT)
		sched_yield();
	return ABORT_STOPPED;
}

static int ipc_on_frame(struct request *req, const struct frame *frame,
			const void *payload)
{
	(void)payload;
	if (source_take_cts(req, frame))
		return -EPROTO;
	/* A cancel was refused while the peer tried to read. */
	if (req->error) {
		request_end(req, req->error);
		return 0;
	}
	close_lease(req, true);
	error_set("the peer could not map our memory; it knows why");
	conn_explain(req->conn, "direct");
	source_grant(req, frame->arg[1]);
	return fall_back(req);
}

/* Gives 0 once the sender's memory is mapped, and -EINPROGRESS before. */
static int import_offer(struct request *req)
{
	const struct memory_policy *policy = &req->proto->memory;
	struct shim_import **import = &req->state.ipc.import;
	struct local_copy *read = &req->state.ipc.read;
	int err = share_import_internal(policy->ctx, req->extra,
					policy->vendor_calls, IMPORT_TIMEOUT_MS,
					&req->state.ipc.importing, import);

	return err   ?:
		       import_locate(policy, *import, req->rts.offer_offset,
				     req->want, &read->from, &read->from_mem);
}

static int ipc_release(struct request *req)
{
	const int result = copy_poll(&req->state.ipc.read.in_flight);

	if (!result && req->state.ipc.importing)
		share_import_cancel(req->state.ipc.importing);
	if (!result && req->state.ipc.import)
		shim_import_release(req->state.ipc.import);
	return result;
}

static int read_offer(struct request *req)
{
	const enum lease_state state = req->rts_flags & WIRE_PINNING ?
					       LEASE_READING :
					       LEASE_OFFERED;
	const int result = sink_copy_local(req, &req->state.ipc.read);

	if (result)
		return result;
	if (lease_swap(req, state, LEASE_READ) != state)
		return -ECANCELED;
	request_end(req, 0);
	return 0;
}

static int ipc_progress(struct request *req)
{
	struct connection *conn = req->conn;
	int err;

	if (req->type->source)
		return open_lease(req);
	if (req->state.ipc.import)
		return read_offer(req);
	if (!req->state.ipc.importing) {
		err = request_acquire(req);
		if (err)
			return err;
		if (lease_swap(req, LEASE_PENDING, LEASE_PENDING) ==
		    LEASE_PENDING)
			return STEP_WAIT;
		if (req->rts_flags & WIRE_PINNING &&
		    lease_swap(req, LEASE_OFFERED, LEASE_READING) == LEASE_NONE)
			return -ECANCELED;
		if (conn->import_after &&
		    clock_coarse_ns() < conn->import_after)
			return fall_back(req);
	}

	err = import_offer(req);
	if (!err || err == -EINPROGRESS)
		return err ? STEP_WAIT : read_offer(req);
	conn_explain(conn, "direct");
	if (err != -ESTALE)
		conn->import_after = clock_coarse_ns() + IMPORT_RETRY_NS;
	ipc_release(req);
	return fall_back(req);
}

const struct protocol rndv_ipc_protocol = {
	.name = "rndv_ipc",
	.counted_as = SHIM_PROTOCOL_DIRECT,
	.start = ipc_start,
	.on_frame = ipc_on_frame,
	.progress = ipc_progress,
	.abort = ipc_abort,
	.release = ipc_release,
};
