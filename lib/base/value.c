// SPDX-License-Identifier: MIT
/* Numbers, sizes, times and booleans. strtod() would depend on the locale. */
#include <inttypes.h>
#include <shim/value.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

#define VALUE_LEN_MAX 63
#define DIGITS "0123456789"
#define SECOND UINT64_C(1000)

/* A table's last row has no names. */
struct word {
	const char *names[6];
	uint64_t value;
};

static const struct word no_units[] = { { { "" }, 1 }, {} };

static const struct word size_units[] = {
	{ { "", "b", "byte", "bytes" }, 1 },
	{ { "k", "kb", "ki", "kib" }, UINT64_C(1) << 10 },
	{ { "m", "mb", "mi", "mib" }, UINT64_C(1) << 20 },
	{ { "g", "gb", "gi", "gib" }, UINT64_C(1) << 30 },
	{ { "t", "tb", "ti", "tib" }, UINT64_C(1) << 40 },
	{},
};

static const struct word time_units[] = {
	{ { "ms", "msec", "millisecond", "milliseconds" }, 1 },
	{ { "", "s", "sec", "secs", "second", "seconds" }, SECOND },
	{ { "m", "min", "mins", "minute", "minutes" }, 60 * SECOND },
	{ { "h", "hr", "hrs", "hour", "hours" }, 3600 * SECOND },
	{ { "d", "day", "days" }, 86400 * SECOND },
	{},
};

static const struct word booleans[] = {
	{ { "0", "false", "no", "n", "off" }, 0 },
	{ { "1", "true", "yes", "y", "on" }, 1 },
	{},
};

static const struct type {
	const struct word *words;
	const char *expected;
	const char *unit;
} types[] = {
	[SHIM_VALUE_COUNT] = { no_units, "a whole number", "" },
	[SHIM_VALUE_SIZE] = { size_units,
			      "a size, such as 4096, 64K, 32M or 1.5G",
			      " bytes" },
	[SHIM_VALUE_TIME] = { time_units,
			      "a time, such as 250ms, 30s, 5m, 1.5h or 2d",
			      " ms" },
	[SHIM_VALUE_BOOL] = { booleans,
			      "yes or no, true or false, on or off, 1 or 0",
			      "" },
};

const char *shim_value_trim(const char *text, size_t *len)
{
	const struct span value = text_trim(text ?: "",
					    text ? strlen(text) : 0);

	if (len)
		*len = value.len;
	return value.start;
}

static const struct word *find_word(const struct word *word, struct span text)
{
	for (; *word->names; word++)
		for (size_t i = 0; i < ARRAY_SIZE(word->names); i++)
			if (word->names[i] && text_is(text, word->names[i]))
				return word;
	return NULL;
}

static int fail_type(const struct type *type, const char *text)
{
	return fail(EINVAL, "\"%s\" is not %s", text, type->expected);
}

static int fail_range(const struct type *type, const char *text, uint64_t min,
		      uint64_t max)
{
	const bool seconds = type->words == time_units && !(min % SECOND) &&
			     !(max % SECOND);
	const uint64_t scale = seconds ? SECOND : 1;

	return fail(ERANGE, "\"%s\" is not from %" PRIu64 " to %" PRIu64 "%s",
		    text, min / scale, max / scale,
		    seconds ? " s" : type->unit);
}

/* Gives -ERANGE, with no message, for what 64 bits cannot hold. */
static int parse_number(const struct type *type, const char *text,
			uint64_t *value)
{
	const char *start = text + (*text == '+' || *text == '-');
	const char *point = start + strspn(start, DIGITS);
	const size_t decimals = *point == '.' ? strspn(point + 1, DIGITS) : 0;
	const char *rest = decimals ? point + 1 + decimals : point;
	const struct span after = text_trim(rest, strlen(rest));
	const struct word *unit = find_word(type->words, after);
	uint64_t whole = 0, part = 0;

	if (rest == start)
		return fail_type(type, text);
	/* "1,500" is 1500 in some countries and 1.5 in others. */
	if (after.len && strchr(DIGITS ",.'_", *after.start) &&
	    strpbrk(rest, DIGITS))
		return fail(
			EINVAL,
			"\"%s\" is ambiguous; write one number, with no separator between thousands and with a point before any decimals",
			text);
	if (!unit)
		return fail_type(type, text);
	/* So is "1.500", where there can be no fraction. */
	if (decimals && unit->value == 1)
		return fail(
			EINVAL,
			"\"%s\" is not a whole number; write it with no point or separator",
			text);

	for (; start < point; start++)
		if (__builtin_mul_overflow(whole, 10, &whole) ||
		    __builtin_add_overflow(whole, *start - '0', &whole))
			return -ERANGE;
	for (size_t i = decimals; i; i--)
		part = (part + (point[i] - '0') * unit->value) / 10;
	if (__builtin_mul_overflow(whole, unit->value, value) ||
	    __builtin_add_overflow(*value, part, value))
		return -ERANGE;
	return *text == '-' && *value ? -ERANGE : 0;
}

static int parse_boolean(const struct type *type, const char *text,
			 uint64_t *value)
{
	const struct word *word =
		find_word(booleans, (struct span){ text, strlen(text) });

	if (!word)
		return fail_type(type, text);
	*value = word->value;
	return 0;
}

int shim_value_parse(enum shim_value_type id, const char *text, uint64_t min,
		     uint64_t max, uint64_t *value)
{
	char clean[VALUE_LEN_MAX + 1];
	uint64_t result = 0;
	size_t len;
	int err;

	if (id < SHIM_VALUE_COUNT || id > SHIM_VALUE_BOOL)
		return fail(EINVAL, "%d is not a type of value", id);
	if (!value)
		return fail(EINVAL, "the place for the value is NULL");
	text = shim_value_trim(text, &len);
	if (!len)
		return fail(ENODATA, "the value is empty; give %s",
			    types[id].expected);
	if (len > VALUE_LEN_MAX)
		return fail(EINVAL, "the value is over %d bytes long; give %s",
			    VALUE_LEN_MAX, types[id].expected);
	snprintf(clean, sizeof(clean), "%.*s", (int)len, text);

	err = id == SHIM_VALUE_BOOL ?
		      parse_boolean(&types[id], clean, &result) :
		      parse_number(&types[id], clean, &result);
	if (err == -ERANGE || (!err && (result < min || result > max)))
		return fail_range(&types[id], clean, min, max);
	if (!err)
		*value = result;
	return err;
}
