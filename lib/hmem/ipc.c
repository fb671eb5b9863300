// SPDX-License-Identifier: MIT
/* Handing memory to the caller as a bare IPC handle or a dma-buf. */
#include <fcntl.h>
#include <shim/ipc.h>
#include <string.h>

#include "hmem/ops.h"

#define IPC_MAGIC "shimipc"
#define IPC_VERSION '1'

union ipc_handle {
	struct shim_ipc_handle public;
	struct {
		char magic[sizeof(IPC_MAGIC) - 1];
		uint8_t version;
		uint64_t offset;
		uint64_t len;
		__typeof__(((struct hmem_backing *)NULL)->wire) wire;
	};
};

_Static_assert(sizeof(union ipc_handle) == SHIM_IPC_HANDLE_SIZE,
	       "the IPC handle has outgrown its public size");

static bool is_read_only(const struct hmem_span *span,
			 const struct hmem_backing *backing)
{
	const int seals = span->info.kind == SHIM_MEM_HOST ?
				  fcntl(backing->fd, F_GET_SEALS) :
				  0;

	return span->info.flags & SHIM_MEM_READ_ONLY ||
	       (seals > 0 && seals & F_SEAL_FUTURE_WRITE);
}

int shim_ipc_get(struct shim_context *ctx, const void *ptr, size_t len,
		 struct shim_ipc_handle *handle, int *fd)
{
	union ipc_handle ipc = { .public = { { 0 } } };
	struct hmem_backing backing;
	struct hmem_span span;
	int err, copy = -1;

	if (!handle || !fd)
		return fail(EINVAL, "a place for the result is NULL");
	err = hmem_span_of(ctx, ptr, len, &span) ?:
		      hmem_get_backing(ctx, &span.info, &backing);
	if (err)
		return err;
	if (is_read_only(&span, &backing)) {
		err = fail(
			EACCES,
			"an IPC handle grants writing, and this memory is read-only or sealed; use shim_export_mem()");
	} else if (backing.fd >= 0) {
		copy = fcntl(backing.fd, F_DUPFD_CLOEXEC, 0);
		if (copy < 0)
			err = fail_errno("cannot duplicate the memory's file");
	}
	if (!err) {
		memcpy(ipc.magic, IPC_MAGIC, sizeof(ipc.magic));
		ipc.version = IPC_VERSION;
		ipc.offset = backing.wire.offset +
			     ((uintptr_t)ptr - (uintptr_t)span.info.base);
		ipc.len = len;
		ipc.wire = backing.wire;
		*handle = ipc.public;
		*fd = copy;
	}
	hmem_put_backing(ctx, &backing);
	return err;
}

int shim_ipc_open(struct shim_context *ctx,
		  const struct shim_ipc_handle *handle, int fd, void **ptr,
		  size_t *len)
{
	struct hmem_backing backing = { .fd = fd };
	union ipc_handle ipc;
	void *opened;
	int err;

	err = hmem_enter(ctx);
	if (err)
		return err;
	if (!handle || !ptr)
		return fail(
			EINVAL,
			"the IPC handle or the place for the pointer is NULL");
	ipc.public = *handle;
	if (memcmp(ipc.magic, IPC_MAGIC, sizeof(ipc.magic)))
		return fail(EINVAL,
			    "these bytes did not come from shim_ipc_get()");
	if (ipc.version != IPC_VERSION)
		return fail(
			EPROTONOSUPPORT,
			"the IPC handle has version %d, and libshim %s reads version %c; upgrade the older",
			ipc.version - '0', SHIM_VERSION, IPC_VERSION);
	backing.wire = ipc.wire;
	err = hmem_attach(ctx, &backing, ipc.offset, ipc.len, ALL_ACCESS, NULL,
			  &opened);
	if (err)
		return err;
	err = hmem_issued_add(ctx->hmem, HMEM_ISSUED_IPC, (uintptr_t)opened);
	if (err) {
		hmem_detach(ctx, opened);
		return err;
	}
	*ptr = opened;
	if (len)
		*len = ipc.len;
	return 0;
}

int shim_ipc_close(struct shim_context *ctx, void *ptr)
{
	int err = hmem_enter(ctx);

	if (err)
		return err;
	if (!hmem_issued_remove(ctx->hmem, HMEM_ISSUED_IPC, (uintptr_t)ptr))
		return fail(EINVAL, "%p did not come from shim_ipc_open()",
			    ptr);
	hmem_detach(ctx, ptr);
	return 0;
}

/*
 * Every kind returns the library's own duplicate, never a descriptor that a
 * driver may close or reuse. So the put is the same for all kinds.
 */
int shim_mem_get_dmabuf_fd(struct shim_context *ctx, const void *ptr,
			   size_t len, int *fd, uint64_t *offset)
{
	struct hmem_backend *backend;
	struct hmem_span span;
	uint64_t at;
	int err, file;

	if (!fd || !offset)
		return fail(EINVAL, "a place for the result is NULL");
	err = hmem_span_of(ctx, ptr, len, &span);
	if (err)
		return err;
	if (!len)
		return fail(EINVAL, "a dma-buf cannot be empty");
	if (span.info.flags & SHIM_MEM_MANAGED)
		return fail(EOPNOTSUPP,
			    "managed memory has no dma-buf; use device memory");

	backend = &ctx->hmem->backends[span.info.kind];
	file = backend->ops->get_dmabuf(backend, &span, &at);
	if (file < 0)
		return file;
	err = hmem_issued_add(ctx->hmem, HMEM_ISSUED_DMABUF_FD, file);
	if (err) {
		fd_close(file);
		return err;
	}
	*fd = file;
	*offset = at;
	return 0;
}

int shim_mem_put_dmabuf_fd(struct shim_context *ctx, int fd)
{
	int err = hmem_enter(ctx);

	if (err)
		return err;
	if (!hmem_issued_remove(ctx->hmem, HMEM_ISSUED_DMABUF_FD, fd))
		return fail(
			EBADF,
			"descriptor %d did not come from shim_mem_get_dmabuf_fd(), or was put already",
			fd);
	fd_close(fd);
	return 0;
}
