/* SPDX-License-Identifier: MIT */
/* Libraries that are loaded on first use, so that libshim links only libc. */
#ifndef SHIM_BASE_LIBRARY_H
#define SHIM_BASE_LIBRARY_H

#include "base/error.h"

/* Where a function of a library goes in a table of pointers. */
struct library_symbol {
	const char *name;
	size_t offset;
	bool optional;
};

/* Expanding @name first picks up the header's renaming, as to cuMemFree_v2. */
#define LIBRARY_STRING(name) #name
#define LIBRARY_POINTER(name) __typeof__(name) *name;
#define LIBRARY_SYMBOL(table, name, optional) \
	{ LIBRARY_STRING(name), offsetof(table, name), optional },

/*
 * Fills @table from @symbols, which end with a NULL name. The library stays
 * loaded for good. @remedy says what to install.
 */
int library_load(const char *library, const char *remedy,
		 const struct library_symbol *symbols, void *table);

#endif
