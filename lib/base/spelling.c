// SPDX-License-Identifier: MIT
#include "base/spelling.h"

#include <string.h>

struct spelling spelling_of(struct span name)
{
	struct spelling spelling = {};
	size_t used = 0;

	for (size_t i = 0; i < name.len; i++) {
		char c = name.start[i];

		if (c >= 'a' && c <= 'z')
			c &= ~0x20;
		if ((c < 'A' || c > 'Z') && (c < '0' || c > '9'))
			continue;
		if (used == sizeof(spelling.text) - 1)
			return (struct spelling){};
		spelling.text[used++] = c;
	}
	return spelling;
}

bool spelled_within(const char *typed, const char *meant, int slips)
{
	while (*typed && *typed == *meant) {
		typed++;
		meant++;
	}
	if (!*typed || !*meant)
		return strlen(typed) + strlen(meant) <= (size_t)slips;
	if (!slips--)
		return false;
	return spelled_within(typed + 1, meant, slips) ||
	       spelled_within(typed, meant + 1, slips) ||
	       spelled_within(typed + 1, meant + 1, slips) ||
	       (typed[0] == meant[1] && typed[1] == meant[0] &&
		spelled_within(typed + 2, meant + 2, slips));
}
