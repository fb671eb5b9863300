// SPDX-License-Identifier: MIT
/*
 * Writing frames.
 *
 * A frame is accepted only while the socket's send buffer has room for it. So
 * a payload goes from the user's buffer to the kernel in one call, and a send
 * that has completed needs nothing more from this process. If the kernel takes
 * less all the same, the link copies the rest and accepts no more until that
 * is written.
 *
 * The rest of a burst waits in the link's queue, and shares one write.
 */
#include <linux/sock_diag.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/copy.h"
#include "path/tcp/tcp.h"

#define QUEUE_SIZE (160 * KIB)
/* In a burst, copying this much costs less than a write of its own. */
#define HOLD_MAX (48 * KIB)
/* Up to here, the queue has room for any frame that is copied. */
#define QUEUE_FULL (QUEUE_SIZE - TCP_HEADER_MAX - HOLD_MAX)
/* Where the socket will not tell its room. */
#define BLIND_PIECE_MAX (64 * KIB)

/* The most that a write takes of the send buffer, with the kernel's overhead. */
static inline uint64_t write_cost(size_t len)
{
	return len + len / 8 + 2 * KIB;
}

/* The reading side reports it, after delivering what has arrived. */
static __cold void stop_sending(struct tcp_link *link, int error)
{
	link->tx.error = link->tx.error ?: error;
	link->tx.start = 0;
	link->tx.end = 0;
	shutdown(tcp_socket(link), SHUT_RDWR);
}

static void set_blocked(struct tcp_link *link, bool blocked)
{
	int err;

	link->path->blocked_count += blocked - link->tx.blocked;
	link->path->skip_mask = 0;
	link->tx.blocked = blocked;
	err = tcp_link_watch(link);
	if (err)
		stop_sending(link, -err);
}

bool tcp_measure_room(struct tcp_link *link)
{
	uint32_t memory[SK_MEMINFO_WMEM_QUEUED + 1], size, queued;
	socklen_t len = sizeof(memory);

	if (getsockopt(tcp_socket(link), SOL_SOCKET, SO_MEMINFO, memory,
		       &len)) {
		link->tx.room = UINT32_MAX;
		link->link.piece_max = BLIND_PIECE_MAX;
		return true;
	}
	size = memory[SK_MEMINFO_SNDBUF];
	queued = memory[SK_MEMINFO_WMEM_QUEUED];
	link->tx.room = size - min_u64(queued, size);
	/* A writable socket has a third of its buffer free. */
	link->link.piece_max =
		min_u64(max_u64(align_down(size / 4, 4 * KIB), TCP_MESSAGE_MAX),
			TCP_PIECE_MAX);
	return link->tx.room >= queued / 2;
}

static bool may_pass(int error)
{
	return error == EAGAIN || error == ENOBUFS || error == ENOMEM;
}

/* Writes the queue and then @payload. Returns how much of the latter went. */
static size_t transmit(struct tcp_link *link, const char *payload, size_t len)
{
	struct tcp_sender *tx = &link->tx;
	size_t done = 0;

	while (tx->start < tx->end || done < len) {
		const size_t queued = tx->end - tx->start;
		struct iovec iov[] = {
			{ tx->queue + tx->start, queued },
			{ len ? (char *)payload + done : NULL, len - done },
		};
		const struct msghdr msg = { .msg_iov = iov, .msg_iovlen = 2 };
		const ssize_t sent = len ? sendmsg(tcp_socket(link), &msg,
						   MSG_NOSIGNAL) :
					   send(tcp_socket(link), iov->iov_base,
						queued, MSG_NOSIGNAL);

		if (unlikely(sent < 0)) {
			if (errno == EINTR)
				continue;
			if (may_pass(errno))
				set_blocked(link, true);
			else
				stop_sending(link, errno);
			break;
		}
		tx->room -= min_u64(tx->room, write_cost(sent));
		tx->start += min_u64(sent, queued);
		done += sent - min_u64(sent, queued);
	}
	if (tx->start == tx->end) {
		tx->start = 0;
		tx->end = 0;
	}
	link->path->used_since_tick = true;
	link->path->skip_mask = 0;
	tcp_note_use(link);
	return done;
}

static void stop_joining(struct tcp_link *link)
{
	const int error = tcp_stop_joining(link);

	if (unlikely(error))
		stop_sending(link, error);
}

/* Writes as much of the link's queue as the socket takes. */
static void write_queue(struct tcp_link *link)
{
	if (link->tx.end)
		transmit(link, NULL, 0);
	stop_joining(link);
}

