/* SPDX-License-Identifier: MIT */
/* Memory of every kind: allocate it, identify it and copy it. */
#ifndef SHIM_MEM_H
#define SHIM_MEM_H

#include <shim/common.h>

SHIM_BEGIN_DECLS

enum shim_mem_kind {
	/* Find out from the pointer; when allocating, host. */
	SHIM_MEM_AUTO,
	SHIM_MEM_HOST,
	SHIM_MEM_DMABUF,
	SHIM_MEM_CUDA,
	SHIM_MEM_ZE,
	SHIM_MEM_ROCR,
};

#define SHIM_ACCESS_READ (1u << 0)
#define SHIM_ACCESS_WRITE (1u << 1)

/*
 * A peer that is sent part of this allocation may map and read all of it, so
 * that large messages take one copy.
 */
#define SHIM_MEM_PEER_VISIBLE (1u << 0)
/* Reported only: the CPU can load and store through the pointer. */
#define SHIM_MEM_CPU_ACCESS (1u << 1)
/* Reported only: bracket that with shim_mem_begin_access() and its end. */
#define SHIM_MEM_NEEDS_SYNC (1u << 2)

/**
 * struct shim_mem_opts - options of shim_mem_alloc() and shim_mem_map_fd()
 * @struct_size: see common.h
 * @flags: SHIM_MEM_PEER_VISIBLE
 * @kind: enum shim_mem_kind
 * @device: which device of that kind, from 0
 */
struct shim_mem_opts {
	uint32_t struct_size;
	uint32_t flags;
	uint32_t kind;
	uint32_t device;
};

/**
 * struct shim_mem_info - the allocation that a pointer lies in
 * @struct_size: set by the caller
 * @flags: SHIM_MEM_* flags
 * @kind: enum shim_mem_kind
 * @device: which device of that kind
 * @base: its first byte; NULL for ordinary host memory
 * @size: its length; 0 for ordinary host memory
 * @id: never repeats within a context and kind; 0 for ordinary host memory
 */
struct shim_mem_info {
	uint32_t struct_size;
	uint32_t flags;
	uint32_t kind;
	uint32_t device;
	void *base;
	size_t size;
	uint64_t id;
};

/* "host", "dmabuf", "cuda", "ze" or "rocr"; NULL for anything else. */
const char *shim_mem_kind_name(enum shim_mem_kind kind);

int shim_mem_kind_support(struct shim_context *ctx, enum shim_mem_kind kind,
			  struct shim_support *support);

/* Allocates memory that can be exported without the module. */
int shim_mem_alloc(struct shim_context *ctx, size_t size,
		   const struct shim_mem_opts *opts, void **ptr);

/* Maps a whole dma-buf or memfd as an allocation. @fd stays the caller's. */
int shim_mem_map_fd(struct shim_context *ctx, int fd,
		    const struct shim_mem_opts *opts, void **ptr);

/* Undoes either of the two above. Accepts NULL. */
int shim_mem_free(struct shim_context *ctx, void *ptr);

int shim_mem_query(struct shim_context *ctx, const void *ptr,
		   struct shim_mem_info *info);

/* Copies between any two kinds, after any fences, and waits for the end. */
int shim_mem_copy(struct shim_context *ctx, void *dst, const void *src,
		  size_t len);

/*
 * Bracket direct CPU access, with the same SHIM_ACCESS_* in both calls. Begin
 * waits up to @timeout_ms (-1: forever) for a dma-buf's fences, and then gives
 * -ETIMEDOUT. Both do nothing for host memory.
 */
int shim_mem_begin_access(struct shim_context *ctx, const void *ptr,
			  uint32_t access, int timeout_ms);
int shim_mem_end_access(struct shim_context *ctx, const void *ptr,
			uint32_t access);

/*
 * Gets a dma-buf that covers the range, and the offset of @ptr in it. Never
 * close @fd: hand it back with shim_mem_put_dmabuf_fd().
 */
int shim_mem_get_dmabuf_fd(struct shim_context *ctx, const void *ptr,
			   size_t len, int *fd, uint64_t *offset);
int shim_mem_put_dmabuf_fd(struct shim_context *ctx, int fd);

SHIM_END_DECLS

#endif
