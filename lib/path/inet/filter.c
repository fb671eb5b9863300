// SPDX-License-Identifier: MIT
/* Reading a list of names, patterns, addresses and subnets, and matching it. */
#include <arpa/inet.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"
#include "path/inet/iface.h"

#define DIGITS "0123456789"
#define WILDCARDS "*?["

/*
 * Gives the length of the separator that @text starts with, or 0. Quotes count:
 * trimming 'ib0','eth0' leaves the inner two without their partners.
 */
static size_t separator_at(const char *text)
{
	static const char *const wide[] = { "\\\n",   "\\\r\n", "\u00a0",
					    "\u202f", "\u3000", "\uff0c",
					    "\u3001", "\u2018", "\u2019",
					    "\u201c", "\u201d" };

	for (size_t i = 0; i < ARRAY_SIZE(wide); i++)
		if (!strncmp(text, wide[i], strlen(wide[i])))
			return strlen(wide[i]);
	return *text && strchr(",; \t\r\n\"'`", *text);
}

/* A comma within brackets belongs to a pattern, as in eth[0,2]. */
static size_t entry_length(const char *text)
{
	bool bracketed = false;
	size_t len = 0;

	for (; text[len]; len++) {
		bracketed = text[len] == '[' || (bracketed && text[len] != ']');
		if (separator_at(text + len) &&
		    !(bracketed && text[len] == ','))
			break;
	}
	return len;
}

/* Ends @text at @mark, and returns what follows; NULL if there is no mark. */
static char *split_at(char *text, char mark)
{
	char *rest = strchr(text, mark);

	if (rest)
		*rest++ = '\0';
	return rest;
}

/* Takes ADDRESS%ZONE/BITS in part or whole. Returns what is wrong, or NULL. */
static const char *parse_ip(struct iface_entry *entry, char *text)
{
	char *end = strchr(text, ']');
	const char *bits, *zone;
	struct in_addr ipv4;
	int offset = 0;

	if (*text == '[' && end) {
		memmove(end, end + 1, strlen(end));
		text++;
	}
	bits = split_at(text, '/');
	zone = split_at(text, '%');
	if (inet_pton(AF_INET, text, &ipv4) == 1) {
		entry->ip = inet_map_ipv4(&ipv4);
		offset = IPV4_PREFIX_BITS;
	} else if (inet_pton(AF_INET6, text, &entry->ip) != 1) {
		return "is not an IP address, or has a port";
	}
	if (zone && !*zone)
		return "has no interface after the %";
	if (bits && (!*bits || bits[strspn(bits, DIGITS)] ||
		     strtoul(bits, NULL, 10) > 128u - offset))
		return offset ? "needs a prefix length from 0 to 32" :
				"needs a prefix length from 0 to 128";
	entry->bits = bits ? offset + (int)strtoul(bits, NULL, 10) : 128;
	snprintf(entry->name, sizeof(entry->name), "%s", zone ?: "");
	return NULL;
}

/* An alias has one colon, as in eth0:1, and no IPv6 address has so few. */
static bool looks_like_ip(const char *text)
{
	if (strpbrk(text, "/%"))
		return true;
	if (strpbrk(text, "*?"))
		return false;
	return strchr(text, ':') != strrchr(text, ':') ||
	       (strchr(text, '.') && !text[strspn(text, DIGITS ".:[]")] &&
		(*text == '[' || !strchr(text, '[')));
}

static const char *parse_name(struct iface_entry *entry, char *text)
{
	const char *bracket = strrchr(text, '[');
	size_t len;

	/* ip(8) prints "eth0@if7:". */
	split_at(text, '@');
	len = strlen(text);
	if (len && text[len - 1] == ':')
		text[--len] = '\0';

	if (bracket && (!strchr(bracket, ']') || bracket[1] == ']'))
		return "has a [ with no ], or nothing between them";
	if (!len || (len >= IF_NAMESIZE && !strpbrk(text, WILDCARDS)))
		return "is no interface's name, which has 1 to 15 bytes";
	entry->bits = -1;
	memcpy(entry->name, text, len + 1);
	return NULL;
}

static bool has_stray_character(const char *text)
{
	for (const char *c = text; *c; c++)
		if (*c <= ' ' || *c > '~' || strchr("#$={}()|\\", *c) ||
		    (strchr("^!", *c) && (c == text || c[-1] != '[')))
			return true;
	return false;
}

