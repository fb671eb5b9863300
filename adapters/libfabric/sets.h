/* SPDX-License-Identifier: MIT */
/* Waiting on, and polling, several queues and counters at once. */
#ifndef SHIM_PROVIDER_SETS_H
#define SHIM_PROVIDER_SETS_H

#include "waiter.h"

int wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
		  struct fid_wait **fid);
int wait_set_join(struct fid_wait *fid, struct waiter *member);
void wait_set_leave(struct waiter *member);

int poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
		  struct fid_poll **fid);

int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count);

#endif
