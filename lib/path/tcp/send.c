// SPDX-License-Identifier: MIT
/*
 * Writing frames.
 *
 * A frame is accepted only while the socket's send buffer has room for it. So
 * a payload goes from the user's buffer to the kernel in one call, and a send
 * that has completed needs nothing more from this process. If the kernel takes
 * less all the same, the link copies the rest and accepts no more until that
 * is written. That rest is not safe, unless it was promised: then we wait.
 *
 * The rest of a burst waits in the link's queue, and shares one write. Injected
 * frames may not wait for our next call, so for a burst of those Nagle's
 * algorithm is on, and the kernel holds them until our next poll or the
 * receiver's next acknowledgement.
 */
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/copy.h"
#include "path/tcp/tcp.h"

#define QUEUE_SIZE (160 * KIB)
/* In a burst, copying this much costs less than a write of its own. */
#define HOLD_MAX (48 * KIB)
/* Up to here, the queue has room for any frame that is copied. */
#define QUEUE_FULL (QUEUE_SIZE - TCP_HEADER_MAX - HOLD_MAX)
/* How soon a sleeper tries again to inject, while the peer's window is full. */
#define WINDOW_RETRY_NS (5 * NS_PER_MS)
#define MEMORY_WAIT_NS (6 * NS_PER_S)

/* The most that a write takes of the send buffer, with the kernel's overhead. */
static inline uint64_t write_cost(size_t len)
{
	return len + len / 8 + 2 * KIB;
}

/* Returns 0 or a negative errno. */
static int set_blocked(struct tcp_link *link, bool blocked)
{
	struct loop *loop = &link->link.host->loop;

	if (blocked == link->tx.blocked)
		return 0;
	link->path->blocked_count += blocked - link->tx.blocked;
	link->path->skip_mask = 0;
	link->tx.blocked = blocked;
	if (blocked)
		return loop_add(loop, &link->tx.watch, EPOLLOUT);
	loop_remove(loop, &link->tx.watch);
	return 0;
}

__cold void tcp_stop_sending(struct tcp_link *link, int error)
{
	link->tx.error = link->tx.error ?: error;
	link->tx.start = 0;
	link->tx.end = 0;
	link->link.safe = min_u64(link->link.safe, link->tx.written);
	set_blocked(link, false);
	/* The last frames of a peer that has ended may still be on their way. */
	if (error != EPIPE && error != ECONNRESET)
		shutdown(tcp_rx_socket(link), SHUT_RD);
}

static void block(struct tcp_link *link)
{
	const int err = set_blocked(link, true);

	link->link.safe = min_u64(link->link.safe, link->tx.written);
	if (err)
		tcp_stop_sending(link, -err);
}

static bool may_pass(int error)
{
	return error == EAGAIN || error == ENOBUFS || error == ENOMEM;
}

/*
 * Call when the kernel refuses a write. Returns whether to try again. Promised
 * bytes fit the peer's window, so they wait only for this host's memory.
 */
static __cold bool on_refusal(struct tcp_link *link, uint64_t *deadline)
{
	struct pollfd event = { .fd = tcp_tx_socket(link), .events = POLLOUT };

	if (!may_pass(errno)) {
		tcp_stop_sending(link, errno);
		return false;
	}
	if (link->tx.written >= link->tx.promised) {
		block(link);
		return false;
	}
	*deadline = *deadline ?: clock_ns() + MEMORY_WAIT_NS;
	if (clock_ns() > *deadline) {
		tcp_stop_sending(link, ENOBUFS);
		return false;
	}
	poll(&event, 1, 1);
	return true;
}

static void iov_skip(struct iovec *iov, size_t len)
{
	for (; len; iov++) {
		const size_t part = min_u64(len, iov->iov_len);

		iov->iov_base = (char *)iov->iov_base + part;
		iov->iov_len -= part;
		len -= part;
	}
}

/*
 * Writes the queue, which it puts in @iov[0], and then the @len bytes in the
 * @count entries after that. Those are left with what did not go.
 */
static void transmit(struct tcp_link *link, struct iovec *iov, int count,
		     size_t len)
{
	const struct msghdr msg = { .msg_iov = iov, .msg_iovlen = 1 + count };
	struct tcp_sender *tx = &link->tx;
	uint64_t deadline = 0;

	while (tx->start < tx->end || len) {
		const size_t queued = tx->end - tx->start;
		ssize_t sent;

		if (len) {
			*iov = (struct iovec){ tx->queue + tx->start, queued };
			sent = sendmsg(tcp_tx_socket(link), &msg, MSG_NOSIGNAL);
		} else {
			sent = send(tcp_tx_socket(link), tx->queue + tx->start,
				    queued, MSG_NOSIGNAL);
		}
		if (unlikely(sent < 0)) {
			if (errno == EINTR || on_refusal(link, &deadline))
				continue;
			break;
		}
		tx->written += sent;
		tx->room -= min_u64(tx->room, write_cost(sent));
		tx->start += min_u64(sent, queued);
		if (len && (size_t)sent > queued) {
			iov_skip(iov + 1, sent - queued);
			len -= sent - queued;
		}
	}
	if (tx->start == tx->end) {
		tx->start = 0;
		tx->end = 0;
	}
	link->rx.answered = true;
	link->path->used_since_tick = true;
	link->path->skip_mask = 0;
	tcp_note_use(link);
}