void tcp_flush(struct path *base)
{
	struct tcp_path *path = tcp_path_of(base);

	list_for_each_safe(pos, &path->unflushed) {
		struct tcp_link *link = container_of(pos, struct tcp_link,
						     tx.unflushed);

		list_del_init(pos);
		write_queue(link);
		burst_wrote_held(&link->tx.burst);
	}
	list_for_each_safe(pos, &path->joining)
		stop_joining(container_of(pos, struct tcp_link, tx.joining));
}

static void write_for_joining(struct tcp_link *link)
{
	static const struct frame ask_ack = { .type = TCP_FRAME_ASK_ACK };
	struct tcp_sender *tx = &link->tx;

	if (!tx->end || tx->end > TCP_MESSAGE_MAX || tx->blocked ||
	    !burst_joins_write(&tx->burst, link->path->polls,
			       !list_empty(&tx->joining))) {
		write_queue(link);
		return;
	}
	tx->end += tcp_header_write(tx->queue + tx->end, &ask_ack);
	/* The first goes out by itself: no write before it has asked. */
	transmit(link, NULL, 0);
	tcp_start_joining(link);
}

void tcp_hand_over(struct path *base)
{
	struct tcp_path *path = tcp_path_of(base);

	list_for_each_safe(pos, &path->unflushed) {
		list_del_init(pos);
		write_for_joining(
			container_of(pos, struct tcp_link, tx.unflushed));
	}
	base->host->unflushed |= !list_empty(&path->joining);
}

void tcp_on_writable(struct tcp_link *link)
{
	write_queue(link);
	if (!link->tx.end)
		set_blocked(link, false);
}

static bool grow_queue(struct tcp_link *link, size_t size)
{
	char *queue = realloc(link->tx.queue, size);

	if (!queue) {
		stop_sending(link, ENOMEM);
		return false;
	}
	link->tx.queue = queue;
	link->tx.size = size;
	return true;
}

static __cold void keep_rest(struct tcp_link *link, const char *rest,
			     size_t len)
{
	struct tcp_sender *tx = &link->tx;

	if (tx->error ||
	    (tx->end + len > tx->size && !grow_queue(link, tx->end + len)))
		return;
	memcpy(tx->queue + tx->end, rest, len);
	tx->end += len;
}

/* Returns whether a frame of @size bytes can follow what is queued. */
static __noinline bool make_room(struct tcp_link *link, size_t size)
{
	struct tcp_sender *tx = &link->tx;

	if (tx->end > QUEUE_FULL)
		write_queue(link);
	if (tx->blocked || tx->error ||
	    (!tx->queue && !grow_queue(link, QUEUE_SIZE)))
		return false;
	if (write_cost(tx->end + size) <= tx->room || tcp_measure_room(link) ||
	    write_cost(tx->end + size) <= tx->room)
		return true;
	tcp_note_use(link);
	set_blocked(link, true);
	return false;
}

int tcp_send(struct link *base, const struct frame *frame, const void *payload)
{
	struct tcp_link *link = tcp_link_of(base);
	struct tcp_sender *tx = &link->tx;
	const size_t size = TCP_HEADER_MAX + frame->len;
	size_t left = frame->len, sent;
	bool hold;

	if (frame->injected &&
	    burst_refuses_injection(&tx->burst, link->path->polls)) {
		link->path->owes_wake = true;
		return -EAGAIN;
	}
	if (unlikely(tx->blocked || tx->error || !tx->queue ||
		     tx->end > QUEUE_FULL ||
		     write_cost(tx->end + size) > tx->room) &&
	    !make_room(link, size))
		return -EAGAIN;

	tx->end += tcp_header_write(tx->queue + tx->end, frame);
	hold = left <= HOLD_MAX &&
	       (frame->more || frame->injected ||
		burst_holds_frame(&tx->burst, link->path->polls)) &&
	       write_cost(tx->end + left) <= tx->room;
	/* For so few bytes, a copy costs less than a second iovec. */
	if (hold || left <= TCP_MESSAGE_MAX) {
		copy_bytes(tx->queue + tx->end, payload, left);
		tx->end += left;
		left = 0;
	}
	if (hold) {
		if (list_empty(&tx->unflushed))
			list_add_tail(&tx->unflushed, &link->path->unflushed);
		base->host->unflushed = true;
		return 0;
	}

	sent = transmit(link, payload, left);
	stop_joining(link);
	if (unlikely(sent < left))
		keep_rest(link, (const char *)payload + sent, left - sent);
	burst_wrote_at_once(&tx->burst);
	return unlikely(tx->error) ? -EAGAIN : 0;
}
