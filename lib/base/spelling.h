/* SPDX-License-Identifier: MIT */
/* Telling what a mistyped name was meant to be. */
#ifndef SHIM_BASE_SPELLING_H
#define SHIM_BASE_SPELLING_H

#include "base/text.h"
#include "base/util.h"

/* A name's letters and digits, in upper case. Empty if there are too many. */
struct spelling {
	char text[32];
};

struct spelling spelling_of(struct span name);

/* A slip adds, drops or changes a letter, or swaps two neighbours. */
bool spelled_within(const char *typed, const char *meant, int slips);

#endif
