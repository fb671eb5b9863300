/* SPDX-License-Identifier: MIT */
/*
 * Memory regions. Local buffers need none. One that peers may use is opened,
 * under one key, on every endpoint of its domain.
 */
#ifndef SHIM_PROVIDER_MR_H
#define SHIM_PROVIDER_MR_H

#include "ep.h"

extern struct fi_ops_mr mr_ops;

/* Open and close the domain's regions on one endpoint. */
int mrs_attach(struct ep *ep);
void mrs_detach(struct ep *ep);

int mr_map_raw(const struct fi_mr_map_raw *raw);

/*
 * The user's addresses in a dma-buf may have nothing behind them. Points any
 * of @msg's segments whose descriptor says so at our mapping, through @copy.
 */
__noinline int mr_translate(struct shim_msg *msg, void **descs,
			    struct iovec *copy);

#endif
