/* SPDX-License-Identifier: MIT */
/* The SHIM_* environment variables. */
#ifndef SHIM_BASE_SETTINGS_H
#define SHIM_BASE_SETTINGS_H

#include <limits.h>

#include "base/log.h"

struct settings {
	/* Masks of SHIM_ROUTE_* and SHIM_PATH_* that may be used. */
	uint32_t routes;
	uint32_t paths;
	enum log_level log_level;
	/* Empty when unset. The folder is absolute. */
	char tcp_iface[64];
	char runtime_dir[PATH_MAX];
};

int settings_read(struct settings *settings);

#define NAMES_SIZE 64

/* Writes the names of the SHIM_ROUTE_* in @routes to @list, and returns it. */
const char *route_list(uint32_t routes, char list[NAMES_SIZE]);

#endif
