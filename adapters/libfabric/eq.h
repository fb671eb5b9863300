/* SPDX-License-Identifier: MIT */
/* Event queues. They belong to the fabric, so any thread may use them. */
#ifndef SHIM_PROVIDER_EQ_H
#define SHIM_PROVIDER_EQ_H

#include "waiter.h"

struct eq {
	struct fid_eq fid;
	struct fabric *fabric;
	/* Its eventfd is set while there are events. */
	struct waiter waiter;
	/* The objects that are bound to it. */
	atomic_uint users;
	/* Guards what follows, and is taken last of all locks. */
	pthread_mutex_t lock;
	STAILQ_HEAD(, eq_event) events;
	size_t count;
};

int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr,
	    struct fid_eq **fid, void *context);

/* NULL if @fid is anything else. */
struct eq *eq_from(struct fid *fid);

/* Fills an empty @slot. Unbinding accepts NULL. */
int eq_bind(struct eq **slot, struct fid *fid);
void eq_unbind(struct eq *eq);

/* Queues @event, or with a positive @error an error entry. */
int eq_report(struct eq *eq, uint32_t event, struct fi_eq_entry entry,
	      int error);

#endif
