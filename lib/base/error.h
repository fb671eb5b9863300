/* SPDX-License-Identifier: MIT */
/* The text behind shim_last_error(). */
#ifndef SHIM_BASE_ERROR_H
#define SHIM_BASE_ERROR_H

#include <errno.h>
#include <shim/common.h>

#include "base/util.h"

/* A larger number from a peer is no errno. */
#define ERRNO_MAX 4095

/*
 * Sets the message; control characters are escaped. An argument may be
 * shim_last_error(), to add context to it.
 */
__cold __printf(1, 2) void error_set(const char *format, ...);

/* Appends errno's text and any known remedy, and returns errno. */
__cold __printf(1, 2) int error_set_errno(const char *format, ...);

/*
 * Set the message, as "cause" or "cause; remedy", and give the negative errno.
 * They are macros so that analysers see that the result is not zero.
 */
#define fail(error, ...) (error_set(__VA_ARGS__), error_negate(error))
#define fail_errno(...) error_negate(error_set_errno(__VA_ARGS__))
#define fail_no_memory() fail(ENOMEM, "out of memory")

static inline int error_negate(int error)
{
	const int negative = -error;

	return negative < 0 ? negative : -EIO;
}

/* A thread-safe strerror() for a positive errno. */
const char *error_name(int error);

/* Copies @text as one printable line, cut short to fit @size. */
void error_escape(char *out, size_t size, const char *text);

/* Fills in a caller's struct shim_support. @error is a positive errno or 0. */
int support_report(struct shim_support *out, int error, const char *detail,
		   const char *remedy);

#endif
