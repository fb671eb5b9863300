// SPDX-License-Identifier: MIT
/* The calls that start a list. */
#include "endpoint/endpoint.h"

#define LIST_FLAGS (SHIM_MSG_DATA | SHIM_MSG_QUIET | SHIM_MSG_CANCELABLE)

static int start_list(struct shim_endpoint *ep, enum shim_op op,
		      const struct shim_msg *msg,
		      const struct shim_rma_segment *segments, size_t count)
{
	struct shim_msg copy;
	int err = endpoint_check(ep) ?: msg_read(&msg, &copy, LIST_FLAGS);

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
	return start_list(ep, SHIM_OP_WRITE, msg, segments, count);
}

int shim_read_list(struct shim_endpoint *ep, const struct shim_msg *msg,
		   const struct shim_rma_segment *segments, size_t count)
{
	return start_list(ep, SHIM_OP_READ, msg, segments, count);
}
