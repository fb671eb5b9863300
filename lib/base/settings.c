// SPDX-License-Identifier: MIT
#include "base/settings.h"

#include <shim/endpoint.h>
#include <shim/share.h>
#include <shim/value.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"

#define DEFAULT_PEER_TIMEOUT_MS 60000

/* A name's index is its bit in a mask. */
static const char *const route_names[] = { "module", "pidfd", "socket", NULL };
static const char *const path_names[] = { "shm", "tcp", "verbs", NULL };

static const char *name_of_bit(const char *const *names, uint32_t bit)
{
	for (int i = 0; names[i]; i++)
		if (bit == 1u << i)
			return names[i];
	return NULL;
}

const char *shim_route_name(enum shim_route route)
{
	return name_of_bit(route_names, route);
}

const char *shim_path_name(enum shim_path path)
{
	return name_of_bit(path_names, path);
}

static const char *list_names(const char *const *names, uint32_t mask,
			      char list[NAMES_SIZE])
{
	size_t used = 0;

	*list = '\0';
	for (int i = 0; names[i]; i++)
		if (mask & 1u << i)
			used += snprintf(list + used, NAMES_SIZE - used, "%s%s",
					 used ? ", " : "", names[i]);
	return list;
}

const char *route_list(uint32_t routes, char list[NAMES_SIZE])
{
	return list_names(route_names, routes, list);
}

static int find_name(const char *const *names, struct span word)
{
	char choices[NAMES_SIZE];

	for (int i = 0; names[i]; i++)
		if (text_is(word, names[i]))
			return i;
	return fail(EINVAL, "\"%.*s\" is not one of %s",
		    (int)min_u64(word.len, 64), word.start,
		    list_names(names, UINT32_MAX, choices));
}

static int parse_mask(const char *const *names, struct span list,
		      uint32_t *mask)
{
	const char *end = list.start + list.len;
	uint32_t found = 0;

	for (const char *next = list.start; next < end;) {
		const size_t len = min_u64(strcspn(next, ", "), end - next);
		struct span word = text_trim(next, len);
		int index;

		next += len + 1;
		if (!word.len)
			continue;
		index = find_name(names, word);
		if (index < 0)
			return index;
		found |= 1u << index;
	}
	if (!found)
		return find_name(names, list);
	*mask = found;
	return 0;
}

static int parse_routes(struct settings *settings, struct span value)
{
	return parse_mask(route_names, value, &settings->routes);
}

static int parse_paths(struct settings *settings, struct span value)
{
	if (memchr(value.start, '/', value.len))
		return fail(
			EINVAL,
			"\"%.*s\" is a folder, as pyenv overwrites this variable; unset it, and choose paths in the endpoint's options (paths= in Python)",
			(int)min_u64(value.len, 128), value.start);
	return parse_mask(path_names, value, &settings->paths);
}

static int copy_value(char *out, size_t size, struct span value)
{
	if (value.len >= size)
		return fail(EINVAL, "longer than %zu bytes", size - 1);
	memcpy(out, value.start, value.len);
	out[value.len] = '\0';
	return 0;
}

static int parse_log_level(struct settings *settings, struct span value)
{
	char word[NAMES_SIZE];
	uint64_t off;
	int index;

	/*
	 * A false boolean means off. A true one is refused, since it names no
	 * level.
	 */
	if (!copy_value(word, sizeof(word), value) &&
	    !shim_value_parse(SHIM_VALUE_BOOL, word, 0, 0, &off))
		return 0;
	index = find_name(log_level_names, value);
	if (index < 0)
		return index;
	settings->log_level = index;
	return 0;
}

static int parse_tcp_iface(struct settings *settings, struct span value)
{
	return copy_value(settings->tcp_iface, sizeof(settings->tcp_iface),
			  value);
}

static int parse_port(const char *text, uint16_t *port)
{
	uint64_t value = 0;
	const int err = shim_value_parse(SHIM_VALUE_COUNT, text, 1, UINT16_MAX,
					 &value);

	*port = value;
	return err;
}

