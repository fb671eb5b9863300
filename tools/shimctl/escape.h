/* SPDX-License-Identifier: MIT */
/* Printing text that someone else chose, such as file and process names. */
#ifndef SHIMCTL_ESCAPE_H
#define SHIMCTL_ESCAPE_H

#include <stdio.h>

/* Prints control characters and invalid UTF-8 as \xNN. */
void put_escaped(FILE *out, const char *text);

/* Prints a JSON string, in which each invalid byte becomes U+FFFD. */
void put_json(FILE *out, const char *text);

#endif
