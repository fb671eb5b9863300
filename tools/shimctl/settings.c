// SPDX-License-Identifier: MIT
#include "settings.h"

#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "report.h"

/* The library does not publish its list. usage_test.sh compares the two. */
const struct setting settings[] = {
	{ "SHIM_ROUTE", "routes that may be used: module,pidfd,socket" },
	{ "SHIM_PATH", "paths that may be used: shm,tcp,verbs" },
	{ "SHIM_RUNTIME_DIR",
	  "a folder for sockets, which containers can share" },
	{ "SHIM_TCP_IFACE", "the network interface to listen on" },
	{ "SHIM_LOG", "off, error, warn, info or debug" },
	{},
};

static bool is_setting(const char *name, size_t len)
{
	for (const struct setting *setting = settings; setting->name; setting++)
		if (strlen(setting->name) == len &&
		    !strncmp(setting->name, name, len))
			return true;
	return false;
}

void warn_of_unknown_settings(void)
{
	for (char **entry = environ; *entry; entry++) {
		const size_t len = strcspn(*entry, "=");

		if (!strncasecmp(*entry, "SHIM_", strlen("SHIM_")) &&
		    !is_setting(*entry, len))
			report("%.*s is not a setting and has no effect; see shimctl --help",
			       (int)len, *entry);
	}
}
