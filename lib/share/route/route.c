// SPDX-License-Identifier: MIT
/* Choosing a route, and saying why none worked. */
#include "share/route/route.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const struct route *const all_routes[] = { &module_route, &pidfd_route,
						  &socket_route };

/* A handle can be edited, so compare it with what the exporter sent. */
static int check_description(const struct handle *handle,
			     const struct fetched *fetched)
{
	const struct description *description = &fetched->desc.description;

	if (description->generation != handle->key.generation ||
	    description->offset != handle->offset ||
	    description->len != handle->len ||
	    description->flags != handle->flags ||
	    description->form != handle->form ||
	    description->access != handle->key.access ||
	    description->wire.kind != handle->key.kind ||
	    description->metadata_len > SHIM_METADATA_MAX ||
	    form_has_file(handle->form) != (fetched->fd >= 0))
		return fail(
			EINVAL,
			"the handle does not match its export; get it again");
	return 0;
}

static int try_route(const struct route *route, struct entry *entry,
		     struct fetched *fetched)
{
	const struct handle *handle = &entry->handle;
	int err;

	fetched->fd = -1;
	err = route->fetch(entry, fetched);
	if (!err) {
		share_lock(entry->share);
		err = exporter_check(entry->exporter, handle->key.generation);
		share_unlock(entry->share);
	}
	err = err ?: check_description(handle, fetched);
	if (err) {
		entry_close_file(entry, fetched->fd);
		fetched->fd = -1;
	}
	return err;
}

/*
 * Whether another route could do no better. A process whose first thread has
 * exited looks dead to pidfd_getfd(), but its socket still answers.
 */
static bool is_final(const struct route *route, int err)
{
	return is_shortage(err) || err == -EINVAL ||
	       (err == -ESTALE && route != &pidfd_route);
}

/* Some containers make up a boot id, so this only explains a failure. */
static bool from_other_boot(const struct entry *entry)
{
	const uint8_t *theirs = entry->handle.boot_id;
	const uint8_t *ours = entry->share->boot_id;

	return !all_zero(theirs, BOOT_ID_SIZE) &&
	       !all_zero(ours, BOOT_ID_SIZE) &&
	       memcmp(theirs, ours, BOOT_ID_SIZE);
}

static int fail_none_allowed(uint32_t offered)
{
	char names[NAMES_SIZE];

	return fail(
		EOPNOTSUPP,
		"SHIM_ROUTE or the context leaves out every route that the exporter offers (%s); allow the same route on both sides",
		route_list(offered, names));
}

/*
 * Names the routes on offer too, since the fault may be on the exporter's side.
 */
static int fail_all_tried(int error, const char *causes, uint32_t offered)
{
	char names[NAMES_SIZE];

	if (error == ESTALE || offered & SHIM_ROUTE_SOCKET)
		return fail(error, "%s", causes);
	return fail(
		error,
		"%s. The exporter offers only %s; SHIM_LOG=info there tells if another route failed",
		causes, route_list(offered, names));
}

int route_fetch(struct entry *entry, uint32_t routes, struct fetched *fetched,
		enum shim_route *used)
{
	const struct settings *settings = &entry->share->ctx->settings;
	char causes[SHIM_ERROR_TEXT_MAX] = "";
	bool stale = false;
	int err = 0;

	if (fetched->call && fetched->call->deadline)
		routes = SHIM_ROUTE_SOCKET;
	for (size_t i = 0; i < ARRAY_SIZE(all_routes); i++) {
		const struct route *route = all_routes[i];
		size_t len = strlen(causes);

		if (!(routes & route->id))
			continue;
		err = try_route(route, entry, fetched);
		if (err == -EINPROGRESS)
			return err;
		if (!err) {
			log_line(settings, LOG_DEBUG,
				 "importing export %#" PRIx64
				 " of process %u by the %s route: %" PRIu64
				 " bytes of %s memory",
				 entry->handle.key.generation,
				 entry->handle.pid, shim_route_name(route->id),
				 entry->handle.len,
				 shim_mem_kind_name(entry->handle.key.kind) ?:
					 "no");
			*used = route->id;
			return 0;
		}
		log_line(settings, LOG_INFO, "the %s route failed: %s",
			 shim_route_name(route->id), shim_last_error());
		if (is_final(route, err))
			goto explained;
		stale |= err == -ESTALE;
		snprintf(causes + len, sizeof(causes) - len, "%s%s route: %s",
			 len ? ". " : "", shim_route_name(route->id),
			 shim_last_error());
	}
	if (!err)
		return fail_none_allowed(entry->handle.routes);
	err = fail_all_tried(stale ? ESTALE : -err, causes,
			     entry->handle.routes);

explained:
	if (!is_shortage(err) && from_other_boot(entry))
		return fail(
			ESTALE,
			"the handle comes from another machine, or from before a reboot; buffers are shared within one running kernel. If it comes from a container here, give both sides /dev/hmem_shim or one SHIM_RUNTIME_DIR");
	return err;
}

int shim_route_support(struct shim_context *ctx, enum shim_route id,
		       struct shim_support *support)
{
	int err = context_check(ctx);

	if (err)
		return err;
	for (size_t i = 0; i < ARRAY_SIZE(all_routes); i++) {
		if (all_routes[i]->id != id)
			continue;
		if (ctx->settings.routes & id)
			return all_routes[i]->support(ctx, support);
		return support_report(support, EOPNOTSUPP,
				      "SHIM_ROUTE or the context leaves it out",
				      "add it to SHIM_ROUTE, or unset that");
	}
	return fail(EINVAL, "%d is not a route", id);
}
