/* SPDX-License-Identifier: MIT */
/*
 * What a path adds if its hardware can write into a peer's memory. The sink
 * exposes a range under a key, and the source writes to that key. Neither is
 * ever needed: any call may fail, and frames then carry the bytes.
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

struct rdma_ops {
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
