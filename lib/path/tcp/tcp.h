/* SPDX-License-Identifier: MIT */
/* The tcp path. A pair of endpoints has one socket, which carries everything. */
#ifndef SHIM_PATH_TCP_TCP_H
#define SHIM_PATH_TCP_TCP_H

#include "path/inet.h"
#include "path/tcp/burst.h"
#include "path/tcp/header.h"

/* The most that one read takes, unless the bytes go straight into place. */
#define TCP_READ_SIZE (32 * KIB)
#define TCP_PARTIAL_MAX (TCP_HEADER_MAX + TCP_MESSAGE_MAX)

enum tcp_state {
	TCP_LINK_GREETING,
	/* The endpoint's link to itself, until its socket has connected. */
	TCP_LINK_LOOPING,
	TCP_LINK_OPEN,
	/* Disconnected, but the peer's host has yet to take what was sent. */
	TCP_LINK_CLOSING,
};

struct tcp_sender {
	/* Frames held back to be joined, or what a write left over. */
	char *queue;
	uint32_t size;
	uint32_t start;
	uint32_t end;
	/* Frames are refused until the socket is writable. */
	bool blocked;
	/* The positive errno of a write that failed. */
	int error;
	/* Bytes of its send buffer that the socket has free, at least. */
	uint64_t room;
	struct burst burst;
	/* In path->unflushed. */
	struct list unflushed;
	/* In path->joining while the kernel joins our writes. */
	struct list joining;
};

struct tcp_receiver {
	/* What is left of a frame that is being delivered in parts. */
	struct frame rest;
	/* The start of any other frame. */
	char *partial;
	uint32_t partial_len;
	/* In path->owing_ack. */
	struct list owing_ack;
};

struct tcp_link {
	struct link link;
	struct tcp_path *path;
	enum tcp_state state;
	struct tcp_sender tx;
	struct tcp_receiver rx;
	/* What the loop watches the socket for; 0 if it is not in the loop. */
	uint32_t events;
	/* Only poll() looks for its frames. */
	bool unwatched;
	bool to_self;

	/*
	 * In path->in_use while it holds buffers or has bytes in flight, and in
	 * path->closing at its end.
	 */
	struct list node;
	bool used_since_review;
	struct inet_pulse pulse;
	/* While closing: bytes that are not acknowledged, and when to give up. */
	uint64_t owed;
	uint64_t stall_deadline;
	uint64_t close_deadline;

	struct inet_conn conn;
};

struct tcp_path {
	struct path path;
	uint64_t polls;
	/* The link that was last read from, and how many times in a row. */
	struct tcp_link *recent;
	unsigned int streak;
	unsigned int open_count;
	unsigned int blocked_count;
	/* poll() does its work only when @polls has none of these bits. */
	unsigned int skip_mask;
	bool used_since_tick;
	bool armed_since_tick;
	/* An injection was refused since the last arming. */
	bool owes_wake;
	uint64_t polls_at_tick;
	uint64_t review_at;

	struct list unflushed;
	struct list joining;
	/* Links whose peer waits for an acknowledgement, and when it is due. */
	struct list owing_ack;
	uint64_t ack_at;
	struct list in_use;
	struct list closing;
	struct inet_listener listener;
	/* All links read into this, and keep only a partial frame. */
	char input[TCP_PARTIAL_MAX + TCP_READ_SIZE] __aligned(16);
};

static inline struct tcp_path *tcp_path_of(struct path *path)
{
	return container_of(path, struct tcp_path, path);
}

static inline struct tcp_link *tcp_link_of(struct link *link)
{
	return container_of(link, struct tcp_link, link);
}

static inline int tcp_socket(const struct tcp_link *link)
{
	return link->conn.watch.fd;
}

/* Has tick() look after the link's buffers and its bytes in flight. */
static inline void tcp_note_use(struct tcp_link *link)
{
	link->used_since_review = true;
	if (list_empty(&link->node))
		list_add_tail(&link->node, &link->path->in_use);
}

/* link.c */
int tcp_connect(struct path *path, const struct address *address,
		struct link **link);
int tcp_accept(struct inet_listener *listener, int sock);
void tcp_disconnect(struct link *link);
/* Reports the link as lost, which frees it. */
void tcp_link_fail(struct tcp_link *link, int err);
void tcp_link_free(struct tcp_link *link);
/* Has the loop watch for what the link now waits for. */
int tcp_link_watch(struct tcp_link *link);

/* send.c */
int tcp_send(struct link *link, const struct frame *frame, const void *payload);
void tcp_flush(struct path *path);
void tcp_hand_over(struct path *path);
void tcp_on_writable(struct tcp_link *link);
/* Returns whether the kernel counts the socket as writable. */
bool tcp_measure_room(struct tcp_link *link);

/* join.c. Stopping also sends what the kernel held; it returns an errno or 0. */
void tcp_start_joining(struct tcp_link *link);
int tcp_stop_joining(struct tcp_link *link);
void tcp_owe_ack(struct tcp_link *link);
/* Sends the acknowledgements that are owed, if they are due by @time. */
void tcp_send_acks(struct tcp_path *path, uint64_t time);

/* receive.c. Returns whether anything came. The link may be gone by then. */
bool tcp_receive(struct tcp_link *link);

/* poll.c */
bool tcp_poll(struct path *path);
bool tcp_arm(struct path *path);
void tcp_note_arrival(struct tcp_link *link);
/* Chooses how poll() looks for frames until the next tick. */
void tcp_review_polling(struct tcp_path *path);

/* linger.c. The first two free the link once it owes nothing or gives up. */
void tcp_linger_start(struct tcp_link *link);
void tcp_linger_step(struct tcp_link *link);
void tcp_linger_step_all(struct tcp_path *path);
/* Waits until no link is closing. */
void tcp_linger_finish(struct tcp_path *path);

#endif
