// SPDX-License-Identifier: MIT
/* Filling an entry of the import cache: fetch, adopt and map. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/module.h"
#include "share/internal.h"
#include "share/route/route.h"

/* Registers a file that came by another route with the module, if possible. */
static void adopt(struct entry *entry)
{
	struct hmem_shim_adopt args = { .size = sizeof(args), .fd = entry->fd };
	struct shim_context *ctx = entry->share->ctx;

	if (module_present(ctx) && !module_call(ctx, HMEM_SHIM_ADOPT, &args))
		entry->module_id = args.out_id;
}

static int open_file(struct entry *entry, struct socket_call *call)
{
	struct hmem_shim_get_fd args = { .size = sizeof(args),
					 .id = entry->module_id };
	struct shim_context *ctx = entry->share->ctx;
	struct fetched fetched;
	enum shim_route route;
	int err;

	if (entry->fd >= 0) {
		int fd = fd_new(fcntl(entry->fd, F_DUPFD_CLOEXEC, 0));

		return fd < 0 ? fail_errno("cannot open the buffer's file") :
				fd;
	}
	if (args.id) {
		err = module_call_fd(ctx, HMEM_SHIM_GET_FD, &args,
				     &args.out_fd);
		return err ? module_fail(ctx, err, "open the buffer's file") :
			     args.out_fd;
	}

	share_lock(entry->share);
	share_progress(entry->share);
	err = exporter_check(entry->exporter, entry->handle.key.generation);
	share_unlock(entry->share);
	if (err)
		return err;
	fetched.call = call;
	return route_fetch(entry, entry->route, &fetched, &route) ?: fetched.fd;
}

int entry_open_file(struct entry *entry)
{
	return open_file(entry, NULL);
}

int entry_confirm(struct entry *entry)
{
	const uint32_t routes = entry->share->ctx->settings.routes;
	struct fetched fetched;
	enum shim_route route;
	int err;

	if (!(entry->handle.hints & HANDLE_WATCHED))
		return 0;
	fetched.call = NULL;
	err = route_fetch(entry, routes & SHIM_ROUTE_SOCKET, &fetched, &route);
	if (!err)
		entry_close_file(entry, fetched.fd);
	/* An exporter that is stopped or out of reach does not fail the import. */
	return err == -ESTALE || is_shortage(err) ? err : 0;
}

bool share_exporter_died(const struct shim_import *imp)
{
	return robust_futex_owner_died(&imp->exporter->table->robust_futex);
}

static int get_fd_for_hmem(struct hmem_fd_source *source, bool wait)
{
	struct entry *entry = container_of(source, struct entry, fd_source);
	int fd;

	if (wait || entry->route != SHIM_ROUTE_SOCKET)
		return entry_open_file(entry);
	if (atomic_exchange(&entry->call_taken, true))
		return -EAGAIN;
	fd = open_file(entry, &entry->call);
	if (fd != -EINPROGRESS)
		socket_call_end(&entry->call);
	entry->call_taken = false;
	return fd == -EINPROGRESS ? -EAGAIN : fd;
}

static uint32_t attach_access(const struct entry *entry)
{
	return entry->access | (entry->internal ? HMEM_INTERNAL : 0);
}

int entry_attach(struct entry *entry, int fd, uint64_t offset, uint64_t len,
		 void **ptr)
{
	const struct hmem_backing backing = { .fd = fd,
					      .wire = entry->description.wire };
	void *attached;
	int err = hmem_attach(entry->share->ctx, &backing,
			      entry->description.offset + offset, len,
			      attach_access(entry), &entry->fd_source,
			      &attached);

	if (!err)
		*ptr = attached;
	return err;
}

static int map_window(struct entry *entry)
{
	const struct description *description = &entry->description;
	int prot = entry->access & SHIM_ACCESS_WRITE ? PROT_READ | PROT_WRITE :
						       PROT_READ;
	size_t len = description->offset + description->len;
	char *window = mmap(NULL, len, prot, MAP_SHARED, entry->fd, 0);
	int err;

	if (window == MAP_FAILED)
		return fail_errno("cannot map %zu bytes", len);
	if (entry->internal)
		madvise(window, len, MADV_DONTFORK);
	err = hmem_attach_mapping(entry->share->ctx, window, len,
				  window + description->offset,
				  description->len, attach_access(entry));
	if (!err)
		entry->ptr = window + description->offset;
	return err;
}

static int map(struct entry *entry)
{
	const struct description *description = &entry->description;

	if (description->offset + description->len > SIZE_MAX)
		return fail(
			EOVERFLOW,
			"the buffer is too large for this process to map; use SHIM_IMPORT_NO_MAP");
	if (description->form == FORM_WINDOW)
		return map_window(entry);
	return entry_attach(entry, entry->fd, 0, description->len, &entry->ptr);
}

/*
 * Evicts idle entries and retries when mappings or memory have run out, or when
 * a driver refuses because a freed allocation at that address is still open
 * here.
 */
static int map_or_evict(struct entry *entry)
{
	int err = map(entry);

	if (err != -ENOMEM && err != -EADDRINUSE)
		return err;
	share_lock(entry->share);
	if (err == -ENOMEM)
		cache_shrink(entry->share, 0, 0);
	else
		exporter_evict_idle(entry->exporter);
	share_unlock(entry->share);
	import_thread_sync(entry->share);
	return map(entry);
}

static int keep_desc(struct entry *entry, const struct buffer_desc *desc)
{
	size_t len = desc->description.metadata_len;

	entry->description = desc->description;
	if (!len)
		return 0;
	entry->metadata = malloc(len);
	if (!entry->metadata)
		return fail_no_memory();
	memcpy(entry->metadata, desc->metadata, len);
	return 0;
}

int entry_load(struct entry *entry)
{
	const struct handle *handle = &entry->handle;
	uint32_t routes = handle->routes & entry->share->ctx->settings.routes;
	struct fetched fetched;
	int err;

	fetched.call = entry->internal ? &entry->call : NULL;
	err = route_fetch(entry, routes, &fetched, &entry->route);
	if (err)
		return err;
	entry->fd = fetched.fd;
	entry->fd_source.get = get_fd_for_hmem;
	err = keep_desc(entry, &fetched.desc);
	if (!err && !entry->internal && entry->route != SHIM_ROUTE_SOCKET)
		err = entry_confirm(entry);
	if (err)
		return err;
	if (entry->fd >= 0 && !entry->module_id)
		adopt(entry);

	if (handle->len && handle->form != FORM_COPY &&
	    !(entry->flags & SHIM_IMPORT_NO_MAP)) {
		err = map_or_evict(entry);
		if (err)
			return err;
		if (!entry->internal)
			entry->inherited = hmem_mapping_of(entry->share->ctx,
							   entry->ptr);
	}
	entry->bytes = handle->len;

	if (!(entry->flags & SHIM_IMPORT_FD) &&
	    (entry->ptr || entry->module_id || !handle->len)) {
		entry_close_file(entry, entry->fd);
		entry->fd = -1;
	}
	return 0;
}
