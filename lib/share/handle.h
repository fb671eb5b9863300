/* SPDX-License-Identifier: MIT */
/* What the 256 bytes of a handle hold. */
#ifndef SHIM_SHARE_HANDLE_H
#define SHIM_SHARE_HANDLE_H

#include <shim/share.h>

#include "base/host.h"
#include "base/secret.h"

#define EXPORTER_ID_SIZE 16
#define ALL_ROUTES (SHIM_ROUTE_MODULE | SHIM_ROUTE_PIDFD | SHIM_ROUTE_SOCKET)
#define GUARANTEES                                                             \
	(SHIM_EXPORT_ENFORCED | SHIM_EXPORT_SINGLE_USE | SHIM_EXPORT_ONE_UID | \
	 SHIM_EXPORT_NOTIFY_IDLE | SHIM_EXPORT_AUTO_REVOKE)
#define MODULE_GUARANTEES (GUARANTEES & ~SHIM_EXPORT_NOTIFY_IDLE)
/* The export's flags that its importers must know. */
#define HANDLE_FLAGS (GUARANTEES | SHIM_EXPORT_STREAM)

/* What an importer is given. */
enum form {
	/* A dma-buf, a memfd or a vendor's file. */
	FORM_FILE = 1,
	/* A vendor's IPC handle, and no file. */
	FORM_BLOB,
	/* The module's mapping of pinned pages. */
	FORM_WINDOW,
	/* Only copies by the module. */
	FORM_COPY,
	/* A sync_file. */
	FORM_FENCE,
};

static inline bool form_has_file(enum form form)
{
	return form != FORM_BLOB && form != FORM_COPY;
}

/* Only the exporter can tell if the memory was freed, so each import asks. */
#define HANDLE_WATCHED (1u << 0)
/* The driver wants its imports closed before it is freed, so none is cached. */
#define HANDLE_NO_CACHE (1u << 1)
/* Its file is a socket; see hmem/bundle.h. */
#define HANDLE_BUNDLE (1u << 2)

/* The start of a handle, which is all that a cache hit reads. */
struct handle_key {
	uint8_t magic[4];
	uint16_t version;
	uint8_t kind;
	uint8_t access;
	uint64_t generation;
	uint8_t exporter[EXPORTER_ID_SIZE];
	uint8_t token[SECRET_SIZE];
};

/**
 * struct handle - the layout of a handle, whose numbers are little-endian
 * @key: which export it is, and the permission
 * @offset: where the range starts in the file or window
 * @len: bytes in the range
 * @routes: mask of the SHIM_ROUTE_* offered
 * @flags: the export's HANDLE_FLAGS
 * @form: enum form
 * @pid: the exporter, in @pid_ns
 * @uid: its effective uid, to explain a refusal
 * @file_fd: the exporter's descriptor of the file, for the pidfd route
 * @table_fd: that of its table
 * @pid_ns: inode of its PID namespace; 0 if unknown
 * @net_ns: inode of the namespace of its abstract socket; 0 if unknown or none
 * @runtime_dir: stands for the folder of its other socket; 0 if none
 * @boot_id: of its kernel
 * @uuid: of the device
 * @table_token: imports its table by the module route
 * @hints: HANDLE_*
 * @point: with SHIM_EXPORT_STREAM, its place among the table's points
 *
 * Zeros follow, which readers ignore, like the bits of routes to come. In this
 * struct the numbers are in the host's order.
 */
struct handle {
	struct handle_key key;
	uint64_t offset;
	uint64_t len;
	uint32_t routes;
	uint16_t flags;
	uint16_t form;
	uint32_t pid;
	uint32_t uid;
	uint32_t file_fd;
	uint32_t table_fd;
	uint64_t pid_ns;
	uint64_t net_ns;
	uint64_t runtime_dir;
	uint8_t boot_id[BOOT_ID_SIZE];
	uint8_t uuid[16];
	uint8_t table_token[SECRET_SIZE];
	uint64_t hints;
	uint64_t point;
};

/* Sets the magic and the version. */
void handle_encode(const struct handle *handle, struct shim_handle *bytes);
int handle_decode(const struct shim_handle *bytes, struct handle *handle);

/* These compute the ids in a handle. @name is "pid" or "net". */
uint64_t namespace_id(const char *name);
uint64_t folder_id(const char *path);

#endif
