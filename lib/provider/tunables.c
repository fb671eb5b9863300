// SPDX-License-Identifier: MIT
/*
 * The settings that "fi_info -e" shows. All are declared as text, since
 * libfabric takes a mistyped number for zero.
 */
#include <ctype.h>
#include <strings.h>

#include "provider.h"

/* A rank may compute for hours before it answers its first connection. */
#define CONNECT_TIMEOUT_S 86400
#define CONNECT_TIMEOUT_MAX_S (UINT32_MAX / 1000)

void tunables_define(void)
{
	fi_param_define(
		&provider, "tcp_iface", FI_PARAM_STRING,
		"The network interface to use, by name or IP address (default: SHIM_TCP_IFACE, or else the best one)");
	fi_param_define(
		&provider, "path", FI_PARAM_STRING,
		"The paths that may be used, from shm,tcp,verbs; SHIM_PATH narrows them further (default: all)");
	fi_param_define(
		&provider, "connect_timeout", FI_PARAM_STRING,
		"Seconds that a peer may take to answer a first connection (default: %d)",
		CONNECT_TIMEOUT_S);
	fi_param_define(
		&provider, "unexpected_bytes", FI_PARAM_STRING,
		"Bytes that an endpoint keeps of messages that arrive before their receive (default: 33554432)");
	fi_param_define(
		&provider, "peers_may_map", FI_PARAM_STRING,
		"1 lets a peer on this host read the whole of any GPU allocation or dma-buf that it is sent part of, which saves a copy (default: 0)");
}

/* NULL if it is unset or empty. */
static const char *get_text(const char *name)
{
	char *text = NULL;

	fi_param_get_str(&provider, name, &text);
	return text && *text ? text : NULL;
}

static int get_number(const char *name, uint64_t min, uint64_t max,
		      uint64_t *value)
{
	const char *text = get_text(name);
	char *end;

	if (!text)
		return 0;
	*value = strtoull(text, &end, 10);
	if (isdigit((unsigned char)*text) && !*end && *value >= min &&
	    *value <= max)
		return 0;
	return refuse(FI_EINVAL,
		      "the setting %s must be a number from %llu to %llu\n",
		      name, (unsigned long long)min, (unsigned long long)max);
}

static uint32_t path_named(const char *word, size_t len)
{
	const char *name;

	for (uint32_t path = 1; (name = shim_path_name(path)); path <<= 1)
		if (strlen(name) == len && !strncasecmp(name, word, len))
			return path;
	return 0;
}

static int get_paths(uint32_t *paths)
{
	const char *text = get_text("path");

	while (text && *(text += strspn(text, ", "))) {
		const size_t len = strcspn(text, ", ");
		const uint32_t path = path_named(text, len);

		if (!path)
			return refuse(
				FI_EINVAL,
				"the setting path may name only shm, tcp and verbs\n");
		*paths |= path;
		text += len;
	}
	return 0;
}

int tunables_read(struct tunables *tunables)
{
	const char *iface = get_text("tcp_iface") ?:
				    secure_getenv("SHIM_TCP_IFACE");
	uint64_t timeout = CONNECT_TIMEOUT_S, unexpected = 0, may_map = 0;
	uint32_t paths = 0;

	if (get_paths(&paths) ||
	    get_number("connect_timeout", 1, CONNECT_TIMEOUT_MAX_S, &timeout) ||
	    get_number("unexpected_bytes", 1, SHIM_MSG_LEN_MAX, &unexpected) ||
	    get_number("peers_may_map", 0, 1, &may_map))
		return -FI_EINVAL;

	tunables->iface = iface && iface[strspn(iface, " \t\r\n")] ? iface :
								     NULL;
	tunables->endpoint = (struct shim_endpoint_opts){
		.struct_size = sizeof(tunables->endpoint),
		.flags = may_map ? SHIM_ENDPOINT_PEERS_MAY_MAP : 0,
		.paths = paths ?:
				 SHIM_PATH_SHM | SHIM_PATH_TCP |
					 SHIM_PATH_VERBS,
		.connect_timeout_ms = timeout * 1000,
		.unexpected_bytes = unexpected,
	};
	return 0;
}
