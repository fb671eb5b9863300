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

/* As it was typed; NULL if it is unset or empty. */
const char *setting_value(const struct setting *setting);

#endif
