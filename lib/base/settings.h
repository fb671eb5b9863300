/* SPDX-License-Identifier: MIT */
/* The SHIM_* environment variables, and logging as SHIM_LOG asks. */
#ifndef SHIM_BASE_SETTINGS_H
#define SHIM_BASE_SETTINGS_H

#include <limits.h>

#include "base/util.h"

enum log_level {
	LOG_OFF,
	LOG_ERROR,
	LOG_WARN,
	LOG_INFO,
	LOG_DEBUG
};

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

/* Writes one line to standard error. Never pass a handle or an address. */
__printf(3, 4) void log_line(const struct settings *settings,
			     enum log_level level, const char *format, ...);

#endif