static int set_no_delay(struct tcp_link *link, int on)
{
	return setsockopt(tcp_tx_socket(link), IPPROTO_TCP, TCP_NODELAY, &on,
			  sizeof(on));
}

/* Also sends what the kernel held. */
static void stop_coalescing(struct tcp_link *link)
{
	if (likely(list_empty(&link->tx.coalescing)))
		return;
	list_del_init(&link->tx.coalescing);
	if (set_no_delay(link, true))
		tcp_stop_sending(link, errno);
}

/* Writes as much of the link's queue as the socket takes. */
static void write_queue(struct tcp_link *link)
{
	if (link->tx.end)
		transmit(link, NULL, 0, 0);
	stop_coalescing(link);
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
	list_for_each_safe(pos, &path->coalescing)
		stop_coalescing(
			container_of(pos, struct tcp_link, tx.coalescing));
}

static void write_coalescing(struct tcp_link *link)
{
	struct tcp_sender *tx = &link->tx;

	if (!tx->end || tx->end > TCP_MESSAGE_MAX || tx->blocked ||
	    !burst_coalesces_write(&tx->burst, link->path->polls,
				   !list_empty(&tx->coalescing))) {
		write_queue(link);
		return;
	}
	transmit(link, NULL, 0, 0);
	if (list_empty(&tx->coalescing) && !set_no_delay(link, false))
		list_add_tail(&tx->coalescing, &link->path->coalescing);
}

void tcp_hand_over(struct path *base)
{
	struct tcp_path *path = tcp_path_of(base);

	list_for_each_safe(pos, &path->unflushed) {
		list_del_init(pos);
		write_coalescing(
			container_of(pos, struct tcp_link, tx.unflushed));
	}
	base->host->unflushed |= !list_empty(&path->coalescing);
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
		tcp_stop_sending(link, ENOMEM);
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
	block(link);
	return false;
}

/* Returns whether a frame of @size bytes would be safe. */
static inline bool fits_window(struct link *link, size_t size)
{
	if (unlikely(link->taken + size > link->safe))
		tcp_update_safe(link);
	return link->taken + size <= link->safe;
}

static int refuse(struct tcp_link *link, const struct frame *frame,
		  uint64_t retry_ns)
{
	uint64_t *soonest = &link->path->retry_ns;

	if (frame->injected)
		*soonest = min_u64(*soonest ?: retry_ns, retry_ns);
	return -EAGAIN;
}

/* @iov is as for transmit(). */
static __always_inline int send_frame(struct link *base,
				      const struct frame *frame,
				      struct iovec *iov, int count)
{
	struct tcp_link *link = tcp_link_of(base);
	struct tcp_sender *tx = &link->tx;
	const size_t size = TCP_HEADER_MAX + frame->len;
	size_t left = frame->len, header;
	bool safe, hold;

	if (frame->injected &&
	    burst_refuses_injection(&tx->burst, link->path->polls))
		return refuse(link, frame, TCP_IDLE_NS);
	if (unlikely(tx->blocked || tx->error || !tx->queue ||
		     tx->end > QUEUE_FULL ||
		     write_cost(tx->end + size) > tx->room) &&
	    !make_room(link, size))
		return -EAGAIN;

	safe = left <= HOLD_MAX && fits_window(base, size);
	if (unlikely(!safe && frame->must_be_safe))
		return refuse(link, frame, WINDOW_RETRY_NS);

	header = tcp_header_write(tx->queue + tx->end, frame);
	tx->end += header;
	base->taken += header + left;
	hold = safe &&
	       (frame->more || frame->injected ||
		burst_holds_frame(&tx->burst, link->path->polls)) &&
	       write_cost(tx->end + left) <= tx->room;
	if (hold || frame->must_be_safe)
		tx->promised = base->taken;
	/* For so few bytes, a copy costs less than a second iovec. */
	if (hold || left <= TCP_MESSAGE_MAX) {
		for (int i = 1; i <= count; i++) {
			copy_bytes(tx->queue + tx->end, iov[i].iov_base,
				   iov[i].iov_len);
			tx->end += iov[i].iov_len;
		}
		left = 0;
	}
	if (hold) {
		if (list_empty(&tx->unflushed))
			list_add_tail(&tx->unflushed, &link->path->unflushed);
		base->host->unflushed = true;
		return 0;
	}

	transmit(link, iov, count, left);
	stop_coalescing(link);
	for (int i = 1; left && i <= count; i++)
		if (unlikely(iov[i].iov_len))
			keep_rest(link, iov[i].iov_base, iov[i].iov_len);
	burst_wrote_at_once(&tx->burst);
	return unlikely(tx->error) ? -EAGAIN : 0;
}

int tcp_send(struct link *link, const struct frame *frame, const void *payload)
{
	struct iovec iov[2];

	iov[1] = (struct iovec){ (void *)payload, frame->len };
	return send_frame(link, frame, iov, 1);
}

int tcp_sendv(struct link *link, const struct frame *frame,
	      const struct iovec *pieces, int count)
{
	struct iovec iov[1 + LINK_IOV_MAX];

	memcpy(iov + 1, pieces, count * sizeof(*iov));
	return send_frame(link, frame, iov, count);
}
