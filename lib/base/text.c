// SPDX-License-Identifier: MIT
#include "base/text.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

#define CRC_BYTES sizeof(uint32_t)
#define PREFIX_MAX 16
/* The longest input, blanks included. */
#define PASTE_MAX (4 * KIB)

static const char digits[] = "abcdefghijklmnopqrstuvwxyz234567";

/*
 * With a shell's continued line, no-break and wide spaces, zero-width and
 * direction marks, the soft hyphen and the byte order mark.
 */
static const char *const blanks[] = { "\\\n",	"\\\r\n", " ",	    "\t",
				      "\r",	"\n",	  "\u00a0", "\u202f",
				      "\u3000", "\u200b", "\u2060", "\u200e",
				      "\u200f", "\u00ad", "\ufeff", NULL };
static const char *const quotes[] = { "\"",	"'",	  "`",	    "\u2018",
				      "\u2019", "\u201c", "\u201d", NULL };

/* The length of the member of @set that @text starts or ends with, or 0. */
static size_t edge_in(const char *const *set, struct span text, bool at_end)
{
	for (; *set; set++) {
		size_t len = strlen(*set);

		if (len <= text.len &&
		    !memcmp(text.start + (at_end ? text.len - len : 0), *set,
			    len))
			return len;
	}
	return 0;
}

static struct span drop(struct span text, size_t head, size_t tail)
{
	return (struct span){ text.start + head, text.len - head - tail };
}

struct span text_trim(const char *start, size_t len)
{
	struct span text = { start, len };
	size_t head, tail;

	do {
		len = text.len;
		text = drop(text, edge_in(blanks, text, false), 0);
		text = drop(text, 0, edge_in(blanks, text, true));
		head = edge_in(quotes, text, false);
		tail = edge_in(quotes, drop(text, head, 0), true);
		if (head && tail)
			text = drop(text, head, tail);
	} while (text.len != len);
	return text;
}

static char lower(char c)
{
	return (char)(c >= 'A' && c <= 'Z' ? c | 0x20 : c);
}

bool text_is(struct span text, const char *word)
{
	if (strlen(word) != text.len)
		return false;
	for (size_t i = 0; i < text.len; i++)
		if (lower(text.start[i]) != word[i])
			return false;
	return true;
}

static uint32_t crc32_le(const uint8_t *bytes, size_t len)
{
	uint32_t crc = UINT32_MAX;

	while (len--) {
		crc ^= *bytes++;
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
	}
	return htole32(~crc);
}

static size_t digit_count(size_t len)
{
	return ((len + CRC_BYTES) * 8 + 4) / 5;
}

int text_format(const char *type, const void *bytes, size_t len, char *text,
		size_t size)
{
	/* The spare bytes pad the last digit with zeros. */
	uint8_t raw[TEXT_BYTES_MAX + CRC_BYTES + 2] = {};
	size_t count = digit_count(len), need;
	uint32_t crc;

	if (!bytes || !text)
		return fail(EINVAL, "the %s or its text is NULL", type);
	need = strlen("shim--") + strlen(type) + count + 1;
	if (size < need)
		return fail(ENOSPC, "the %s needs %zu bytes as text, not %zu",
			    type, need, size);

	crc = crc32_le(bytes, len);
	memcpy(raw, bytes, len);
	memcpy(raw + len, &crc, CRC_BYTES);
	text += snprintf(text, size, "shim-%s-", type);
	for (size_t i = 0; i < count; i++) {
		size_t at = i * 5 / 8;
		unsigned int pair = raw[at] << 8 | raw[at + 1];

		*text++ = digits[pair >> (11 - i * 5 % 8) & 31];
	}
	*text = '\0';
	return 0;
}

/* Copies @text in lower case and without blanks. */
static void squeeze(char *out, struct span text)
{
	while (text.len) {
		size_t skip = edge_in(blanks, text, false);

		if (!skip)
			*out++ = lower(*text.start);
		text = drop(text, skip ?: 1, 0);
	}
	*out = '\0';
}

static int refuse_prefix(const char *type, const char *prefix, const char *text)
{
	const char *other = strcmp(type, "handle") ? "shim-handle-" :
						     "shim-address-";

	if (!*text)
		return fail(EINVAL, "the %s is empty", type);
	if (strstr(text, prefix))
		return fail(
			EINVAL,
			"other text stands before the %s; give it alone, from %s on",
			type, prefix);
	if (!strncmp(text, other, strlen(other)))
		return fail(EINVAL, "this is no %s: it starts with %s, not %s",
			    type, other, prefix);
	return fail(EINVAL, "this is no %s: it must start with %s", type,
		    prefix);
}

int text_parse(const char *type, const char *text, void *bytes, size_t len)
{
	uint8_t raw[TEXT_BYTES_MAX + CRC_BYTES + 2] = {};
	char prefix[PREFIX_MAX], clean[PASTE_MAX + 1];
	size_t count = digit_count(len), skip, found;
	uint32_t crc;

	if (!text || !bytes)
		return fail(EINVAL, "the %s or its text is NULL", type);
	found = strnlen(text, PASTE_MAX + 1);
	if (found > PASTE_MAX)
		return fail(EINVAL, "this is no %s: it is over %zu bytes long",
			    type, PASTE_MAX);
	squeeze(clean, text_trim(text, found));

	skip = snprintf(prefix, sizeof(prefix), "shim-%s-", type);
	if (strncmp(clean, prefix, skip))
		return refuse_prefix(type, prefix, clean);
	if (strstr(clean + skip, prefix))
		return fail(EINVAL, "this is more than one %s; give only one",
			    type);
	found = strspn(clean + skip, digits);
	if (found == count && clean[skip + found])
		return fail(EINVAL,
			    "other text stands after the %s; give it alone",
			    type);
	if (clean[skip + found])
		return fail(
			EINVAL,
			"the %s has a stray character at position %zu; copy it again",
			type, skip + found + 1);
	if (found != count)
		return fail(
			EINVAL,
			"the %s is too %s: %zu characters, not %zu; copy exactly one whole line",
			type, found < count ? "short" : "long", skip + found,
			skip + count);

	for (size_t i = 0; i < count; i++) {
		unsigned int digit = strchr(digits, clean[skip + i]) - digits;
		unsigned int pair = digit << (11 - i * 5 % 8);

		raw[i * 5 / 8] |= pair >> 8;
		raw[i * 5 / 8 + 1] |= pair & 0xff;
	}
	crc = crc32_le(raw, len);
	if (memcmp(raw + len, &crc, CRC_BYTES) || raw[len + CRC_BYTES])
		return fail(
			EINVAL,
			"the %s is damaged: its checksum is wrong; copy it again",
			type);
	memcpy(bytes, raw, len);
	return 0;
}
