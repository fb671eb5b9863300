/* SPDX-License-Identifier: MIT */
/* The HANDLE and ADDRESS operands: the text itself, or @FILE. */
#ifndef SHIMCTL_SECRET_H
#define SHIMCTL_SECRET_H

#include <shim/shim.h>

#define HELP_SECRET(operand)                                                                \
	operand " is a secret. Write @FILE to read it from a file, which keeps it out of\n" \
		"the list of processes.\n"

int read_handle(const char *operand, struct shim_handle *handle);
int read_address(const char *operand, struct shim_address *address);

#endif
