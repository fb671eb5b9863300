// SPDX-License-Identifier: MIT
/* Reading frames. */
#include <stdlib.h>
#include <sys/socket.h>

#include "path/tcp/tcp.h"

/* Read after bytes that go into place: headers, but little of what follows. */
#define LOOKAHEAD 256
/* Most reads from one link before the others get their turn. */
#define READ_BATCH 4

static int deliver_part(struct tcp_link *link, const void *bytes, size_t len)
{
	struct frame *rest = &link->rx.rest;
	struct frame part = *rest;

	part.len = len;
	rest->len -= len;
	rest->arg[1] += len;
	return link->link.host->up->deliver(&link->link, &part, bytes);
}

static bool may_split(struct tcp_link *link, const struct frame *frame)
{
	size_t room;

	link->link.host->up->place(&link->link, frame, &room);
	return room;
}

static int keep_partial(struct tcp_link *link, const char *bytes, size_t len)
{
	struct tcp_receiver *rx = &link->rx;

	if (!rx->partial)
		rx->partial = malloc(TCP_PARTIAL_MAX);
	if (!rx->partial)
		return fail_no_memory();
	memcpy(rx->partial, bytes, len);
	rx->partial_len = len;
	tcp_note_use(link);
	return 0;
}

/* Returns how many bytes it took, or 0 if it needs more. */
static inline int take_frame(struct tcp_link *link, const char *bytes,
			     size_t len)
{
	struct frame frame = {};
	const int header = tcp_header_read(bytes, len, &frame);

	if (header <= 0)
		return header;
	if (likely(frame.len <= min_u64(len - header, TCP_MESSAGE_MAX)))
		return link->link.host->up->deliver(&link->link, &frame, bytes + header) ?:
			       header + (int)frame.len;

	if (may_split(link, &frame)) {
		link->rx.rest = frame;
		return header;
	}
	if (frame.len > TCP_MESSAGE_MAX)
		return fail(
			EPROTO,
			"the peer sent a frame of %u bytes: the limit is %zu",
			frame.len, TCP_MESSAGE_MAX);
	return 0;
}

static int parse(struct tcp_link *link, const char *bytes, size_t len)
{
	while (len) {
		int used = (int)min_u64(link->rx.rest.len, len);

		if (used)
			used = deliver_part(link, bytes, used) ?: used;
		else
			used = take_frame(link, bytes, len);
		if (used <= 0)
			return used ?: keep_partial(link, bytes, len);
		bytes += used;
		len -= used;
	}
	return 0;
}

/* Takes what a read returned, when that was no bytes. */
static inline int read_failure(const struct tcp_link *link, ssize_t result)
{
	if (result && (errno == EAGAIN || errno == EINTR))
		return 0;
	return inet_lost(link->tx.error ?: result ? errno : 0);
}

/* The next two return 1 if bytes came, and 0 if none did. */
static inline int read_frames(struct tcp_link *link)
{
	struct tcp_receiver *rx = &link->rx;
	char *fresh = link->path->input + TCP_PARTIAL_MAX;
	const ssize_t len = recv(tcp_rx_socket(link), fresh, TCP_READ_SIZE, 0);
	const size_t kept = rx->partial_len;

	if (len <= 0)
		return read_failure(link, len);
	if (kept) {
		memcpy(fresh - kept, rx->partial, kept);
		rx->partial_len = 0;
		tcp_note_use(link);
	}
	return parse(link, fresh - kept, kept + len) ?: 1;
}

static int read_rest(struct tcp_link *link)
{
	struct iovec iov[] = { {}, { link->path->input, LOOKAHEAD } };
	struct msghdr msg = { .msg_iov = iov };
	size_t placed;
	ssize_t len;
	int err;

	iov->iov_base = link->link.host->up->place(&link->link, &link->rx.rest,
						   &iov->iov_len);
	if (!iov->iov_base)
		return read_frames(link);

	/* If the frame goes on, its next bytes have a place too. */
	msg.msg_iovlen = iov->iov_len < link->rx.rest.len ? 1 : 2;
	len = recvmsg(tcp_rx_socket(link), &msg, 0);
	if (len <= 0)
		return read_failure(link, len);
	placed = min_u64(len, iov->iov_len);
	err = deliver_part(link, iov->iov_base, placed) ?:
		      parse(link, link->path->input, len - placed);
	return err ?: 1;
}

bool tcp_receive(struct tcp_link *link)
{
	int result = link->rx.rest.len ? read_rest(link) : read_frames(link);

	if (!result)
		return false;
	for (int i = 1; i < READ_BATCH && result > 0 && link->rx.rest.len; i++)
		result = read_rest(link);
	if (unlikely(result < 0))
		tcp_link_fail(link, result);
	else
		tcp_note_arrival(link);
	return true;
}
