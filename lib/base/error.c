// SPDX-License-Identifier: MIT
#include "base/error.h"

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

/* The length of the printable UTF-8 character at @text, or 0. */
static size_t printable_length(const unsigned char *text)
{
	static const uint32_t least[] = { [2] = 0xa0, 0x800, 0x10000 };
	uint32_t code;
	size_t len;

	if (*text < 0x80)
		return *text >= ' ' && *text != 0x7f;
	if (*text < 0xc0 || *text > 0xf4)
		return 0;

	len = 2 + (*text >= 0xe0) + (*text >= 0xf0);
	code = *text & (0x7f >> len);
	for (size_t i = 1; i < len; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	if (code < least[len] || code > 0x10ffff || code >> 11 == 0xd800 >> 11)
		return 0;
	/* These break the line or change its direction. */
	if ((code >= 0x2028 && code <= 0x202e) ||
	    (code >= 0x2066 && code <= 0x2069))
		return 0;
	return len;
}

void error_escape(char *out, size_t size, const char *text)
{
	const unsigned char *next = (const unsigned char *)text;
	size_t used = 0;

	while (*next && size - used > strlen("\\xff")) {
		size_t len = printable_length(next);

		if (len) {
			memcpy(out + used, next, len);
			used += len;
			next += len;
		} else {
			used += snprintf(out + used, size - used, "\\x%02x",
					 *next++);
		}
	}
	out[used] = '\0';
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
