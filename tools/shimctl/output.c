// SPDX-License-Identifier: MIT
#include "output.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "clock.h"
#include "report.h"
#include "signals.h"

#define SYMLINKS_MAX 40
#define NAME_TRIES 100
#define DIRECT_FLAGS (O_WRONLY | O_NOCTTY | O_CLOEXEC)

static void close_fd(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static int fail_write(const struct output *out)
{
	return fail_errno("cannot write %s", out->name);
}

static int open_stdout(struct output *out)
{
	out->name = "standard output";
	out->is_stdout = true;
	if ((fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) == O_RDONLY)
		return fail("cannot write standard output: it is not open");
	out->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	return out->fd < 0 ? fail_write(out) : 0;
}

static bool is_open_as(int fd, const struct stat *st)
{
	struct stat ours;

	return !fstat(fd, &ours) && ours.st_dev == st->st_dev &&
	       ours.st_ino == st->st_ino;
}

/* Opening /dev/fd/N anew would lose the meaning of the shell's N>>FILE. */
static bool names_appending_fd(const struct output *out, const struct stat *st)
{
	char *end;
	int fd = (int)strtol(out->base, &end, 10);

	return end != out->base && !*end && is_open_as(fd, st) &&
	       fcntl(fd, F_GETFL) & O_APPEND;
}

static int open_direct(struct output *out, const struct stat *st)
{
	bool fifo = S_ISFIFO(st->st_mode);
	bool append = names_appending_fd(out, st);

	close_fd(&out->dir);
	if (!S_ISCHR(st->st_mode) && is_open_as(STDOUT_FILENO, st))
		return open_stdout(out);

	out->fd = open(out->name, DIRECT_FLAGS | (fifo ? O_NONBLOCK : 0) |
					  (append ? O_APPEND : 0));
	/* ENXIO: we may write to the FIFO, once it has a reader. */
	if (out->fd < 0 && !(fifo && errno == ENXIO))
		return fail_write(out);
	out->truncate = S_ISREG(st->st_mode) && !append;
	return 0;
}

/* Sets @dir and @base from @path, which is relative to the present @dir. */
static int split_path(struct output *out, char *path)
{
	char *slash = strrchr(path, '/');
	const char *base = slash ? slash + 1 : path;
	int dir;

	if (!*base || strlen(base) >= sizeof(out->base)) {
		errno = *base ? ENAMETOOLONG : ENOENT;
		return fail_write(out);
	}
	memcpy(out->base, base, strlen(base) + 1);
	if (slash)
		slash[1] = '\0';

	dir = openat(out->dir < 0 ? AT_FDCWD : out->dir, slash ? path : ".",
		     O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0)
		return fail_errno("cannot open the folder of %s", out->name);
	close_fd(&out->dir);
	out->dir = dir;
	return 0;
}

/* Names such as /dev/fd/3 stand for an open file, not for a place. */
static bool in_procfs(const struct output *out)
{
	struct statfs fs;

	return !fstatfs(out->dir, &fs) && fs.f_type == PROC_SUPER_MAGIC;
}

/* Follows symbolic links, also one whose target does not exist yet. */
static int find_place(struct output *out)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s", out->name);
	for (int links = 0; links <= SYMLINKS_MAX; links++) {
		ssize_t len;

		if (split_path(out, path))
			return -1;
		len = readlinkat(out->dir, out->base, path, sizeof(path) - 1);
		if (len < 0 || in_procfs(out))
			return 0;
		path[len] = '\0';
	}
	errno = ELOOP;
	return fail_write(out);
}

struct fd_path {
	char text[32];
};

static struct fd_path path_of_fd(int fd)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}

static int link_as(const struct output *out, const char *name)
{
	return linkat(AT_FDCWD, path_of_fd(out->fd).text, out->dir, name,
		      AT_SYMLINK_FOLLOW);
}

/* Gives the open file a temporary name, or creates one with @mode. */
static int take_temporary_name(struct output *out, mode_t mode)
{
	sigset_t blocked;
	int ret = -1;

	block_end_signals(&blocked);
	for (unsigned int i = 0; ret < 0 && i < NAME_TRIES; i++) {
		snprintf(out->temporary, sizeof(out->temporary),
			 ".shimctl-%x-%x", getpid(),
			 (unsigned int)now_ms() + i);
		if (out->fd >= 0) {
			ret = link_as(out, out->temporary);
		} else {
			out->fd = openat(out->dir, out->temporary,
					 DIRECT_FLAGS | O_CREAT | O_EXCL, mode);
			ret = out->fd;
		}
		if (ret < 0 && errno != EEXIST)
			break;
	}
	if (ret < 0)
		out->temporary[0] = '\0';
	else
		remove_on_signal(out->dir, out->temporary);
	pthread_sigmask(SIG_UNBLOCK, &blocked, NULL);
	return ret < 0 ? -1 : 0;
}

