/* SPDX-License-Identifier: MIT */
/* Memory of every kind: allocate it, identify it and copy it. */
#ifndef SHIM_MEM_H
#define SHIM_MEM_H

#include <shim/common.h>

SHIM_BEGIN_DECLS

/* Where memory lives, and whose driver manages it. */
enum shim_mem_kind {
	/* Find out from the pointer; when allocating, host. */
	SHIM_MEM_AUTO,
	SHIM_MEM_HOST,
	SHIM_MEM_DMABUF,
	SHIM_MEM_CUDA,
	SHIM_MEM_ZE,
	SHIM_MEM_ROCR,
};

/* The right, or the intent, to read. */
#define SHIM_ACCESS_READ (1u << 0)
/* The right, or the intent, to write. */
#define SHIM_ACCESS_WRITE (1u << 1)

/* The flags start above the kinds, so that one in the other's place is refused. */

/*
 * A peer that is sent part of this allocation, or may read a region in it, may
 * map and read all of it. Large messages then take one copy, and reads need no
 * help from the owner.
 */
#define SHIM_MEM_PEER_VISIBLE (1u << 8)
/*
 * Reported only: the CPU can load and store through the pointer. Managed memory
 * allows that too, but it may migrate, and has SHIM_MEM_MANAGED instead.
 */
#define SHIM_MEM_CPU_ACCESS (1u << 9)
/* Reported only: CPU access needs shim_mem_begin_access() and its end. */
#define SHIM_MEM_NEEDS_SYNC (1u << 10)
/* Reported only: it cannot be written here. */
#define SHIM_MEM_READ_ONLY (1u << 11)
/* Reported only: it is no import, and can be exported without the module. */
#define SHIM_MEM_SHAREABLE (1u << 12)
/* Reported only: importers do not keep it alive, so it must outlive them. */
#define SHIM_MEM_LEGACY_IPC (1u << 13)
/*
 * CUDA memory from cuMemCreate(), which is shared by descriptor. Also reported
 * for ROCr's virtual memory.
 */
#define SHIM_MEM_VMM (1u << 14)
/* CUDA managed or Level Zero shared memory, which cannot be exported. */
#define SHIM_MEM_MANAGED (1u << 15)
/* Reported only: it is from a stream-ordered pool, as by cudaMallocAsync(). */
#define SHIM_MEM_POOL (1u << 16)

/**
 * struct shim_mem_opts - options of shim_mem_alloc() and shim_mem_map_fd()
 * @struct_size: see common.h
 * @flags: SHIM_MEM_PEER_VISIBLE, and SHIM_MEM_VMM or SHIM_MEM_MANAGED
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
 * @device: which device of that kind; for an import, the one it is mapped for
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

/**
 * shim_mem_kind_name() - name a kind of memory
 * @kind: from SHIM_MEM_HOST up; the kinds have no gaps
 *
 * Return: "host", "dmabuf", "cuda", "ze" or "rocr"; NULL for anything else.
 */
const char *shim_mem_kind_name(enum shim_mem_kind kind);

/**
 * shim_mem_kind_support() - find out whether a kind of memory works here
 * @ctx: the context
 * @kind: not SHIM_MEM_AUTO
 * @support: gets the answer
 *
 * Loads and starts the vendor's library. The error in @support is ENOSYS if the
 * kind was not built, ELIBACC if its library is missing, ELIBBAD if that is a
 * stub or too old, ENODEV without a device, and EPERM with vendor calls off.
 *
 * Return: 0, whether or not the kind works, or a negative errno.
 */
int shim_mem_kind_support(struct shim_context *ctx, enum shim_mem_kind kind,
			  struct shim_support *support);

/**
 * shim_mem_alloc() - allocate memory that can be exported without the module
 * @ctx: the context
 * @size: bytes, from 0
 * @opts: or NULL, for host memory
 * @ptr: gets a host or device pointer
 *
 * Host memory and dma-bufs start as zeros.
 *
 * Return: 0, or a negative errno, which may be any of shim_mem_kind_support():
 * - ENOMEM: the machine, the cgroup or the device has too little memory
 * - ENODEV: there is no such device
 * - EACCES: no dma-buf allocator may be opened
 * - EOPNOTSUPP: this kind cannot be SHIM_MEM_VMM or SHIM_MEM_MANAGED
 * - EFBIG: host memory of this size exceeds RLIMIT_FSIZE
 */
int shim_mem_alloc(struct shim_context *ctx, size_t size,
		   const struct shim_mem_opts *opts, void **ptr);

/**
 * shim_mem_map_fd() - map a whole dma-buf or memfd as an allocation
 * @ctx: the context
 * @fd: stays the caller's
 * @opts: or NULL; a kind in it must be the file's, and the device is ignored
 * @ptr: gets the mapping, which is read-only if the file is
 *
 * A memfd is sealed against shrinking if the call succeeds.
 *
 * Return: 0, or a negative errno:
 * - EINVAL: @fd is another kind of file, or a memfd that cannot be sealed
 */
int shim_mem_map_fd(struct shim_context *ctx, int fd,
		    const struct shim_mem_opts *opts, void **ptr);

/**
 * shim_mem_free() - free an allocation
 * @ctx: its context
 * @ptr: from shim_mem_alloc() or shim_mem_map_fd(), or NULL
 *
 * Its exports go stale, and must still be released. Enforced ones are revoked;
 * if a sandbox may block that, shim_export_revoke() makes sure.
 *
 * Return: 0, or a negative errno:
 * - EINVAL: @ptr is not the start of an allocation of @ctx
 */
int shim_mem_free(struct shim_context *ctx, void *ptr);

