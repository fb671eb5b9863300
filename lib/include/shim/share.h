/* SPDX-License-Identifier: MIT */
/* Give a buffer to another process without a copy. */
#ifndef SHIM_SHARE_H
#define SHIM_SHARE_H

#include <shim/mem.h>

SHIM_BEGIN_DECLS

#define SHIM_HANDLE_SIZE 256
/* Room for a handle's text form, with its terminating NUL. */
#define SHIM_HANDLE_TEXT_MAX 448
#define SHIM_METADATA_MAX 1024

/* Plain bytes. Holding a handle is the permission to import: never log one. */
struct shim_handle {
	uint8_t bytes[SHIM_HANDLE_SIZE];
};

struct shim_export;
struct shim_import;

/* The ways to carry a buffer's file, in the order that they are tried. */
enum shim_route {
	SHIM_ROUTE_MODULE = 1 << 0,
	SHIM_ROUTE_PIDFD = 1 << 1,
	SHIM_ROUTE_SOCKET = 1 << 2,
};

/* "module", "pidfd" or "socket"; NULL for anything else. */
const char *shim_route_name(enum shim_route route);

int shim_route_support(struct shim_context *ctx, enum shim_route route,
		       struct shim_support *support);

/* Importers may reach more bytes than asked: whole pages or the whole file. */
#define SHIM_EXPORT_WIDEN_RANGE (1u << 0)
/* Importers may be able to write although only reading was granted. */
#define SHIM_EXPORT_WIDEN_ACCESS (1u << 1)

/*
 * Guarantees. Only the module route can keep them, so no other is offered, and
 * the export fails without it.
 */
/* Importers never get the file, and shim_export_revoke() ends their access. */
#define SHIM_EXPORT_ENFORCED (1u << 2)
/* The first import uses up the handle. */
#define SHIM_EXPORT_SINGLE_USE (1u << 3)
/* Only processes with the effective uid in the options may import. */
#define SHIM_EXPORT_ONE_UID (1u << 4)
/* Count each import until its release, and report SHIM_EVENT_IDLE. */
#define SHIM_EXPORT_NOTIFY_IDLE (1u << 5)
/* Revoke the export if this process ends without having released it. */
#define SHIM_EXPORT_AUTO_REVOKE (1u << 6)

/**
 * struct shim_export_opts - options of shim_export_mem() and shim_export_fd()
 * @struct_size: see common.h
 * @flags: SHIM_EXPORT_*
 * @access: SHIM_ACCESS_READ, with or without SHIM_ACCESS_WRITE; 0 for all that
 *	the memory allows
 * @routes: mask of SHIM_ROUTE_* to offer; 0 for all that are usable
 * @metadata: bytes that importers get with the buffer
 * @metadata_len: up to SHIM_METADATA_MAX
 * @user_data: comes back in events
 * @uid: with SHIM_EXPORT_ONE_UID
 * @reserved: must be 0
 */
struct shim_export_opts {
	uint32_t struct_size;
	uint32_t flags;
	uint32_t access;
	uint32_t routes;
	const void *metadata;
	size_t metadata_len;
	void *user_data;
	uint32_t uid;
	uint32_t reserved;
};

/*
 * Exports memory of any kind; malloc'ed or mmap'ed memory needs the module.
 * Gives -EPERM if importers would get more bytes or rights than asked and no
 * SHIM_EXPORT_WIDEN_* flag agrees. To keep a read-only export read-only, host
 * memory from shim_mem_alloc() is sealed: the caller can still write to it,
 * but cannot export it for writing again.
 */
int shim_export_mem(struct shim_context *ctx, const void *ptr, size_t len,
		    const struct shim_export_opts *opts,
		    struct shim_export **exp);

/*
 * Exports a range of a dma-buf or memfd, or a sync_file. A @len of 0 means up
 * to the end of the file. @fd stays the caller's.
 */
int shim_export_fd(struct shim_context *ctx, int fd, uint64_t offset,
		   uint64_t len, const struct shim_export_opts *opts,
		   struct shim_export **exp);

/* Valid until the export is released. */
const struct shim_handle *shim_export_handle(const struct shim_export *exp);

/**
 * struct shim_export_info - what an export really gives, and to how many
 * @struct_size: set by the caller
 * @kind: enum shim_mem_kind; SHIM_MEM_AUTO for a sync_file
 * @routes: mask of the SHIM_ROUTE_* offered; 0 once revoked or freed
 * @access: the SHIM_ACCESS_* that an importer can get, even by cheating
 * @len: bytes exported
 * @exposed_offset: where they start in the bytes that an importer can reach
 * @exposed_len: how many those are
 * @done: imports by the module route that have been released
 * @died: those that ended with their process
 * @holders: those now held. Without SHIM_EXPORT_NOTIFY_IDLE, a context counts
 *	once, and until its cache lets go.
 * @adopters: holders of the same file by other routes, if they have the module
 */
struct shim_export_info {
	uint32_t struct_size;
	uint32_t kind;
	uint32_t routes;
	uint32_t access;
	uint64_t len;
	uint64_t exposed_offset;
	uint64_t exposed_len;
	uint64_t done;
	uint64_t died;
	uint32_t holders;
	uint32_t adopters;
};

int shim_export_query(const struct shim_export *exp,
		      struct shim_export_info *info);

/*
 * Later imports give -ESTALE, and holders get SHIM_EVENT_REVOKED. If the export
 * is enforced, no access succeeds once this returns: mappings give SIGBUS and
 * copies -EKEYREVOKED. It never waits for an importer. @exp must still be
 * released.
 */
int shim_export_revoke(struct shim_export *exp);

