// SPDX-License-Identifier: MIT
#include "settings.h"

#include <shim/value.h>
#include <stdlib.h>

/* The library does not publish its list. usage_test.sh compares the two. */
const struct setting settings[] = {
	{ "SHIM_ROUTE", "routes that may be used: module,pidfd,socket" },
	{ "SHIM_PATH", "paths that may be used: shm,tcp,verbs" },
	{ "SHIM_RUNTIME_DIR",
	  "a folder for sockets, which containers can share" },
	{ "SHIM_TCP_IFACE",
	  "interfaces or subnets to listen on: ib*,10.2.0.0/24,^ib3" },
	{ "SHIM_TCP_PORTS", "the ports to listen on: FIRST-LAST" },
	{ "SHIM_PEER_TIMEOUT",
	  "how long another host may be silent; by default 60s" },
	{ "SHIM_LOG", "off, error, warn, info or debug" },
	{},
};

const char *setting_value(const struct setting *setting)
{
	const char *value = getenv(setting->name);
	size_t len;

	shim_value_trim(value, &len);
	return len ? value : NULL;
}
