/* SPDX-License-Identifier: MIT */
/* Reading the values of settings and options, as people write them. */
#ifndef SHIM_VALUE_H
#define SHIM_VALUE_H

#include <shim/common.h>

SHIM_BEGIN_DECLS

/**
 * enum shim_value_type - what a value stands for
 * @SHIM_VALUE_COUNT: a whole number
 * @SHIM_VALUE_SIZE: bytes, such as "4096", "64M" or "1.5 GiB". K, M, G and T
 *	are powers of 1024, also when "B" or "iB" follows.
 * @SHIM_VALUE_TIME: milliseconds, from such as "250ms", "30s", "5 min", "1.5h"
 *	or "2d". A number without a unit is in seconds.
 * @SHIM_VALUE_BOOL: 1 from "1", "true", "yes", "y" or "on", and 0 from "0",
 *	"false", "no", "n" or "off"
 */
enum shim_value_type {
	SHIM_VALUE_COUNT = 1,
	SHIM_VALUE_SIZE,
	SHIM_VALUE_TIME,
	SHIM_VALUE_BOOL,
};

/**
 * shim_value_parse() - read a number, a size, a time or a boolean
 * @type: what @text stands for
 * @text: or NULL, as getenv() gives for a variable that is not set
 * @min: the least value allowed, in bytes for a size and milliseconds for a time
 * @max: the greatest
 * @value: gets the value, rounded down
 *
 * Case and locale do not matter, and nor does what shim_value_trim() drops.
 *
 * Return: 0, or a negative errno:
 * - ENODATA: @text is NULL or empty, so a default in @value stays
 * - EINVAL: @text is not of that type, or is ambiguous, as "1,500" is
 * - ERANGE: the value is below @min or above @max
 */
int shim_value_parse(enum shim_value_type type, const char *text, uint64_t min,
		     uint64_t max, uint64_t *value);

/**
 * shim_value_trim() - find a value within what pasting puts around it
 * @text: or NULL
 * @len: gets the length of the value, which is 0 if there is none
 *
 * Drops blanks, line ends, invisible marks and pairs of quotes from both ends.
 *
 * Return: the start of the value, within @text; an empty string for NULL.
 */
const char *shim_value_trim(const char *text, size_t *len);

SHIM_END_DECLS

#endif