/* Later imports give -ESTALE; held ones stay valid. Accepts NULL. */
int shim_export_release(struct shim_export *exp);

/* Get the buffer's file too, and keep it open as long as the import. */
#define SHIM_IMPORT_FD (1u << 0)
/* Do not map the buffer. */
#define SHIM_IMPORT_NO_MAP (1u << 1)

/**
 * struct shim_import_opts - options of shim_import_open()
 * @struct_size: see common.h
 * @flags: SHIM_IMPORT_*
 * @access: SHIM_ACCESS_* wanted; 0 for all that the handle grants
 * @timeout_ms: how long the socket route waits for the exporter; 0 for 800
 * @user_data: comes back in events
 */
struct shim_import_opts {
	uint32_t struct_size;
	uint32_t flags;
	uint32_t access;
	uint32_t timeout_ms;
	void *user_data;
};

/**
 * struct shim_import_info - what an import holds
 * @struct_size: set by the caller
 * @kind: enum shim_mem_kind; SHIM_MEM_AUTO for a sync_file
 * @access: SHIM_ACCESS_*
 * @route: the SHIM_ROUTE_* that carried it
 * @len: bytes exported
 * @fd_offset: where they start in @fd
 * @fd: with SHIM_IMPORT_FD, the file, which the import owns and a forked child
 *	does not inherit; otherwise -1
 * @metadata_len: bytes at @metadata
 * @metadata: the exporter's, valid as long as the import
 * @export_flags: the guarantees among the exporter's SHIM_EXPORT_*
 * @reserved: set to 0
 */
struct shim_import_info {
	uint32_t struct_size;
	uint32_t kind;
	uint32_t access;
	uint32_t route;
	uint64_t len;
	uint64_t fd_offset;
	int32_t fd;
	uint32_t metadata_len;
	const void *metadata;
	uint32_t export_flags;
	uint32_t reserved;
};

/*
 * Gives -ESTALE if the export was released or its exporter is gone. An import
 * stays valid through both.
 */
int shim_import_open(struct shim_context *ctx, const struct shim_handle *handle,
		     const struct shim_import_opts *opts,
		     struct shim_import **imp);

/*
 * The first exported byte, as a host or device pointer. NULL with
 * SHIM_IMPORT_NO_MAP, for no bytes, and where the export allows only copies:
 * an enforced export of a file, or ordinary memory that is not whole pages.
 */
void *shim_import_ptr(const struct shim_import *imp);

int shim_import_query(const struct shim_import *imp,
		      struct shim_import_info *info);

#define SHIM_SEGMENTS_MAX 1024

/* @len bytes at @offset of an import, and at @ptr in memory of any kind. */
struct shim_segment {
	uint64_t offset;
	void *ptr;
	size_t len;
};

/*
 * Copy out of and into an import of any kind, mapped or not. They check every
 * range (-ERANGE) and the rights (-EACCES) first, wait up to @timeout_ms (-1:
 * forever) for a dma-buf's fences (-ETIMEDOUT), and raise no signal. A
 * revocation (-EKEYREVOKED) or a failed copy can stop them midway.
 */
int shim_import_readv(struct shim_import *imp,
		      const struct shim_segment *segments, size_t count,
		      int timeout_ms);
int shim_import_writev(struct shim_import *imp,
		       const struct shim_segment *segments, size_t count,
		       int timeout_ms);

/* The same, with one segment and no timeout. */
int shim_import_read(struct shim_import *imp, uint64_t offset, void *dst,
		     size_t len);
int shim_import_write(struct shim_import *imp, uint64_t offset, const void *src,
		      size_t len);

/* Accepts NULL. */
int shim_import_release(struct shim_import *imp);

/*
 * The fences of a dma-buf; -EMEDIUMTYPE for other memory. Get returns a new
 * sync_file, the caller's to close, that signals when an access of the kind
 * @access may start. Add makes others wait for @sync_file, which stays the
 * caller's, as the end of such an access.
 */
int shim_export_get_fence(struct shim_export *exp, uint32_t access);
int shim_export_add_fence(struct shim_export *exp, uint32_t access,
			  int sync_file);
int shim_import_get_fence(struct shim_import *imp, uint32_t access);
int shim_import_add_fence(struct shim_import *imp, uint32_t access,
			  int sync_file);

#define SHIM_BATCH_MAX 65536

/* As for shim_export_mem() if @ptr is set, and otherwise for shim_export_fd(). */
struct shim_export_item {
	const void *ptr;
	const struct shim_export_opts *opts;
	uint64_t offset;
	uint64_t len;
	int32_t fd;
	uint32_t reserved;
};

struct shim_import_item {
	const struct shim_handle *handle;
	const struct shim_import_opts *opts;
};

/*
 * A batch runs in order and stops at the first item that fails, with its error.
 * The items before it stay done, and @done, which may be NULL, counts them. The
 * other results are set to NULL.
 */
int shim_export_batch(struct shim_context *ctx,
		      const struct shim_export_item *items, size_t count,
		      struct shim_export **exps, size_t *done);
int shim_import_batch(struct shim_context *ctx,
		      const struct shim_import_item *items, size_t count,
		      struct shim_import **imps, size_t *done);

/* These skip NULL, and set each element that they release to NULL. */
int shim_export_release_batch(struct shim_export **exps, size_t count);
int shim_import_release_batch(struct shim_import **imps, size_t count);

/* The text form is one line with a checksum. */
int shim_handle_format(const struct shim_handle *handle, char *text,
		       size_t size);
int shim_handle_parse(const char *text, struct shim_handle *handle);

SHIM_END_DECLS

#endif