/**
 * shim_mem_query() - identify a pointer
 * @ctx: the context
 * @ptr: anywhere in memory of any kind, whoever allocated it
 * @info: gets the answer
 *
 * A pointer that neither libshim nor a loaded GPU library knows is ordinary
 * host memory.
 *
 * Return: 0, or a negative errno.
 */
int shim_mem_query(struct shim_context *ctx, const void *ptr,
		   struct shim_mem_info *info);

/**
 * shim_mem_copy() - copy between any two kinds of memory
 * @ctx: the context
 * @dst: where to
 * @src: where from
 * @len: bytes
 *
 * Waits for any fences, and for the end of the copy. A copy that fails may have
 * written part of @dst.
 *
 * Return: 0, or a negative errno:
 * - EINVAL: a range runs out of its allocation, or ranges of device memory
 *   overlap
 * - EACCES: @dst is read-only
 * - ESTALE: a reset of the device has destroyed the memory
 * - EIO: the device failed
 */
int shim_mem_copy(struct shim_context *ctx, void *dst, const void *src,
		  size_t len);

/**
 * shim_mem_wait_stream() - wait for the work that is now queued on a GPU stream
 * @ctx: the context
 * @ptr: memory of the stream's vendor; NULL if the program uses only one
 * @stream: a CUstream or cudaStream_t, a Level Zero immediate command list, or a
 *	hipStream_t
 * @timeout_ms: -1 for ever
 *
 * It is for code that is handed a stream, and links no vendor's library.
 *
 * Return: 0, or a negative errno:
 * - ETIMEDOUT: the work has not ended
 * - EINVAL: the stream's vendor is unknown
 * - EOPNOTSUPP: the stream is being captured into a graph
 * - EIO: the work failed
 */
int shim_mem_wait_stream(struct shim_context *ctx, const void *ptr,
			 void *stream, int timeout_ms);

/* A copy that is running. */
struct shim_copy;

/**
 * shim_copy_start() - start a copy between any two kinds of memory
 * @ctx: the context
 * @dst: where to
 * @src: where from; the ranges must not overlap
 * @len: bytes
 * @copy: gets the copy, which shim_copy_wait() ends
 *
 * Any number of copies may run at once, and they end in any order.
 *
 * Return: 0, or a negative errno as from shim_mem_copy().
 */
int shim_copy_start(struct shim_context *ctx, void *dst, const void *src,
		    size_t len, struct shim_copy **copy);

/**
 * shim_copy_wait() - advance a copy
 * @copy: from shim_copy_start()
 * @timeout_ms: for how long; 0 for one step, -1 to its end
 *
 * Any result but EAGAIN frees @copy, and hands both buffers back.
 *
 * Return: 0 if it is done, or a negative errno:
 * - EAGAIN: it still runs
 * - EIO: the device failed
 */
int shim_copy_wait(struct shim_copy *copy, int timeout_ms);

/**
 * shim_mem_register_host(), shim_mem_unregister_host() - pin host memory for a
 *	GPU
 * @ctx: the context
 * @kind: whose copies to and from the range become direct
 * @ptr: start of the range; the same in both calls
 * @len: bytes, at least 1
 *
 * For a kind that needs no pinning, they only keep count.
 *
 * Return: 0, or a negative errno, which may be any of shim_mem_kind_support():
 * - EINVAL: the range is not host memory, overlaps one that is registered with
 *   ROCr, or was not registered for @kind
 */
int shim_mem_register_host(struct shim_context *ctx, enum shim_mem_kind kind,
			   void *ptr, size_t len);
int shim_mem_unregister_host(struct shim_context *ctx, enum shim_mem_kind kind,
			     void *ptr);

/**
 * shim_mem_begin_access(), shim_mem_end_access() - begin and end CPU access
 * @ctx: the context
 * @ptr: anywhere in an allocation or import
 * @access: SHIM_ACCESS_READ, SHIM_ACCESS_WRITE or both; the same in both calls
 * @timeout_ms: how long to wait for a dma-buf's fences; -1 for ever
 *
 * Only memory with SHIM_MEM_NEEDS_SYNC needs this. For host memory they do
 * nothing.
 *
 * Return: 0, or a negative errno:
 * - ETIMEDOUT: a fence has not signalled
 * - EACCES: the memory is read-only
 * - EOPNOTSUPP: the CPU cannot reach this memory
 * - EINVAL: no access was begun
 */
int shim_mem_begin_access(struct shim_context *ctx, const void *ptr,
			  uint32_t access, int timeout_ms);
int shim_mem_end_access(struct shim_context *ctx, const void *ptr,
			uint32_t access);

/**
 * shim_mem_get_dmabuf_fd() - get a dma-buf that covers a range
 * @ctx: the context
 * @ptr: memory of any kind; ordinary memory must be whole pages
 * @len: bytes, at least 1
 * @fd: gets the dma-buf. Never close it: use shim_mem_put_dmabuf_fd().
 * @offset: gets the offset of @ptr in it
 *
 * Return: 0, or a negative errno:
 * - EOPNOTSUPP: the memory is managed, or no driver here makes a dma-buf of it
 * - ENOBUFS: pinning would exceed RLIMIT_MEMLOCK
 */
int shim_mem_get_dmabuf_fd(struct shim_context *ctx, const void *ptr,
			   size_t len, int *fd, uint64_t *offset);

/**
 * shim_mem_put_dmabuf_fd() - hand a dma-buf back
 * @ctx: the context
 * @fd: from shim_mem_get_dmabuf_fd()
 *
 * Return: 0, or a negative errno:
 * - EBADF: @fd did not come from there, or was put already
 */
int shim_mem_put_dmabuf_fd(struct shim_context *ctx, int fd);

SHIM_END_DECLS

#endif
