/* SPDX-License-Identifier: MIT */
/*
 * Reading, writing and updating a peer's memory. Each operation completes when it
 * has taken effect there. Atomics from one endpoint on one region take effect in
 * order; nothing else is ordered until it completes.
 *
 * The peer's endpoint must make progress for atomics, and for the first use of a
 * key. Later reads and writes need nothing from it if the memory is mapped,
 * granted by the module or served by a NIC. shim_peer_query() counts those as
 * SHIM_PROTOCOL_DIRECT, and otherwise says why the peer was needed.
 *
 * A write or an atomic that fails, but for ECANCELED, may have taken effect, in
 * part or in whole.
 *
 * Errors in completions: ENOKEY, no such region, or it was closed; EACCES, the
 * region does not allow it; ERANGE, the range is not inside the region.
 */
#ifndef SHIM_RMA_H
#define SHIM_RMA_H

#include <shim/mem.h>
#include <shim/message.h>

SHIM_BEGIN_DECLS

/* Most bytes that one atomic operation updates. */
#define SHIM_ATOMIC_LEN_MAX 2048

/* Memory that peers may use. */
struct shim_region;

/* Use the key in the options, not a random one; -EEXIST if it is taken. */
#define SHIM_REGION_FIXED_KEY (1u << 0)
/*
 * The program may replace pages of the memory while the region is open, as by
 * mmap() or madvise(). An RDMA NIC without on-demand paging would keep using the
 * old ones, so the owner's progress serves the region in its place.
 */
#define SHIM_REGION_MAY_REMAP (1u << 1)

/**
 * struct shim_region_opts - options of a region
 * @struct_size: see common.h
 * @flags: SHIM_REGION_*
 * @access: SHIM_ACCESS_* for peers; 0 for all that the memory allows
 * @kind: enum shim_mem_kind, if known
 * @key: with SHIM_REGION_FIXED_KEY
 * @first_offset: the offset by which peers name the first byte
 * @user_data: comes in SHIM_OP_REMOTE_WRITE completions
 */
struct shim_region_opts {
	uint32_t struct_size;
	uint32_t flags;
	uint32_t access;
	uint32_t kind;
	uint64_t key;
	uint64_t first_offset;
	void *user_data;
};

/**
 * shim_region_open() - let peers use a range of memory
 * @ep: the endpoint
 * @buf: memory of any kind, which must outlive the region
 * @len: bytes
 * @opts: or NULL
 * @region: gets the region, whose key shim_region_key() gives
 *
 * Return: 0, or a negative errno:
 * - EEXIST: a region of the endpoint or of its context has the fixed key
 * - EACCES: writing is asked for, and the memory is read-only
 * - EPERM: the memory needs vendor calls, which are off
 * - ENOSPC: the endpoint has too many regions
 */
int shim_region_open(struct shim_endpoint *ep, void *buf, size_t len,
		     const struct shim_region_opts *opts,
		     struct shim_region **region);

/**
 * shim_context_region_open() - let the peers of every endpoint use a range of
 *	memory
 * @ctx: the context
 * @buf: memory of any kind, which must outlive the region
 * @len: bytes
 * @opts: or NULL
 * @region: gets the region, whose key shim_region_key() gives
 *
 * Each endpoint of @ctx, open now or later, serves the region as if it were its
 * own, and may close before it. SHIM_ENDPOINT_NO_CONTEXT_READ and
 * SHIM_ENDPOINT_NO_CONTEXT_WRITE take rights away on one endpoint. Where an
 * endpoint has its own region with the same key, its peers reach that one.
 *
 * Any thread may call this while others use the endpoints. That is not so for
 * shim_region_close().
 *
 * Return: 0, or a negative errno:
 * - EEXIST: a region of the context has the fixed key
 * - EACCES: writing is asked for, and the memory is read-only
 * - EPERM: the memory needs vendor calls, which are off
 * - ENOSPC: the context has 1,048,576 regions
 */
int shim_context_region_open(struct shim_context *ctx, void *buf, size_t len,
			     const struct shim_region_opts *opts,
			     struct shim_region **region);

/**
 * shim_region_key() - get a region's key
 * @region: the region
 *
 * Return: the key. Any peer that has it may use the region.
 */
uint64_t shim_region_key(const struct shim_region *region);

/**
 * shim_region_close() - take memory back from peers
 * @region: or NULL
 *
 * Once this returns, no write lands in the memory and no read of it succeeds,
 * wherever a peer is stopped. It never waits for a peer.
 *
 * It ends the accesses in progress, so for the thread rules it is a call on the
 * region's endpoint. For a region of a context, it is a call on each endpoint of
 * the context, except those with both SHIM_ENDPOINT_NO_CONTEXT_READ and
 * SHIM_ENDPOINT_NO_CONTEXT_WRITE. A thread-safe endpoint may even be closing.
 *
 * Return: 0, or a negative errno.
 */
int shim_region_close(struct shim_region *region);

/**
 * shim_write(), shim_read() - start a copy into or out of a peer's region
 * @ep: the endpoint
 * @msg: the peer, the local buffer and the user data
 * @key: the region's
 * @offset: of the first byte, counted as the region's first_offset says
 *
 * @msg may have SHIM_MSG_QUIET, _FENCE and _STREAM. A write may also have
 * SHIM_MSG_INJECT, which frees the buffer on return, SHIM_MSG_CANCELABLE, and
 * SHIM_MSG_DATA, which makes a SHIM_OP_REMOTE_WRITE completion at the peer.
 *
 * Return: 0 if it was accepted, or a negative errno as from shim_sendmsg(), or:
 * - EACCES: the buffer of a read is read-only
 */
int shim_write(struct shim_endpoint *ep, const struct shim_msg *msg,
	       uint64_t key, uint64_t offset);
