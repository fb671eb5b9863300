// SPDX-License-Identifier: MIT
/* Making an export: check the options, plan it, set up its routes, publish it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memfd.h"
#include "base/module.h"
#include "base/sized.h"
#include "share/export/export.h"
#include "share/internal.h"
#include "share/socket.h"

#define EXPORT_FLAGS \
	(SHIM_EXPORT_WIDEN_RANGE | SHIM_EXPORT_WIDEN_ACCESS | HANDLE_FLAGS)

_Static_assert(offsetof(struct shim_export, metadata) ==
		       offsetof(struct shim_export, description) +
			       offsetof(struct buffer_desc, metadata),
	       "an export ends in a buffer descriptor");

static int read_opts(struct shim_export_opts *opts,
		     const struct shim_export_opts *user_opts)
{
	int err = sized_read_grown(opts, sizeof(*opts),
				   offsetof(struct shim_export_opts, stream),
				   user_opts);

	if (!err)
		err = flags_check(opts->flags, EXPORT_FLAGS,
				  "the export's flags");
	err = err ?: flags_check(opts->access, ALL_ACCESS, "the access");
	err = err ?: flags_check(opts->routes, ALL_ROUTES, "the routes");
	if (err)
		return err;
	if (opts->reserved)
		return fail(E2BIG, "a reserved option is set");
	if (opts->access == SHIM_ACCESS_WRITE)
		return fail(
			EINVAL,
			"writing cannot be granted without SHIM_ACCESS_READ");
	if (opts->uid && !(opts->flags & SHIM_EXPORT_ONE_UID))
		return fail(EINVAL,
			    "a uid is set, but SHIM_EXPORT_ONE_UID is not");
	if (opts->stream && !(opts->flags & SHIM_EXPORT_STREAM))
		return fail(EINVAL,
			    "a stream is set, but SHIM_EXPORT_STREAM is not");
	if (opts->metadata_len > SHIM_METADATA_MAX)
		return fail(
			EMSGSIZE,
			"%zu bytes of metadata are more than the limit of %d",
			opts->metadata_len, SHIM_METADATA_MAX);
	if (opts->metadata_len && !opts->metadata)
		return fail(EINVAL, "the metadata is NULL");
	return 0;
}

/* Narrows @exp->routes to the module route. @needs starts the error text. */
static int require_module(struct shim_export *exp, const char *needs)
{
	int fd;

	if (!(exp->routes & SHIM_ROUTE_MODULE))
		return fail(EOPNOTSUPP,
			    "%s: SHIM_ROUTE or the options leave that route out",
			    needs);
	fd = module_fd(exp->share->ctx);
	if (fd < 0)
		return fail(-fd, "%s: %s", needs, shim_last_error());
	exp->routes = SHIM_ROUTE_MODULE;
	return 0;
}

/* Finds the memory, and decides what importers get of it. */
static int prepare(struct shim_export *exp, const struct source *source,
		   const struct shim_export_opts *opts)
{
	struct share *share = exp->share;
	int err = 0;

	if (source->ptr && !source->info.id)
		err = require_module(
			exp,
			"memory that is not from shim_mem_alloc() can only be exported through the module");
	else if (opts->flags & MODULE_GUARANTEES)
		err = require_module(
			exp,
			"only the module can enforce or restrict an export");
	else if (exp->routes == SHIM_ROUTE_MODULE)
		err = require_module(exp, "no other route is offered");
	else if (!exp->routes)
		err = fail(
			EOPNOTSUPP,
			"SHIM_ROUTE or the context leaves out every route that the export asks for");
	if (err)
		return err;

	share_lock(share);
	if (source->info.id)
		err = allocation_get(share, &source->info, &exp->allocation);
	err = err ?: table_open(&share->table, share->id);
	err = err ?: table_reserve(&share->table, &exp->description.generation);
	share_unlock(share);
	if (err)
		return err;

	/* Only pinned pages can be mapped and still be taken back. */
	if (source->ptr && source->info.kind == SHIM_MEM_HOST &&
	    (!source->info.id || (opts->flags & SHIM_EXPORT_ENFORCED)))
		return plan_pages(exp, source, opts);

	err = source->ptr ?
		      file_get_allocation(share, &source->info, &exp->file) :
		      file_get_fd(share, source->fd, &exp->file);
	return err ?: plan_file(exp, source, opts);
}

