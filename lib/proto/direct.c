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
#include "proto/transfer.h"
#include "share/lend.h"

/* Below this, two copies cost less than the round trip of an offer. */
#define DIRECT_MIN IDENTIFY_MIN
/* Most bytes per progress, so that one large transfer stalls nothing else. */
#define COPY_BATCH MIB
/* How long a sender has to answer, and how soon one that did not is asked again. */
#define IMPORT_TIMEOUT_MS 100
#define IMPORT_RETRY_NS (5 * NS_PER_S)

enum lease_state {
	LEASE_OFFERED = 1,
	LEASE_READING,
	LEASE_READ
};

static uint64_t lease_value(const struct transfer *t, enum lease_state state)
{
	return t->number << 2 | state;
}

static bool lease_swap(const struct transfer *t, enum lease_state from,
		       uint64_t to, uint64_t *found)
{
	const struct link *link = t->channel->link;
	_Atomic uint64_t *words = t->type->source ? link->leases_out :
						    link->leases_in;

	*found = lease_value(t, from);
	return atomic_compare_exchange_strong(&words[t->number % LINK_LEASES],
					      found, to);
}

uint8_t lease_open(struct transfer *t)
{
	const unsigned int index = t->number % LINK_LEASES;
	uint64_t *used = &t->channel->leases_used[index / 64];
	const uint64_t bit = UINT64_C(1) << index % 64;

	if (*used & bit)
		return 0;
	*used |= bit;
	atomic_store_explicit(&t->channel->link->leases_out[index],
			      lease_value(t, LEASE_OFFERED),
			      memory_order_relaxed);
	if (t->buf.only.mem.flags & SHIM_MEM_LEGACY_IPC)
		return WIRE_OFFER | WIRE_PINNING;
	return WIRE_OFFER;
}

enum lease_outcome lease_close(struct transfer *t, bool force)
{
	const unsigned int index = t->number % LINK_LEASES;
	uint64_t found;

	lease_swap(t, LEASE_OFFERED, 0, &found);
	if (t->lease & WIRE_PINNING && found == lease_value(t, LEASE_READING)) {
		if (!force)
			return LEASE_BEING_READ;
		lease_swap(t, LEASE_READING, 0, &found);
	}
	t->channel->leases_used[index / 64] &= ~(UINT64_C(1) << index % 64);
	t->lease = 0;
	/* A write has also to be reported at its target, which may yet fail. */
	if (found == lease_value(t, LEASE_READ) && t->start.op == SHIM_OP_SEND)
		return LEASE_WAS_READ;
	return LEASE_WITHDRAWN;
}

static bool may_offer(const struct transfer *t)
{
	const struct memory_policy *policy = &t->proto->memory;
	const struct segment *only = &t->buf.only;

	if (!t->channel->link->leases_out || t->buf.count != 1 ||
	    (t->buf.len < DIRECT_MIN && !t->buf.staged))
		return false;
	if (only->mem.flags & SHIM_MEM_LEGACY_IPC &&
	    t->envelope.flags & SHIM_MSG_CANCELABLE)
		return false;
	/* A cached loan would expose a whole pool, or hold many descriptors. */
	if (only->mem.flags & SHIM_MEM_POOL || hmem_is_joined(&only->mem))
		return false;
	return only->mem.flags & SHIM_MEM_SHAREABLE &&
	       (policy->peers_may_map ||
		only->mem.flags & SHIM_MEM_PEER_VISIBLE);
}

bool direct_prepare(struct transfer *t, struct shim_handle *handle)
{
	struct shim_context *ctx = t->proto->memory.ctx;
	const struct segment *only = &t->buf.only;

	if (!may_offer(t) || buffer_acquire(&t->buf, ctx))
		return false;
	if (share_lend(ctx, &only->mem, handle)) {
		channel_explain(t->channel, "direct");
		return false;
	}
	t->start.offer_offset = only->addr - (char *)only->mem.base;
	return true;
}

