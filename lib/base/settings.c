// SPDX-License-Identifier: MIT
#include "base/settings.h"

#include <shim/endpoint.h>
#include <shim/share.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

/* A name's index is its bit in a mask, or its enum log_level. */
static const char *const route_names[] = { "module", "pidfd", "socket", NULL };
static const char *const path_names[] = { "shm", "tcp", "verbs", NULL };
static const char *const level_names[] = { "off",  "error", "warn",
					   "info", "debug", NULL };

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
		const char *comma = memchr(next, ',', end - next) ?: end;
		struct span word = text_trim(next, comma - next);
		int index;

		next = comma + 1;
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
	int index = find_name(level_names, value);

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
	    stat(settings->runtime_dir, &status))
		return fail(EINVAL, "%.256s: %s; name a folder that exists",
			    given, error_name(errno));
	if (!S_ISDIR(status.st_mode))
		return fail(EINVAL, "%.256s is not a folder", given);
	return 0;
}

static const struct {
	const char *name;
	int (*parse)(struct settings *settings, struct span value);
} variables[] = {
	{ "SHIM_ROUTE", parse_routes },
	{ "SHIM_PATH", parse_paths },
	{ "SHIM_LOG", parse_log_level },
	{ "SHIM_TCP_IFACE", parse_tcp_iface },
	{ "SHIM_RUNTIME_DIR", parse_runtime_dir },
};

/* Whether @typed is within two edits of @name, ignoring case. */
static bool resembles(const char *typed, size_t len, const char *name,
		      int edits)
{
	while (len && *name && !strncasecmp(typed, name, 1)) {
		typed++;
		name++;
		len--;
	}
	if (!len || !*name)
		return len + strlen(name) <= (size_t)edits;
	return edits && (resembles(typed + 1, len - 1, name, edits - 1) ||
			 resembles(typed, len, name + 1, edits - 1) ||
			 resembles(typed + 1, len - 1, name + 1, edits - 1));
}

/*
 * Other software also has variables that start with SHIM_, so only a near
 * miss of one of ours is an error.
 */
static int check_spelling(const char *entry)
{
	size_t len = strcspn(entry, "=");

	if (strncasecmp(entry, "SHIM_", strlen("SHIM_")))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *name = variables[i].name;

		if (strlen(name) == len && !strncmp(entry, name, len))
			return 0;
		if (resembles(entry, len, name, 2))
			return fail(EINVAL,
				    "%.*s is not a setting; did you mean %s?",
				    (int)len, entry, name);
	}
	return 0;
}

int settings_read(struct settings *settings)
{
	*settings = (struct settings){
		.routes = SHIM_ROUTE_MODULE | SHIM_ROUTE_PIDFD |
			  SHIM_ROUTE_SOCKET,
		.paths = SHIM_PATH_SHM | SHIM_PATH_TCP | SHIM_PATH_VERBS,
	};
	/* A set-uid program must not take folders from its caller. */
	if (getauxval(AT_SECURE))
		return 0;

	for (char **entry = environ; entry && *entry; entry++)
		if (check_spelling(*entry))
			return -EINVAL;

	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *text = getenv(variables[i].name) ?: "";
		struct span value = text_trim(text, strlen(text));

		if (value.len && variables[i].parse(settings, value))
			return fail(EINVAL, "%s: %s", variables[i].name,
				    shim_last_error());
	}
	return 0;
}

void log_line(const struct settings *settings, enum log_level level,
	      const char *format, ...)
{
	char text[2 * SHIM_ERROR_TEXT_MAX], line[sizeof(text)];
	va_list args;

	if (level > settings->log_level)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	error_escape(line, sizeof(line), text);
	dprintf(STDERR_FILENO, "libshim[%d]: %s: %s\n", getpid(),
		level_names[level], line);
}
