/* SPDX-License-Identifier: MIT */
/* A context's client of the kernel module, opened on first use. Thread-safe. */
#ifndef SHIM_BASE_MODULE_H
#define SHIM_BASE_MODULE_H

#include <hmem_shim.h>

#include "base/context.h"

/* Set up and tear down ctx->module. The first opens nothing. */
int module_open(struct shim_context *ctx);
void module_close(struct shim_context *ctx);

/*
 * Returns the device's descriptor, or fails with the cause and the remedy. A
 * lasting failure is remembered.
 */
int module_fd(struct shim_context *ctx);

/* Whether module_fd() succeeds. Cheap, and sets no message, once it is known. */
bool module_present(struct shim_context *ctx);

/* Looks for the device again, and reports what was found. */
int module_support(struct shim_context *ctx, struct shim_support *support);

/*
 * Makes an ioctl, again if a signal interrupts it. It sets no message but
 * module_fd()'s: pass its result to module_fail().
 */
int module_call(struct shim_context *ctx, unsigned long command, void *arg);

/* The same for an ioctl that writes a new descriptor to @fd, and tracks it. */
int module_call_fd(struct shim_context *ctx, unsigned long command, void *arg,
		   int32_t *fd);

/* Explains the negative @err of an ioctl, after "cannot @action", and returns it. */
int module_fail(struct shim_context *ctx, int err, const char *action);

/* The same for an ioctl that pins @len bytes. */
int module_fail_pin(struct shim_context *ctx, int err, uint64_t len);

/* Frees a grant or an import. Ignores 0. */
void module_release(struct shim_context *ctx, uint64_t id);

/*
 * Returns a tracked dma-buf of a page-aligned range of ordinary memory, which
 * stays pinned until the dma-buf is freed. It is read-only if the memory is.
 */
int module_pin_dmabuf(struct shim_context *ctx, const void *ptr, size_t len);

#endif
