// SPDX-License-Identifier: MIT
#include "base/host.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

void host_boot_id(uint8_t id[BOOT_ID_SIZE])
{
	static const char hex[] = "0123456789abcdef";
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	char text[64];
	ssize_t len;

	memset(id, 0, BOOT_ID_SIZE);
	if (fd < 0)
		return;
	len = TEMP_FAILURE_RETRY(read(fd, text, sizeof(text)));
	close(fd);

	for (int i = 0, nibble = 0; i < len && nibble < 2 * BOOT_ID_SIZE; i++) {
		const char *digit = memchr(hex, text[i], strlen(hex));

		if (!digit)
			continue;
		id[nibble / 2] = id[nibble / 2] << 4 | (digit - hex);
		nibble++;
	}
}
