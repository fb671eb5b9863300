// SPDX-License-Identifier: MIT
/*
 * Finding, loading and starting the GPU vendors' libraries.
 *
 * A library that the process has loaded is asked about pointers, but is not
 * started on that account: a program may be about to fork, or may never use its
 * GPU. Only a call that names a kind loads a library.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hmem/ops.h"

/* While any kind is active, every pointer is looked up. Needs load_lock. */
static void set_active(struct hmem_backend *backend, bool active)
{
	struct hmem *hmem = backend->hmem;
	const unsigned int bit = 1u << backend->kind, was = hmem->active;
	const unsigned int is = active ? was | bit : was & ~bit;

	hmem->active = is;
	hmem->ctx->special_memory += !!is - !!was;
	hmem->ctx->special_targets += !!is - !!was;
}

int hmem_vendor_load(struct hmem_backend *backend)
{
	const struct hmem_vendor_ops *vendor = backend->ops->vendor;
	void *state;
	int err;

	if (backend->state)
		return 0;
	state = calloc(1, vendor->state_size);
	if (!state)
		return fail_no_memory();
	err = library_load(vendor->library, vendor->remedy, vendor->symbols,
			   state);
	if (err) {
		free(state);
		return err;
	}
	backend->state = state;
	log_line(&backend->hmem->ctx->settings, LOG_DEBUG, "loaded %s",
		 vendor->library);
	set_active(backend, true);
	return 0;
}

static void log_start(const struct hmem_backend *backend)
{
	const struct settings *settings = &backend->hmem->ctx->settings;
	const char *kind = shim_mem_kind_name(backend->kind);

	if (backend->started)
		log_line(settings, LOG_DEBUG,
			 "started the %s back end; devices: %u", kind,
			 backend->device_count);
	else
		log_line(settings, LOG_DEBUG,
			 "the %s back end did not start: %s", kind,
			 shim_last_error());
}

int hmem_vendor_start(struct hmem_backend *backend)
{
	int err = 0;

	if (likely(backend->started))
		return 0;

	pthread_mutex_lock(&backend->hmem->load_lock);
	if (!backend->started) {
		stdio_reserve();
		err = hmem_vendor_load(backend) ?:
			      backend->ops->vendor->start(backend);
		stdio_release();
		backend->started = !err;
		log_start(backend);
		/* A library without a device owns no pointer. */
		if (!err || err == -ENODEV || err == -ELIBBAD)
			set_active(backend, !err);
	}
	pthread_mutex_unlock(&backend->hmem->load_lock);
	return err;
}

void hmem_vendor_stop(struct hmem_backend *backend)
{
	if (backend->started) {
		hmem_events_drain(backend);
		hmem_points_drain(backend);
		backend->ops->vendor->stop(backend);
	}
	free(backend->state);
}

static int identify_with(struct hmem_backend *backend, const void *ptr,
			 size_t len, bool wait, struct shim_mem_info *info)
{
	int err;

	*info = (struct shim_mem_info){ .struct_size = sizeof(*info) };
	err = backend->ops->vendor->identify(backend, ptr, len, wait, info);
	if (err)
		return err;
	info->kind = backend->kind;
	err = hmem_vendor_start(backend);
	if (!err && info->device >= backend->device_count)
		return fail(ENODEV, "%s device %u is past the limit of %u",
			    shim_mem_kind_name(backend->kind), info->device,
			    HMEM_DEVICES_MAX);
	return err;
}

int hmem_vendor_identify(struct hmem *hmem, enum shim_mem_kind kind,
			 const void *ptr, size_t len, bool wait,
			 struct shim_mem_info *info)
{
	struct hmem_backend *backend;
	int err = -ENOENT;

	if (kind != SHIM_MEM_AUTO)
		return hmem_backend(hmem, kind, &backend) ?:
			       identify_with(backend, ptr, len, wait, info);

	hmem_notice_vendors(hmem->ctx);
	for (unsigned int left = hmem->active; left && err == -ENOENT;
	     left &= left - 1)
		err = identify_with(&hmem->backends[__builtin_ctz(left)], ptr,
				    len, wait, info);
	return err;
}

int hmem_vendor_describe(struct hmem_backend *backend, char *text, size_t size)
{
	snprintf(text, size, "%s, %u device%s", backend->ops->vendor->library,
		 backend->device_count, backend->device_count == 1 ? "" : "s");
	return 0;
}

int hmem_device_of_uuid(const struct hmem_backend *backend, const uint8_t *uuid,
			uint32_t *device)
{
	for (*device = 0; *device < backend->device_count; ++*device)
		if (!memcmp(backend->uuids[*device], uuid, HMEM_UUID_SIZE))
			return 0;
	return fail(
		ENODEV,
		"the memory is on a %s device that this process cannot see; give both processes that device",
		shim_mem_kind_name(backend->kind));
}

uint64_t hmem_device_pci(struct shim_context *ctx,
			 const struct shim_mem_info *mem)
{
	const struct hmem_backend *backend = &ctx->hmem->backends[mem->kind];

	return mem->device < backend->device_count ? backend->pci[mem->device] :
						     0;
}

const uint8_t *hmem_device_uuid(struct shim_context *ctx,
				const struct shim_mem_info *mem)
{
	return ctx->hmem->backends[mem->kind].uuids[mem->device];
}

enum hmem_reach hmem_device_reach(struct shim_context *ctx,
				  const struct shim_mem_info *mem,
				  uint32_t kind, const uint8_t *uuid)
{
	struct hmem_backend *backend = &ctx->hmem->backends[mem->kind];
	uint32_t other;

	if (kind != mem->kind || hmem_device_of_uuid(backend, uuid, &other))
		return HMEM_NOT_VISIBLE;
	if (other == mem->device)
		return HMEM_SAME_DEVICE;
	return backend->ops->vendor->is_peer(backend, mem->device, other) ?
		       HMEM_PEER_DEVICE :
		       HMEM_NO_PEER_ACCESS;
}
