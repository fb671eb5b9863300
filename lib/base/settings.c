// SPDX-License-Identifier: MIT
#include "base/settings.h"

#include <shim/endpoint.h>
#include <shim/share.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/spelling.h"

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

static int find_name(const char *const *names, struct span word)
{
	char choices[64] = "";
	size_t used = 0;

	for (int i = 0; names[i]; i++) {
		if (strlen(names[i]) == word.len &&
		    !strncasecmp(names[i], word.start, word.len))
			return i;
		used += snprintf(choices + used, sizeof(choices) - used, "%s%s",
				 i ? ", " : "", names[i]);
	}
	return fail(EINVAL, "\"%.*s\" is not one of %s",
		    (int)min_u64(word.len, 64), word.start, choices);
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
	return parse_mask(path_names, value, &settings->paths);
}

static int parse_log_level(struct settings *settings, struct span value)
{
	int index = find_name(log_level_names, value);

	if (index < 0)
		return index;
	settings->log_level = index;
	return 0;
}

static int copy_value(char *out, size_t size, struct span value)
{
	if (value.len >= size)
		return fail(EINVAL, "longer than %zu bytes", size - 1);
	memcpy(out, value.start, value.len);
	out[value.len] = '\0';
	return 0;
}

static int parse_tcp_iface(struct settings *settings, struct span value)
{
	return copy_value(settings->tcp_iface, sizeof(settings->tcp_iface),
			  value);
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
 * @guesses: the spellings, after SHIM, that can only mean this setting
 */
struct variable {
	const char *name;
	int (*parse)(struct settings *settings, struct span value);
	bool only_narrows;
	const char *guesses[6];
};

static const struct variable variables[] = {
	{ "SHIM_ROUTE", parse_routes, true, { "ROUTE" } },
	{ "SHIM_PATH", parse_paths, true, { "PATH" } },
	{ "SHIM_LOG", parse_log_level, false, { "LOG", "LOGGING", "LOGLEVEL" } },
	{ "SHIM_TCP_IFACE",
	  parse_tcp_iface,
	  false,
	  { "TCPIFACE", "TCPINTERFACE", "TCPIF", "IFACE", "INTERFACE" } },
	{ "SHIM_RUNTIME_DIR",
	  parse_runtime_dir,
	  false,
	  { "RUNTIMEDIR", "RUNTIMEDIRECTORY", "RUNTIMEPATH", "RUNTIME",
	    "RUNDIR" } },
};

static const char *without(const char *prefix, const char *text)
{
	return strncmp(text, prefix, strlen(prefix)) ? text :
						       text + strlen(prefix);
}

static bool is_guess_at(const struct variable *variable, const char *typed)
{
	const char *rest = without("SHIM", typed);

	for (const char *const *guess = variable->guesses;
	     rest != typed && *guess; guess++)
		if (spelled_within(rest, *guess, strlen(*guess) > 6 ? 2 : 1))
			return true;
	return false;
}

/*
 * SHM_PATH may well be another program's, so its value must suit us too. Every
 * program's log levels would.
 */
static bool has_slip_in_prefix(const struct variable *variable,
			       const char *typed, const char *text)
{
	const struct span name = { variable->name, strlen(variable->name) };
	struct settings scratch;
	struct span value;

	if (variable->parse == parse_log_level ||
	    !spelled_within(typed, spelling_of(name).text, 1))
		return false;
	value = text_trim(text, strlen(text));
	return value.len && !variable->parse(&scratch, value);
}

/*
 * Other software also has variables that start with SHIM_, so only a near
 * miss of one of ours is an error.
 */
static int check_name(const struct settings *settings, const char *entry)
{
	const struct span name = { entry, strcspn(entry, "=") };
	const char *text = entry + name.len + !!entry[name.len];
	const struct spelling spelling = spelling_of(name);
	const char *typed =
		without("HMEM",
			without("LIB", without("EXPORT", spelling.text)));

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		if (strlen(variables[i].name) == name.len &&
		    !strncmp(entry, variables[i].name, name.len))
			return 0;
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++)
		if (is_guess_at(&variables[i], typed) ||
		    has_slip_in_prefix(&variables[i], typed, text))
			return fail(EINVAL,
				    "%.*s%s is not a setting; did you mean %s?",
				    (int)min_u64(name.len, 64), entry,
				    text_trim(entry, name.len).len < name.len ?
					    " with blanks or marks around it" :
					    "",
				    variables[i].name);
	if (!strncasecmp(entry, "SHIM_", strlen("SHIM_")))
		log_line(settings, LOG_WARN,
			 "%.*s is not a setting and has no effect",
			 (int)min_u64(name.len, 64), entry);
	return 0;
}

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

int settings_read(struct settings *settings)
{
	int err = 0;

	*settings = (struct settings){
		.routes = SHIM_ROUTE_MODULE | SHIM_ROUTE_PIDFD |
			  SHIM_ROUTE_SOCKET,
		.paths = SHIM_PATH_SHM | SHIM_PATH_TCP | SHIM_PATH_VERBS,
	};
	for (size_t i = 0; i < ARRAY_SIZE(variables) && !err; i++)
		err = read_variable(settings, &variables[i]);
	for (char **entry = environ; entry && *entry && !err; entry++)
		err = check_name(settings, *entry);
	return err;
}
