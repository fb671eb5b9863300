// SPDX-License-Identifier: GPL-2.0
/* Frames on a tcp link: whole, cut anywhere, with false headers, or noise. */
#include <sys/socket.h>

#include "fuzz/rogue.h"
#include "path/tcp/tcp.h"

/* A reset waits for no acknowledgement, and leaves no port in TIME_WAIT. */
static void reset_on_close(struct link *base)
{
	const struct linger linger = { .l_onoff = 1 };
	struct tcp_link *link = tcp_link_of(base);

	link->tx.error = ECONNRESET;
	setsockopt(tcp_tx_socket(link), SOL_SOCKET, SO_LINGER, &linger,
		   sizeof(linger));
	setsockopt(tcp_rx_socket(link), SOL_SOCKET, SO_LINGER, &linger,
		   sizeof(linger));
}

static bool write_all(struct link *link, const char *bytes, size_t len)
{
	while (len) {
		const ssize_t sent = send(tcp_tx_socket(tcp_link_of(link)),
					  bytes, len, MSG_NOSIGNAL);

		if (sent >= 0) {
			bytes += sent;
			len -= sent;
		} else if (errno == EAGAIN || errno == EINTR) {
			victim_step();
		} else {
			return false;
		}
	}
	return true;
}

static bool send_in_parts(struct input *in, struct link *link,
			  const struct frame *frame, const void *payload)
{
	static char bytes[TCP_HEADER_MAX + VICTIM_LEN_MAX];
	size_t len = tcp_header_write(bytes, frame), done = 0;

	memcpy(bytes + len, payload, frame->len);
	len += frame->len;
	while (take_chance(in, 4)) {
		const size_t part = take_number(in) % (len - done);

		if (!write_all(link, bytes + done, part))
			return false;
		done += part;
		victim_step();
		fuzz_reach("a frame is cut");
		/* Such as to cancel the receive that is being filled. */
		if (take_chance(in, 2))
			victim_act(in);
	}
	return write_all(link, bytes + done, len - done);
}

static void scribble(struct input *in, struct link *link)
{
	char bytes[TCP_HEADER_MAX + UINT8_MAX];
	const size_t noise = take_byte(in);
	struct frame frame = {};
	size_t len = 0;

	if (!take_chance(in, 4)) {
		frame.type = take_frame_type(in);
		frame.flags = take_byte(in);
		frame.len = take_number(in);
		for (size_t i = 0; i < ARRAY_SIZE(frame.arg); i++)
			frame.arg[i] = take_number(in);
		len = tcp_header_write(bytes, &frame);
		take_damage(in, bytes, len);
	}
	take_bytes(in, bytes + len, noise);
	write_all(link, bytes, len + noise);
}

static void prepare(void)
{
	static const struct rogue_path path = { &tcp_path_ops, reset_on_close,
						send_in_parts, scribble };

	rogue_open(&path);
}

static const char *const goals[] = { ROGUE_GOALS, "a frame is cut",
				     "rails are offered", "a piece is sent",
				     NULL };

const struct target tcp_target = { "tcp", prepare, rogue_run, goals };
