// SPDX-License-Identifier: GPL-2.0
/* Packets with descriptors that the library would never send. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memfd.h"
#include "fuzz/fuzz.h"

static int odd_files[8];

void odd_files_open(void)
{
	int *next = odd_files;

	*next++ = memfd_new("empty", 0);
	*next++ = memfd_new("short", 100);
	*next++ = memfd_new("long", 16 * MIB);
	*next = memfd_new("read-only", 16 * MIB);
	REQUIRE(!fcntl(*next++, F_ADD_SEALS, F_SEAL_WRITE));
	*next = memfd_create("unsealed", MFD_CLOEXEC);
	REQUIRE(!ftruncate(*next++, 16 * MIB));
	*next++ = eventfd(0, EFD_CLOEXEC);
	REQUIRE(!pipe2(next, O_CLOEXEC));
	for (size_t i = 0; i < ARRAY_SIZE(odd_files); i++)
		REQUIRE(odd_files[i] >= 0);
}

bool take_fd_damage(struct input *in, struct packet_fds *fds)
{
	bool damaged = false;

	while (take_chance(in, 4)) {
		const unsigned int at = take_byte(in) % PACKET_FDS_MAX;
		const int odd =
			odd_files[take_byte(in) % ARRAY_SIZE(odd_files)];

		while (fds->count <= at)
			fds->fds[fds->count++] = odd;
		fds->fds[at] = odd;
		if (take_chance(in, 4))
			fds->count = at;
		damaged = true;
	}
	return damaged;
}

void packet_send(int sock, const void *bytes, size_t len,
		 const struct packet_fds *fds)
{
	const size_t fds_size = fds->count * sizeof(int);
	struct iovec iov = { (void *)bytes, len };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
	union {
		char bytes[CMSG_SPACE(sizeof(fds->fds))];
		struct cmsghdr header;
	} control = {};

	if (fds->count) {
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = CMSG_LEN(fds_size);
		memcpy(control.bytes + CMSG_LEN(0), fds->fds, fds_size);
		msg.msg_control = &control;
		msg.msg_controllen = CMSG_SPACE(fds_size);
	}
	REQUIRE(sendmsg(sock, &msg, MSG_NOSIGNAL) >= 0 || errno == EPIPE ||
		errno == ECONNRESET);
}

/* libFuzzer's own timer reports a wait that never ends. */
void await_readable(int fd)
{
	while (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, -1) != 1)
		REQUIRE(errno == EINTR);
}
