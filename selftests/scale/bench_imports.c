// SPDX-License-Identifier: GPL-2.0
/* Importing a cached buffer, taking its address and releasing it. */
#include <stdio.h>
#include <unistd.h>

#include "bench.h"

#define MOST 100000
#define HOT 1000
#define BATCH 100
#define HITS 300000
#define HOT_TARGET_NS 50

struct cache {
	struct shim_context *ctx;
	size_t count;
	struct shim_export *exps[MOST];
	/* Shuffled. */
	struct shim_handle handles[MOST];
};

struct caches {
	struct cache sizes[2];
	bool hot_only;
	bool batched;
};

static void use(struct shim_context *ctx, const struct shim_handle *handle)
{
	struct shim_import *imp;

	MUST(!shim_import_open(ctx, handle, NULL, &imp) &&
	     shim_import_ptr(imp) && !shim_import_release(imp));
}

static void use_batch(struct shim_context *ctx,
		      const struct shim_handle *handles)
{
	struct shim_import_item items[BATCH];
	struct shim_import *imps[BATCH];

	for (int i = 0; i < BATCH; i++)
		items[i] = (struct shim_import_item){ .handle = &handles[i] };
	MUST(!shim_import_batch(ctx, items, BATCH, imps, NULL));
	for (int i = 0; i < BATCH; i++)
		MUST(shim_import_ptr(imps[i]));
	MUST(!shim_import_release_batch(imps, BATCH));
}

static void fill(struct cache *cache, size_t count)
{
	const struct shim_context_opts ctx_opts = { sizeof(ctx_opts),
						    .cache_entries = MOST };
	const struct shim_export_opts opts = {
		sizeof(opts), .flags = SHIM_EXPORT_WIDEN_RANGE
	};
	const size_t page = getpagesize();
	static uint32_t order[MOST];
	void *ptr;

	cache->count = count;
	MUST(!shim_context_open(&ctx_opts, &cache->ctx));
	MUST(!shim_mem_alloc(cache->ctx, count * page, NULL, &ptr));
	/* Downwards, so that mappings merge and fit vm.max_map_count. */
	for (size_t i = 0; i < count; i++) {
		MUST(!shim_export_mem(cache->ctx,
				      (char *)ptr + (count - 1 - i) * page,
				      page, &opts, &cache->exps[i]));
		use(cache->ctx, shim_export_handle(cache->exps[i]));
	}
	shuffle(order, count);
	for (size_t i = 0; i < count; i++)
		cache->handles[i] = *shim_export_handle(cache->exps[order[i]]);
}

static double measure(void *arg, int which)
{
	const struct caches *caches = arg;
	const struct cache *cache = &caches->sizes[which];
	const size_t used = caches->hot_only ? HOT : cache->count;
	uint64_t start = 0;

	/* The first pass warms up. */
	for (size_t pass = 0; pass <= HITS / used; pass++) {
		for (size_t i = 0; caches->batched && i < used; i += BATCH)
			use_batch(cache->ctx, &cache->handles[i]);
		for (size_t i = 0; !caches->batched && i < used; i++)
			use(cache->ctx, &cache->handles[i]);
		start = start ?: clock_ns();
	}
	return (double)(clock_ns() - start) / HITS;
}

void bench_imports(void)
{
	static struct caches caches;

	fill(&caches.sizes[0], MOST / 10);
	fill(&caches.sizes[1], MOST);
	print_heading("Cached import, ns, among", "10,000", "100,000");
	caches.hot_only = true;
	if (compare("1,000 in use", measure, &caches, SCALE_TARGET) >
	    HOT_TARGET_NS) {
		printf("  misses %d ns\n", HOT_TARGET_NS);
		miss_target();
	}
	caches.hot_only = false;
	compare("all in use, shuffled", measure, &caches, SCALE_TARGET);
	caches.batched = true;
	compare("the same in batches of 100", measure, &caches, SCALE_TARGET);
}
