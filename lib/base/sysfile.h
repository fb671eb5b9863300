/* SPDX-License-Identifier: MIT */
/* Small text files in /proc and /sys. */
#ifndef SHIM_BASE_SYSFILE_H
#define SHIM_BASE_SYSFILE_H

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fork.h"

/* Returns @text: as much of the file as fits, or nothing if a read fails. */
static inline char *sysfile_read(const char *path, char *text, size_t size)
{
	int fd = fd_new(open(path, O_RDONLY | O_CLOEXEC));
	ssize_t got = fd < 0 ? -1 : 1;
	size_t len = 0;

	while (got > 0 && len < size - 1) {
		got = TEMP_FAILURE_RETRY(read(fd, text + len, size - 1 - len));
		len += got > 0 ? got : 0;
	}
	fd_close(fd);
	text[got < 0 ? 0 : len] = '\0';
	return text;
}

#endif
