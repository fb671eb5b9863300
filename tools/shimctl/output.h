/* SPDX-License-Identifier: MIT */
/*
 * Where received bytes go. A regular file appears whole or not at all: it is
 * written without a name and then put in place. Anything else is written
 * directly.
 */
#ifndef SHIMCTL_OUTPUT_H
#define SHIMCTL_OUTPUT_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/**
 * struct output - something being written
 * @name: for messages
 * @fd: the open file; -1 for a FIFO that has no reader yet
 * @dir: the folder of a regular file; -1 when writing directly
 * @is_stdout: the bytes go to standard output
 * @truncate: a regular file is written directly, and is cut off at the end
 * @done: bytes written
 * @base: the file's name in @dir
 * @temporary: the name that @fd has in @dir until then; may be empty
 */
struct output {
	const char *name;
	int fd;
	int dir;
	bool is_stdout;
	bool truncate;
	uint64_t done;
	char base[NAME_MAX + 1];
	char temporary[32];
};

/* "-" is standard output. Changes nothing that exists, and never waits. */
int output_open(struct output *out, const char *path);

/* Returns 1 when @out can be written, or 0 after a tick. */
int output_ready(struct output *out);

/* Returns the bytes written, which after a tick may be 0. */
ssize_t output_write(struct output *out, const void *buf, size_t len);

/* Puts the file in place. */
int output_commit(struct output *out);

/* Drops whatever was not committed. */
void output_close(struct output *out);

#endif
