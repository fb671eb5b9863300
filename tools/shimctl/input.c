// SPDX-License-Identifier: MIT
#include "input.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "progress.h"
#include "report.h"
#include "signals.h"

static int examine(struct input *in)
{
	struct stat st;
	off_t position;

	if (fstat(in->fd, &st))
		return fail_errno("cannot read %s", in->name);
	if (S_ISDIR(st.st_mode))
		return fail(
			"%s is a directory; name one file, or pipe in an archive (tar -c)",
			in->name);

	in->regular = S_ISREG(st.st_mode);
	in->file_size = st.st_size;
	/* Files in /proc claim to be empty. */
	position = lseek(in->fd, 0, SEEK_CUR);
	if (in->regular && position >= 0 && st.st_size > position)
		in->expected = st.st_size - position;
	return 0;
}

int input_open(struct input *in, const char *path)
{
	*in = (struct input){ .name = path, .expected = SIZE_UNKNOWN };

	/* Reopening /dev/stdin fails on a socket, or another user's pipe. */
	if (!strcmp(path, "-") || !strcmp(path, "/dev/stdin")) {
		in->name = "standard input";
		in->fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
	} else {
		in->fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	}
	if (in->fd < 0)
		return fail_errno("cannot open %s", in->name);
	if (examine(in)) {
		input_close(in);
		return -1;
	}
	return 0;
}

static void reach_end(struct input *in)
{
	struct stat st;

	in->ended = true;
	if (in->regular && !fstat(in->fd, &st) && st.st_size != in->file_size)
		report("warning: %s changed size while it was read", in->name);
}

ssize_t input_read(struct input *in, void *buf, size_t len)
{
	ssize_t got;

	if (!in->regular)
		ticks_start();
	got = read(in->fd, buf, len);
	if (!in->regular)
		ticks_stop();

	if (got < 0) {
		if (errno == EAGAIN)
			poll(&(struct pollfd){ in->fd, POLLIN, 0 }, 1, TICK_MS);
		else if (errno != EINTR)
			return fail_errno("cannot read %s", in->name);
		return 0;
	}
	if (!got)
		reach_end(in);
	in->done += got;
	return got;
}

void input_close(struct input *in)
{
	close(in->fd);
}
