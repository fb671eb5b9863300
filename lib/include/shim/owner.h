/* SPDX-License-Identifier: MIT */
/*
 * Using an endpoint under another library's receive queue.
 *
 * The owner of a receive queue matches messages and completes receives. What
 * feeds the queue is one of its feeders: an endpoint, or a transport of the
 * owner's own. The owner makes one struct shim_feeder for each, and a message
 * that had to be queued is started or discarded by the feeder that queued it.
 * An endpoint's built-in queue works through this same contract.
 *
 * The owner calls shim_poll() on the endpoint for progress and for all other
 * completions. Its callbacks run inside calls on the endpoint or its feeder,
 * and must make no such call themselves. An envelope that is passed to one is
 * valid only during that call.
 *
 * On a thread-safe endpoint, callbacks run one at a time under its lock, on any
 * thread that calls it or on its progress thread. They may call
 * shim_endpoint_wake(). They must not close an endpoint or a region, or wait for
 * a thread that may be calling the endpoint. So an owner takes the feeder's lock()
 * before a lock of its own that the callbacks take.
 */
#ifndef SHIM_OWNER_H
#define SHIM_OWNER_H

#include <shim/message.h>

SHIM_BEGIN_DECLS

/**
 * struct shim_target - where a message goes; its size is fixed
 * @iov: the buffer
 * @iov_count: 0 to SHIM_IOV_MAX
 * @kind: enum shim_mem_kind, if known
 * @user_data: for shim_cancel() on the endpoint, once it has the target
 *
 * The owner keeps it, and @iov, until received().
 */
struct shim_target {
	const struct iovec *iov;
	uint32_t iov_count;
	uint32_t kind;
	void *user_data;
};

struct shim_feeder;

/**
 * struct shim_owner_ops - what a feeder asks of the owner
 * @struct_size: see common.h
 * @flags: zero
 * @match: takes the oldest receive that fits, or returns NULL. A message whose
 *	receive is cancelled may be offered again, also after its peer is lost.
 * @queue: keeps a copy of the whole envelope and returns any non-NULL name for
 *	it, or NULL if it cannot, which loses the sender its connection
 * @withdraw: the queued message of that name will never come, because of the
 *	positive errno @error. It is neither started nor discarded.
 * @received: hands back a target, with @len bytes in it and @error as in a
 *	completion
 * @lost: no more messages will come from @peer. Those still queued are whole.
 */
struct shim_owner_ops {
	uint32_t struct_size;
	uint32_t flags;
	struct shim_target *(*match)(struct shim_feeder *feeder,
				     const struct shim_envelope *envelope);
	void *(*queue)(struct shim_feeder *feeder,
		       const struct shim_envelope *envelope);
	void (*withdraw)(struct shim_feeder *feeder, void *queued, int error);
	void (*received)(struct shim_feeder *feeder, struct shim_target *target,
			 const struct shim_envelope *envelope, size_t len,
			 int error);
	void (*lost)(struct shim_feeder *feeder, shim_peer_t peer, int error);
};

/**
 * struct shim_feeder_ops - what the owner asks of a feeder
 * @struct_size: set by the feeder
 * @reserved: zero
 * @start_msg: delivers a queued untagged message into a target. That leads to
 *	one received(), maybe before this returns.
 * @start_tag: the same for a tagged one
 * @discard_msg: drops a queued untagged message; its send completes as done
 * @discard_tag: the same for a tagged one
 * @lock: NULL unless the endpoint is thread-safe. Keeps other threads out of it,
 *	so that no message comes or is withdrawn while the owner searches its queue
 *	and starts what it found. Until @unlock, make only the four calls above.
 * @unlock: by the same thread
 *
 * The owner makes one of these calls for each queued message, with its copy of
 * the envelope.
 */
struct shim_feeder_ops {
	uint32_t struct_size;
	uint32_t reserved;
	void (*start_msg)(struct shim_feeder *feeder,
			  const struct shim_envelope *envelope,
			  struct shim_target *target);
	void (*start_tag)(struct shim_feeder *feeder,
			  const struct shim_envelope *envelope,
			  struct shim_target *target);
	void (*discard_msg)(struct shim_feeder *feeder,
			    const struct shim_envelope *envelope);
	void (*discard_tag)(struct shim_feeder *feeder,
			    const struct shim_envelope *envelope);
	void (*lock)(struct shim_feeder *feeder);
	void (*unlock)(struct shim_feeder *feeder);
};

/**
 * struct shim_feeder - joins one feeder to its owner; its size is fixed
 * @owner_ops: set by the owner
 * @owner_data: the owner's own
 * @ops: set by the feeder
 * @data: the feeder's own
 */
struct shim_feeder {
	const struct shim_owner_ops *owner_ops;
	void *owner_data;
	const struct shim_feeder_ops *ops;
	void *data;
};

/**
 * shim_endpoint_feed() - make an endpoint feed the caller's receive queue
 * @ep: just opened
 * @feeder: with the owner's two fields set. It and its owner_ops must outlive
 *	@ep.
 *
 * The endpoint's own receive calls then give EOPNOTSUPP. Closing it gives EBUSY
 * while a message of it is queued; shim_endpoint_shutdown() stops more from
 * coming. shim_peer_remove() leaves queued messages to the owner.
 *
 * Return: 0, or a negative errno:
 * - EBUSY: @ep has had a peer, a receive or an owner
 * - EINVAL: a callback is missing
 */
int shim_endpoint_feed(struct shim_endpoint *ep, struct shim_feeder *feeder);

SHIM_END_DECLS

#endif
