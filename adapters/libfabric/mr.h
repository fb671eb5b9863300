/* SPDX-License-Identifier: MIT */
/*
 * Memory regions. Local buffers need none. One that peers may use is a region
 * of the domain's context, so every endpoint serves it.
 */
#ifndef SHIM_PROVIDER_MR_H
#define SHIM_PROVIDER_MR_H

#include "ep.h"

extern struct fi_ops_mr mr_ops;

int mr_map_raw(const struct fi_mr_map_raw *raw);

/*
 * The user's addresses in a dma-buf may have nothing behind them. Points any
 * of @msg's segments whose descriptor says so at our mapping, through @copy.
 */
__noinline int mr_translate(struct shim_msg *msg, void **descs,
			    struct iovec *copy);

#endif
