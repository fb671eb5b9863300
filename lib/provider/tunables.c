// SPDX-License-Identifier: MIT
/*
 * The settings that "fi_info -e" shows. All are declared as text, since
 * libfabric takes a mistyped number for zero.
 */
#include <ctype.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "provider.h"

#define PREFIX "FI_SHIM_"

/* A rank may compute for hours before it answers its first connection. */
#define CONNECT_TIMEOUT_S 86400
#define CONNECT_TIMEOUT_MAX_S (UINT32_MAX / 1000)

enum setting {
	TCP_IFACE,
	/* libshim has no settings with the names from here on. */
	CONNECT_TIMEOUT,
	UNEXPECTED_BYTES,
	PEERS_MAY_MAP,
	SETTINGS
};

static const struct {
	const char *param, *variable, *help;
} settings[SETTINGS] = {
	[TCP_IFACE] = { "tcp_iface", PREFIX "TCP_IFACE",
			"The network interface to use, by name or IP address (default: SHIM_TCP_IFACE, or else the best one)" },
	[CONNECT_TIMEOUT] = { "connect_timeout", PREFIX "CONNECT_TIMEOUT",
			      "Seconds that a peer may take to answer a first connection (default: 86400)" },
	[UNEXPECTED_BYTES] = { "unexpected_bytes", PREFIX "UNEXPECTED_BYTES",
			       "Bytes that an endpoint keeps of messages that arrive before their receive (default: 33554432)" },
	[PEERS_MAY_MAP] = { "peers_may_map", PREFIX "PEERS_MAY_MAP",
			    "1 lets a peer on this host read the whole of any GPU allocation or dma-buf that it is sent part of, which saves a copy (default: 0)" },
};

void tunables_define(void)
{
	for (int i = 0; i < SETTINGS; i++)
		fi_param_define(&provider, settings[i].param, FI_PARAM_STRING,
				"%s", settings[i].help);
}

/*
 * The length of the blank, invisible mark or quote at @text, or 0. libshim keeps
 * its own list private; selftests/pasted holds both to the same wrappings.
 */
static size_t padding_at(const char *text)
{
	static const char *const marks[] = {
		"\u00a0", "\u00ad", "\u200b", "\u200e", "\u200f",
		"\u2018", "\u2019", "\u201c", "\u201d", "\u202f",
		"\u2060", "\u3000", "\ufeff",
	};

	for (size_t i = 0; i < count_of(marks); i++)
		if (!strncmp(text, marks[i], strlen(marks[i])))
			return strlen(marks[i]);
	return *text && strchr(" \t\r\n\"'`", *text);
}

static const char *skip_padding(const char *text)
{
	while (padding_at(text))
		text += padding_at(text);
	return text;
}

/*
 * Copies @text without what pasting puts around it. No valid value has other
 * than printable ASCII, so the rest becomes '?' and the copy is safe to log.
 * Returns whether it fitted.
 */
static bool copy_clean(char clean[SETTING_SIZE], const char *text)
{
	size_t len = 0;

	text = skip_padding(text);
	for (; *skip_padding(text) && len < SETTING_SIZE - 1; text++)
		clean[len++] = (char)(*text >= ' ' && *text <= '~' ? *text :
								     '?');
	clean[len] = '\0';
	return !*skip_padding(text);
}

static int copy_value(char value[SETTING_SIZE], const char *variable,
		      const char *text)
{
	if (copy_clean(value, text ?: ""))
		return 0;
	return refuse(FI_EINVAL, "%s is over %d bytes long\n", variable,
		      SETTING_SIZE - 1);
}

/* Leaves @value empty if it is unset. */
static int get_text(enum setting setting, char value[SETTING_SIZE])
{
	char *text = NULL;

	fi_param_get_str(&provider, settings[setting].param, &text);
	return copy_value(value, settings[setting].variable, text);
}

static int get_number(enum setting setting, uint64_t min, uint64_t max,
		      uint64_t *value)
{
	char text[SETTING_SIZE], *end;
	const int err = get_text(setting, text);

	if (err || !*text)
		return err;
	*value = strtoull(text, &end, 10);
	if (isdigit((unsigned char)*text) && !*end && *value >= min &&
	    *value <= max)
		return 0;
	return refuse(FI_EINVAL,
		      "%s: \"%s\" is not a whole number from %llu to %llu\n",
		      settings[setting].variable, text, (unsigned long long)min,
		      (unsigned long long)max);
}

/* Whether @name is a setting's, but with @prefix in place of the right one. */
static bool has_wrong_prefix(const char *name, const char *prefix,
			     enum setting first)
{
	const size_t len = strlen(prefix);

	for (int i = first; i < SETTINGS; i++)
		if (!strncasecmp(name, prefix, len) &&
		    !strcasecmp(name + len, settings[i].param))
			return true;
	return false;
}

/* libfabric ignores names that it does not know. */
static int check_name(const char *entry)
{
	const size_t len = strcspn(entry, "=");
	char typed[SETTING_SIZE], name[SETTING_SIZE];

	snprintf(typed, sizeof(typed), "%.*s", (int)len, entry);
	for (int i = 0; i < SETTINGS; i++)
		if (!strcmp(typed, settings[i].variable))
			return 0;

	copy_clean(name, typed);
	if (strncasecmp(name, "FI_SHIM", strlen("FI_SHIM")) != 0 &&
	    !has_wrong_prefix(name, "FISHIM_", TCP_IFACE) &&
	    !has_wrong_prefix(name, "FI_SHM_", TCP_IFACE) &&
	    !has_wrong_prefix(name, "SHIM_", CONNECT_TIMEOUT))
		return 0;
	return refuse(
		FI_EINVAL,
		"%s%s is not a setting; fi_info -e lists those that start with " PREFIX
		", and fi_shim(7) the others\n",
		name,
		strlen(name) < len ? " with blanks or marks around it" : "");
}

int tunables_read(struct tunables *tunables)
{
	uint64_t timeout = CONNECT_TIMEOUT_S, unexpected = 0, may_map = 0;

	for (char **entry = environ; entry && *entry; entry++)
		if (check_name(*entry))
			return -FI_EINVAL;
	if (get_text(TCP_IFACE, tunables->iface) ||
	    get_number(CONNECT_TIMEOUT, 1, CONNECT_TIMEOUT_MAX_S, &timeout) ||
	    get_number(UNEXPECTED_BYTES, 1, SHIM_MSG_LEN_MAX, &unexpected) ||
	    get_number(PEERS_MAY_MAP, 0, 1, &may_map))
		return -FI_EINVAL;
	if (!*tunables->iface && copy_value(tunables->iface, "SHIM_TCP_IFACE",
					    secure_getenv("SHIM_TCP_IFACE")))
		return -FI_EINVAL;

	tunables->endpoint = (struct shim_endpoint_opts){
		.struct_size = sizeof(tunables->endpoint),
		.flags = may_map ? SHIM_ENDPOINT_PEERS_MAY_MAP : 0,
		.paths = SHIM_PATH_SHM | SHIM_PATH_TCP | SHIM_PATH_VERBS,
		.connect_timeout_ms = timeout * 1000,
		.unexpected_bytes = unexpected,
	};
	return 0;
}
