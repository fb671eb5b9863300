// SPDX-License-Identifier: MIT
/*
 * The library escapes its own messages alike, but offers no function for it.
 * usage_test.sh compares the two.
 */
#include "escape.h"

#include <iconv.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define NOT_UTF8 UINT32_MAX

/* Takes one character, or one invalid byte, off @text. */
static uint32_t take_character(const char **text)
{
	char *in = (char *)(*text)++;
	wchar_t code = (unsigned char)*in;
	size_t left = strnlen(in, 4), room = sizeof(code);
	char *out = (char *)&code;
	iconv_t utf8;

	if (code < 0x80)
		return code;
	utf8 = iconv_open("WCHAR_T", "UTF-8");
	if (utf8 == (iconv_t)-1)
		return NOT_UTF8;
	iconv(utf8, &in, &left, &out, &room);
	iconv_close(utf8);
	if (room || code > 0x10ffff)
		return NOT_UTF8;
	*text = in;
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
