// SPDX-License-Identifier: MIT
#include "base/log.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"

const char *const log_level_names[] = { "off",	"error", "warn",
					"info", "debug", NULL };

/* Standard error may be a pipe that nobody reads any more. */
static void print_without_sigpipe(const char *level, const char *line)
{
	sigset_t sigpipe, pending, saved;

	sigemptyset(&sigpipe);
	sigaddset(&sigpipe, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &sigpipe, &saved);
	sigpending(&pending);
	if (dprintf(STDERR_FILENO, "libshim[%d]: %s: %s\n", getpid(), level,
		    line) < 0 &&
	    errno == EPIPE && !sigismember(&pending, SIGPIPE))
		sigtimedwait(&sigpipe, NULL, &(struct timespec){});
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
}

void log_write(enum log_level level, const char *format, ...)
{
	char text[2 * SHIM_ERROR_TEXT_MAX], line[sizeof(text)];
	const int error = errno;
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	error_escape(line, sizeof(line), text);
	print_without_sigpipe(log_level_names[level], line);
	errno = error;
}
