// SPDX-License-Identifier: MIT
/*
 * The library escapes its own messages alike, but offers no function for it.
 * usage_test.sh compares the two.
 */
#include "escape.h"

#include <stdbool.h>
#include <stdint.h>

#define NOT_UTF8 UINT32_MAX

/* Takes one character, or one invalid byte, off @text. */
static uint32_t take_character(const char **text)
{
	static const uint32_t least[] = { 0, 0x80, 0x800, 0x10000 };
	const unsigned char *bytes = (const unsigned char *)(*text)++;
	unsigned int tail = 1 + (*bytes >= 0xe0) + (*bytes >= 0xf0);
	uint32_t code = *bytes & (0x3f >> tail);

	if (*bytes < 0x80)
		return *bytes;
	if (*bytes < 0xc0 || *bytes > 0xf4)
		return NOT_UTF8;
	for (unsigned int i = 1; i <= tail; i++) {
		if (bytes[i] >> 6 != 2)
			return NOT_UTF8;
		code = code << 6 | (bytes[i] & 0x3f);
	}
	if (code < least[tail] || code > 0x10ffff ||
	    (code >= 0xd800 && code <= 0xdfff))
		return NOT_UTF8;
	*text += tail;
	return code;
}

/* C0 and C1 controls, line separators and changes of direction. */
static bool is_control(uint32_t code)
{
	return code < ' ' || (code >= 0x7f && code < 0xa0) ||
	       (code >= 0x2028 && code <= 0x202e) ||
	       (code >= 0x2066 && code <= 0x2069);
}

void put_escaped(FILE *out, const char *text)
{
	while (*text) {
		const char *start = text;
		uint32_t code = take_character(&text);

		if (code != NOT_UTF8 && !is_control(code))
			fwrite(start, 1, text - start, out);
		else
			while (start < text)
				fprintf(out, "\\x%02x", (uint8_t)*start++);
	}
}

void put_json(FILE *out, const char *text)
{
	fputc('"', out);
	while (*text) {
		const char *start = text;
		uint32_t code = take_character(&text);

		if (code == NOT_UTF8)
			fputs("\\ufffd", out);
		else if (is_control(code))
			fprintf(out, "\\u%04x", code);
		else if (code == '"' || code == '\\')
			fprintf(out, "\\%c", *start);
		else
			fwrite(start, 1, text - start, out);
	}
	fputc('"', out);
}
