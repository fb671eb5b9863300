/* SPDX-License-Identifier: MIT */
/* Giving an endpoint all the interfaces that the user chose, for striping. */
#ifndef SHIM_PROVIDER_RAILS_H
#define SHIM_PROVIDER_RAILS_H

#include "provider.h"

/* As shim_endpoint_open(). The endpoint still listens first on @opts->iface. */
int rails_open_endpoint(struct shim_context *ctx,
			const struct shim_endpoint_opts *opts,
			struct shim_endpoint **ep);

#endif
