/* SPDX-License-Identifier: MIT */
/*
 * Sending and receiving.
 *
 * An operation that is accepted completes exactly once. Its completion, also
 * of a failure or a cancel, hands the buffer back. -EAGAIN means "not
 * accepted": call shim_poll() and try again.
 *
 * Messages from one peer are matched in the order sent, each to the oldest
 * receive that fits. Tagged and untagged messages never match each other.
 */
#ifndef SHIM_MESSAGE_H
#define SHIM_MESSAGE_H

#include <shim/endpoint.h>

SHIM_BEGIN_DECLS

enum shim_op {
	SHIM_OP_SEND = 1,
	SHIM_OP_RECV,
	/* Not an operation: see SHIM_ENDPOINT_PEER_EVENTS. */
	SHIM_OP_PEER_LOST,
};

/* The message has a tag. */
#define SHIM_MSG_TAGGED (1u << 0)

/**
 * struct shim_completion - the end of an operation; its size is fixed
 * @user_data: as given to the operation
 * @op: enum shim_op
 * @flags: SHIM_MSG_*
 * @error: 0 or a positive errno. EMSGSIZE: the message was longer than the
 *	buffer, which holds its start. ECANCELED: cancelled, here or by the
 *	sender. Any other: see shim_peer_query().
 * @len: bytes sent, or received into the buffer
 * @msg_len: length of the whole message
 * @tag: the message's tag
 * @peer: the other side
 * @data: zero
 * @buf: the buffer that is handed back
 */
struct shim_completion {
	void *user_data;
	uint16_t op;
	uint16_t error;
	uint32_t flags;
	uint64_t len;
	uint64_t msg_len;
	uint64_t tag;
	shim_peer_t peer;
	uint64_t data;
	void *buf;
};

/* @buf may be memory of any kind. A receive may name SHIM_PEER_ANY. */
int shim_send(struct shim_endpoint *ep, shim_peer_t peer, const void *buf,
	      size_t len, void *user_data);
int shim_recv(struct shim_endpoint *ep, shim_peer_t peer, void *buf, size_t len,
	      void *user_data);

/* A receive matches a tag that equals @tag in all bits outside @ignore. */
int shim_tsend(struct shim_endpoint *ep, shim_peer_t peer, const void *buf,
	       size_t len, uint64_t tag, void *user_data);
int shim_trecv(struct shim_endpoint *ep, shim_peer_t peer, void *buf,
	       size_t len, uint64_t tag, uint64_t ignore, void *user_data);

/*
 * Cancels the oldest pending operation with this @user_data, or gives -ENOENT.
 * It then completes without the peer's help, as done or with ECANCELED.
 */
int shim_cancel(struct shim_endpoint *ep, void *user_data);

/* Makes progress, and returns the number of completions stored: 0 to @max. */
int shim_poll(struct shim_endpoint *ep, struct shim_completion *completions,
	      unsigned int max);

/*
 * Like shim_poll(), but waits up to @timeout_ms (-1: forever) for the first
 * completion. It spins briefly and then sleeps. A signal that interrupts the
 * sleep gives -EINTR.
 */
int shim_wait(struct shim_endpoint *ep, struct shim_completion *completions,
	      unsigned int max, int timeout_ms);

SHIM_END_DECLS

#endif
