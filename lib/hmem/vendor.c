// SPDX-License-Identifier: MIT
/*
 * Finding, loading and starting the GPU vendors' libraries.
 *
 * A library that the process has loaded is asked about pointers, but is not
 * started on that account unless it cannot answer otherwise: a program may be
 * about to fork, or may never use its GPU. Only a call that names a kind loads
 * a library.
 */
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hmem/ops.h"

/* Either mask takes every pointer off the fast path. Needs load_lock. */
static void set_masks(struct hmem *hmem, unsigned int active,
		      unsigned int expected)
{
	bool was = hmem->active || hmem->expected, is = active || expected;

	hmem->active = active;
	hmem->expected = expected;
	hmem->ctx->special_memory += is - was;
	hmem->ctx->special_targets += is - was;
}

static void set_active(struct hmem_backend *backend, bool active)
{
	struct hmem *hmem = backend->hmem;
	unsigned int bit = 1u << backend->kind;

	set_masks(hmem, active ? hmem->active | bit : hmem->active & ~bit,
		  hmem->expected & ~bit);
}

static int load(struct hmem_backend *backend)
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
		err = load(backend) ?: backend->ops->vendor->start(backend);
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
		hmem_copy_pool_drain(backend);
		backend->ops->vendor->stop(backend);
	}
	free(backend->state);
}

struct scan {
	const struct hmem *hmem;
	unsigned long long loads;
	unsigned int libraries;
	unsigned int runtimes;
};

/* Whether @file is @name with any version after its ".so". */
static bool same_library(const char *file, const char *name)
{
	return name && !strncmp(file, name, strcspn(name, ".") + strlen(".so"));
}

static int scan_object(struct dl_phdr_info *object, size_t size, void *data)
{
	struct scan *scan = data;
	const char *file;

	(void)size;
	scan->loads = object->dlpi_adds;
	if (likely(scan->loads == scan->hmem->loads_seen) &&
	    !*object->dlpi_name)
		return 1;

	file = strrchr(object->dlpi_name, '/');
	file = file ? file + 1 : object->dlpi_name;
	for (int kind = HMEM_FIRST_VENDOR; kind < HMEM_KINDS; kind++) {
		const struct hmem_ops *ops = scan->hmem->backends[kind].ops;

		if (ops && same_library(file, ops->vendor->library))
			scan->libraries |= 1u << kind;
		if (ops && same_library(file, ops->vendor->runtime))
			scan->runtimes |= 1u << kind;
	}
	return 0;
}

void hmem_notice_vendors(struct shim_context *ctx)
{
	struct hmem *hmem = ctx->hmem;
	struct scan scan = { .hmem = hmem };

	if (!hmem->vendor_calls || likely(dl_iterate_phdr(scan_object, &scan)))
		return;

	pthread_mutex_lock(&hmem->load_lock);
	for (int kind = HMEM_FIRST_VENDOR; kind < HMEM_KINDS; kind++) {
		struct hmem_backend *backend = &hmem->backends[kind];

		if (backend->state)
			continue;
		if (scan.libraries & 1u << kind) {
			if (load(backend))
				log_line(&ctx->settings, LOG_WARN, "%s",
					 shim_last_error());
		} else if (scan.runtimes & 1u << kind) {
			set_masks(hmem, hmem->active,
				  hmem->expected | 1u << kind);
		}
	}
	hmem->loads_seen = scan.loads;
	pthread_mutex_unlock(&hmem->load_lock);
}

static int ask(struct hmem_backend *backend, const void *ptr, size_t len,
	       struct shim_mem_info *info)
{
	int err;

	*info = (struct shim_mem_info){ .struct_size = sizeof(*info) };
	err = backend->ops->vendor->identify(backend, ptr, len, info);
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
			 const void *ptr, size_t len,
			 struct shim_mem_info *info)
{
	struct hmem_backend *backend;
	int err = -ENOENT;

	if (kind != SHIM_MEM_AUTO)
		return hmem_backend(hmem, kind, &backend) ?:
			       ask(backend, ptr, len, info);

	hmem_notice_vendors(hmem->ctx);
	for (unsigned int left = hmem->active; left && err == -ENOENT;
	     left &= left - 1)
		err = ask(&hmem->backends[__builtin_ctz(left)], ptr, len, info);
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
