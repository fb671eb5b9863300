// SPDX-License-Identifier: MIT
/* The table of memory kinds, and their state in a context. */
#include <stdlib.h>
#include <string.h>

#include "base/sized.h"
#include "hmem/ops.h"

#define STAGING_CHUNK_SIZE (512 * KIB)

static const struct {
	const char *name;
	const char *header;
	const struct hmem_ops *ops;
} kinds[HMEM_KINDS] = {
	[SHIM_MEM_HOST] = { .name = "host", .ops = &hmem_host_ops },
	[SHIM_MEM_DMABUF] = { .name = "dmabuf", .ops = &hmem_dmabuf_ops },
	[SHIM_MEM_CUDA] = {
		.name = "cuda",
		.header = "cuda.h (the CUDA toolkit, 11.7 or later)",
#ifdef HAVE_CUDA
		.ops = &hmem_cuda_ops,
#endif
	},
	[SHIM_MEM_ZE] = {
		.name = "ze",
		.header = "level_zero/ze_api.h (libze-dev)",
#ifdef HAVE_ZE
		.ops = &hmem_ze_ops,
#endif
	},
	[SHIM_MEM_ROCR] = {
		.name = "rocr",
		.header = "hsa/hsa_ext_amd.h (libhsa-runtime-dev)",
#ifdef HAVE_ROCR
		.ops = &hmem_rocr_ops,
#endif
	},
};

const char *shim_mem_kind_name(enum shim_mem_kind kind)
{
	return (uint32_t)kind < HMEM_KINDS ? kinds[kind].name : NULL;
}

int hmem_open(struct shim_context *ctx, bool vendor_calls)
{
	struct hmem *hmem = calloc(1, sizeof(*hmem));

	if (!hmem || hash_init(&hmem->issued)) {
		free(hmem);
		return fail_no_memory();
	}
	hmem->ctx = ctx;
	hmem->vendor_calls = vendor_calls;
	pthread_rwlock_init(&hmem->freed_lock, NULL);
	pthread_mutex_init(&hmem->load_lock, NULL);
	pthread_rwlock_init(&hmem->registry_lock, NULL);
	pthread_mutex_init(&hmem->lock, NULL);
	pthread_mutex_init(&hmem->maps_lock, NULL);
	hmem->maps_fd = -1;
	list_init(&hmem->idle_copies);
	hmem_staging_init(&hmem->staging, ctx, STAGING_CHUNK_SIZE);
	for (int kind = 0; kind < HMEM_KINDS; kind++) {
		struct hmem_backend *backend = &hmem->backends[kind];

		backend->ops = kinds[kind].ops;
		backend->hmem = hmem;
		backend->kind = kind;
		for (int device = 0; device < HMEM_DEVICES_MAX; device++)
			list_init(&backend->idle_events[device]);
		list_init(&backend->idle_points);
	}
	ctx->hmem = hmem;
	hmem_loads_open(hmem);
	return 0;
}

void hmem_close(struct shim_context *ctx)
{
	struct hmem *hmem = ctx->hmem;

	if (!hmem)
		return;
	hmem_watch_clear(hmem);
	hmem_batches_drain(hmem);
	hmem_staging_destroy(&hmem->staging);
	for (int kind = HMEM_FIRST_VENDOR; kind < HMEM_KINDS; kind++)
		hmem_vendor_stop(&hmem->backends[kind]);
	hmem_loads_close(hmem);
	hash_destroy(&hmem->issued);
	fd_close(hmem->maps_fd);
	pthread_mutex_destroy(&hmem->maps_lock);
	pthread_mutex_destroy(&hmem->lock);
	pthread_rwlock_destroy(&hmem->registry_lock);
	pthread_mutex_destroy(&hmem->load_lock);
	pthread_rwlock_destroy(&hmem->freed_lock);
	free(hmem);
	ctx->hmem = NULL;
}

bool hmem_in_use(struct shim_context *ctx)
{
	return ctx->hmem->held;
}

int hmem_enter(const struct shim_context *ctx)
{
	if (!ctx)
		return fail(EINVAL, "the context is NULL");
	return fork_check(ctx->epoch);
}

int hmem_access_check(uint32_t access)
{
	if (!access)
		return fail(
			EINVAL,
			"no access is named; pass SHIM_ACCESS_READ, SHIM_ACCESS_WRITE or both");
	return flags_check(access, ALL_ACCESS, "access");
}

static int kind_check(uint32_t kind)
{
	if (!shim_mem_kind_name(kind))
		return fail(EINVAL, "%u is not a memory kind", kind);
	return 0;
}

int hmem_backend(struct hmem *hmem, uint32_t kind,
		 struct hmem_backend **backend)
{
	int err = kind_check(kind);

	if (err)
		return err;
	*backend = &hmem->backends[kind];
	if (!hmem_is_vendor(kind))
		return 0;
	if (!hmem->vendor_calls)
		return fail(
			EPERM,
			"%s memory needs vendor calls, which are off; open the context without SHIM_CONTEXT_NO_VENDOR_CALLS",
			kinds[kind].name);
	if (!kinds[kind].ops)
		return fail(
			ENOSYS,
			"not built: this libshim has no %s backend; install %s and rebuild it",
			kinds[kind].name, kinds[kind].header);
	return hmem_vendor_start(*backend);
}

int hmem_require_vendor(struct shim_context *ctx)
{
	struct hmem_backend *backend;
	bool found = false;

	if (!ctx->hmem->vendor_calls)
		return fail(
			EINVAL,
			"vendor calls are off for the whole context; open it without SHIM_CONTEXT_NO_VENDOR_CALLS");
	for (int kind = HMEM_FIRST_VENDOR; kind < HMEM_KINDS; kind++)
		found |= !hmem_backend(ctx->hmem, kind, &backend);
	if (!found)
		return fail(
			EINVAL,
			"vendor calls were asked for, but no GPU library has a device here; see 'shimctl info'");
	return 0;
}

int shim_mem_kind_support(struct shim_context *ctx, enum shim_mem_kind kind,
			  struct shim_support *support)
{
	struct hmem_backend *backend;
	char text[SHIM_ERROR_TEXT_MAX];
	char *remedy;
	int err;

	err = hmem_enter(ctx) ?: kind_check(kind);
	if (err)
		return err;
	err = hmem_backend(ctx->hmem, kind, &backend);
	if (!err)
		err = backend->ops->describe(backend, text, sizeof(text));
	if (!err)
		return support_report(support, 0, text, "");

	error_escape(text, sizeof(text), shim_last_error());
	remedy = strstr(text, "; ");
	if (remedy)
		*remedy = '\0';
	return support_report(support, -err, text, remedy ? remedy + 2 : "");
}
