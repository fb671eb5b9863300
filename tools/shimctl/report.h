/* SPDX-License-Identifier: MIT */
/*
 * What shimctl tells its user. Throughout the program, a function that fails
 * has already said why, and returns -1.
 */
#ifndef SHIMCTL_REPORT_H
#define SHIMCTL_REPORT_H

#include <stdint.h>
#include <stdio.h>

#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

/* One line on standard error, escaped, without any handle or address. */
PRINTF_LIKE void report(const char *format, ...);

#define fail(...) (report(__VA_ARGS__), -1)

/* Appends the text of errno, and a remedy if one is known. */
PRINTF_LIKE void report_errno(const char *format, ...);

#define fail_errno(...) (report_errno(__VA_ARGS__), -1)

/* Passes on the cause and the remedy of a failed call of the library. */
int fail_library(const char *action);

/* The closing line of a transfer that began at @start_ms and went by @how. */
void report_moved(const char *verb, uint64_t bytes, uint64_t start_ms,
		  const char *how);

const char *last_report(void);

/* Fails if anything printed on standard output was lost. */
int flush_stdout(void);

/*
 * Prints the one line that a script waits for, and lets go of standard output
 * so that a reader sees its end.
 */
int announce(const char *line);

struct size_text {
	char text[24];
};

/* Such as "17 B" or "1.5 GiB". */
struct size_text format_size(uint64_t bytes);

#endif
