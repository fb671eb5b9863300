// SPDX-License-Identifier: MIT
/*
 * The settings that "fi_info -e" shows. All are declared as text, since
 * libfabric takes a mistyped number for zero.
 */
#include <shim/value.h>
#include <stdarg.h>
#include <stdio.h>

#include "provider.h"

#define PREFIX "FI_SHIM_"

#define CONNECT_TIMEOUT_MIN_MS 1000
#define CONNECT_TIMEOUT_MAX_MS (UINT32_MAX / 1000 * 1000)

enum setting {
	TCP_IFACE,
	CONNECT_TIMEOUT,
	UNEXPECTED_BYTES,
	PEERS_MAY_MAP,
	SETTINGS
};

static const struct {
	const char *param, *variable, *help;
} settings[SETTINGS] = {
	[TCP_IFACE] = { "tcp_iface", PREFIX "TCP_IFACE",
			"The network interfaces to choose from: names, patterns, addresses and subnets, where ^ leaves one out (default: SHIM_TCP_IFACE, or else the best one)" },
	[CONNECT_TIMEOUT] = { "connect_timeout", PREFIX "CONNECT_TIMEOUT",
			      "How long a peer's process may take to accept a first connection, such as 30s or 5m (default: no limit)" },
	[UNEXPECTED_BYTES] = { "unexpected_bytes", PREFIX "UNEXPECTED_BYTES",
			       "How much an endpoint keeps of messages that arrive before their receive (default: 32M)" },
	[PEERS_MAY_MAP] = { "peers_may_map", PREFIX "PEERS_MAY_MAP",
			    "Whether a peer on this host may read the whole of any GPU allocation or dma-buf that it is sent part of, which saves a copy (default: no)" },
};

int refuse_setting(int error, const char *format, ...)
{
	static atomic_uint last_hash;
	char text[2 * SHIM_ERROR_TEXT_MAX];
	unsigned int hash = 1;
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	/* An MPI calls fi_getinfo() many times. */
	for (const char *at = text; *at; at++)
		hash = hash * 33 + *at;
	if (atomic_exchange(&last_hash, hash) != hash)
		fi_log(&provider, FI_LOG_WARN, FI_LOG_CORE, __func__, __LINE__,
		       "%s", text);
	return -error;
}

void tunables_define(void)
{
	for (int i = 0; i < SETTINGS; i++)
		fi_param_define(&provider, settings[i].param, FI_PARAM_STRING,
				"%s", settings[i].help);
}

static const char *get_text(enum setting setting)
{
	char *text = NULL;

	fi_param_get_str(&provider, settings[setting].param, &text);
	return text;
}

/* Leaves @value alone if the setting is unset or empty. */
static int get_value(enum setting setting, enum shim_value_type type,
		     uint64_t min, uint64_t max, uint64_t *value)
{
	const int err = shim_value_parse(type, get_text(setting), min, max,
					 value);

	if (!err || err == -ENODATA)
		return 0;
	return refuse_setting(FI_EINVAL, "%s: %s\n", settings[setting].variable,
			      shim_last_error());
}

static int get_iface(char iface[SETTING_SIZE])
{
	size_t len;
	const char *text = shim_value_trim(get_text(TCP_IFACE), &len);

	if (len >= SETTING_SIZE)
		return refuse_setting(FI_EINVAL, "%s is over %d bytes long\n",
				      settings[TCP_IFACE].variable,
				      SETTING_SIZE - 1);
	memcpy(iface, text, len);
	iface[len] = '\0';
	return 0;
}

int tunables_read(struct tunables *tunables)
{
	uint64_t timeout = 0, unexpected = 0, may_map = 0;

	if (get_iface(tunables->iface) ||
	    get_value(CONNECT_TIMEOUT, SHIM_VALUE_TIME, CONNECT_TIMEOUT_MIN_MS,
		      CONNECT_TIMEOUT_MAX_MS, &timeout) ||
	    get_value(UNEXPECTED_BYTES, SHIM_VALUE_SIZE, 1, SHIM_MSG_LEN_MAX,
		      &unexpected) ||
	    get_value(PEERS_MAY_MAP, SHIM_VALUE_BOOL, 0, 1, &may_map))
		return -FI_EINVAL;

	tunables->endpoint = (struct shim_endpoint_opts){
		.struct_size = sizeof(tunables->endpoint),
		.flags = SHIM_ENDPOINT_KEEP_MATCHED |
			 (may_map ? SHIM_ENDPOINT_PEERS_MAY_MAP : 0),
		.paths = SHIM_PATH_SHM | SHIM_PATH_TCP | SHIM_PATH_VERBS,
		.connect_timeout_ms = timeout,
		.unexpected_bytes = unexpected,
	};
	return 0;
}
