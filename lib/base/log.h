/* SPDX-License-Identifier: MIT */
/* Logging, as SHIM_LOG asks. */
#ifndef SHIM_BASE_LOG_H
#define SHIM_BASE_LOG_H

#include "base/util.h"

struct settings;

enum log_level {
	LOG_OFF,
	LOG_ERROR,
	LOG_WARN,
	LOG_INFO,
	LOG_DEBUG
};

/* Indexed by enum log_level, and ended by NULL. */
extern __hidden const char *const log_level_names[];

/* Writes one line to standard error. Never pass a handle or an address. */
__printf(3, 4) void log_line(const struct settings *settings,
			     enum log_level level, const char *format, ...);

#endif
