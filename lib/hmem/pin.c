// SPDX-License-Identifier: MIT
/* Pinning host memory with a vendor, for fast copies. */
#include "hmem/ops.h"

int hmem_host_register(struct shim_context *ctx, enum shim_mem_kind kind,
		       void *ptr, size_t len)
{
	struct hmem_backend *backend;
	int err = hmem_backend(ctx->hmem, kind, &backend);

	if (err || !backend->ops->vendor ||
	    !backend->ops->vendor->host_register)
		return err;
	return backend->ops->vendor->host_register(backend, ptr, len);
}

void hmem_host_unregister(struct shim_context *ctx, enum shim_mem_kind kind,
			  void *ptr)
{
	struct hmem_backend *backend = &ctx->hmem->backends[kind];

	if (backend->started && backend->ops->vendor->host_unregister)
		backend->ops->vendor->host_unregister(backend, ptr);
}

int shim_mem_register_host(struct shim_context *ctx, enum shim_mem_kind kind,
			   void *ptr, size_t len)
{
	struct hmem_span span;
	int err = hmem_span_of(ctx, ptr, len, &span);

	if (err)
		return err;
	if (!len || span.info.kind != SHIM_MEM_HOST)
		return fail(
			EINVAL,
			"only host memory can be registered, and at least a byte of it");
	err = hmem_host_register(ctx, kind, ptr, len);
	if (err)
		return err;
	err = hmem_issued_add(ctx->hmem, HMEM_ISSUED_HOST_PIN + kind,
			      (uintptr_t)ptr);
	if (err)
		hmem_host_unregister(ctx, kind, ptr);
	return err;
}

int shim_mem_unregister_host(struct shim_context *ctx, enum shim_mem_kind kind,
			     void *ptr)
{
	int err = hmem_enter(ctx);

	if (err)
		return err;
	if (!shim_mem_kind_name(kind) ||
	    !hmem_issued_remove(ctx->hmem, HMEM_ISSUED_HOST_PIN + kind,
				(uintptr_t)ptr))
		return fail(EINVAL, "%p is not registered for that kind", ptr);
	hmem_host_unregister(ctx, kind, ptr);
	return 0;
}
