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

/**
 * struct shim_export_opts - options of shim_export() and shim_export_fd()
 * @struct_size: see common.h
 * @flags: SHIM_EXPORT_*
 * @access: SHIM_ACCESS_* to grant; 0 for read and write
 * @routes: mask of SHIM_ROUTE_* to offer; 0 for all that are usable
 * @metadata: bytes that importers get with the buffer
 * @metadata_len: up to SHIM_METADATA_MAX
 * @user_data: comes back in events
 */
struct shim_export_opts {
	uint32_t struct_size;
	uint32_t flags;
	uint32_t access;
	uint32_t routes;
	const void *metadata;
	size_t metadata_len;
	void *user_data;
};

int shim_export(struct shim_context *ctx, const void *ptr, size_t len,
		const struct shim_export_opts *opts, struct shim_export **exp);

/* Exports a range of a dma-buf or memfd. @fd stays the caller's. */
int shim_export_fd(struct shim_context *ctx, int fd, uint64_t offset,
		   uint64_t len, const struct shim_export_opts *opts,
		   struct shim_export **exp);

/* Valid until the export is released. */
const struct shim_handle *shim_export_handle(const struct shim_export *exp);

/* Later imports give -ESTALE. Accepts NULL. */
int shim_export_release(struct shim_export *exp);

/* Get the buffer's file too, and keep it open as long as the import. */
#define SHIM_IMPORT_FD (1u << 0)
/* Do not map the buffer. */
#define SHIM_IMPORT_NO_MAP (1u << 1)

/**
 * struct shim_import_opts - options of shim_import()
 * @struct_size: see common.h
 * @flags: SHIM_IMPORT_*
 * @access: SHIM_ACCESS_* wanted; 0 for all that the handle grants
 * @timeout_ms: how long the socket route waits for the exporter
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
 * @kind: enum shim_mem_kind
 * @access: SHIM_ACCESS_*
 * @route: the SHIM_ROUTE_* that carried it
 * @len: bytes exported
 * @fd_offset: where they start in @fd
 * @fd: with SHIM_IMPORT_FD, the file, which the import owns; otherwise -1
 * @metadata_len: bytes at @metadata
 * @metadata: the exporter's, valid as long as the import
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
};

/*
 * Gives -ESTALE if the export was released or its exporter is gone. An import
 * stays valid through both.
 */
int shim_import(struct shim_context *ctx, const struct shim_handle *handle,
		const struct shim_import_opts *opts, struct shim_import **imp);

/* The first exported byte, as a host or device pointer; NULL if unmapped. */
void *shim_import_ptr(const struct shim_import *imp);

int shim_import_query(const struct shim_import *imp,
		      struct shim_import_info *info);

/* Copies out of an import of any kind, mapped or not. */
int shim_import_read(struct shim_import *imp, uint64_t offset, void *dst,
		     size_t len);

/* Accepts NULL. */
int shim_import_release(struct shim_import *imp);

/* The text form is one line with a checksum. */
int shim_handle_format(const struct shim_handle *handle, char *text,
		       size_t size);
int shim_handle_parse(const char *text, struct shim_handle *handle);

SHIM_END_DECLS

#endif
