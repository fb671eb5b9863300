/* SPDX-License-Identifier: MIT */
/* The library's settings in the environment. */
#ifndef SHIMCTL_SETTINGS_H
#define SHIMCTL_SETTINGS_H

struct setting {
	const char *name;
	const char *help;
};

/* The last has no name. */
extern const struct setting settings[];

/* libshim refuses only near misses, as other software has SHIM_* names too. */
void warn_of_unknown_settings(void);

#endif
