// SPDX-License-Identifier: MIT
/* The one-sided calls, and regions. */
#include "endpoint/endpoint.h"
#include "proto/region.h"

#define COMMON_FLAGS (SHIM_MSG_QUIET | SHIM_MSG_FENCE)
#define LIST_FLAGS \
	(COMMON_FLAGS | SHIM_MSG_DATA | SHIM_MSG_CANCELABLE | SHIM_MSG_STREAM)
#define WRITE_FLAGS (LIST_FLAGS | SHIM_MSG_INJECT)

static int start_rma(struct shim_endpoint *ep, enum shim_op op,
		     const struct shim_msg *msg, uint32_t known_flags,
		     uint64_t key, uint64_t offset,
		     const struct shim_atomic_args *atomic)
{
	struct shim_msg copy;
	int err = msg_read(&msg, &copy, known_flags);

	if (!err)
		err = cq_reserve(&ep->cq, false);
	if (err)
		return err;
	if (op == SHIM_OP_ATOMIC)
		err = proto_atomic(&ep->proto, msg, key, offset, atomic);
	else
		err = proto_rma(&ep->proto, op, msg, key, offset);
	return posted(ep, msg, err);
}

int shim_write(struct shim_endpoint *ep, const struct shim_msg *msg,
	       uint64_t key, uint64_t offset)
{
	return endpoint_call(ep, start_rma(ep, SHIM_OP_WRITE, msg, WRITE_FLAGS,
					   key, offset, NULL));
}

int shim_read(struct shim_endpoint *ep, const struct shim_msg *msg,
	      uint64_t key, uint64_t offset)
{
	return endpoint_call(ep, start_rma(ep, SHIM_OP_READ, msg,
					   COMMON_FLAGS | SHIM_MSG_STREAM, key,
					   offset, NULL));
}

int shim_atomic(struct shim_endpoint *ep, const struct shim_msg *msg,
		uint64_t key, uint64_t offset,
		const struct shim_atomic_args *atomic)
{
	return endpoint_call(ep, start_rma(ep, SHIM_OP_ATOMIC, msg,
					   COMMON_FLAGS | SHIM_MSG_DATA, key,
					   offset, atomic));
}

static int start_list(struct shim_endpoint *ep, enum shim_op op,
		      const struct shim_msg *msg,
		      const struct shim_rma_segment *segments, size_t count)
{
	struct shim_msg copy;
	int err = msg_read(&msg, &copy, LIST_FLAGS);

	if (!err)
		err = cq_reserve(&ep->cq, false);
	if (err)
		return err;
	err = proto_rma_list(&ep->proto, op, msg, segments, count);
	if (err)
		cq_unreserve(&ep->cq);
	return err;
}

int shim_write_list(struct shim_endpoint *ep, const struct shim_msg *msg,
		    const struct shim_rma_segment *segments, size_t count)
{
	return endpoint_call(ep, start_list(ep, SHIM_OP_WRITE, msg, segments,
					    count));
}

int shim_read_list(struct shim_endpoint *ep, const struct shim_msg *msg,
		   const struct shim_rma_segment *segments, size_t count)
{
	return endpoint_call(ep, start_list(ep, SHIM_OP_READ, msg, segments,
					    count));
}

int shim_region_open(struct shim_endpoint *ep, void *buf, size_t len,
		     const struct shim_region_opts *opts,
		     struct shim_region **region)
{
	if (!region)
		return fail(EINVAL, "the result pointer is NULL");
	return endpoint_call(ep, region_open(ep->proto.memory.ctx, &ep->proto,
					     buf, len, opts, region));
}

int shim_context_region_open(struct shim_context *ctx, void *buf, size_t len,
			     const struct shim_region_opts *opts,
			     struct shim_region **region)
{
	if (!ctx || !region)
		return fail(EINVAL,
			    "the context or the result pointer is NULL");
	return fork_check(ctx->epoch) ?:
		       region_open(ctx, NULL, buf, len, opts, region);
}

uint64_t shim_region_key(const struct shim_region *region)
{
	return region ? region->key : 0;
}

int shim_region_close(struct shim_region *region)
{
	const int err = region ? fork_check(region->ctx->epoch) : 0;

	if (region && !err)
		region_close(region);
	return err;
}
