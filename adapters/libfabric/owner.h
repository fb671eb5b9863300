/* SPDX-License-Identifier: MIT */
/*
 * fi_peer(3): working under another provider, the owner, such as lnx. It lends
 * its completion queues, its counters and its receive queue. Its callbacks run
 * inside domain_enter(), and only in calls that it made.
 *
 * The interface took its present form in libfabric 2.0. Built with older
 * headers, the provider does not offer it.
 */
#ifndef SHIM_PROVIDER_OWNER_H
#define SHIM_PROVIDER_OWNER_H

#include "cntr.h"
#include "cq.h"

#if HAVE_PEER_API

#include <rdma/providers/fi_peer.h>

/* owner.c. These two take the context of a call with FI_PEER. */
int owner_bind_cq(struct cq *cq, void *context);
int owner_bind_cntr(struct cntr *cntr, void *context);
/* Passes on what @ep has counted and queued. */
void owner_report(struct ep *ep);

/* srx.c */
int srx_open(struct fid_domain *domain, struct fi_rx_attr *attr,
	     struct fid_ep **fid, void *context);
int srx_bind(struct ep *ep, struct fid *fid);
/* Has an endpoint that is being enabled feed the owner's queue. */
int srx_attach(struct ep *ep);
/* Queues the receives that have ended, as far as there is room. */
void srx_complete(struct ep *ep);
/* Call when the address vector has changed. */
void srx_update_sources(struct ep *ep);
/* Call once @ep is shut down, or was never enabled. */
void srx_unbind(struct ep *ep);

#else

#define owner_bind_cq(cq, context) (-FI_EINVAL)
#define owner_bind_cntr(cntr, context) (-FI_EINVAL)
#define owner_report(ep) ((void)0)
#define srx_open UNSUPPORTED
#define srx_bind(ep, fid) (-FI_EINVAL)
#define srx_attach(ep) 0
#define srx_complete(ep) ((void)0)
#define srx_update_sources(ep) ((void)0)
#define srx_unbind(ep) ((void)0)

#endif
#endif
