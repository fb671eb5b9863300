/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A fixture that runs each case once for each route. Its context
 * may use only that route, and must be unused again at the end.
 */
#ifndef SELFTESTS_SHARE_ROUTES_H
#define SELFTESTS_SHARE_ROUTES_H

#include "harness.h"

/* clang-format off */
FIXTURE(route) {
	struct shim_context *ctx;
};

FIXTURE_VARIANT(route) {
	enum shim_route route;
};

FIXTURE_VARIANT_ADD(route, pidfd) { SHIM_ROUTE_PIDFD };
FIXTURE_VARIANT_ADD(route, socket) { SHIM_ROUTE_SOCKET };
/* clang-format on */

/* Where the module is not loaded, the guests run its cases instead. */
static void __attribute__((constructor)) add_module_variant(void)
{
	static const FIXTURE_VARIANT(route) data = { SHIM_ROUTE_MODULE };
	static struct __fixture_variant_metadata module = { .name = "module",
							    .data = &data };

	if (getenv("HMEM_SHIM_KO") || have_module())
		__register_fixture_variant(&_route_fixture_object, &module);
}

FIXTURE_SETUP(route)
{
	if (!route_works(variant->route))
		SKIP(return, "this route does not work here: see shimctl info");
	self->ctx = open_context(variant->route);
}

FIXTURE_TEARDOWN(route)
{
	EXPECT_EQ(0, shim_context_close(self->ctx));
}

#endif
