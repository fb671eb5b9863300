// SPDX-License-Identifier: MIT
#include "report.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <shim/common.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"
#include "escape.h"
#include "progress.h"

#define REPORT_MAX (2 * PATH_MAX)
/* A run of digits this long is no name, even if it has lost its prefix. */
#define SECRET_RUN 64
/* The speed of a shorter transfer says nothing. */
#define SPEED_LEAST_MS 20

static char message[REPORT_MAX];

static size_t prefix_length(const char *text)
{
	static const char *const prefixes[] = { "shim-handle-", "shim-address-",
						NULL };

	for (const char *const *prefix = prefixes; *prefix; prefix++)
		if (!strncasecmp(text, *prefix, strlen(*prefix)))
			return strlen(*prefix);
	return 0;
}

/* A handle or address that is typed in the wrong place must not reach a log. */
static void hide_secrets(char *text)
{
	static const char digits[] = "abcdefghijklmnopqrstuvwxyz234567\r\n"
				     "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
	static const char mark[] = "[hidden]";
	const size_t mark_len = strlen(mark);

	while (*text) {
		size_t prefix = prefix_length(text);
		char *start = text + prefix;
		size_t run = strspn(start, digits);

		if (run >= (prefix ? mark_len : SECRET_RUN)) {
			memmove(start + mark_len, start + run,
				strlen(start + run) + 1);
			memcpy(start, mark, mark_len);
		}
		text++;
	}
}

void report(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	hide_secrets(message);

	progress_erase();
	fputs("shimctl: ", stderr);
	put_escaped(stderr, message);
	fputc('\n', stderr);
}

static const char *remedy_for(int error)
{
	switch (error) {
	case ENOENT:
	case ENOTDIR:
	case ELOOP:
		return "; check the path";
	case EACCES:
	case EPERM:
		return "; check the permissions";
	case EROFS:
		return "; choose another place";
	case ENOSPC:
	case EDQUOT:
		return "; free some space or choose another place";
	case EFBIG:
		return "; raise the limit (ulimit -f) or choose another place";
	case EPIPE:
		return "; its reader has ended";
	default:
		return "";
	}
}

void report_errno(const char *format, ...)
{
	char action[REPORT_MAX];
	int error = errno;
	va_list args;

	va_start(args, format);
	vsnprintf(action, sizeof(action), format, args);
	va_end(args);
	report("%s: %s%s", action, strerror(error), remedy_for(error));
}

int fail_library(const char *action)
{
	return fail("%s: %s", action, shim_last_error());
}

void report_moved(const char *verb, uint64_t bytes, uint64_t start_ms,
		  const char *how)
{
	uint64_t ms = now_ms() - start_ms;
	char speed[64] = "";

	if (ms >= SPEED_LEAST_MS)
		snprintf(speed, sizeof(speed), " in %.2f s (%s/s)",
			 (double)ms / 1000,
			 format_size(bytes * 1000 / ms).text);
	report("%s %" PRIu64 " byte%s%s by %s", verb, bytes,
	       bytes == 1 ? "" : "s", speed, how);
}

const char *last_report(void)
{
	return message;
}

int flush_stdout(void)
{
	if (fflush(stdout) || ferror(stdout))
		return fail_errno("cannot write to standard output");
	return 0;
}

int announce(const char *line)
{
	int null;

	progress_erase();
	puts(line);
	if (flush_stdout())
		return -1;

	null = open("/dev/null", O_WRONLY | O_CLOEXEC);
	if (null >= 0) {
		dup2(null, STDOUT_FILENO);
		close(null);
	}
	return 0;
}

struct size_text format_size(uint64_t bytes)
{
	const char *unit = "KMGTPE";
	double value = (double)bytes / 1024;
	struct size_text size;

	/* What would be rounded up to 1024.0 takes the next unit. */
	for (; value >= 1023.95; unit++)
		value /= 1024;
	if (bytes < 1024)
		snprintf(size.text, sizeof(size.text), "%" PRIu64 " B", bytes);
	else
		snprintf(size.text, sizeof(size.text), "%.1f %ciB", value,
			 *unit);
	return size;
}