/*
 * Stops offering a route that has failed with @err, unless it is the last one
 * or the error is temporary. Once the file is sealed, which cannot be undone, a
 * temporary error drops the route too.
 */
static int drop_route_if_failed(struct shim_export *exp, enum shim_route route,
				int err)
{
	if (!err || (is_shortage(err) && !exp->sealed) || exp->routes == route)
		return err;
	log_line(&exp->share->ctx->settings, LOG_INFO,
		 "not offering the %s route: %s", shim_route_name(route),
		 shim_last_error());
	exp->routes &= ~route;
	return 0;
}

static int offer_module(struct shim_export *exp,
			const struct shim_export_opts *opts, bool *shared_pin)
{
	int fd;

	if (exp->file && !exp->file->backing.module_ok &&
	    exp->description.form != FORM_BLOB)
		return fail(
			EMEDIUMTYPE,
			"the module cannot hold this %s memory, which is neither a dma-buf nor a memfd; export it with no guarantee, by the pidfd or socket route",
			shim_mem_kind_name(exp->description.wire.kind));
	fd = module_fd(exp->share->ctx);
	return fd < 0 ? fd : grant_create(exp, opts, shared_pin);
}

static uint32_t file_number(const struct shim_export *exp)
{
	return exp->routes & SHIM_ROUTE_PIDFD ? exp->file->backing.fd : -1;
}

/* Where a sandbox forbids sockets, a plain export is offered all the same. */
static int offer_registration(struct shim_export *exp)
{
	const int err = importers_open_registration(exp->share);

	if (!err || is_shortage(err) || export_notifies(exp))
		return err;
	log_line(&exp->share->ctx->settings, LOG_INFO,
		 "not counting importers by the pidfd route: %s",
		 shim_last_error());
	return 0;
}

static int offer_pidfd(struct shim_export *exp)
{
	struct record record = {
		.file_fd = file_number(exp),
		.description = exp->description,
	};
	const int err = exp->cached ? 0 : offer_registration(exp);

	if (err)
		return err;
	memcpy(record.token, exp->token, SECRET_SIZE);
	return table_write_record(&exp->share->table, &record, exp->metadata);
}

static int offer_fd_routes(struct shim_export *exp)
{
	int err = table_open_pipe(&exp->share->table);

	/* Nobody asks who holds a cached export. */
	if (!err && !exp->cached)
		err = importers_open(exp->share);
	if (!err && (exp->routes & SHIM_ROUTE_SOCKET))
		err = drop_route_if_failed(exp, SHIM_ROUTE_SOCKET,
					   server_listen(exp->share));
	if (!err && (exp->routes & SHIM_ROUTE_PIDFD))
		err = drop_route_if_failed(exp, SHIM_ROUTE_PIDFD,
					   offer_pidfd(exp));
	return err;
}

static int offer_routes(struct shim_export *exp,
			const struct shim_export_opts *opts, bool *shared_pin)
{
	int err = 0;

	if (exp->routes & SHIM_ROUTE_MODULE)
		err = drop_route_if_failed(exp, SHIM_ROUTE_MODULE,
					   offer_module(exp, opts, shared_pin));
	if (!err && !exp->grant && !exp->sealed)
		err = random_fill(exp->token, SECRET_SIZE);
	if (err || !(exp->routes & FD_ROUTES))
		return err;
	share_lock(exp->share);
	err = offer_fd_routes(exp);
	share_unlock(exp->share);
	return err;
}

/* A seal cannot be undone, so it is added once the routes are set up. */
static int seal(struct shim_export *exp, const struct shim_export_opts *opts)
{
	const bool placeholder = exp->grant && grant_awaits_seals(exp);
	const struct hmem_backing *backing = &exp->file->backing;
	int err = hmem_file_seal(backing->fd, exp->seals_due,
				 backing->wire.size);
	bool shared_pin;

	if (err || !placeholder)
		return err;
	exp->seals_due = 0;
	exp->sealed = true;
	module_release(exp->share->ctx, exp->grant);
	exp->grant = 0;
	return offer_routes(exp, opts, &shared_pin);
}

