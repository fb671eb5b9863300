// SPDX-License-Identifier: MIT
#include "base/host.h"

#include <string.h>

#include "base/sysfile.h"

void host_boot_id(uint8_t id[BOOT_ID_SIZE])
{
	static const char hex[] = "0123456789abcdef";
	char text[64];

	memset(id, 0, BOOT_ID_SIZE);
	sysfile_read("/proc/sys/kernel/random/boot_id", text, sizeof(text));
	for (int i = 0, nibble = 0; text[i] && nibble < 2 * BOOT_ID_SIZE; i++) {
		const char *digit = memchr(hex, text[i], strlen(hex));

		if (!digit)
			continue;
		id[nibble / 2] = id[nibble / 2] << 4 | (digit - hex);
		nibble++;
	}
}
