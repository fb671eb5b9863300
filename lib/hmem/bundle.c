// SPDX-License-Identifier: MIT
#include "hmem/bundle.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/unix.h"

#define PACKET_FDS (BUNDLE_PACKET_MAX + 1)

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(PACKET_FDS * sizeof(int))];
};

static int open_pair(int ends[2])
{
	int err;

	fork_block();
	err = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
	if (!err) {
		fd_track(ends[0]);
		fd_track(ends[1]);
	}
	fork_unblock();
	return err ? fail_errno("cannot make a socket for the mappings") : 0;
}

static void close_all(const int *fds, unsigned int count)
{
	while (count)
		fd_close(fds[--count]);
}

static void close_received(const int *fds, unsigned int count)
{
	while (count)
		unix_close_received(fds[--count]);
}

static int send_packet(int sock, const void *data, size_t len, const int *fds,
		       unsigned int count)
{
	struct iovec iov = { (void *)data, len };
	union control control = { .bytes = { 0 } };
	const struct msghdr msg = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_SPACE(count * sizeof(int)),
	};

	control.header.cmsg_level = SOL_SOCKET;
	control.header.cmsg_type = SCM_RIGHTS;
	control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
	memcpy(control.bytes + CMSG_LEN(0), fds, count * sizeof(int));
	if (TEMP_FAILURE_RETRY(sendmsg(sock, &msg, MSG_NOSIGNAL)) >= 0)
		return 0;
	if (errno == ETOOMANYREFS)
		return fail(
			EMFILE,
			"this user's exports hold too many mappings; release some, or raise RLIMIT_NOFILE");
	return fail_errno("cannot queue the mappings' descriptors");
}

/* Sends the packet, with @next behind its descriptors unless that is -1. */
static int flush(struct bundle *bundle, int next)
{
	bundle->fds[bundle->count] = next;
	return send_packet(bundle->writer, bundle->sizes,
			   bundle->count * sizeof(*bundle->sizes), bundle->fds,
			   bundle->count + (next >= 0));
}

int bundle_open(struct bundle *bundle)
{
	int ends[2], err = open_pair(ends);

	if (!err)
		*bundle = (struct bundle){ .first = ends[0],
					   .writer = ends[1] };
	return err;
}

static int start_packet(struct bundle *bundle)
{
	int ends[2], err = open_pair(ends);

	if (err)
		return err;
	err = flush(bundle, ends[0]);
	close_all(bundle->fds, bundle->count + 1);
	fd_close(bundle->writer);
	bundle->writer = ends[1];
	bundle->count = 0;
	return err;
}

int bundle_add(struct bundle *bundle, int fd, uint64_t size)
{
	int err = 0;

	if (bundle->total++ == BUNDLE_MAX)
		err = fail(
			E2BIG,
			"the range has more than the limit of %d mappings; export it in parts",
			BUNDLE_MAX);
	else if (bundle->count == BUNDLE_PACKET_MAX)
		err = start_packet(bundle);
	if (err) {
		fd_close(fd);
		return err;
	}
	bundle->sizes[bundle->count] = size;
	bundle->fds[bundle->count++] = fd;
	return 0;
}

/*
 * Once a user has RLIMIT_NOFILE descriptors queued, none of that user's processes
 * can pass another, not even a bundle. So see that there is room left.
 */
static int check_room(int fd)
{
	int ends[2], fds[PACKET_FDS], err = open_pair(ends);

	if (err)
		return err;
	for (int i = 0; i < PACKET_FDS; i++)
		fds[i] = fd;
	err = send_packet(ends[0], "", 1, fds, PACKET_FDS) ?:
		      send_packet(ends[0], "", 1, fds, 1);
	close_all(ends, 2);
	return err;
}

int bundle_close(struct bundle *bundle, int err)
{
	err = err ?: flush(bundle, -1);
	err = err ?: check_room(bundle->fds[0]);
	close_all(bundle->fds, bundle->count);
	fd_close(bundle->writer);
	if (err)
		fd_close(bundle->first);
	return err ?: bundle->first;
}

/* Fills in @packet's sizes and descriptors. The one behind those may be -1. */
static int peek(int sock, struct bundle *packet)
{
	struct iovec iov = { packet->sizes, sizeof(packet->sizes) };
	union control control;
	struct msghdr msg = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(sizeof(packet->fds)),
	};
	unsigned int fd_count = 0;
	ssize_t len;

	memset(packet->fds, -1, sizeof(packet->fds));
	fork_block();
	len = TEMP_FAILURE_RETRY(
		recvmsg(sock, &msg,
			MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC));
	if (len >= 0 && msg.msg_controllen &&
	    control.header.cmsg_type == SCM_RIGHTS)
		fd_count = (control.header.cmsg_len - CMSG_LEN(0)) /
			   sizeof(int);
	memcpy(packet->fds, control.bytes + CMSG_LEN(0),
	       fd_count * sizeof(int));
	for (unsigned int i = 0; i < fd_count; i++)
		fd_track(packet->fds[i]);
	fork_unblock();

	if (len < 0 && errno != EAGAIN)
		return fail_errno("cannot get the mappings' descriptors");
	packet->count = len > 0 ? len / sizeof(*packet->sizes) : 0;
	if (packet->count && fd_count - packet->count <= 1 &&
	    !(msg.msg_flags & MSG_CTRUNC))
		return 0;
	close_received(packet->fds, fd_count);
	errno = EMFILE;
	return len > 0 && msg.msg_flags & MSG_CTRUNC ?
		       fail_errno("cannot get the mappings' descriptors") :
		       fail(EPROTO,
			    "the exporter's list of mappings is damaged");
}

int bundle_for_each(int fd, int (*visit)(void *data, int fd, uint64_t size),
		    void *data)
{
	struct bundle packet;
	unsigned int total = 0;
	int sock = fd, err = 0;

	do {
		if (total >= BUNDLE_MAX)
			err = fail(EPROTO,
				   "the exporter has too many mappings");
		err = err ?: peek(sock, &packet);
		if (total)
			unix_close_received(sock);
		if (err)
			return err;
		for (unsigned int i = 0; i < packet.count && !err; i++)
			err = visit(data, packet.fds[i], packet.sizes[i]);
		close_received(packet.fds, packet.count);
		total += packet.count;
		sock = packet.fds[packet.count];
	} while (sock >= 0);
	return err;
}
