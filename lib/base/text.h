/* SPDX-License-Identifier: MIT */
/*
 * The text form of handles and addresses: "shim-", the type's name, "-", and
 * then the bytes and their CRC-32 in base 32 (RFC 4648, lower case, no
 * padding). It needs no quoting in a shell, JSON or a URL.
 */
#ifndef SHIM_BASE_TEXT_H
#define SHIM_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#define TEXT_BYTES_MAX 256

struct span {
	const char *start;
	size_t len;
};

/* Drops the blanks, invisible marks and quotes that pasting puts around text. */
struct span text_trim(const char *start, size_t len);

/* Whether @text is the lower-case @word, in either case and in any locale. */
bool text_is(struct span text, const char *word);

/* @type is "handle" or "address". */
int text_format(const char *type, const void *bytes, size_t len, char *text,
		size_t size);

/*
 * Accepts either case, and blanks and line breaks anywhere. Errors never
 * quote the text, which is a secret. @bytes is written only on success.
 */
int text_parse(const char *type, const char *text, void *bytes, size_t len);

#endif
