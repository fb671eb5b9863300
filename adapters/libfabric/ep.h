/* SPDX-License-Identifier: MIT */
/* Endpoints, and what the calls that post operations on them share. */
#ifndef SHIM_PROVIDER_EP_H
#define SHIM_PROVIDER_EP_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_tagged.h>
#include <shim/owner.h>

#include "info.h"
#include "peers.h"
#include "sockaddr.h"
#include "spin.h"
#include "waiter.h"

enum direction {
	TX,
	RX,
	DIRECTIONS
};

/* What a counter can be bound for; see cntr.c. */
#define COUNTER_SLOTS 6

/* The endpoint, or an alias of it with other default flags. */
struct ep_view {
	struct fid_ep fid;
	struct ep *ep;
	uint64_t op_flags[DIRECTIONS];
};

struct ep {
	struct ep_view view;
	struct domain *domain;
	/* Opened by fi_enable(), or earlier by fi_getname(). */
	struct shim_endpoint *shim;
	/* Empty until the endpoint is enabled. */
	struct peers peers;
	/* FI_COMPLETION, unless completions are selective or have no queue. */
	uint64_t forced_flags[DIRECTIONS];
	uint64_t caps;
	/* Host without FI_HMEM, and otherwise for libshim to find out. */
	uint32_t kind;
	bool enabled;
	/* A queue, a counter or @srx is another provider's; see owner.h. */
	bool has_owner;
	/* The peer of the last send to be refused, until it takes one; or 0. */
	shim_peer_t refused_peer;
	struct spin spin;

	struct cq *cqs[DIRECTIONS];
	struct cntr *cntrs[COUNTER_SLOTS];
	struct av *av;
	struct eq *eq;
	struct srx *srx;
	struct shim_feeder feeder;
	LIST_ENTRY(ep) link;
	unsigned int aliases;

	size_t min_multi_recv;
	int hmem_p2p;
	struct shim_endpoint_opts opts;
	/* With "%" and an interface's index, if it is link-local. */
	char ip[INET6_ADDRSTRLEN + 11];
};

extern struct fi_ops_ep ep_ops;
extern struct fi_ops_msg msg_ops;
extern struct fi_ops_tagged tagged_ops;
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_atomic atomic_ops;

int ep_open(struct fid_domain *domain, struct fi_info *info,
	    struct fid_ep **fid, void *context);
/* NULL if @fid is anything else. */
struct ep *ep_from(struct fid *fid);
/* Whether @waiter is that of a queue or counter that is bound to @ep. */
bool ep_signals(const struct ep *ep, const struct waiter *waiter);

int atomic_query(struct fid_domain *domain, enum fi_datatype datatype,
		 enum fi_op op, struct fi_atomic_attr *attr, uint64_t flags);

static inline struct ep_view *view_of(struct fid_ep *fid)
{
	return container_of(fid, struct ep_view, fid);
}

#endif
