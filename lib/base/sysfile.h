/* SPDX-License-Identifier: MIT */
/* Small text files in /proc and /sys. */
#ifndef SHIM_BASE_SYSFILE_H
#define SHIM_BASE_SYSFILE_H

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* Returns @text, which is empty if the file cannot be read. */
static inline char *sysfile_read(const char *path, char *text, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t len = 0;

	if (fd >= 0) {
		len = TEMP_FAILURE_RETRY(read(fd, text, size - 1));
		close(fd);
	}
	text[len > 0 ? len : 0] = '\0';
	return text;
}

#endif
