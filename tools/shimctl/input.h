/* SPDX-License-Identifier: MIT */
/* A file, pipe or device that is read to its end, whatever size it claims. */
#ifndef SHIMCTL_INPUT_H
#define SHIMCTL_INPUT_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/**
 * struct input - something being read
 * @name: for messages
 * @fd: the open file
 * @regular: it is a regular file, so reading never waits for another process
 * @ended: the end was reached
 * @file_size: of a regular file, when it was opened
 * @expected: likely number of bytes, or SIZE_UNKNOWN
 * @done: bytes read
 */
struct input {
	const char *name;
	int fd;
	bool regular;
	bool ended;
	off_t file_size;
	uint64_t expected;
	uint64_t done;
};

/* "-" is standard input. */
int input_open(struct input *in, const char *path);

/* Returns the bytes read: 0 at the end, or if none came within a tick. */
ssize_t input_read(struct input *in, void *buf, size_t len);

void input_close(struct input *in);

#endif
