// SPDX-License-Identifier: MIT
#include "secret.h"

#include <iconv.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "input.h"
#include "report.h"

#define SECRET_FILE_MAX 4096

typedef int parse_fn(const char *text, void *result);

/*
 * Text starts with a byte order mark or with ASCII. UCS-2 is the part of UTF-16
 * that it can use, and needs none of glibc's loadable converters.
 */
static const char *encoding_of(const uint8_t *bytes, size_t len)
{
	if (len >= 2 && (bytes[0] == 0xfe || !bytes[0]))
		return "UCS-2BE";
	if (len >= 2 && (bytes[0] == 0xff || !bytes[1]))
		return "UCS-2LE";
	return NULL;
}

/* Returns whether @bytes are text. @text needs room for twice as many. */
static bool decode(const uint8_t *bytes, size_t len, char *text)
{
	const char *encoding = encoding_of(bytes, len);
	char *in = (char *)bytes, *end = text;
	size_t room = 2 * len;

	if (encoding) {
		const iconv_t converter = iconv_open("UTF-8", encoding);

		if (converter == (iconv_t)-1)
			return false;
		iconv(converter, &in, &len, &end, &room);
		iconv_close(converter);
		/* Half a character may be left: the rest is still in the pipe. */
		if (len > 1)
			return false;
	} else {
		end = mempcpy(text, bytes, len);
	}
	*end = '\0';
	return strlen(text) == (size_t)(end - text);
}

/* Judged after decoding: in UTF-16LE, a line ends one byte after its '\n'. */
static bool ends_line(const char *text)
{
	return *text && text[strlen(text) - 1] == '\n';
}

static int parse_input(struct input *in, const char *what, parse_fn *parse,
		       void *result)
{
	uint8_t bytes[SECRET_FILE_MAX + 1];
	char text[2 * sizeof(bytes)];
	size_t len = 0;

	while (!in->ended) {
		/* A pipe may stay open, and may carry data after the line. */
		ssize_t got = input_read(in, bytes + len,
					 in->regular ? sizeof(bytes) - len : 1);

		if (got < 0)
			return -1;
		len += got;
		if (len > SECRET_FILE_MAX)
			return fail(
				"%s is over %d bytes long; it should hold only the %s",
				in->name, SECRET_FILE_MAX, what);
		if (!in->regular && got && decode(bytes, len, text) &&
		    ends_line(text) && !parse(text, result))
			return 0;
	}
	if (!len)
		return fail("%s is empty; wait until the %s has been printed",
			    in->name, what);
	if (!decode(bytes, len, text))
		return fail("%s is not text; it should hold only the %s",
			    in->name, what);
	return parse(text, result) ? fail_library(in->name) : 0;
}

/* A shell expands ~ only at the start of a word, and so not after the @. */
static int open_named(struct input *in, const char *name, char path[PATH_MAX])
{
	const char *home = getenv("HOME");

	if (home && !strncmp(name, "~/", 2) &&
	    snprintf(path, PATH_MAX, "%s%s", home, name + 1) < PATH_MAX)
		name = path;
	return input_open(in, name);
}

static int read_secret(const char *operand, const char *what, parse_fn *parse,
		       void *result)
{
	char path[PATH_MAX];
	struct input in;
	int ret;

	if (*operand != '@') {
		if (!parse(operand, result))
			return 0;
		return fail("%s%s", shim_last_error(),
			    access(operand, F_OK) ?
				    "" :
				    "; to read it from a file, write @FILE");
	}
	if (!operand[1])
		return fail("the name of the %s's file must follow the @",
			    what);
	if (open_named(&in, operand + 1, path))
		return -1;
	ret = parse_input(&in, what, parse, result);
	input_close(&in);
	return ret;
}

static int parse_handle(const char *text, void *handle)
{
	return shim_handle_parse(text, handle);
}

static int parse_address(const char *text, void *address)
{
	return shim_address_parse(text, address);
}

int read_handle(const char *operand, struct shim_handle *handle)
{
	return read_secret(operand, "handle", parse_handle, handle);
}

int read_address(const char *operand, struct shim_address *address)
{
	return read_secret(operand, "address", parse_address, address);
}
