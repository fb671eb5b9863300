// SPDX-License-Identifier: MIT
/*
 * One copy, straight from the sender's memory.
 *
 * The source offers a handle and opens a lease: a word that both ends reach.
 * After copying, the sink swaps it to READ; to take its buffer back, the source
 * swaps it to 0. Whichever comes first decides between done and cancelled, so
 * neither end ever waits for the other. Memory that must not be freed under a
 * reader is the exception: there the sink swaps it to READING first.
 */
#include "base/clock.h"
#include "proto/request.h"
#include "share/lend.h"

/* Below this, two copies cost less than the round trip of an offer. */
#define DIRECT_MIN IDENTIFY_MIN
/* Most bytes per progress, so that one large request stalls nothing else. */
#define COPY_BATCH MIB
/* How long a sender has to answer, and how soon one that did not is asked again. */
#define IMPORT_TIMEOUT_MS 100
#define IMPORT_RETRY_NS (5 * NS_PER_S)

enum lease_state {
	LEASE_OFFERED = 1,
	LEASE_READING,
	LEASE_READ
};

static uint64_t lease_value(const struct request *req, enum lease_state state)
{
	return req->number << 2 | state;
}

static bool lease_swap(const struct request *req, enum lease_state from,
		       uint64_t to, uint64_t *found)
{
	const struct link *link = req->conn->link;
	_Atomic uint64_t *words = req->type->source ? link->leases_out :
						      link->leases_in;

	*found = lease_value(req, from);
	return atomic_compare_exchange_strong(&words[req->number % LINK_LEASES],
					      found, to);
}

uint8_t lease_open(struct request *req)
{
	const unsigned int index = req->number % LINK_LEASES;
	uint64_t *used = &req->conn->leases_used[index / 64];
	const uint64_t bit = UINT64_C(1) << index % 64;

	if (*used & bit)
		return 0;
	*used |= bit;
	atomic_store_explicit(&req->conn->link->leases_out[index],
			      lease_value(req, LEASE_OFFERED),
			      memory_order_relaxed);
	if (req->buf.only.mem.flags & SHIM_MEM_LEGACY_IPC)
		return WIRE_OFFER | WIRE_PINNING;
	return WIRE_OFFER;
}

enum lease_outcome lease_close(struct request *req, bool force)
{
	const unsigned int index = req->number % LINK_LEASES;
	uint64_t found;

	lease_swap(req, LEASE_OFFERED, 0, &found);
	if (req->lease & WIRE_PINNING &&
	    found == lease_value(req, LEASE_READING)) {
		if (!force)
			return LEASE_BEING_READ;
		lease_swap(req, LEASE_READING, 0, &found);
	}
	req->conn->leases_used[index / 64] &= ~(UINT64_C(1) << index % 64);
	req->lease = 0;
	/* A write has also to be reported at its target, which may yet fail. */
	if (found == lease_value(req, LEASE_READ) &&
	    req->rts.op == SHIM_OP_SEND)
		return LEASE_WAS_READ;
	return LEASE_WITHDRAWN;
}

static bool may_offer(const struct request *req)
{
	const struct memory_policy *policy = &req->proto->memory;
	const struct segment *only = &req->buf.only;

	if (!req->conn->link->leases_out || req->buf.count != 1 ||
	    (req->buf.len < DIRECT_MIN && !req->buf.staged))
		return false;
	if (only->mem.flags & SHIM_MEM_LEGACY_IPC &&
	    req->envelope.flags & SHIM_MSG_CANCELABLE)
		return false;
	return only->mem.flags & SHIM_MEM_SHAREABLE &&
	       (policy->peers_may_map ||
		only->mem.flags & SHIM_MEM_PEER_VISIBLE);
}

bool direct_prepare(struct request *req, struct shim_handle *handle)
{
	struct shim_context *ctx = req->proto->memory.ctx;
	const struct segment *only = &req->buf.only;

	if (!may_offer(req) || buffer_acquire(&req->buf, ctx))
		return false;
	if (share_lend(ctx, &only->mem, handle)) {
		conn_explain(req->conn, "direct");
		return false;
	}
	req->rts.offer_offset = only->addr - (char *)only->mem.base;
	return true;
}