/* Copies t->want bytes from t->from, counting them in t->staged. */
static int copy_step(struct transfer *t)
{
	const uint64_t stop = t->staged + COPY_BATCH;
	int result = copy_poll(&t->copy);

	while (!result && t->staged < t->want) {
		const struct extent to = buffer_at(&t->buf, t->staged);
		size_t len = min_u64(to.len, t->want - t->staged);

		if (t->staged >= stop)
			return STEP_AGAIN;
		if (to.mem->flags & t->from_mem.flags & SHIM_MEM_CPU_ACCESS) {
			len = min_u64(len, COPY_BATCH);
			sink_copy(t, to.addr, t->from + t->staged, len);
		} else {
			result =
				hmem_copy_start(t->proto->memory.ctx, to.addr, to.mem, t->from + t->staged, &t->from_mem, len, &t->copy) ?:
					copy_poll(&t->copy);
		}
		t->staged += len;
	}
	return result;
}

int direct_unload(struct transfer *t)
{
	int result = buffer_acquire(&t->buf, t->proto->memory.ctx);

	if (result)
		return result == -EAGAIN ? STEP_WAIT : result;
	t->from = t->held;
	t->from_mem.kind = SHIM_MEM_HOST;
	t->from_mem.flags = SHIM_MEM_CPU_ACCESS;
	result = copy_step(t);
	if (!result)
		transfer_end(t, 0);
	return result;
}

static int read_offer(struct transfer *t)
{
	const enum lease_state state = t->lease & WIRE_PINNING ? LEASE_READING :
								 LEASE_OFFERED;
	int result = copy_step(t);
	uint64_t found;

	if (result)
		return result;
	if (!lease_swap(t, state, lease_value(t, LEASE_READ), &found))
		return -ECANCELED;
	transfer_end(t, 0);
	return 0;
}

static int import_offer(struct transfer *t)
{
	const struct memory_policy *policy = &t->proto->memory;
	struct shim_import_info info = { .struct_size = sizeof(info) };
	int err = share_borrow(policy->ctx, t->extra, policy->vendor_calls,
			       IMPORT_TIMEOUT_MS, &t->importing, &t->import);

	err = err ?: shim_import_query(t->import, &info);
	if (err)
		return err;
	/* A mapping that can be revoked would raise SIGBUS under the copy. */
	if (!shim_import_ptr(t->import) ||
	    info.export_flags & SHIM_EXPORT_ENFORCED)
		return fail(EPROTO, "the offer cannot be mapped");
	if (!range_fits(t->start.offer_offset, t->want, info.len))
		return fail(EPROTO, "the offer lies outside its buffer");
	t->from = (char *)shim_import_ptr(t->import) + t->start.offer_offset;
	return hmem_identify(policy->ctx, t->from, t->want, info.kind,
			     policy->vendor_calls, &t->from_mem);
}

/* Gives 0 once the sender's memory is at t->from, and -EINPROGRESS before. */
static int try_import(struct transfer *t)
{
	struct channel *channel = t->channel;
	int err;

	if (!t->importing && channel->import_after &&
	    clock_coarse_ns() < channel->import_after)
		return -EBUSY;
	err = import_offer(t);
	if (!err || err == -EINPROGRESS)
		return err;

	channel_explain(channel, "direct");
	shim_import_release(t->import);
	t->import = NULL;
	if (err != -ESTALE)
		channel->import_after = clock_coarse_ns() + IMPORT_RETRY_NS;
	return err;
}

static int await_import(struct transfer *t)
{
	const int err = try_import(t);

	if (err == -EINPROGRESS)
		return STEP_WAIT;
	if (err) {
		t->lease = 0;
		t->step = sink_pull;
	} else {
		t->protocol = SHIM_PROTOCOL_DIRECT;
		t->owes_end = true;
		t->step = read_offer;
	}
	return t->step(t);
}

int direct_accept(struct transfer *t)
{
	int err = buffer_acquire(&t->buf, t->proto->memory.ctx);
	uint64_t found;

	if (err)
		return err == -EAGAIN ? STEP_WAIT : err;
	if (t->lease & WIRE_PINNING &&
	    !lease_swap(t, LEASE_OFFERED, lease_value(t, LEASE_READING),
			&found))
		return -ECANCELED;

	t->step = await_import;
	return t->step(t);
}