/* Firewalls write a range with a colon, and word processors with a long dash. */
static int parse_tcp_ports(struct settings *settings, struct span value)
{
	static const char *const dashes[] = { "-",	":",	  "..",
					      "\u2010", "\u2011", "\u2013",
					      "\u2014", "\u2212" };
	struct port_range *range = &settings->tcp_ports;
	char text[NAMES_SIZE];
	const char *last = text;
	int err = copy_value(text, sizeof(text), value);

	if (err)
		return err;
	for (size_t i = 0; i < ARRAY_SIZE(dashes) && last == text; i++) {
		char *dash = strstr(text, dashes[i]);

		if (dash) {
			*dash = '\0';
			last = dash + strlen(dashes[i]);
		}
	}
	if (parse_port(text, &range->first) || parse_port(last, &range->last) ||
	    range->first > range->last)
		return fail(
			EINVAL,
			"\"%.*s\" is not a range of ports; write FIRST-LAST from 1 to 65535, the lower first, such as 50000-50099",
			(int)value.len, value.start);
	return 0;
}

static int parse_peer_timeout(struct settings *settings, struct span value)
{
	char text[NAMES_SIZE];
	uint64_t ms = 0;
	const int err = copy_value(text, sizeof(text), value) ?:
				shim_value_parse(SHIM_VALUE_TIME, text,
						 PEER_TIMEOUT_MIN_MS,
						 PEER_TIMEOUT_MAX_MS, &ms);

	settings->peer_timeout_ms = ms;
	return err;
}

static int parse_runtime_dir(struct settings *settings, struct span value)
{
	char given[PATH_MAX];
	struct stat status;
	int err = copy_value(given, sizeof(given), value);

	if (err)
		return err;
	if (!realpath(given, settings->runtime_dir) ||
	    stat(settings->runtime_dir, &status)) {
		if (errno == ENOMEM)
			return fail_no_memory();
		return fail(EINVAL, "%.256s: %s; name a folder that exists",
			    given, error_name(errno));
	}
	if (!S_ISDIR(status.st_mode))
		return fail(EINVAL, "%.256s is not a folder", given);
	return 0;
}

/**
 * struct variable - one setting
 * @name: in the environment
 * @parse: takes a value that is not empty
 * @only_narrows: so that even a set-uid program may take it from its caller
 */
struct variable {
	const char *name;
	int (*parse)(struct settings *settings, struct span value);
	bool only_narrows;
};

static const struct variable variables[] = {
	{ "SHIM_ROUTE", parse_routes, true },
	{ "SHIM_PATH", parse_paths, true },
	{ "SHIM_LOG", parse_log_level, false },
	{ "SHIM_TCP_IFACE", parse_tcp_iface, false },
	{ "SHIM_TCP_PORTS", parse_tcp_ports, false },
	{ "SHIM_PEER_TIMEOUT", parse_peer_timeout, false },
	{ "SHIM_RUNTIME_DIR", parse_runtime_dir, false },
};

static int read_variable(struct settings *settings,
			 const struct variable *variable)
{
	const char *text = getenv(variable->name) ?: "";
	const struct span value = text_trim(text, strlen(text));
	int err;

	if (!value.len)
		return 0;
	if (!variable->only_narrows && getauxval(AT_SECURE))
		return fail(
			EINVAL,
			"%s: a program with set-uid or file capabilities may not take it from its caller; unset it",
			variable->name);
	err = variable->parse(settings, value);
	if (err)
		return fail(err == -ENOMEM ? ENOMEM : EINVAL, "%s: %s",
			    variable->name, shim_last_error());
	return 0;
}

static void log_settings(const struct settings *settings)
{
	char routes[NAMES_SIZE], paths[NAMES_SIZE];

	log_line(settings, LOG_DEBUG,
		 "settings: routes %s; paths %s; interface %s; socket folder %s",
		 route_list(settings->routes, routes),
		 list_names(path_names, settings->paths, paths),
		 *settings->tcp_iface ? settings->tcp_iface : "not set",
		 *settings->runtime_dir ? settings->runtime_dir : "not set");
}

int settings_read(struct settings *settings)
{
	int err = 0;

	*settings = (struct settings){
		.routes = SHIM_ROUTE_MODULE | SHIM_ROUTE_PIDFD |
			  SHIM_ROUTE_SOCKET,
		.paths = SHIM_PATH_SHM | SHIM_PATH_TCP | SHIM_PATH_VERBS,
		.peer_timeout_ms = DEFAULT_PEER_TIMEOUT_MS,
	};
	for (size_t i = 0; i < ARRAY_SIZE(variables) && !err; i++)
		err = read_variable(settings, &variables[i]);
	if (!err)
		log_settings(settings);
	return err;
}
