/* SPDX-License-Identifier: MIT */
/* Counters: sums of libshim's own, so that operations pay nothing for them. */
#ifndef SHIM_PROVIDER_CNTR_H
#define SHIM_PROVIDER_CNTR_H

#include "ep.h"

enum outcome {
	DONE,
	FAILED,
	OUTCOMES
};

struct counts {
	uint64_t of[OUTCOMES];
};

struct cntr {
	struct fid_cntr fid;
	/* What to add to the counts of the enabled endpoints. */
	struct counts base;
	/* The value when the user last read it, and when a poll set did. */
	struct counts seen;
	struct counts polled;
	struct waiter waiter;
	/* With FI_PEER, the counter that has been told all of @seen; see owner.h. */
	struct fid_peer_cntr *owner;
	/* Bindings and poll sets. */
	atomic_uint users;
};

int cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
	      struct fid_cntr **fid, void *context);
/* NULL if @fid is anything else. */
struct cntr *cntr_from(struct fid *fid);

int cntr_bind(struct cntr *cntr, struct ep *ep, uint64_t flags);
/* The flags with which counters were bound to @ep. */
uint64_t cntr_bound_for(const struct ep *ep);

/* What @ep has counted so far. */
void cntr_read_counts(const struct ep *ep, struct counts counts[COUNTER_SLOTS]);
/* Keeps those counts in its counters, now that it is disabled. */
void cntr_save_counts(const struct ep *ep,
		      const struct counts counts[COUNTER_SLOTS]);

/* Counts a receive that libshim does not, because an owner posted it. */
void cntr_count_receive(const struct ep *ep, int error);

struct counts cntr_value(const struct cntr *cntr);
/* Makes progress, and returns whether it changed since the last time. */
bool cntr_poll(struct cntr *cntr);

#endif
