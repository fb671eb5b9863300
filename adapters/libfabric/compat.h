/* SPDX-License-Identifier: MIT */
/*
 * What libfabric gained after 1.17, so that one binary built against 1.17
 * serves later versions too, and what later headers have dropped. The numbers
 * and layouts are libfabric's ABI.
 */
#ifndef SHIM_PROVIDER_COMPAT_H
#define SHIM_PROVIDER_COMPAT_H

#include <rdma/fi_eq.h>

#ifndef container_of
#define container_of(ptr, type, field) \
	((type *)((char *)(ptr)-offsetof(type, field)))
#endif
#ifndef count_of
#define count_of(array) (sizeof(array) / sizeof((array)[0]))
#endif

/* Version 2 warns at each use of its names for these. */
#define MR_BASIC (1 << 0)
#define MR_SCALABLE (1 << 1)
#define REG_MR (1ULL << 59)

#define PROV_SPECIFIC (1U << 31)
#define PROGRESS_CONTROL_UNIFIED (FI_PROGRESS_MANUAL + 1)
#define HAVE_PEER_API (FI_MAJOR_VERSION >= 2)

/* libfabric passes over a provider that is older than the request. */
#define NEWEST_API FI_VERSION(2, 6)

enum {
	OPT_CUDA_API_PERMITTED = 10,
	OPT_SHARED_MEMORY_PERMITTED,
	OPT_MAX_MSG_SIZE,
	OPT_MAX_TAGGED_SIZE,
	OPT_MAX_RMA_SIZE,
	OPT_MAX_ATOMIC_SIZE,
	OPT_INJECT_MSG_SIZE,
	OPT_INJECT_TAGGED_SIZE,
	OPT_INJECT_RMA_SIZE,
	OPT_INJECT_ATOMIC_SIZE,
};

/* With this flag, fi_mr_attr.mr_iov points at a struct mr_dmabuf. */
#define MR_DMABUF (1ULL << 40)

struct mr_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};

/* From this version on, struct fi_cq_err_entry ends with the source. */
#define ERR_SOURCE_API FI_VERSION(1, 20)

static inline fi_addr_t *err_entry_source(struct fi_cq_err_entry *entry)
{
	const size_t end = offsetof(struct fi_cq_err_entry, err_data_size) +
			   sizeof(entry->err_data_size);
	const size_t align = _Alignof(struct { fi_addr_t source; });

	return (fi_addr_t *)((char *)entry + (end + align - 1) / align * align);
}

#endif
