/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A second Soft-RoCE device, at the far end of with-soft-roce's veth pair. RDMA
 * between the two crosses that pair, where it can be dropped. TCP does not.
 */
#ifndef SELFTESTS_VERBS_FAR_H
#define SELFTESTS_VERBS_FAR_H

#include "pair.h"

#define NEAR_IFACE "roce0"
#define FAR_IFACE "roce0-far"
#define FAR_DEVICE "rxe_far"

/* Runs a shell command, which must succeed. */
void must_run(const char *command);

/* Makes the device, unless it exists. It goes with the veth pair. */
void far_create(void);
/* Sides that this process opens from now on use @iface. */
void use_iface(const char *iface);
/* As pair_open(), and connects them. */
void far_pair_open(struct side *near, struct side *far,
		   const struct shim_endpoint_opts *opts);
/* Drops this share of the packets that leave each end. */
void set_loss(int near_percent, int far_percent);

#endif