static void forget_temporary_name(struct output *out)
{
	remove_on_signal(-1, NULL);
	out->temporary[0] = '\0';
}

static int create_file(struct output *out, mode_t mode)
{
	out->fd = openat(out->dir, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
	/* Without /proc, such a file could never be given a name. */
	if (out->fd >= 0 && !access(path_of_fd(out->fd).text, F_OK))
		return 0;
	close_fd(&out->fd);
	if (take_temporary_name(out, mode))
		return fail_errno("cannot create a file in the folder of %s",
				  out->name);
	return 0;
}

static int create_replacement(struct output *out, const struct stat *old)
{
	mode_t mode = old->st_mode & ACCESSPERMS;

	if (faccessat(out->dir, out->base, W_OK, AT_EACCESS))
		return fail_write(out);
	if (create_file(out, 0600))
		return -1;

	/* A group that differs from the old one gets no more than anybody. */
	if (fchown(out->fd, old->st_uid, old->st_gid) &&
	    fchown(out->fd, (uid_t)-1, old->st_gid))
		mode &= 0707 | (mode & 0007) << 3;
	/* Some file systems have no modes. */
	if (fchmod(out->fd, mode) && errno != EPERM && errno != EOPNOTSUPP)
		return fail_write(out);
	return 0;
}

static int open_path(struct output *out)
{
	struct stat st;
	bool exists = !stat(out->name, &st);

	if (!exists && errno != ENOENT)
		return fail_write(out);
	if (exists && S_ISDIR(st.st_mode))
		return fail("%s is a directory; name the file to write in it",
			    out->name);
	if (exists && !S_ISREG(st.st_mode))
		return open_direct(out, &st);

	if (find_place(out))
		return -1;
	if (!exists)
		return create_file(out, DEFFILEMODE);
	if (in_procfs(out))
		return open_direct(out, &st);
	return create_replacement(out, &st);
}

int output_open(struct output *out, const char *path)
{
	*out = (struct output){ .name = path, .fd = -1, .dir = -1 };

	if (strcmp(path, "-") ? open_path(out) : open_stdout(out)) {
		output_close(out);
		return -1;
	}
	return 0;
}

int output_ready(struct output *out)
{
	if (out->fd >= 0)
		return 1;
	ticks_start();
	out->fd = open(out->name, DIRECT_FLAGS);
	ticks_stop();
	if (out->fd < 0 && errno != EINTR)
		return fail_write(out);
	return out->fd >= 0;
}

ssize_t output_write(struct output *out, const void *buf, size_t len)
{
	bool may_block = out->dir < 0;
	ssize_t put;

	if (may_block)
		ticks_start();
	put = write(out->fd, buf, len);
	if (may_block)
		ticks_stop();

	if (put >= 0) {
		out->done += put;
		return put;
	}
	if (errno == EAGAIN)
		poll(&(struct pollfd){ out->fd, POLLOUT, 0 }, 1, TICK_MS);
	else if (errno != EINTR)
		return fail_write(out);
	return 0;
}

static int put_in_place(struct output *out)
{
	if (!out->temporary[0]) {
		if (!link_as(out, out->base))
			return 0;
		/* Only rename() can replace a file, and it needs a name. */
		if (errno != EEXIST || take_temporary_name(out, 0))
			return -1;
	}
	if (renameat(out->dir, out->temporary, out->dir, out->base))
		return -1;
	forget_temporary_name(out);
	return 0;
}

int output_commit(struct output *out)
{
	int copy = dup(out->fd);

	/* A network file system reports write errors at any close(). */
	if (copy < 0 || close(copy))
		return fail_write(out);
	if (out->truncate && ftruncate(out->fd, (off_t)out->done))
		return fail_write(out);
	if (out->dir >= 0 && put_in_place(out))
		return fail(
			"cannot put %s in place: %s; to overwrite it directly, redirect -o -",
			out->name, strerror(errno));
	return 0;
}

void output_close(struct output *out)
{
	if (out->temporary[0])
		unlinkat(out->dir, out->temporary, 0);
	forget_temporary_name(out);
	close_fd(&out->fd);
	close_fd(&out->dir);
}
