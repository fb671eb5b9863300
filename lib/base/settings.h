/* SPDX-License-Identifier: MIT */
/* The SHIM_* environment variables. */
#ifndef SHIM_BASE_SETTINGS_H
#define SHIM_BASE_SETTINGS_H

#include <limits.h>

#include "base/log.h"

#define IFACE_LIST_SIZE 1024
#define PEER_TIMEOUT_MIN_MS 1000
#define PEER_TIMEOUT_MAX_MS 86400000

/* Zeros stand for any port. */
struct port_range {
	uint16_t first;
	uint16_t last;
};

struct settings {
	/* Masks of SHIM_ROUTE_* and SHIM_PATH_* that may be used. */
	uint32_t routes;
	uint32_t paths;
	enum log_level log_level;
	struct port_range tcp_ports;
	uint32_t peer_timeout_ms;
	/* Empty when unset. The folder is absolute. */
	char tcp_iface[IFACE_LIST_SIZE];
	char runtime_dir[PATH_MAX];
};

int settings_read(struct settings *settings);

#define NAMES_SIZE 64

/* Writes the names of the SHIM_ROUTE_* in @routes to @list, and returns it. */
const char *route_list(uint32_t routes, char list[NAMES_SIZE]);

#endif
