// SPDX-License-Identifier: MIT
#include "progress.h"

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "clock.h"
#include "report.h"

#define FIRST_DRAW_MS 500
#define REDRAW_MS 200

static struct {
	bool wanted;
	volatile sig_atomic_t drawn;
	const char *verb;
	uint64_t total;
	uint64_t start_ms;
	uint64_t due_ms;
} progress;

void progress_start(const char *verb, uint64_t total)
{
	progress.wanted = isatty(STDERR_FILENO) &&
			  strcmp(getenv("TERM") ?: "", "dumb") != 0;
	progress.verb = verb;
	progress.total = total;
	progress.start_ms = now_ms();
	progress.due_ms = progress.start_ms + FIRST_DRAW_MS;
}

/* A line that wraps could not be erased. */
static int usable_columns(void)
{
	struct winsize size;

	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) || !size.ws_col)
		return 79;
	return size.ws_col - 1;
}

/* A background job would draw over whatever the user is typing. */
static bool in_background(void)
{
	pid_t foreground = tcgetpgrp(STDERR_FILENO);

	return foreground > 0 && foreground != getpgrp();
}

void progress_update(uint64_t done)
{
	char line[128], share[48] = "";
	uint64_t now = now_ms();
	double seconds;

	if (!progress.wanted || now < progress.due_ms)
		return;
	progress.due_ms = now + REDRAW_MS;
	if (in_background())
		return;

	if (progress.total != SIZE_UNKNOWN && done < progress.total)
		snprintf(share, sizeof(share), " of %s (%d%%)",
			 format_size(progress.total).text,
			 (int)(100.0 * (double)done / (double)progress.total));
	seconds = (double)(now - progress.start_ms) / 1000;
	snprintf(line, sizeof(line), "%s %s%s, %s/s", progress.verb,
		 format_size(done).text, share,
		 format_size((uint64_t)((double)done / seconds)).text);
	progress.drawn = true;
	dprintf(STDERR_FILENO, "\r%.*s\033[K", usable_columns(), line);
}

void progress_erase(void)
{
	static const char erase[] = "\r\033[K";

	if (progress.drawn && write(STDERR_FILENO, erase, strlen(erase)) > 0)
		progress.drawn = false;
}