/* Copies req->want bytes from req->from, counting them in req->staged. */
static int copy_step(struct request *req)
{
	const uint64_t stop = req->staged + COPY_BATCH;
	int result = copy_poll(&req->copy);

	while (!result && req->staged < req->want) {
		const struct extent to = buffer_at(&req->buf, req->staged);
		size_t len = min_u64(to.len, req->want - req->staged);

		if (req->staged >= stop)
			return STEP_AGAIN;
		if (to.mem->flags & req->from_mem.flags & SHIM_MEM_CPU_ACCESS) {
			len = min_u64(len, COPY_BATCH);
			sink_copy(req, to.addr, req->from + req->staged, len);
		} else {
			result =
				hmem_copy_start(req->proto->memory.ctx, to.addr, to.mem, req->from + req->staged, &req->from_mem, len, &req->copy) ?:
					copy_poll(&req->copy);
		}
		req->staged += len;
	}
	return result;
}

int direct_unload(struct request *req)
{
	int result = buffer_acquire(&req->buf, req->proto->memory.ctx);

	if (result)
		return result == -EAGAIN ? STEP_WAIT : result;
	req->from = req->held;
	req->from_mem.kind = SHIM_MEM_HOST;
	req->from_mem.flags = SHIM_MEM_CPU_ACCESS;
	result = copy_step(req);
	if (!result)
		request_end(req, 0);
	return result;
}

static int read_offer(struct request *req)
{
	const enum lease_state state = req->lease & WIRE_PINNING ?
					       LEASE_READING :
					       LEASE_OFFERED;
	int result = copy_step(req);
	uint64_t found;

	if (result)
		return result;
	if (!lease_swap(req, state, lease_value(req, LEASE_READ), &found))
		return -ECANCELED;
	request_end(req, 0);
	return 0;
}

static int import_offer(struct request *req)
{
	const struct memory_policy *policy = &req->proto->memory;
	struct shim_import_info info = { .struct_size = sizeof(info) };
	int err = share_borrow(policy->ctx, req->extra, policy->vendor_calls,
			       IMPORT_TIMEOUT_MS, &req->importing,
			       &req->import);

	err = err ?: shim_import_query(req->import, &info);
	if (err)
		return err;
	/* A mapping that can be revoked would raise SIGBUS under the copy. */
	if (!shim_import_ptr(req->import) ||
	    info.export_flags & SHIM_EXPORT_ENFORCED)
		return fail(EPROTO, "the offer cannot be mapped");
	if (!range_fits(req->rts.offer_offset, req->want, info.len))
		return fail(EPROTO, "the offer lies outside its buffer");
	req->from = (char *)shim_import_ptr(req->import) +
		    req->rts.offer_offset;
	return hmem_identify(policy->ctx, req->from, req->want, info.kind,
			     policy->vendor_calls, &req->from_mem);
}

/* Gives 0 once the sender's memory is at req->from, and -EINPROGRESS before. */
static int try_import(struct request *req)
{
	struct connection *conn = req->conn;
	int err;

	if (!req->importing && conn->import_after &&
	    clock_coarse_ns() < conn->import_after)
		return -EBUSY;
	err = import_offer(req);
	if (!err || err == -EINPROGRESS)
		return err;

	conn_explain(conn, "direct");
	shim_import_release(req->import);
	req->import = NULL;
	if (err != -ESTALE)
		conn->import_after = clock_coarse_ns() + IMPORT_RETRY_NS;
	return err;
}

static int await_import(struct request *req)
{
	const int err = try_import(req);

	if (err == -EINPROGRESS)
		return STEP_WAIT;
	if (err) {
		req->lease = 0;
		req->step = sink_pull;
	} else {
		req->protocol = SHIM_PROTOCOL_DIRECT;
		req->owes_fin = true;
		req->step = read_offer;
	}
	return req->step(req);
}

int direct_accept(struct request *req)
{
	int err = buffer_acquire(&req->buf, req->proto->memory.ctx);
	uint64_t found;

	if (err)
		return err == -EAGAIN ? STEP_WAIT : err;
	if (req->lease & WIRE_PINNING &&
	    !lease_swap(req, LEASE_OFFERED, lease_value(req, LEASE_READING),
			&found))
		return -ECANCELED;

	req->step = await_import;
	return req->step(req);
}
