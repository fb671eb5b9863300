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

/* The flags start above the kinds, so that one in the other's place is refused. */

/*
 * A peer that is sent part of this allocation may map and read all of it, so
 * that large messages take one copy.
 */
#define SHIM_MEM_PEER_VISIBLE (1u << 8)
/* Reported only: the CPU can load and store through the pointer. */
#define SHIM_MEM_CPU_ACCESS (1u << 9)
/* Reported only: bracket that with shim_mem_begin_access() and its end. */
#define SHIM_MEM_NEEDS_SYNC (1u << 10)
/* Reported only: it cannot be written here. */
#define SHIM_MEM_READ_ONLY (1u << 11)
/* Reported only: it is no import, and can be exported without the module. */
#define SHIM_MEM_SHAREABLE (1u << 12)
/* Reported only: importers do not keep it alive, so it must outlive them. */
#define SHIM_MEM_LEGACY_IPC (1u << 13)
/* CUDA memory from cuMemCreate(), which is shared by descriptor. */
#define SHIM_MEM_VMM (1u << 14)
/* CUDA managed or Level Zero shared memory, which cannot be exported. */
#define SHIM_MEM_MANAGED (1u << 15)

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

/*
 * Loads and starts the vendor's library. @support->error is ENOSYS if the kind
 * was not built, ELIBACC if its library is missing, ELIBBAD if that is a stub
 * or too old, ENODEV without a device, and EPERM with vendor calls off.
 */
int shim_mem_kind_support(struct shim_context *ctx, enum shim_mem_kind kind,
			  struct shim_support *support);

/*
 * Allocates any size from 0, in a form that can be exported without the
 * module. Host memory and dma-bufs start as zeros.
 */
int shim_mem_alloc(struct shim_context *ctx, size_t size,
		   const struct shim_mem_opts *opts, void **ptr);

/*
 * Maps a whole dma-buf or memfd as an allocation. @fd stays the caller's. A
 * memfd is sealed against shrinking, and refused if it cannot be.
 */
int shim_mem_map_fd(struct shim_context *ctx, int fd,
		    const struct shim_mem_opts *opts, void **ptr);

/* Undoes either of the two above. Accepts NULL. */
int shim_mem_free(struct shim_context *ctx, void *ptr);

int shim_mem_query(struct shim_context *ctx, const void *ptr,
		   struct shim_mem_info *info);

/* Copies between any two kinds, after any fences, and waits for the end. */
int shim_mem_copy(struct shim_context *ctx, void *dst, const void *src,
		  size_t len);

struct shim_copy;

/*
 * Starts the same copy and returns. The ranges must not overlap. Any number of
 * copies may run at once, and they end in any order.
 */
int shim_copy_start(struct shim_context *ctx, void *dst, const void *src,
		    size_t len, struct shim_copy **copy);

/*
 * Advances @copy for up to @timeout_ms (0: once; -1: to its end), and gives
 * -EAGAIN if it still runs. Any other result frees it and hands both buffers
 * back.
 */
int shim_copy_wait(struct shim_copy *copy, int timeout_ms);

/* Pins host memory, so that copies to and from @kind are direct. */
int shim_mem_register_host(struct shim_context *ctx, enum shim_mem_kind kind,
			   void *ptr, size_t len);
int shim_mem_unregister_host(struct shim_context *ctx, enum shim_mem_kind kind,
			     void *ptr);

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

/*
 * IPC handles are the layer below shim_export_mem(), for a program that has its
 * own way to pass descriptors. They have no token, cache or revocation, and
 * give read and write access to the whole allocation.
 */
#define SHIM_IPC_HANDLE_SIZE 256

struct shim_ipc_handle {
	uint8_t bytes[SHIM_IPC_HANDLE_SIZE];
};

/* Unless @fd becomes -1, pass it on with the handle, and then close it. */
int shim_ipc_get(struct shim_context *ctx, const void *ptr, size_t len,
		 struct shim_ipc_handle *handle, int *fd);

/* @fd stays the caller's. @len, unless NULL, gets the length of the range. */
int shim_ipc_open(struct shim_context *ctx,
		  const struct shim_ipc_handle *handle, int fd, void **ptr,
		  size_t *len);
int shim_ipc_close(struct shim_context *ctx, void *ptr);

/*
 * A DRM device file of its own, whose GEM handles are counted. The kernel gives
 * one uncounted handle per buffer and file, so create objects and submit work
 * on shim_drm_fd(), but import and close only through these calls.
 */
struct shim_drm;

/* @path is a node such as "/dev/dri/renderD128". */
int shim_drm_open(struct shim_context *ctx, const char *path,
		  struct shim_drm **drm);

/* Gives -EBUSY while a GEM handle is held. Accepts NULL. */
int shim_drm_close(struct shim_drm *drm);

/* Returns the device file, which stays @drm's. */
int shim_drm_fd(const struct shim_drm *drm);

/* Takes over a handle that the caller created, with a count of one. */
int shim_drm_adopt(struct shim_drm *drm, uint32_t gem_handle);

/* Counts the dma-buf's handle once more. @fd stays the caller's. */
int shim_drm_import(struct shim_drm *drm, int fd, uint32_t *gem_handle);

/* Returns a writable dma-buf, which the caller closes. */
int shim_drm_export(struct shim_drm *drm, uint32_t gem_handle);

/* Undoes one adopt or import. The last closes the handle. */
int shim_drm_release(struct shim_drm *drm, uint32_t gem_handle);

SHIM_END_DECLS

#endif
