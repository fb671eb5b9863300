// SPDX-License-Identifier: MIT
#include "rails.h"

#include <shim/value.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A list of addresses, with room for more interfaces than libshim uses. */
struct chosen {
	char text[512];
	struct shim_iface first;
	struct shim_iface last;
};

static int take_first(const struct shim_iface *iface, void *arg)
{
	*(struct shim_iface *)arg = *iface;
	return 1;
}

static int append(const struct shim_iface *iface, void *arg)
{
	struct chosen *chosen = arg;
	const size_t used = strlen(chosen->text);

	if (sizeof(chosen->text) - used <= sizeof(iface->address))
		return 1;
	if (strcmp(iface->name, chosen->last.name) != 0 &&
	    (!used || strcmp(iface->name, chosen->first.name) != 0))
		snprintf(chosen->text + used, sizeof(chosen->text) - used,
			 "%s%s", used ? "," : "", iface->address);
	chosen->last = *iface;
	return 0;
}

/* Without a setting, the other interfaces may be anything, so none is used. */
static bool choose(struct shim_context *ctx, const char *own,
		   struct chosen *chosen)
{
	const char *setting = secure_getenv("SHIM_TCP_IFACE");
	struct tunables tunables;
	struct shim_iface best;
	size_t len = 0;

	if (setting)
		shim_value_trim(setting, &len);
	if (!own || tunables_read(&tunables) || (!*tunables.iface && !len) ||
	    shim_list_ifaces(ctx, own, take_first, &chosen->first) != 1)
		return false;
	append(&chosen->first, chosen);
	/* A list is ranked anew, and the endpoint must not move elsewhere. */
	return shim_list_ifaces(ctx, tunables.iface, append, chosen) >= 0 &&
	       strchr(chosen->text, ',') &&
	       shim_list_ifaces(ctx, chosen->text, take_first, &best) == 1 &&
	       !strcmp(best.address, chosen->first.address);
}

int rails_open_endpoint(struct shim_context *ctx,
			const struct shim_endpoint_opts *opts,
			struct shim_endpoint **ep)
{
	struct shim_endpoint_opts widened = *opts;
	struct chosen chosen = {};

	if (choose(ctx, opts->iface, &chosen))
		widened.iface = chosen.text;
	return shim_endpoint_open(ctx, &widened, ep);
}
