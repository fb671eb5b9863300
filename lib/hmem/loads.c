// SPDX-License-Identifier: MIT
/*
 * Noticing that the process has loaded a vendor's library.
 *
 * Asking the dynamic linker takes its lock, which a small message cannot afford.
 * But it links each new library behind the last, so the fast path only reads the
 * last one's link. That library is held open, or the link could be freed under a
 * reader. Readers take no lock, so it stays held until the context is closed.
 */
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hmem/ops.h"

struct held_library {
	struct list node;
	void *handle;
};

struct scan {
	const struct hmem *hmem;
	unsigned long long loads;
	/* A mask of kinds. */
	unsigned int libraries;
	char last[PATH_MAX];
};

/* What ctx->next_library points to while there is no link to read. */
static void *const no_library;
static void *const some_library = (void *)&no_library;

static int count_loads(struct dl_phdr_info *object, size_t size, void *loads)
{
	(void)size;
	*(unsigned long long *)loads = object->dlpi_adds;
	return 1;
}

/* Whether @file is @name with any version after its ".so". */
static bool same_library(const char *file, const char *name)
{
	return !strncmp(file, name, strcspn(name, ".") + strlen(".so"));
}

static int scan_object(struct dl_phdr_info *object, size_t size, void *data)
{
	const char *file = strrchr(object->dlpi_name, '/');
	struct scan *scan = data;

	file = file ? file + 1 : object->dlpi_name;
	for (int kind = HMEM_FIRST_VENDOR; kind < HMEM_KINDS; kind++) {
		const struct hmem_ops *ops = scan->hmem->backends[kind].ops;

		if (ops && same_library(file, ops->vendor->library))
			scan->libraries |= 1u << kind;
	}
	snprintf(scan->last, sizeof(scan->last), "%s", object->dlpi_name);
	count_loads(object, size, &scan->loads);
	return 0;
}

/* Returns the link of the library that @scan found last. */
static void *const *hold_last(struct hmem *hmem, const struct scan *scan)
{
	struct held_library *held = malloc(sizeof(*held));
	unsigned long long loads;
	struct link_map *map;

	if (!held)
		return &some_library;
	held->handle = dlopen(scan->last, RTLD_LAZY | RTLD_NOLOAD);
	if (!held->handle) {
		free(held);
		return &some_library;
	}
	list_add(&held->node, &hmem->held_libraries);
	/* It may have been closed since, and loaded again behind another. */
	dl_iterate_phdr(count_loads, &loads);
	if (loads != scan->loads || dlinfo(held->handle, RTLD_DI_LINKMAP, &map))
		return &some_library;
	return (void *const *)&map->l_next;
}

static __noinline void scan_libraries(struct hmem *hmem)
{
	struct scan scan = { .hmem = hmem };
	bool started = false;

	pthread_mutex_lock(&hmem->load_lock);
	dl_iterate_phdr(scan_object, &scan);
	for (int kind = HMEM_FIRST_VENDOR; kind < HMEM_KINDS; kind++) {
		struct hmem_backend *backend = &hmem->backends[kind];

		if (scan.libraries & 1u << kind && hmem_vendor_load(backend))
			log_line(&hmem->ctx->settings, LOG_WARN, "%s",
				 shim_last_error());
		started |= backend->started;
	}
	/* Once a vendor has started, every pointer is looked up anyway. */
	if (hmem->watching_loads && !started)
		hmem->ctx->next_library = hold_last(hmem, &scan);
	hmem->loads_seen = scan.loads;
	pthread_mutex_unlock(&hmem->load_lock);
}

void hmem_notice_vendors(struct shim_context *ctx)
{
	unsigned long long loads;

	if (!ctx->hmem->vendor_calls)
		return;
	dl_iterate_phdr(count_loads, &loads);
	if (unlikely(loads != ctx->hmem->loads_seen))
		scan_libraries(ctx->hmem);
}

void hmem_watch_loads(struct shim_context *ctx)
{
	struct hmem *hmem = ctx->hmem;

	if (hmem->vendor_calls && (ctx->next_library == &no_library ||
				   !hmem_knows_all_libraries(ctx))) {
		hmem->watching_loads = true;
		scan_libraries(hmem);
	}
}

void hmem_loads_open(struct hmem *hmem)
{
	list_init(&hmem->held_libraries);
	hmem->ctx->next_library = &no_library;
	hmem_notice_vendors(hmem->ctx);
}

void hmem_loads_close(struct hmem *hmem)
{
	hmem->ctx->next_library = &no_library;
	list_for_each_safe(node, &hmem->held_libraries) {
		struct held_library *held =
			container_of(node, struct held_library, node);

		dlclose(held->handle);
		free(held);
	}
}
