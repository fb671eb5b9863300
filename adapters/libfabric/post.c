// SPDX-License-Identifier: MIT
#include "post.h"

int post_refuse(const struct ep *ep, uint64_t flags, size_t count)
{
	if (!ep->enabled)
		return refuse(FI_EOPBADSTATE, "the endpoint is not enabled\n");
	if (flags & REFUSED_FLAGS)
		return refuse(FI_EBADFLAGS, "flags %#llx are not supported\n",
			      flags & REFUSED_FLAGS);
	if (count > SHIM_IOV_MAX)
		return refuse(FI_EINVAL, "a buffer has at most %d segments\n",
			      SHIM_IOV_MAX);
	return refuse(FI_EINVAL, "the peer is not in the address vector\n");
}

int post_failure(struct ep *ep, int err)
{
	/* Some programs just try again, without reading a queue in between. */
	if (err == -EAGAIN)
		shim_poll(ep->shim, NULL, 0);
	return fabric_failure(err);
}

/*
 * The first refusal does not poll: that would split the burst of a program that
 * sends what it could not inject.
 */
int post_send_failure(struct ep *ep, shim_peer_t peer, int err)
{
	const bool first = !ep->refused_peer;

	if (err == -EAGAIN)
		ep->refused_peer = peer;
	return first ? fabric_failure(err) : post_failure(ep, err);
}