int shim_read(struct shim_endpoint *ep, const struct shim_msg *msg,
	      uint64_t key, uint64_t offset);

/* Most segments in a list. */
#define SHIM_LIST_MAX (1u << 20)

/**
 * struct shim_rma_segment - one piece of a list; its size is fixed
 * @buf: the local memory, of any kind
 * @key: of the peer's region
 * @offset: of the first byte there, as for shim_write()
 * @len: bytes
 */
struct shim_rma_segment {
	void *buf;
	uint64_t key;
	uint64_t offset;
	uint64_t len;
};

/**
 * shim_write_list(), shim_read_list() - start copying many pieces into or out
 *	of a peer's regions
 * @ep: the endpoint
 * @msg: the peer and the user data, and no buffer. Its kind is that of every
 *	local piece. It may have SHIM_MSG_QUIET, SHIM_MSG_CANCELABLE,
 *	SHIM_MSG_FENCE, SHIM_MSG_STREAM and SHIM_MSG_DATA.
 * @segments: in any order, over any number of regions; free on return
 * @count: 0 to SHIM_LIST_MAX
 *
 * A list is one operation, with one SHIM_OP_WRITE or SHIM_OP_READ completion.
 * Where the pieces that it writes overlap, any of them may win. If a segment's
 * key, rights or range are wrong, the list fails: the completion's tag is that
 * segment's index, and shim_peer_query() names it too.
 *
 * With SHIM_MSG_DATA, the owner gets one SHIM_OP_REMOTE_WRITE or
 * SHIM_OP_REMOTE_READ completion once every byte has landed, and none if the
 * list fails. It has the user data of the first segment's region, or NULL if
 * there is no segment or that region has closed since. So even a read list can
 * end with EINPROGRESS after a cancel, if it has SHIM_MSG_DATA: the owner may
 * still get that completion.
 *
 * Return: 0 if it was accepted, or a negative errno as from shim_read(), or:
 * - EMSGSIZE: there are too many segments
 */
int shim_write_list(struct shim_endpoint *ep, const struct shim_msg *msg,
		    const struct shim_rma_segment *segments, size_t count);
int shim_read_list(struct shim_endpoint *ep, const struct shim_msg *msg,
		   const struct shim_rma_segment *segments, size_t count);

/* The type of an atomic's elements. */
enum shim_atomic_type {
	SHIM_TYPE_INT8,
	SHIM_TYPE_UINT8,
	SHIM_TYPE_INT16,
	SHIM_TYPE_UINT16,
	SHIM_TYPE_INT32,
	SHIM_TYPE_UINT32,
	SHIM_TYPE_INT64,
	SHIM_TYPE_UINT64,
	SHIM_TYPE_FLOAT,
	SHIM_TYPE_DOUBLE,
};

/* What an atomic does to each element, with its operand. */
enum shim_atomic_op {
	/* Changes nothing, and needs no operand. */
	SHIM_ATOMIC_READ,
	SHIM_ATOMIC_WRITE,
	SHIM_ATOMIC_MINIMUM,
	SHIM_ATOMIC_MAXIMUM,
	SHIM_ATOMIC_SUM,
	SHIM_ATOMIC_PRODUCT,
	SHIM_ATOMIC_LOGICAL_AND,
	SHIM_ATOMIC_LOGICAL_OR,
	SHIM_ATOMIC_LOGICAL_XOR,
	/* Integers only. */
	SHIM_ATOMIC_AND,
	SHIM_ATOMIC_OR,
	SHIM_ATOMIC_XOR,
	/* Writes the operand's bits where compare has ones. Integers only. */
	SHIM_ATOMIC_SWAP_MASKED,
	/* Writes the operand if compare is ==, !=, <, <=, > or >= the target. */
	SHIM_ATOMIC_SWAP_EQ,
	SHIM_ATOMIC_SWAP_NE,
	SHIM_ATOMIC_SWAP_LT,
	SHIM_ATOMIC_SWAP_LE,
	SHIM_ATOMIC_SWAP_GT,
	SHIM_ATOMIC_SWAP_GE,
};

/**
 * struct shim_atomic_args - an update of an array, element by element
 * @struct_size: see common.h
 * @op: enum shim_atomic_op
 * @type: enum shim_atomic_type
 * @count: elements, at least 1
 * @operand: @count elements; free on return
 * @compare: likewise, for SHIM_ATOMIC_SWAP_*
 */
struct shim_atomic_args {
	uint32_t struct_size;
	uint32_t op;
	uint32_t type;
	uint32_t count;
	const void *operand;
	const void *compare;
};

/**
 * shim_atomic() - start an atomic update of a peer's region
 * @ep: the endpoint
 * @msg: the peer and the user data. Its buffer gets the old values, and is as
 *	long as the array, or empty. It may have SHIM_MSG_QUIET,
 *	SHIM_MSG_FENCE and SHIM_MSG_DATA.
 * @key: the region's
 * @offset: of the first element, as for shim_write()
 * @atomic: the update
 *
 * It completes as SHIM_OP_FETCH if there is a buffer, and otherwise as
 * SHIM_OP_ATOMIC. An aligned element in memory that the CPU reaches is updated
 * with an atomic instruction; any other is atomic only against operations
 * through the same endpoint.
 *
 * Return: 0 if it was accepted, or a negative errno as from shim_read(), or:
 * - EMSGSIZE: the array is longer than SHIM_ATOMIC_LEN_MAX
 * - EINVAL: the array is empty, or the buffer has another length
 * - EOPNOTSUPP: the operation does not exist for this type
 */
int shim_atomic(struct shim_endpoint *ep, const struct shim_msg *msg,
		uint64_t key, uint64_t offset,
		const struct shim_atomic_args *atomic);

SHIM_END_DECLS

#endif
