/* SPDX-License-Identifier: MIT */
/*
 * Bare IPC handles, for a program that passes descriptors itself. They are the
 * layer below shim_export_mem(): they have no token, cache or revocation, and
 * give read and write access to the whole allocation, or its whole pool.
 */
#ifndef SHIM_IPC_H
#define SHIM_IPC_H

#include <shim/common.h>

SHIM_BEGIN_DECLS

/* Bytes in an IPC handle. */
#define SHIM_IPC_HANDLE_SIZE 256

/* Plain bytes, valid within one running kernel. */
struct shim_ipc_handle {
	uint8_t bytes[SHIM_IPC_HANDLE_SIZE];
};

/**
 * shim_ipc_get() - make an IPC handle of a range
 * @ctx: the context
 * @ptr: in an allocation
 * @len: bytes
 * @handle: gets the handle
 * @fd: gets -1, or a descriptor to pass on with the handle and then close
 *
 * Return: 0, or a negative errno:
 * - ENOENT: it is ordinary host memory
 * - EACCES: it is read-only, or a read-only export has sealed it
 * - EOPNOTSUPP: it is an import, or memory that its driver cannot share
 */
int shim_ipc_get(struct shim_context *ctx, const void *ptr, size_t len,
		 struct shim_ipc_handle *handle, int *fd);

/**
 * shim_ipc_open() - map an IPC handle
 * @ctx: the context
 * @handle: from shim_ipc_get(), in any process
 * @fd: the descriptor that came with it, or -1; stays the caller's
 * @ptr: gets the first byte of the range
 * @len: gets its length; may be NULL
 *
 * Return: 0, or a negative errno, which may be any of shim_mem_kind_support():
 * - EINVAL: the bytes are no IPC handle
 * - EPROTONOSUPPORT: the handle has a later format
 * - EPROTO: @fd does not fit the handle
 * - ESTALE: the memory was freed
 */
int shim_ipc_open(struct shim_context *ctx,
		  const struct shim_ipc_handle *handle, int fd, void **ptr,
		  size_t *len);

/**
 * shim_ipc_close() - unmap an IPC handle
 * @ctx: the context
 * @ptr: from shim_ipc_open()
 *
 * Return: 0, or a negative errno:
 * - EINVAL: @ptr did not come from there
 */
int shim_ipc_close(struct shim_context *ctx, void *ptr);

SHIM_END_DECLS

#endif
