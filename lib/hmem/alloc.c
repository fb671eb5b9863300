// SPDX-License-Identifier: MIT
/* Allocating and freeing memory of any kind. */
#include <fcntl.h>

#include "base/sized.h"
#include "hmem/file.h"

#define KIND_FLAGS (SHIM_MEM_VMM | SHIM_MEM_MANAGED)

static int read_opts(struct shim_context *ctx, struct shim_mem_opts *opts,
		     const struct shim_mem_opts *theirs, void **ptr)
{
	int err = hmem_enter(ctx) ?: sized_read(opts, sizeof(*opts), theirs);

	if (err)
		return err;
	if (!ptr)
		return fail(EINVAL, "the place for the pointer is NULL");
	return flags_check(opts->flags, SHIM_MEM_PEER_VISIBLE | KIND_FLAGS,
			   "the memory's flags");
}

static int new_allocation(struct hmem *hmem, const struct shim_mem_opts *opts,
			  uint64_t size, struct hmem_region **region)
{
	struct hmem_backend *backend;
	int err = hmem_backend(hmem, opts->kind, &backend);

	if (err)
		return err;
	if ((opts->flags & KIND_FLAGS) == KIND_FLAGS)
		return fail(
			EINVAL,
			"SHIM_MEM_VMM and SHIM_MEM_MANAGED exclude each other");
	if (opts->flags & KIND_FLAGS & ~backend->ops->alloc_flags)
		return fail(EOPNOTSUPP, "%s memory cannot be %s",
			    shim_mem_kind_name(opts->kind),
			    opts->flags & SHIM_MEM_VMM ? "SHIM_MEM_VMM" :
							 "SHIM_MEM_MANAGED");
	if (hmem_is_vendor(opts->kind) && opts->device >= backend->device_count)
		return fail(ENODEV,
			    "there is no %s device %u; this process has %u",
			    shim_mem_kind_name(opts->kind), opts->device,
			    backend->device_count);
	/* After this check, no back end can overflow by rounding up. */
	if (size > PTRDIFF_MAX)
		return fail(
			ENOMEM,
			"%llu bytes do not fit the address space; ask for less",
			(unsigned long long)size);

	*region = hmem_region_new(backend);
	if (!*region)
		return fail_no_memory();
	(*region)->allocated = true;
	(*region)->info.size = size;
	(*region)->info.device = opts->device;
	(*region)->info.flags = opts->flags;
	if (!(opts->flags & SHIM_MEM_MANAGED))
		(*region)->info.flags |= SHIM_MEM_SHAREABLE;
	return 0;
}

/* Publishes the new @region, or discards it if @err is set. */
static int publish(struct hmem_region *region, int err, void **ptr)
{
	struct hmem *hmem = region->backend->hmem;
	void *base = region->info.base;

	if (err) {
		hmem_region_put(region);
		return err;
	}
	hmem_watch_freed(hmem, base, region->range.len);
	err = hmem_region_add(region);
	if (err)
		return err;
	hmem->held++;
	log_line(&hmem->ctx->settings, LOG_DEBUG,
		 "%s %zu bytes of %s memory: device %u, flags %#x",
		 region->own ? "allocated" : "mapped",
		 (size_t)region->range.len,
		 shim_mem_kind_name(region->info.kind), region->info.device,
		 region->info.flags);
	*ptr = base;
	return 0;
}

static int allocate(struct hmem *hmem, size_t size,
		    const struct shim_mem_opts *opts, bool internal, void **ptr)
{
	struct hmem_backend *backend;
	struct hmem_region *region;
	int err = new_allocation(hmem, opts, size, &region);

	if (err)
		return err;
	region->own = true;
	region->internal = internal;
	backend = region->backend;
	err = backend->ops->alloc(backend, region);
	if (err == -ENOMEM && backend->ops->vendor && hmem_watch_sweep(hmem))
		err = backend->ops->alloc(backend, region);
	return publish(region, err, ptr);
}

int shim_mem_alloc(struct shim_context *ctx, size_t size,
		   const struct shim_mem_opts *user_opts, void **ptr)
{
	struct shim_mem_opts opts;
	int err = read_opts(ctx, &opts, user_opts, ptr);

	if (err)
		return err;
	opts.kind = opts.kind ?: SHIM_MEM_HOST;
	return allocate(ctx->hmem, size, &opts, false, ptr);
}

/* Freeing CUDA's other memory waits for the device, and pulls it from importers. */
int hmem_ring_alloc(struct shim_context *ctx, const struct shim_mem_info *near,
		    size_t size, struct shim_mem_info *ring,
		    struct hmem_copy **zeroing)
{
	const struct shim_mem_opts opts = {
		.flags = ctx->hmem->backends[near->kind].ops->alloc_flags &
			 SHIM_MEM_VMM,
		.kind = near->kind,
		.device = near->device,
	};
	const struct hmem_region *region;
	struct shim_mem_info padded;
	void *base;
	int err = allocate(ctx->hmem, size, &opts, true, &base);

	if (err)
		return err;
	region = hmem_region_find(ctx->hmem, base);
	padded = *ring = region->info;
	padded.size = region->range.len;
	err = hmem_zero_start(ctx, &padded, zeroing);
	if (err)
		hmem_ring_free(ctx, ring);
	return err;
}

void hmem_ring_free(struct shim_context *ctx, const struct shim_mem_info *ring)
{
	shim_mem_free(ctx, ring->base);
}

static int map_whole(struct hmem_region *region, int fd)
{
	int err;

	region->fd = hmem_dup(fd);
	if (region->fd < 0)
		return region->fd;
	err = hmem_file_map(region, fd, 0);
	if (err != -EACCES)
		return err;
	region->info.flags |= SHIM_MEM_READ_ONLY;
	return hmem_file_map(region, fd, 0);
}

int shim_mem_map_fd(struct shim_context *ctx, int fd,
		    const struct shim_mem_opts *user_opts, void **ptr)
{
	struct hmem_region *region;
	struct shim_mem_opts opts;
	enum shim_mem_kind kind;
	void *base = NULL;
	uint64_t size;
	int err;

	err = read_opts(ctx, &opts, user_opts, ptr) ?:
		      hmem_file_inspect(fd, true, &kind, &size);
	if (err)
		return err;
	if (opts.kind && opts.kind != kind)
		return fail(
			EINVAL,
			"descriptor %d is %s memory; pass that kind or SHIM_MEM_AUTO",
			fd, shim_mem_kind_name(kind));
	opts.kind = kind;
	opts.device = 0;
	err = new_allocation(ctx->hmem, &opts, size, &region);
	err = err ?: publish(region, map_whole(region, fd), &base);
	if (!err && kind == SHIM_MEM_HOST)
		err = hmem_file_seal(fd, F_SEAL_SHRINK, size);
	if (err)
		shim_mem_free(ctx, base);
	else
		*ptr = base;
	return err;
}

int shim_mem_free(struct shim_context *ctx, void *ptr)
{
	struct hmem_region *region;
	int err = hmem_enter(ctx);

	if (err || !ptr)
		return err;
	region = hmem_region_find(ctx->hmem, ptr);
	if (!region || !region->allocated || region->info.base != ptr)
		return fail(
			EINVAL,
			"%p is not the start of an allocation of this context",
			ptr);
	hmem_report_freed(ctx->hmem, &region->info);
	hmem_region_drop(region, false);
	ctx->hmem->held--;
	return 0;
}
