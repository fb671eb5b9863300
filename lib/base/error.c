// SPDX-License-Identifier: MIT
#include "base/error.h"

#include <iconv.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/sized.h"

static _Thread_local char last_error[SHIM_ERROR_TEXT_MAX];

const char *shim_version(void)
{
	return SHIM_VERSION;
}

const char *shim_last_error(void)
{
	return last_error;
}

/* Returns the length of the UTF-8 character at @text, or 0 if libc finds none. */
static size_t decode(const char *text, wchar_t *code)
{
	const iconv_t utf8 = iconv_open("WCHAR_T", "UTF-8");
	size_t left = strnlen(text, 4), room = sizeof(*code);
	char *in = (char *)text, *out = (char *)code;

	if (utf8 == (iconv_t)-1)
		return 0;
	iconv(utf8, &in, &left, &out, &room);
	iconv_close(utf8);
	return in - text;
}

/* The length of the printable character at @text, or 0. */
static size_t printable_length(const char *text)
{
	wchar_t code = 0;
	size_t len;

	/* Most messages are ASCII, and must not need memory or a descriptor. */
	if (!(*text & 0x80))
		return *text >= ' ' && *text != 0x7f;
	len = decode(text, &code);
	/* The last two ranges break the line or change its direction. */
	if (code < 0xa0 || code > 0x10ffff ||
	    (code >= 0x2028 && code <= 0x202e) ||
	    (code >= 0x2066 && code <= 0x2069))
		return 0;
	return len;
}

void error_escape(char *out, size_t size, const char *text)
{
	const char *next = text;
	const int error = errno;
	size_t used = 0;

	while (*next && size - used > strlen("\\xff")) {
		size_t len = printable_length(next);

		if (len) {
			memcpy(out + used, next, len);
			used += len;
			next += len;
		} else {
			used += snprintf(out + used, size - used, "\\x%02x",
					 (unsigned char)*next++);
		}
	}
	out[used] = '\0';
	errno = error;
}

void error_set(const char *format, ...)
{
	char text[SHIM_ERROR_TEXT_MAX];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	error_escape(last_error, sizeof(last_error), text);
}

const char *error_name(int error)
{
	static _Thread_local char unknown[32];

	return strerror_r(error, unknown, sizeof(unknown));
}

static const char *remedy_for(int error)
{
	switch (error) {
	case EMFILE:
		return "; close some descriptors or raise the limit (ulimit -n)";
	case ENFILE:
		return "; raise fs.file-max";
	case ETOOMANYREFS:
		return "; raise the descriptor limit (ulimit -n)";
	case EPERM:
	case ENOSYS:
	case EAFNOSUPPORT:
		return prctl(PR_GET_SECCOMP) ?
			       "; allow it in this process's seccomp filter" :
			       "";
	default:
		return "";
	}
}

int error_set_errno(const char *format, ...)
{
	char text[SHIM_ERROR_TEXT_MAX];
	int error = errno;
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	error_set("%s: %s%s", text, error_name(error), remedy_for(error));
	return error;
}

int support_report(struct shim_support *out, int error, const char *detail,
		   const char *remedy)
{
	struct shim_support support = { .error = error };

	error_escape(support.detail, sizeof(support.detail), detail);
	error_escape(support.remedy, sizeof(support.remedy), remedy);
	return sized_write(out, &support, sizeof(support));
}
