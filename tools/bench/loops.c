// SPDX-License-Identifier: MIT
#include "loops.h"

void check_window(const char *buf, const struct workload *work, uint64_t turn)
{
	int wrong = 0;

	for (unsigned int i = 0; i < work->window; i++, buf += work->size)
		for (size_t at = 0; at < work->size; at += 64)
			wrong |= buf[at] ^ fresh_byte(turn, i);
	if (wrong)
		bench_fail("go on", "wrong bytes arrived");
}
