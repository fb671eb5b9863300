/* SPDX-License-Identifier: MIT */
/*
 * A frame on the stream: struct tcp_header, those of its arguments that are
 * not zero, and its payload. The byte order is that of the handshake.
 */
#ifndef SHIM_PATH_TCP_HEADER_H
#define SHIM_PATH_TCP_HEADER_H

#include <string.h>

#include "path/path.h"

/* Most payload in a frame that must be delivered whole, and in any other. */
#define TCP_MESSAGE_MAX (16 * KIB)
#define TCP_PIECE_MAX MIB

/* The path's own frame. arg: how far the stream fits its reader's buffer. */
#define TCP_FRAME_LIMIT 255

#define TCP_ARGS 3
#define TCP_HEADER_MAX (sizeof(struct tcp_header) + TCP_ARGS * sizeof(uint64_t))

struct tcp_header {
	uint8_t type;
	uint8_t flags;
	/* Bit n is set if arg[n] follows. */
	uint8_t args;
	/* Shows a stream that is out of step. */
	uint8_t check;
	uint32_t len;
};

_Static_assert(sizeof(struct tcp_header) == 8, "header layout");

static inline uint8_t tcp_header_check(const struct tcp_header *header)
{
	const uint64_t fields = (uint64_t)header->len << 32 |
				header->args << 16 | header->flags << 8 |
				header->type;

	/* The top byte of the product depends on every bit. */
	return ~fields * UINT64_C(0x9e3779b97f4a7c15) >> 56;
}

/* @out has room for TCP_HEADER_MAX bytes. Returns how many it got. */
static inline size_t tcp_header_write(char *out, const struct frame *frame)
{
	struct tcp_header header = {
		.type = frame->type,
		.flags = frame->flags,
		.len = frame->len,
	};
	size_t size = sizeof(header);

	for (int i = 0; i < TCP_ARGS; i++) {
		if (!frame->arg[i])
			continue;
		header.args |= 1u << i;
		memcpy(out + size, &frame->arg[i], sizeof(uint64_t));
		size += sizeof(uint64_t);
	}
	header.check = tcp_header_check(&header);
	memcpy(out, &header, sizeof(header));
	return size;
}

/* Returns the header's size, or 0 if @len bytes do not hold all of it. */
static inline int tcp_header_read(const char *bytes, size_t len,
				  struct frame *frame)
{
	struct tcp_header header;
	size_t size = sizeof(header);

	if (len < size)
		return 0;
	memcpy(&header, bytes, size);
	if (unlikely(header.check != tcp_header_check(&header) ||
		     header.args >> TCP_ARGS || header.len > TCP_PIECE_MAX))
		return fail(EPROTO, "the peer sent bytes that are not a frame");

	*frame = (struct frame){
		.type = header.type,
		.flags = header.flags,
		.len = header.len,
	};
	for (int i = 0; i < TCP_ARGS; i++) {
		if (!(header.args & 1u << i))
			continue;
		if (len - size < sizeof(uint64_t))
			return 0;
		memcpy(&frame->arg[i], bytes + size, sizeof(uint64_t));
		size += sizeof(uint64_t);
	}
	return (int)size;
}

#endif