static void write_handle(struct shim_export *exp)
{
	const struct description *description = &exp->description;
	const struct share *share = exp->share;
	struct handle handle = {
		.key.kind = description->wire.kind,
		.key.access = description->access,
		.key.generation = description->generation,
		.offset = description->offset,
		.len = description->len,
		.routes = exp->routes,
		.flags = description->flags,
		.form = description->form,
		.pid = share->pid,
		.uid = geteuid(),
		.file_fd = file_number(exp),
		.table_fd = share->table.fd,
		.pid_ns = share->pid_ns,
		.point = exp->point_index,
	};

	memcpy(handle.key.exporter, share->id, EXPORTER_ID_SIZE);
	memcpy(handle.key.token, exp->token, SECRET_SIZE);
	memcpy(handle.boot_id, share->boot_id, BOOT_ID_SIZE);
	memcpy(handle.uuid, description->wire.uuid, sizeof(handle.uuid));
	if (exp->routes & SHIM_ROUTE_MODULE)
		memcpy(handle.table_token, share->table.token, SECRET_SIZE);
	if (exp->routes & SHIM_ROUTE_SOCKET)
		server_locate(share->server, &handle);
	if (export_is_watched(exp))
		handle.hints |= HANDLE_WATCHED;
	if (exp->allocation && exp->allocation->info.flags & SHIM_MEM_POOL)
		handle.hints |= HANDLE_NO_CACHE;
	if (exp->allocation && hmem_is_joined(&exp->allocation->info))
		handle.hints |= HANDLE_BUNDLE;
	handle_encode(&handle, &exp->handle);
}

static int publish(struct shim_export *exp, bool shared_pin)
{
	struct allocation *allocation = exp->allocation;

	if (allocation && allocation->freed)
		return fail(ESTALE, "the memory was freed during its export");

	/* Importers cache only while the exporter's thread holds the robust futex. */
	if (exp->share->idle_entries_max && server_start(exp->share))
		log_line(&exp->share->ctx->settings, LOG_INFO,
			 "importers will not cache an export: %s",
			 shim_last_error());
	if (exp->routes & FD_ROUTES && !exp->cached)
		exp->hold_tag = hold_tag(exp->token);
	write_handle(exp);
	if (!(exp->routes & FD_ROUTES)) {
		file_put(exp->share, exp->file);
		exp->file = NULL;
	}
	if (allocation) {
		list_add_tail(&exp->allocation_link, &allocation->exports);
		allocation->writers += export_grants_writing(exp);
	}
	if (exp->pin.len)
		pin_add(exp, shared_pin);
	table_publish(&exp->share->table, exp->description.generation, exp);
	exp->live = true;
	return 0;
}

static struct shim_export *export_new(struct share *share,
				      const struct shim_export_opts *opts)
{
	struct shim_export *exp = calloc(1, sizeof(*exp) + opts->metadata_len);

	if (!exp)
		return NULL;
	exp->share = share;
	exp->routes = share->ctx->settings.routes &
		      (opts->routes ?: ALL_ROUTES);
	exp->user_data = opts->user_data;
	exp->description.flags = opts->flags & HANDLE_FLAGS;
	exp->description.metadata_len = opts->metadata_len;
	if (opts->metadata_len)
		memcpy(exp->metadata, opts->metadata, opts->metadata_len);
	list_init(&exp->cache_link);
	list_init(&exp->pin.sharers);
	return exp;
}

static void log_export(const struct shim_export *exp)
{
	const struct description *description = &exp->description;
	char names[NAMES_SIZE];

	log_line(&exp->share->ctx->settings, LOG_DEBUG,
		 "export %#" PRIx64 ": %" PRIu64
		 " bytes of %s memory, %s; routes %s",
		 description->generation, description->len,
		 shim_mem_kind_name(description->wire.kind) ?: "no",
		 description->access & SHIM_ACCESS_WRITE ? "writable" :
							   "read-only",
		 route_list(exp->routes, names));
}

