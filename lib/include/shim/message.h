/* SPDX-License-Identifier: MIT */
/*
 * Sending and receiving.
 *
 * An operation that is accepted completes exactly once. Its completion, also
 * of a failure or a cancel, hands the buffer back. -EAGAIN means "not
 * accepted": call shim_poll() and try again.
 *
 * Messages from one peer are matched in the order sent, each to the oldest
 * receive that fits; they may complete in another order. Tagged and untagged
 * messages never match each other. Buffers may be memory of any kind.
 */
#ifndef SHIM_MESSAGE_H
#define SHIM_MESSAGE_H

#include <shim/endpoint.h>
#include <sys/uio.h>

SHIM_BEGIN_DECLS

#define SHIM_MSG_LEN_MAX (UINT64_C(1) << 46)
#define SHIM_IOV_MAX 8
#define SHIM_INJECT_MAX 256
/* Operations in flight plus completions not yet read, per endpoint. */
#define SHIM_OPS_MAX (1u << 20)

enum shim_op {
	SHIM_OP_SEND = 1,
	SHIM_OP_RECV,
	SHIM_OP_WRITE,
	SHIM_OP_READ,
	SHIM_OP_ATOMIC,
	/* An atomic that returns the old values. */
	SHIM_OP_FETCH,
	/* The end of a SHIM_MSG_MULTI receive, after all its messages. */
	SHIM_OP_MULTI_RECV,
	/* A peer's operations on our regions; see rma.h. */
	SHIM_OP_REMOTE_WRITE,
	SHIM_OP_REMOTE_READ,
	/* Not an operation: see SHIM_ENDPOINT_PEER_EVENTS. */
	SHIM_OP_PEER_LOST,
};

/* The message has a tag. */
#define SHIM_MSG_TAGGED (1u << 0)
/* The message carries 64 bits of data for the receiver's completion. */
#define SHIM_MSG_DATA (1u << 1)
/* Make a completion only on failure. The counters still count. */
#define SHIM_MSG_QUIET (1u << 2)
/*
 * Send up to SHIM_INJECT_MAX bytes during the call, or give -EAGAIN. The
 * buffer is free on return. Together with SHIM_MSG_CONFIRM, and for a write,
 * the bytes may instead be copied and sent by later progress.
 */
#define SHIM_MSG_INJECT (1u << 3)
/* Complete a send only once the peer's endpoint holds the whole message. */
#define SHIM_MSG_CONFIRM (1u << 4)
/*
 * Keep shim_cancel() prompt for CUDA memory too. A peer that reads it by IPC
 * must be waited for, so such a send is staged instead.
 */
#define SHIM_MSG_CANCELABLE (1u << 5)
/*
 * Receive message after message into one buffer, each at the next multiple of
 * 8 bytes and with its own SHIM_OP_RECV completion. It ends when less than
 * min_free is left, or when the next message does not fit the rest.
 */
#define SHIM_MSG_MULTI (1u << 6)

/**
 * struct shim_msg - an operation in full
 * @struct_size: see common.h
 * @flags: SHIM_MSG_*
 * @iov: the buffer; the array itself is free on return
 * @iov_count: 0 to SHIM_IOV_MAX
 * @kind: enum shim_mem_kind of all of @iov, if known; it saves finding out
 * @peer: a receive may name SHIM_PEER_ANY
 * @tag: with SHIM_MSG_TAGGED
 * @ignore: the bits of @tag that a receive does not compare
 * @data: with SHIM_MSG_DATA
 * @min_free: with SHIM_MSG_MULTI
 * @user_data: comes back in the completion
 */
struct shim_msg {
	uint32_t struct_size;
	uint32_t flags;
	const struct iovec *iov;
	uint32_t iov_count;
	uint32_t kind;
	shim_peer_t peer;
	uint64_t tag;
	uint64_t ignore;
	uint64_t data;
	uint64_t min_free;
	void *user_data;
};

/**
 * struct shim_completion - the end of an operation; its size is fixed
 * @user_data: as given to the operation
 * @op: enum shim_op
 * @error: 0 or a positive errno. EMSGSIZE: the message was longer than the
 *	buffer, which holds its start. ECANCELED: cancelled at either end. For
 *	any other, shim_peer_query() has the cause.
 * @flags: the operation's SHIM_MSG_*; for a receive, SHIM_MSG_DATA is the
 *	sender's
 * @len: bytes moved; 0 on any error but EMSGSIZE. For SHIM_OP_MULTI_RECV, how
 *	much of the buffer was used.
 * @msg_len: length of the whole message
 * @tag: the message's tag
 * @peer: the other side
 * @data: with SHIM_MSG_DATA
 * @buf: where the buffer that is handed back starts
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

/* Both give the peer's error if it is lost and no message of it fits. */
int shim_sendmsg(struct shim_endpoint *ep, const struct shim_msg *msg);
int shim_recvmsg(struct shim_endpoint *ep, const struct shim_msg *msg);

/* Short forms, for one buffer and no flag but SHIM_MSG_TAGGED. */
int shim_send(struct shim_endpoint *ep, shim_peer_t peer, const void *buf,
	      size_t len, void *user_data);
int shim_recv(struct shim_endpoint *ep, shim_peer_t peer, void *buf, size_t len,
	      void *user_data);
int shim_tsend(struct shim_endpoint *ep, shim_peer_t peer, const void *buf,
	       size_t len, uint64_t tag, void *user_data);
int shim_trecv(struct shim_endpoint *ep, shim_peer_t peer, void *buf,
	       size_t len, uint64_t tag, uint64_t ignore, void *user_data);

/**
 * struct shim_envelope - a message that has arrived; its size is fixed
 * @peer: its sender
 * @tag: with SHIM_MSG_TAGGED, and otherwise 0
 * @data: with SHIM_MSG_DATA, and otherwise 0
 * @len: its length
 * @flags: those two flags
 * @cookie_type: private to the library
 * @reserved: zero
 * @cookie: private to the library
 */
struct shim_envelope {
	shim_peer_t peer;
	uint64_t tag;
	uint64_t data;
	uint64_t len;
	uint32_t flags;
	uint8_t cookie_type;
	uint8_t reserved[3];
	uint64_t cookie;
};

struct shim_claim;

/*
 * Makes progress, and describes the message that the receive @filter would
 * get, or gives -ENOMSG. Unless @claim is NULL, the message is taken off the
 * queue for one of the two calls below, either of which ends the claim.
 */
int shim_peek(struct shim_endpoint *ep, const struct shim_msg *filter,
	      struct shim_envelope *envelope, struct shim_claim **claim);
/* Ignores the peer, the tag and SHIM_MSG_TAGGED in @msg. */
int shim_claim_recv(struct shim_endpoint *ep, struct shim_claim *claim,
		    const struct shim_msg *msg);
/* The send completes as done. */
int shim_claim_discard(struct shim_endpoint *ep, struct shim_claim *claim);

/*
 * Cancels one pending operation with this @user_data, or gives -ENOENT. It
 * then completes without the peer's help, as done or with ECANCELED. A receive
 * that had been matched uses up its message, whose length is then in msg_len,
 * even if the send has completed.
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

/*
 * Reads how many operations of one type have succeeded and failed so far, with
 * a completion or without. It makes no progress. Either pointer may be NULL.
 */
int shim_counter_read(struct shim_endpoint *ep, enum shim_op op, uint64_t *done,
		      uint64_t *failed);

SHIM_END_DECLS

#endif
