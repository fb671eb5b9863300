/* SPDX-License-Identifier: GPL-2.0 */
/* What terminals, editors, chat programs and scripts put around a value. */
#ifndef SELFTESTS_PASTED_WRAPPINGS_H
#define SELFTESTS_PASTED_WRAPPINGS_H

#include <stdio.h>

#define WRAPPINGS (sizeof(wrappings) / sizeof(wrappings[0]))

static const char *const wrappings[][2] = {
	{ "", "" },
	{ "", "\n" },
	{ "", "\r" },
	{ "", "\r\n\r\n" },
	{ "  ", " \t" },
	{ "\"", "\"" },
	{ " '", "'\r" },
	{ "`", "`" },
	{ "\ufeff", "\r\n" },
	{ "\u00a0", "\u00a0" },
	{ "\u201c", "\u201d" },
	{ "\u2018", "\u2019" },
	{ "\u200e", "\u200b" },
	{ "\u202f", "\u3000" },
	{ "\u200f", "\u2060" },
	{ "\u00ad", "\u00ad" },
};

/* Valid until the next call. */
static inline const char *wrapped(size_t how, const char *value)
{
	static char text[1024];

	snprintf(text, sizeof(text), "%s%s%s", wrappings[how][0], value,
		 wrappings[how][1]);
	return text;
}

#endif
