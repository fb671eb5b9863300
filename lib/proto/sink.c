// SPDX-License-Identifier: MIT
/*
 * What the protocols share at the end that the bytes reach. A sink never asks
 * for bytes that it has no room for, so a link can always be drained.
 */
#include "proto/staging.h"

/* The start of a message this long has left the caches when its end arrives. */
#define OUTGROWS_CACHES (16 * MIB)
/* Most bytes per progress, so that one large request stalls nothing else. */
#define COPY_BATCH MIB

void sink_grant(struct request *req, uint64_t limit)
{
	struct frame cts = {
		.type = FRAME_CTS,
		.flags = request_frame_flags(req) |
			 (req->wants_ring ? WIRE_DEVICE : 0),
		.arg = { req->number, limit, req->want },
	};

	if (limit == req->granted)
		return;
	req->granted = limit;
	if (req->target && req->proto->keep_matched &&
	    !(req->rts_flags & WIRE_CONFIRM)) {
		cts.flags |= WIRE_NO_FIN;
		req->owes_fin = false;
	}
	conn_control(req->conn, &cts);
}

struct extent sink_place(const struct request *req, const struct frame *frame)
{
	if (req->type->source || !req->protocol || !req->protocol->place ||
	    !frame->len || frame->arg[1] != req->moved ||
	    !range_fits(req->moved, frame->len, req->granted))
		return (struct extent){};
	return req->protocol->place(req);
}

int sink_advance(struct request *req, struct staging *staging, size_t len)
{
	struct hmem_chunk *chunk = staging ? staging_at(staging, req->moved) :
					     NULL;

	req->moved += len;
	if (!chunk || req->moved < chunk->offset + chunk->len)
		return 0;
	request_schedule(req);
	return chunk_copy(req, chunk);
}

void sink_copy(struct request *req, void *to, const void *from, size_t len)
{
	const bool huge = req->want >= OUTGROWS_CACHES && !req->buf.staged;

	copier_copy(&req->proto->copiers[huge], to, from, len,
		    huge ? COPY_UNCACHED : COPY_VECTOR);
}

int sink_store(struct request *req, struct staging *staging, const char *bytes,
	       size_t len)
{
	int err = 0;

	while (len && !err) {
		const struct extent place = req->protocol->place(req);
		const size_t part = min_u64(len, place.len);

		/* The path may have put them there itself. */
		if (place.addr != bytes)
			sink_copy(req, place.addr, bytes, part);
		err = sink_advance(req, staging, part);
		bytes += part;
		len -= part;
	}
	return err;
}

void sink_arrived(struct request *req, int err)
{
	if (err || (req->moved == req->want && !req->awaits_fin))
		request_end(req, err);
}

int import_locate(const struct memory_policy *policy,
		  const struct shim_import *import, uint64_t offset,
		  uint64_t len, const char **bytes, struct shim_mem_info *mem)
{
	struct shim_import_info info = { .struct_size = sizeof(info) };
	const int err = shim_import_query(import, &info);

	if (err)
		return err;
	/* A mapping that can be revoked would raise SIGBUS under the copy. */
	if (!shim_import_ptr(import) ||
	    info.export_flags & SHIM_EXPORT_ENFORCED)
		return fail(EPROTO, "the offer cannot be mapped");
	if (!range_fits(offset, len, info.len))
		return fail(EPROTO, "the offer lies outside its buffer");
	*bytes = (char *)shim_import_ptr(import) + offset;
	return hmem_identify(policy->ctx, *bytes, len, info.kind,
			     policy->vendor_calls, mem);
}

/* All in one batch, unless the CPU may have to copy some of the segments. */
static int copy_by_device(struct request *req, struct local_copy *local)
{
	const uint64_t offset = local->done;
	uint64_t len = req->want - offset;

	if (req->buf.count > 1 && local->from_mem.flags & SHIM_MEM_CPU_ACCESS)
		len = min_u64(len, 2 * HMEM_LARGE_CHUNK_SIZE);
	local->done += len;
	return buffer_copy_start(&req->buf, req->proto->memory.ctx, offset, len, (char *)local->from + offset, &local->from_mem, false, &local->in_flight) ?:
		       copy_poll(&local->in_flight);
}

int sink_copy_local(struct request *req, struct local_copy *local)
{
	const uint64_t stop = local->done + COPY_BATCH;
	int result = copy_poll(&local->in_flight);

	while (!result && local->done < req->want) {
		const struct extent to = buffer_at(&req->buf, local->done);
		const size_t len = min_u64(min_u64(to.len, COPY_BATCH),
					   req->want - local->done);

		if (local->done >= stop)
			return STEP_AGAIN;
		if (req->buf.staged ||
		    !(local->from_mem.flags & SHIM_MEM_CPU_ACCESS)) {
			result = copy_by_device(req, local);
		} else {
			sink_copy(req, to.addr, local->from + local->done, len);
			local->done += len;
		}
	}
	return result;
}
