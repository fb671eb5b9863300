// SPDX-License-Identifier: GPL-2.0
/*
 * The calls that a sweep can fail, and how. The build renames the library's
 * references to NAME for each faulty_NAME here. All its other imports are in
 * exempt.txt.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <hmem_shim.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/timerfd.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "faults/sweep/sweep.h"

/* How many calls from one place can fail in one step: loops must end. */
#define CALLS_MAX 16
#define STREAM_CALLS_MAX 4
#define POLLING_CALLS_MAX 2

/* Gives 0 or one of the errors, which it also puts in errno. */
#define FAULT_AMONG(calls_max, ...)                                         \
	({                                                                  \
		const int fault_ =                                          \
			sweep_point(__func__ + strlen("faulty_"),           \
				    __builtin_return_address(0), calls_max, \
				    (const int[]){ __VA_ARGS__, 0 });       \
		if (fault_ > 0)                                             \
			errno = fault_;                                     \
		fault_;                                                     \
	})
#define FAULT(...) FAULT_AMONG(CALLS_MAX, __VA_ARGS__)

/* For a call that just returns @failure. */
#define WRAP(type, name, parameters, arguments, failure, ...)           \
	type faulty_##name parameters                                   \
	{                                                               \
		return FAULT(__VA_ARGS__) ? (failure) : name arguments; \
	}

/* clang-format off */
WRAP(void *, malloc, (size_t size), (size), NULL, ENOMEM)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL, ENOMEM)
WRAP(void *, realloc, (void *old, size_t size), (old, size), NULL, ENOMEM)
WRAP(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size), NULL, ENOMEM)
WRAP(void *, aligned_alloc, (size_t to, size_t size), (to, size), NULL, ENOMEM)
WRAP(char *, strdup, (const char *text), (text), NULL, ENOMEM)
WRAP(char *, realpath, (const char *path, char *out), (path, out), NULL, ENOMEM)
WRAP(int, mincore, (void *ptr, size_t len, unsigned char *out), (ptr, len, out), -1, EAGAIN)
WRAP(int, madvise, (void *ptr, size_t len, int advice), (ptr, len, advice), -1, ENOMEM)

WRAP(int, memfd_create, (const char *name, unsigned int flags), (name, flags), -1, EMFILE)
WRAP(int, pipe2, (int ends[2], int flags), (ends, flags), -1, EMFILE)
WRAP(int, socketpair, (int domain, int type, int protocol, int ends[2]),
     (domain, type, protocol, ends), -1, EMFILE)
WRAP(int, eventfd, (unsigned int value, int flags), (value, flags), -1, EMFILE)
WRAP(int, epoll_create1, (int flags), (flags), -1, EMFILE)
WRAP(int, timerfd_create, (int clock, int flags), (clock, flags), -1, EMFILE)
WRAP(DIR *, opendir, (const char *path), (path), NULL, EMFILE)
WRAP(FILE *, fopen64, (const char *path, const char *mode), (path, mode), NULL, EMFILE)
WRAP(struct dirent64 *, readdir64, (DIR *dir), (dir), NULL, ENOMEM)

WRAP(int, access, (const char *path, int mode), (path, mode), -1, ENOMEM)
WRAP(int, eaccess, (const char *path, int mode), (path, mode), -1, ENOMEM)
WRAP(int, stat64, (const char *path, struct stat64 *out), (path, out), -1, ENOMEM)
WRAP(int, fstat64, (int fd, struct stat64 *out), (fd, out), -1, ENOMEM)
WRAP(int, fstatat64, (int dir, const char *path, struct stat64 *out, int flags), (dir, path, out, flags), -1, ENOMEM)
WRAP(int, fstatfs64, (int fd, struct statfs64 *out), (fd, out), -1, ENOMEM)
WRAP(int, fchmodat, (int dir, const char *path, mode_t mode, int flags), (dir, path, mode, flags), -1, EMFILE)
WRAP(int, ftruncate64, (int fd, off64_t len), (fd, len), -1, ENOMEM, EINTR)
WRAP(off64_t, lseek64, (int fd, off64_t to, int whence), (fd, to, whence), -1, ENOMEM)
WRAP(int, unlink, (const char *path), (path), -1, ENOMEM)
WRAP(int, unlinkat, (int dir, const char *path, int flags), (dir, path, flags), -1, ENOMEM)

