// SPDX-License-Identifier: MIT
#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

int library_load(const char *library, const char *remedy,
		 const struct library_symbol *symbols, void *table)
{
	/* Drivers leave threads and exit handlers behind, so none is unloaded. */
	void *handle = dlopen(library, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);

	if (!handle)
		return fail(ELIBACC, "library missing: %s; %s", dlerror(),
			    remedy);

	for (; symbols->name; symbols++) {
		void *function = dlsym(handle, symbols->name);

		if (!function && !symbols->optional) {
			dlclose(handle);
			return fail(ELIBBAD, "library too old: %s lacks %s; %s",
				    library, symbols->name, remedy);
		}
		memcpy((char *)table + symbols->offset, &function,
		       sizeof(function));
	}
	dlclose(handle);
	return 0;
}
