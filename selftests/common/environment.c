// SPDX-License-Identifier: GPL-2.0
/* What environment.sh does for scripts, for test programs that are run by hand. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_setting(const char *entry)
{
	static const char *const prefixes[] = { "SHIM_", "FI_", "FAKE_GPU_",
						NULL };

	if (!strncmp(entry, "SHIM_TEST_", strlen("SHIM_TEST_")))
		return 0;
	for (const char *const *prefix = prefixes; *prefix; prefix++)
		if (!strncmp(entry, *prefix, strlen(*prefix)))
			return 1;
	return 0;
}

/* A test's own constructors must come later than this one. */
__attribute__((constructor(101))) static void drop_callers_settings(void)
{
	char **kept = environ;

	if (*(getenv("TEST_KEEP_SETTINGS") ?: ""))
		return;
	for (char **entry = environ; *entry; entry++)
		if (!is_setting(*entry))
			*kept++ = *entry;
	*kept = NULL;
	setenv("TEST_KEEP_SETTINGS", "1", 1);
}
