/* SPDX-License-Identifier: MIT */
/* Address vectors. In a map as in a table, an fi_addr_t is an index. */
#ifndef SHIM_PROVIDER_AV_H
#define SHIM_PROVIDER_AV_H

#include "ep.h"

struct av {
	struct fid_av fid;
	struct domain *domain;
	struct av_slot *slots;
	size_t size;
	/* No slot below this one is free. */
	size_t first_free;
	/* Opened with FI_EVENT: insertions report to @eq. */
	bool reports;
	struct eq *eq;
	/* Opened with FI_AV_USER_ID: an entry has no id until it is set. */
	bool sets_ids;
	/* An id may differ from its index, which the direct read of a queue gives. */
	bool has_ids;
	/* The endpoints that are bound to it. */
	atomic_uint users;
};

int av_open(struct fid_domain *domain, struct fi_av_attr *attr,
	    struct fid_av **fid, void *context);
/* NULL if @fid is anything else. */
struct av *av_from(struct fid *fid);

/* Adds the addresses so far to an endpoint that is being enabled. */
int av_attach(struct ep *ep);

/* What completions call a sender: its user id, its index or FI_ADDR_NOTAVAIL. */
fi_addr_t av_source(const struct ep *ep, shim_peer_t peer);

/* Refuses bytes that are not an endpoint's address. */
int av_check(const struct shim_address *address);
/* Reads what fi_av_straddr() wrote, given as a node without a service. */
int av_parse(const char *node, const char *service,
	     struct shim_address *address);

#endif
