/* SPDX-License-Identifier: GPL-2.0 */
/* Registration by descriptor, for a dma-buf and for a memfd in its place. */
#ifndef SELFTESTS_PROVIDER_DMABUF_CHECKS_H
#define SELFTESTS_PROVIDER_DMABUF_CHECKS_H

#include <sys/mman.h>

#include "libfabric/compat.h"
#include "rig.h"

#define FILE_SIZE (1 << 20)

static inline int register_file(struct node *node, struct mr_dmabuf range,
				struct fid_mr **mr)
{
	const struct fi_mr_attr attr = {
		.mr_iov = (const void *)&range,
		.iov_count = 1,
		.access = ALL_RIGHTS,
		.requested_key = 5,
	};

	return fi_mr_regattr(node->domain, &attr, MR_DMABUF, mr);
}

/* Closes @fd. The addresses that b uses for it have nothing behind them. */
static inline void check_transfers_by_descriptor(struct rig *rig, int fd)
{
	enum {
		OFFSET = 4096 + 24,
		LEN = 300000
	};
	char *view = mmap(NULL, FILE_SIZE, PROT_READ, MAP_SHARED, fd, 0);
	char *base = mmap(NULL, FILE_SIZE, PROT_NONE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct node *a = &rig->a, *b = &rig->b;
	static char host[LEN];
	struct fid_mr *mr;
	void *desc;

	MUST(view != MAP_FAILED && base != MAP_FAILED);
	MUST(register_file(b, (struct mr_dmabuf){ fd, 1, FILE_SIZE, base },
			   &mr) == -FI_EINVAL);
	MUST(!register_file(b, (struct mr_dmabuf){ fd, OFFSET, LEN, base },
			    &mr));
	close(fd);
	desc = fi_mr_desc(mr);

	fill(host, LEN, 1);
	MUST(!fi_write(a->ep, host, LEN, NULL, a->peer, 0, 5, NULL));
	rig_next(rig, a->tx);
	MUST(holds(view + OFFSET, LEN, 1));

	memset(host, 0, LEN);
	MUST(!fi_recv(a->ep, host, LEN, NULL, a->peer, NULL));
	MUST(!fi_send(b->ep, base + OFFSET, LEN, desc, b->peer, NULL));
	rig_next(rig, a->rx);
	rig_next(rig, b->tx);
	MUST(holds(host, LEN, 1));

	fill(host, 100, 2);
	MUST(!fi_recv(b->ep, base + OFFSET + 7, 100, desc, b->peer, NULL));
	MUST(!RETRY(rig, fi_inject(a->ep, host, 100, a->peer)));
	rig_next(rig, b->rx);
	MUST(holds(view + OFFSET + 7, 100, 2));

	MUST(fi_send(b->ep, base + OFFSET + 1, LEN, desc, b->peer, NULL) ==
	     -FI_EINVAL);
	MUST(!fi_close(&mr->fid));
	munmap(view, FILE_SIZE);
	munmap(base, FILE_SIZE);
}

#endif
