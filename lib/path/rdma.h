/* SPDX-License-Identifier: MIT */
/*
 * What a path adds if its hardware can write into a peer's memory. The sink
 * exposes a range under a key, and the source writes to that key. Neither is
 * ever needed: any call may fail, and frames then carry the bytes. The hardware
 * also serves regions, which peers read and write in batches.
 *
 * None of these makes an upcall. Disconnecting a link ends its operations, but
 * each must still be released.
 */
#ifndef SHIM_PATH_RDMA_H
#define SHIM_PATH_RDMA_H

#include <shim/mem.h>

#include "hmem/staging.h"
#include "path/path.h"

/* A remote key. Only the path at the other end of the link interprets it. */
struct rdma_key {
	uint64_t word[2];
};

/*
 * Either @mem or @chunk says what the bytes lie in. A path may keep a chunk
 * registered between uses. A call may shorten @len.
 */
struct rdma_range {
	char *addr;
	size_t len;
	const struct shim_mem_info *mem;
	struct hmem_chunk *chunk;
};

struct rdma_op {
	const struct rdma_ops *ops;
	/* For an operation from expose(): valid once poll() has given 0. */
	struct rdma_key key;
};

/* A region's registration for one link. */
struct rdma_region;

#define RDMA_BATCH_PIECES 64
#define RDMA_BATCH_BYTES MIB

/* Reads or writes of a peer's regions that end together. */
struct rdma_batch {
	const struct rdma_region_ops *ops;
	unsigned int count;
	/* After -ENOKEY from poll(): the piece whose key was refused. */
	unsigned int refused;
	/* Some of it may have taken effect. */
	bool started;
};

struct rdma_region_ops {
	/*
	 * Lets this link's peer, and no other, reach exactly @range with the
	 * SHIM_ACCESS_* in @access. With @may_remap, it pins no ordinary memory.
	 * Disconnecting the link frees @region.
	 */
	int (*serve)(struct link *link, const struct rdma_range *range,
		     uint32_t access, bool may_remap, struct rdma_key *key,
		     struct rdma_region **region);
	/* The peer cannot reach the range on return. Never waits for the peer. */
	void (*revoke)(struct rdma_region *region);

	int (*batch_new)(struct link *link, bool writes,
			 struct rdma_batch **batch);
	/*
	 * Adds a piece, which in a chunk must follow the last. If @scattered,
	 * its whole allocation is registered, for the pieces that follow. Gives
	 * -ENOKEY if @key is known to be revoked, -EMSGSIZE if copying @range
	 * costs less than registering it, and -ENOBUFS if other operations have
	 * taken all the room.
	 */
	int (*add)(struct rdma_batch *batch, struct rdma_range *range,
		   bool scattered, const struct rdma_key *key, uint64_t offset);
	void (*submit)(struct rdma_batch *batch);
	/*
	 * -EAGAIN until all has landed. -ESTALE means that the failure of
	 * another batch has ended this one, which may be made again.
	 */
	int (*poll)(struct rdma_batch *batch);
	/* As release() below. */
	bool (*release)(struct rdma_batch *batch);
};

struct rdma_ops {
	const struct rdma_region_ops *regions;

	/*
	 * Both give -ENOBUFS if other operations have taken all the room, and
	 * write() gives -EAGAIN if some will end without the peer's help.
	 * @offset counts from the start of the range that @key exposes.
	 */
	int (*expose)(struct link *link, struct rdma_range *range,
		      struct rdma_op **op);
	int (*write)(struct link *link, struct rdma_range *range,
		     const struct rdma_key *key, uint64_t offset,
		     struct rdma_op **op);

	/* -EAGAIN until the key works or the bytes have arrived, or an error. */
	int (*poll)(struct rdma_op *op);
	/*
	 * Invalidates the key, or waits for the write. Returns true, and frees
	 * @op, once the hardware is done with the range, which takes well under
	 * a second whatever the peer does. @early says that the peer may yet
	 * use the key.
	 */
	bool (*release)(struct rdma_op *op, bool early);
};

#endif
