// SPDX-License-Identifier: MIT
/* Reading frames. */
#include <stdlib.h>
#include <sys/socket.h>

#include "path/tcp/tcp.h"

/* Read after bytes that go into place: headers, but little of what follows. */
#define LOOKAHEAD 256
/* Most reads from one link before the others get their turn. */
#define READ_BATCH 4
/* The least that Linux takes a full segment to hold. */
#define SHORT_SEGMENT 536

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
	return !link->link.host->up->place(&link->link, frame, NULL, 0);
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
	if (unlikely(frame.type == TCP_FRAME_LIMIT && !frame.len)) {
		link->tx.peer_limit = frame.arg[0];
		return header;
	}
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

/*
 * The next two return 1 if bytes came, and 0 if none did.
 *
 * Linux acknowledges every second short segment inside the read that takes it,
 * which delays the reply. So while short messages go to and fro we only peek,
 * and the next poll takes them out.
 */
static inline int read_frames(struct tcp_link *link)
{
	struct tcp_receiver *rx = &link->rx;
	char *fresh = link->path->input + TCP_PARTIAL_MAX;
	const bool peek = rx->last_was_short && rx->answered &&
			  link->path->recent == link;
	const ssize_t len = recv(tcp_rx_socket(link), fresh, TCP_READ_SIZE,
				 peek ? MSG_PEEK : 0);
	const size_t kept = rx->partial_len;

	if (len <= 0)
		return read_failure(link, len);
	rx->position += len;
	rx->peeked = peek ? len : 0;
	rx->last_was_short = len < SHORT_SEGMENT;
	rx->answered = false;
	if (kept) {
		memcpy(fresh - kept, rx->partial, kept);
		rx->partial_len = 0;
		tcp_note_use(link);
	}
	return parse(link, fresh - kept, kept + len) ?: 1;
}

static __noinline int read_rest(struct tcp_link *link)
{
	struct iovec iov[LINK_IOV_MAX + 1];
	const int count = link->link.host->up->place(&link->link,
						     &link->rx.rest, iov,
						     LINK_IOV_MAX);
	struct msghdr msg = { .msg_iov = iov, .msg_iovlen = count };
	size_t room = 0;
	ssize_t len;
	int err = 0;

	if (count <= 0)
		return read_frames(link);
	for (int i = 0; i < count; i++)
		room += iov[i].iov_len;
	/* If the frame goes on, its next bytes have a place too. */
	if (room == link->rx.rest.len)
		iov[msg.msg_iovlen++] = (struct iovec){ link->path->input,
							LOOKAHEAD };

	len = recvmsg(tcp_rx_socket(link), &msg, 0);
	if (len <= 0)
		return read_failure(link, len);
	link->rx.position += len;
	for (int i = 0; i < count && len && !err; i++) {
		const size_t placed = min_u64(len, iov[i].iov_len);

		err = deliver_part(link, iov[i].iov_base, placed);
		len -= placed;
	}
	err = err ?: parse(link, link->path->input, len);
	return err ?: 1;
}

static inline int read_once(struct tcp_link *link)
{
	while (link->rx.peeked) {
		const ssize_t len = recv(tcp_rx_socket(link), link->path->input,
					 link->rx.peeked, MSG_TRUNC);

		if (len <= 0)
			return read_failure(link, len);
		link->rx.peeked -= len;
	}
	return link->rx.rest.len ? read_rest(link) : read_frames(link);
}

bool tcp_receive(struct tcp_link *link)
{
	int result = read_once(link);

	if (!result)
		return false;
	for (int i = 1; i < READ_BATCH && result > 0 && link->rx.rest.len; i++)
		result = read_once(link);
	if (unlikely(result < 0)) {
		tcp_link_fail(link, result);
		return true;
	}
	tcp_note_arrival(link);
	tcp_review_limit(link);
	return true;
}
