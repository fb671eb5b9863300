// SPDX-License-Identifier: GPL-2.0
/* Reading choices from the fuzzer's bytes. */
#include <string.h>

#include "fuzz/fuzz.h"

uint8_t take_byte(struct input *in)
{
	if (!in->left)
		return 0;
	in->left--;
	return *in->next++;
}

void take_bytes(struct input *in, void *bytes, size_t len)
{
	const size_t have = min_u64(len, in->left);

	memcpy(bytes, in->next, have);
	memset((char *)bytes + have, 0, len - have);
	in->next += have;
	in->left -= have;
}

bool take_chance(struct input *in, unsigned int n)
{
	return take_byte(in) % n == 1;
}

uint64_t take_number(struct input *in)
{
	/* The last stands for 2 to the 64th. */
	static const uint8_t powers[] = { 8,  9,  11, 12, 13, 14, 15, 16,
					  17, 18, 19, 31, 32, 46, 63, 64 };
	const unsigned int choice = take_byte(in);
	uint64_t number = 0;

	if (choice < 160)
		return choice;
	if (choice < 208) {
		number = UINT64_C(2) << (powers[choice % 16] - 1);
		return number + (choice - 160) / 16 - 1;
	}
	take_bytes(in, &number, choice < 252 ? 2 : sizeof(number));
	return number;
}

bool take_damage(struct input *in, void *bytes, size_t len)
{
	bool damaged = false;

	while (len && take_chance(in, 4)) {
		const size_t at = take_number(in) % len;

		((uint8_t *)bytes)[at] ^= take_byte(in);
		damaged = true;
	}
	return damaged;
}
