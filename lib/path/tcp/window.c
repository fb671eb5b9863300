// SPDX-License-Identifier: MIT
/*
 * Asking the kernel how much it, and the peer's, will take.
 *
 * Linux drops the socket of a process that has ended once the peer's window has
 * stayed shut for a few minutes. So bytes are safe only if the peer's kernel
 * has acknowledged them or has room for them.
 *
 * Its window alone does not show that. Linux rounds a window up rather than
 * shrink it, so short segments push its edge on until the buffer overflows. The
 * peer's process therefore tells us, too, how far the stream fits its buffer.
 */
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "path/tcp/tcp.h"

/* Where the socket will not tell its room. */
#define BLIND_PIECE_MAX (64 * KIB)
/* <netinet/tcp.h> has this state, but cannot be included with <linux/tcp.h>. */
#define STATE_ESTABLISHED 1

bool tcp_measure_room(struct tcp_link *link)
{
	uint32_t memory[SK_MEMINFO_WMEM_QUEUED + 1], size, queued;
	socklen_t len = sizeof(memory);

	if (getsockopt(tcp_tx_socket(link), SOL_SOCKET, SO_MEMINFO, memory,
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

uint64_t tcp_unacknowledged(const struct tcp_link *link)
{
	int count = 0;

	ioctl(tcp_tx_socket(link), SIOCOUTQ, &count);
	return count;
}

/* Where the kernel does not tell, as before Linux 5.4, one frame at a time. */
static uint64_t peer_window(const struct tcp_link *link)
{
	struct tcp_info info = { .tcpi_state = STATE_ESTABLISHED,
				 .tcpi_snd_wnd = 2 * KIB };
	socklen_t len = sizeof(info);

	getsockopt(tcp_tx_socket(link), IPPROTO_TCP, TCP_INFO, &info, &len);
	if (info.tcpi_state != STATE_ESTABLISHED)
		return 0;
	return info.tcpi_snd_wnd -
	       min_u64(info.tcpi_snd_wnd, 1u << info.tcpi_snd_wscale);
}

void tcp_update_safe(struct link *base)
{
	struct tcp_link *link = tcp_link_of(base);
	const struct tcp_sender *tx = &link->tx;
	/* Read first, since an acknowledgement in between shrinks the window. */
	const uint64_t acknowledged =
		tx->written - min_u64(tcp_unacknowledged(link), tx->written);

	/* Small packets take more of the peer's buffer than it reckons with. */
	base->safe = min_u64(acknowledged + peer_window(link) / 2,
			     max_u64(tx->peer_limit, acknowledged));
	if (tx->blocked || tx->error)
		base->safe = min_u64(base->safe, tx->written);
}

void tcp_send_limit(struct tcp_link *link)
{
	struct frame frame = { .type = TCP_FRAME_LIMIT };
	socklen_t len = sizeof(int);
	int buffer = BLIND_PIECE_MAX;

	getsockopt(tcp_rx_socket(link), SOL_SOCKET, SO_RCVBUF, &buffer, &len);
	/* The rest is for the kernel's overhead. */
	frame.arg[0] = link->rx.position + buffer / 3;
	if (!tcp_send(&link->link, &frame, NULL))
		link->rx.next_limit_at = link->rx.position + buffer / 12;
}