WRAP(int, socket, (int family, int type, int protocol), (family, type, protocol), -1, EMFILE)
WRAP(int, bind, (int sock, const struct sockaddr *name, socklen_t len), (sock, name, len), -1, ENOMEM)
WRAP(int, listen, (int sock, int backlog), (sock, backlog), -1, ENOMEM)
WRAP(int, connect, (int sock, const struct sockaddr *name, socklen_t len), (sock, name, len), -1, ENOBUFS, EINTR)
WRAP(int, getsockname, (int sock, struct sockaddr *name, socklen_t *len), (sock, name, len), -1, ENOBUFS)
WRAP(int, setsockopt, (int sock, int level, int name, const void *value, socklen_t len), (sock, level, name, value, len), -1, ENOBUFS)
WRAP(int, getsockopt, (int sock, int level, int name, void *value, socklen_t *len), (sock, level, name, value, len), -1, ENOBUFS)
WRAP(int, shutdown, (int sock, int how), (sock, how), -1, ENOBUFS)
WRAP(int, getpeername, (int sock, struct sockaddr *name, socklen_t *len), (sock, name, len), -1, ENOBUFS)
WRAP(char *, if_indextoname, (unsigned int index, char name[IF_NAMESIZE]), (index, name), NULL, EMFILE)
WRAP(int, getaddrinfo, (const char *node, const char *service, const struct addrinfo *hints, struct addrinfo **out), (node, service, hints, out), EAI_MEMORY, ENOMEM)

WRAP(int, timerfd_settime, (int fd, int flags, const struct itimerspec *when, struct itimerspec *old), (fd, flags, when, old), -1, ENOMEM)
WRAP(int, getentropy, (void *bytes, size_t len), (bytes, len), -1, ENOSYS)
WRAP(int, getrlimit64, (int which, struct rlimit64 *out), (which, out), -1, EPERM)
WRAP(int, sysinfo, (struct sysinfo *out), (out), -1, EPERM)
WRAP(int, usleep, (useconds_t nap), (nap), -1, EINTR)

WRAP(int, pthread_create, (pthread_t *thread, const pthread_attr_t *attr, void *(*start)(void *), void *arg), (thread, attr, start, arg), EAGAIN, EAGAIN)
WRAP(int, pthread_atfork, (void (*before)(void), void (*parent)(void), void (*child)(void)), (before, parent, child), ENOMEM, ENOMEM)
/* clang-format on */

static long whole_pages(size_t len)
{
	return (long)align_up(len, getpagesize());
}

void *faulty_mmap64(void *at, size_t len, int prot, int flags, int fd,
		    off64_t offset)
{
	void *ptr = FAULT(ENOMEM) ? MAP_FAILED :
				    mmap64(at, len, prot, flags, fd, offset);

	/* A fixed mapping replaces part of one that is counted. */
	if (ptr != MAP_FAILED && !(flags & MAP_FIXED))
		sweep_mapped_bytes += whole_pages(len);
	return ptr;
}

/* It fails only if it splits a mapping in two, which the library never does. */
int faulty_munmap(void *ptr, size_t len)
{
	sweep_mapped_bytes -= whole_pages(len);
	return munmap(ptr, len);
}

/* Linux frees the number whatever close() returns. */
int faulty_close(int fd)
{
	if (close(fd) && errno == EBADF)
		sweep_fail("descriptor %d was closed twice", fd);
	return FAULT_AMONG(1, EINTR) ? -1 : 0;
}

#define LAST_ARGUMENT(type, before)          \
	({                                   \
		va_list args_;               \
		type last_;                  \
                                             \
		va_start(args_, before);     \
		last_ = va_arg(args_, type); \
		va_end(args_);               \
		last_;                       \
	})

