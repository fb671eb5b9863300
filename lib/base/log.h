/* SPDX-License-Identifier: MIT */
/* Logging, as SHIM_LOG asks. */
#ifndef SHIM_BASE_LOG_H
#define SHIM_BASE_LOG_H

#include "base/util.h"

enum log_level {
	LOG_OFF,
	LOG_ERROR,
	LOG_WARN,
	LOG_INFO,
	LOG_DEBUG
};

/* Indexed by enum log_level, and ended by NULL. */
extern __hidden const char *const log_level_names[];

__cold __printf(2, 3) void log_write(enum log_level level, const char *format,
				     ...);

/*
 * Writes one line to standard error, and keeps errno. The arguments are only
 * evaluated if it does. Never pass a handle or an address.
 */
#define log_line(settings, level, ...)                          \
	do {                                                    \
		if (unlikely((level) <= (settings)->log_level)) \
			log_write(level, __VA_ARGS__);          \
	} while (0)

#endif