static int export_create(struct share *share, const struct source *source,
			 const struct shim_export_opts *user_opts,
			 struct shim_export **out)
{
	struct shim_export_opts opts;
	struct shim_export *exp;
	bool shared_pin = false;
	int err = read_opts(&opts, user_opts);

	if (err)
		return err;
	exp = export_new(share, &opts);
	if (!exp)
		return fail_no_memory();
	exp->cached = source->cached_handle;

	err = prepare(exp, source, &opts);
	if (!err && opts.flags & SHIM_EXPORT_STREAM)
		err = points_open(exp, source, opts.stream);
	err = err ?: offer_routes(exp, &opts, &shared_pin);
	if (!err && exp->seals_due)
		err = seal(exp, &opts);

	share_lock(share);
	err = err ?: publish(exp, shared_pin);
	if (!err)
		log_export(exp);
	if (err) {
		export_destroy(exp);
	} else if (!out) {
		export_cache_add(exp, source->cached_handle);
	} else {
		share->held++;
		*out = exp;
	}
	share_unlock(share);
	return err;
}

/* An empty export must expose nothing, so it exports an empty file. */
static int export_nothing(struct share *share,
			  const struct shim_export_opts *opts,
			  struct shim_export **exp)
{
	struct source source = { .fd = memfd_new("hmem-shim", 0),
				 .own_fd = true };
	int err;

	if (source.fd < 0)
		return source.fd;
	err = export_create(share, &source, opts, exp);
	fd_close(source.fd);
	return err;
}

static int check_call(struct shim_context *ctx, struct shim_export **exp)
{
	return exp ? context_check(ctx) :
		     fail(EINVAL, "the place for the export is NULL");
}

int shim_export_mem(struct shim_context *ctx, const void *ptr, size_t len,
		    const struct shim_export_opts *opts,
		    struct shim_export **exp)
{
	struct source source = { .ptr = ptr, .len = len, .fd = -1 };
	struct shim_export_opts known;
	int err = check_call(ctx, exp);

	if (err)
		return err;
	if (!len)
		return export_nothing(ctx->share, opts, exp);
	if (!ptr)
		return fail(EINVAL, "the memory to export is NULL");

	err = read_opts(&known, opts);
	if (err)
		return err;
	/* The point orders importers instead of a wait for the default stream. */
	if (known.flags & SHIM_EXPORT_STREAM)
		err = hmem_identify_nowait(ctx, ptr, len, SHIM_MEM_AUTO, true,
					   &source.info);
	else
		err = hmem_identify(ctx, ptr, len, SHIM_MEM_AUTO, true,
				    &source.info);
	return err ?: export_create(ctx->share, &source, opts, exp);
}

int shim_export_fd(struct shim_context *ctx, int fd, uint64_t offset,
		   uint64_t len, const struct shim_export_opts *opts,
		   struct shim_export **exp)
{
	const struct source source = { .fd = fd, .offset = offset, .len = len };

	return check_call(ctx, exp) ?:
		       export_create(ctx->share, &source, opts, exp);
}

static int export_for_cache(struct share *share,
			    const struct shim_mem_info *info,
			    struct shim_handle *handle)
{
	/* Sealing would keep the user from exporting it for writing. */
	const struct shim_export_opts opts = {
		.struct_size = sizeof(opts),
		.flags = SHIM_EXPORT_WIDEN_ACCESS,
		.access = SHIM_ACCESS_READ,
	};
	const struct source source = {
		.ptr = info->base,
		.len = info->size,
		.info = *info,
		.fd = -1,
		.cached_handle = handle,
	};

	if (!info->id)
		return fail(EINVAL, "the memory is no allocation");
	return export_create(share, &source, &opts, NULL);
}

int share_export_cached(struct shim_context *ctx,
			const struct shim_mem_info *info,
			struct shim_handle *handle)
{
	int err = fork_check(ctx->epoch);

	if (err || export_cache_find(ctx->share, info, handle))
		return err;
	return export_for_cache(ctx->share, info, handle);
}