int faulty_open64(const char *path, int flags, ...)
{
	const int mode = flags & O_CREAT ? LAST_ARGUMENT(int, flags) : 0;

	return FAULT(EMFILE) ? -1 : open64(path, flags, mode);
}

int faulty_fcntl64(int fd, int command, ...)
{
	/* These two only read a field of the file. */
	if (command != F_GET_SEALS && command != F_GETFL &&
	    FAULT(command == F_DUPFD_CLOEXEC ? EMFILE : ENOMEM))
		return -1;
	return fcntl64(fd, command, LAST_ARGUMENT(long, command));
}

int faulty_ioctl(int fd, unsigned long command, ...)
{
	/* The module's teardown takes no memory, as its own sweep checks. */
	const int shortage = command == HMEM_SHIM_RELEASE ||
					     command == HMEM_SHIM_SHUTDOWN ?
				     0 :
				     ENOMEM;

	if (FAULT(EINTR, shortage))
		return -1;
	return ioctl(fd, command, LAST_ARGUMENT(void *, command));
}

long faulty_syscall(long number, ...)
{
	const bool makes_fd = number == SYS_pidfd_open ||
			      number == SYS_pidfd_getfd;
	long arg[4];
	va_list args;

	va_start(args, number);
	for (size_t i = 0; i < ARRAY_SIZE(arg); i++)
		arg[i] = va_arg(args, long);
	va_end(args);
	if (FAULT(makes_fd ? EMFILE : ENOMEM,
		  number == SYS_pidfd_getfd ? EINTR : 0))
		return -1;
	return syscall(number, arg[0], arg[1], arg[2], arg[3]);
}

/* Removing takes no memory. */
int faulty_epoll_ctl(int epoll, int op, int fd, struct epoll_event *event)
{
	if (op != EPOLL_CTL_DEL && FAULT(ENOMEM))
		return -1;
	return epoll_ctl(epoll, op, fd, event);
}

int faulty_epoll_wait(int epoll, struct epoll_event *events, int max,
		      int timeout)
{
	if (FAULT_AMONG(POLLING_CALLS_MAX, EINTR))
		return -1;
	return epoll_wait(epoll, events, max, timeout);
}

int faulty_poll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (FAULT_AMONG(POLLING_CALLS_MAX, EINTR, ENOMEM))
		return -1;
	return poll(fds, count, timeout);
}

int faulty_ppoll(struct pollfd *fds, nfds_t count,
		 const struct timespec *timeout, const sigset_t *mask)
{
	if (FAULT_AMONG(POLLING_CALLS_MAX, EINTR, ENOMEM))
		return -1;
	return ppoll(fds, count, timeout, mask);
}

int faulty_nanosleep(const struct timespec *nap, struct timespec *left)
{
	return FAULT_AMONG(POLLING_CALLS_MAX, EINTR) ? -1 :
						       nanosleep(nap, left);
}

int faulty_accept4(int sock, struct sockaddr *name, socklen_t *len, int flags)
{
	if (FAULT_AMONG(POLLING_CALLS_MAX, EMFILE, EINTR))
		return -1;
	return accept4(sock, name, len, flags);
}

/* Packets, events and single bytes are never cut short. */
static int short_count(int fd, size_t len)
{
	socklen_t size = sizeof(int);
	struct stat status;
	int type;

	if (len < 2 || fstat(fd, &status))
		return 0;
	if (S_ISREG(status.st_mode) ||
	    (!getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) &&
	     type == SOCK_STREAM))
		return SHORT_COUNT;
	return 0;
}

/* Cuts a small frame within its header, and a large one within its payload. */
static size_t shorten(size_t len)
{
	return len < 64 ? min_u64(3, len - 1) : len / 2;
}

/* Calls that would find nothing must not use up a step's points. */
static bool is_readable(int fd)
{
	struct pollfd readable = { .fd = fd, .events = POLLIN };

	return poll(&readable, 1, 0) > 0;
}