static int parse_entry(struct iface_entry *entry, struct span word)
{
	char text[IFACE_ENTRY_SIZE];
	const char *fault;

	snprintf(text, sizeof(text), "%.*s", (int)word.len, word.start);
	if (word.len >= sizeof(text))
		return fail(EINVAL,
			    "the entry \"%.32s...\" is over %zu bytes long",
			    text, sizeof(text) - 1);
	if (has_stray_character(text))
		fault = "has a stray character";
	else if (looks_like_ip(text))
		fault = parse_ip(entry, text);
	else
		fault = parse_name(entry, text);
	if (fault)
		return fail(EINVAL, "the entry \"%.*s\" %s", (int)word.len,
			    word.start, fault);
	return 0;
}

/* Also drops the brackets of a list from JSON, YAML or Python. */
static struct span unwrap(const char *text)
{
	const struct span list = text_trim(text, strlen(text));

	if (list.len > 2 && *list.start == '[' &&
	    list.start[list.len - 1] == ']') {
		const char *inner = list.start + 1;
		const char *bracket = strpbrk(inner, "[]");

		if (*bracket == '[' || bracket == inner + list.len - 2)
			return (struct span){ inner, list.len - 2 };
	}
	return list;
}

int iface_filter_parse(struct iface_filter *filter, const char *text)
{
	const struct span list = unwrap(text);
	char copy[IFACE_LIST_SIZE];
	bool excludes = false;

	filter->count = 0;
	if (list.len >= sizeof(copy))
		return fail(EINVAL,
			    "the list of interfaces is over %zu bytes long",
			    sizeof(copy) - 1);
	snprintf(copy, sizeof(copy), "%.*s", (int)list.len, list.start);

	for (const char *next = copy; *next; next += separator_at(next)) {
		const size_t len = entry_length(next);
		struct span word = text_trim(next, len);
		struct iface_entry *entry = filter->entries + filter->count;

		next += len;
		if (word.len && strchr("^!", *word.start)) {
			excludes = true;
			word = text_trim(word.start + 1, word.len - 1);
		}
		/* A blank may follow the ^, but not a comma. */
		if (!word.len && excludes && *next == ',')
			break;
		if (!word.len)
			continue;
		if (filter->count++ == IFACE_ENTRIES_MAX)
			return fail(EINVAL,
				    "the list of interfaces has over %d entries",
				    IFACE_ENTRIES_MAX);
		if (parse_entry(entry, word))
			return -EINVAL;
		entry->excludes = excludes;
		excludes = false;
	}
	if (excludes)
		return fail(EINVAL, "the entry \"^\" has nothing to leave out");
	if (*text && !filter->count)
		return fail(EINVAL, "the list \"%.64s\" has no entry", text);
	return 0;
}

static bool entry_matches(const struct iface_entry *entry,
			  const struct iface_addr *addr)
{
	char text[INET6_ADDRSTRLEN];

	if (entry->bits < 0)
		return !fnmatch(entry->name, addr->name, 0) ||
		       !fnmatch(entry->name, addr->label, 0) ||
		       (strpbrk(entry->name, ".:") &&
			strchr(DIGITS "f", *entry->name) &&
			!fnmatch(entry->name,
				 inet_ip_text(&addr->iface.ip, text), 0));

	/* A zone is an interface's name or index. */
	snprintf(text, sizeof(text), "%u", addr->iface.index);
	return inet_in_subnet(&addr->iface.ip, &entry->ip, entry->bits) &&
	       (!*entry->name || !*addr->name || !strcmp(entry->name, text) ||
		!fnmatch(entry->name, addr->name, 0));
}

bool iface_filter_apply(const struct iface_filter *filter,
			struct iface_addr *addr)
{
	bool only_exclusions = true;

	addr->position = -1;
	for (int i = 0; i < filter->count; i++) {
		const struct iface_entry *entry = &filter->entries[i];

		only_exclusions &= entry->excludes;
		if (!entry_matches(entry, addr))
			continue;
		if (entry->excludes)
			return false;
		addr->named |= entry->bits == 128;
		if (addr->position < 0)
			addr->position = i;
	}
	return only_exclusions || addr->position >= 0;
}
