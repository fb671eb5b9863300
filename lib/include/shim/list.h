/* SPDX-License-Identifier: MIT */
/* Who holds which buffer on this machine, as the module knows it. */
#ifndef SHIM_LIST_H
#define SHIM_LIST_H

#include <shim/share.h>

SHIM_BEGIN_DECLS

/* What backs a buffer. */
enum shim_buffer_type {
	SHIM_BUFFER_DMABUF = 1,
	SHIM_BUFFER_MEMFD,
	SHIM_BUFFER_SYNC_FILE,
	/* Pinned pages of ordinary memory. */
	SHIM_BUFFER_PAGES,
};

/* How a process holds a buffer. */
enum shim_holder_role {
	SHIM_HOLDER_EXPORT = 1,
	/* An import by the module route, in use or cached. */
	SHIM_HOLDER_IMPORT,
	/* The cached mapping of a SHIM_EXPORT_NOTIFY_IDLE export. */
	SHIM_HOLDER_CACHE,
	/* An import by another route. */
	SHIM_HOLDER_ADOPTION,
};

/* The export's single use has been made. */
#define SHIM_STATE_USED (1u << 0)
/* It was revoked. */
#define SHIM_STATE_REVOKED (1u << 1)
/* It was released. */
#define SHIM_STATE_RELEASED (1u << 2)
/* Its exporter has ended. */
#define SHIM_STATE_EXPORTER_GONE (1u << 3)

/**
 * struct shim_process - a process, as the caller's namespaces see it; its size
 *	is fixed
 * @pid: 0 if it is not visible, or unknown
 * @uid: its user
 * @name: NUL-terminated, but any other bytes may occur: escape it
 */
struct shim_process {
	uint32_t pid;
	uint32_t uid;
	char name[16];
};

/**
 * struct shim_holder - one export or import of a buffer
 * @struct_size: set by the library
 * @role: enum shim_holder_role
 * @buffer_id: the same for all holders of one buffer; no secret
 * @buffer_size: bytes in the whole buffer
 * @buffer_age_ms: since the module first held the buffer
 * @inode: of a dma-buf or memfd; otherwise 0
 * @offset: start of this holder's range
 * @len: bytes in it
 * @age_ms: since this export or import was made
 * @buffer_type: enum shim_buffer_type
 * @access: SHIM_ACCESS_*
 * @export_flags: SHIM_EXPORT_ENFORCED and SHIM_EXPORT_SINGLE_USE
 * @state: SHIM_STATE_*
 * @process: whose export or import this is
 * @exporter: who exported it, even if gone since; all zeros if unknown
 */
struct shim_holder {
	uint32_t struct_size;
	uint32_t role;
	uint64_t buffer_id;
	uint64_t buffer_size;
	uint64_t buffer_age_ms;
	uint64_t inode;
	uint64_t offset;
	uint64_t len;
	uint64_t age_ms;
	uint32_t buffer_type;
	uint32_t access;
	uint32_t export_flags;
	uint32_t state;
	struct shim_process process;
	struct shim_process exporter;
};

/**
 * shim_list_holders() - walk the exports and imports that the module knows
 * @ctx: the context
 * @visit: called for each, in no order. Its holder is valid during the call,
 *	and a result other than 0 ends the walk.
 * @arg: passed to @visit
 *
 * Lists each holder whose process or exporter is the caller's user; for root,
 * all.
 *
 * Return: 0, the result that ended the walk, or a negative errno:
 * - ENODEV, or another from shim_route_support(): the module cannot be used
 */
int shim_list_holders(struct shim_context *ctx,
		      int (*visit)(const struct shim_holder *holder, void *arg),
		      void *arg);

SHIM_END_DECLS

#endif