/* The most that a read of @len bytes can give. */
static size_t available(int fd, size_t len)
{
	int count;

	if (ioctl(fd, FIONREAD, &count) || count <= 0)
		return min_u64(len, 8);
	return min_u64(len, count);
}

/* @call moves "len" bytes. A short count makes that a part of @whole. */
#define MOVE(fd, whole, shortage, call)                                \
	({                                                             \
		const size_t whole_ = (whole);                         \
		const int how_ = FAULT_AMONG(STREAM_CALLS_MAX, EINTR,  \
					     shortage,                 \
					     short_count(fd, whole_)); \
		if (how_ == SHORT_COUNT)                               \
			len = shorten(whole_);                         \
		how_ > 0 ? -1 : (call);                                \
	})

ssize_t faulty_getrandom(void *bytes, size_t len, unsigned int flags)
{
	const int how = FAULT(EINTR, ENOSYS, len > 1 ? SHORT_COUNT : 0);

	return how > 0 ? -1 : getrandom(bytes, how ? shorten(len) : len, flags);
}

ssize_t faulty_read(int fd, void *bytes, size_t len)
{
	return MOVE(fd, available(fd, len), ENOMEM, read(fd, bytes, len));
}

ssize_t faulty_write(int fd, const void *bytes, size_t len)
{
	return MOVE(fd, len, ENOMEM, write(fd, bytes, len));
}

ssize_t faulty_pread64(int fd, void *bytes, size_t len, off64_t at)
{
	return MOVE(fd, len, ENOMEM, pread64(fd, bytes, len, at));
}

ssize_t faulty_pwrite64(int fd, const void *bytes, size_t len, off64_t at)
{
	return MOVE(fd, len, ENOMEM, pwrite64(fd, bytes, len, at));
}

ssize_t faulty_send(int sock, const void *bytes, size_t len, int flags)
{
	return MOVE(sock, len, ENOBUFS, send(sock, bytes, len, flags));
}

ssize_t faulty_recv(int sock, void *bytes, size_t len, int flags)
{
	if (!is_readable(sock))
		return recv(sock, bytes, len, flags);
	return MOVE(sock, available(sock, len), ENOMEM,
		    recv(sock, bytes, len, flags));
}

static size_t length_of(const struct msghdr *msg)
{
	size_t len = 0;

	for (size_t i = 0; i < msg->msg_iovlen; i++)
		len += msg->msg_iov[i].iov_len;
	return len;
}

static ssize_t move_first(int sock, struct msghdr *msg, size_t len, int flags,
			  bool sending)
{
	struct iovec iov[16], *whole = msg->msg_iov;
	ssize_t moved;

	REQUIRE(msg->msg_iovlen <= ARRAY_SIZE(iov));
	for (size_t i = 0; i < msg->msg_iovlen; i++) {
		iov[i].iov_base = whole[i].iov_base;
		iov[i].iov_len = min_u64(whole[i].iov_len, len);
		len -= iov[i].iov_len;
	}
	msg->msg_iov = iov;
	moved = sending ? sendmsg(sock, msg, flags) : recvmsg(sock, msg, flags);
	msg->msg_iov = whole;
	return moved;
}

ssize_t faulty_sendmsg(int sock, const struct msghdr *msg, int flags)
{
	struct msghdr copy = *msg;
	size_t len = length_of(msg);

	return MOVE(sock, len, ENOBUFS,
		    move_first(sock, &copy, len, flags, true));
}

ssize_t faulty_recvmsg(int sock, struct msghdr *msg, int flags)
{
	size_t len = length_of(msg);

	if (!is_readable(sock))
		return recvmsg(sock, msg, flags);
	return MOVE(sock, available(sock, len), ENOMEM,
		    move_first(sock, msg, len, flags, false));
}

/* Only the provider calls this, and it has brought libfabric in. */
void *faulty_fi_dupinfo(const void *info)
{
	void *(*duplicate)(const void *info) = dlsym(RTLD_DEFAULT,
						     "fi_dupinfo");

	return FAULT(ENOMEM) ? NULL : duplicate(info);
}
