// SPDX-License-Identifier: MIT
/* Beginning and ending CPU access to dma-bufs, and waiting for their fences. */
#include <linux/dma-buf.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "hmem/file.h"

int hmem_region_dup_fd(struct hmem_region *region)
{
	return region->source ? region->source->get(region->source, true) :
				hmem_dup(region->fd);
}

/*
 * Counts an access, which keeps @region->fd open. That stays -1 for an import
 * whose exporter is gone, and whose data must remain readable all the same.
 */
static int access_get(struct hmem *hmem, struct hmem_region *region, bool wait)
{
	bool first;
	int fd;

	pthread_mutex_lock(&hmem->lock);
	first = region->source && !region->accesses;
	region->accesses += !first;
	pthread_mutex_unlock(&hmem->lock);
	if (!first)
		return 0;

	fd = region->source->get(region->source, wait);
	if (fd < 0 && fd != -ESTALE)
		return fd;
	pthread_mutex_lock(&hmem->lock);
	if (!region->accesses++) {
		region->fd = fd < 0 ? -1 : fd;
		fd = -1;
	}
	pthread_mutex_unlock(&hmem->lock);
	fd_close(fd);
	return 0;
}

static void access_put(struct hmem *hmem, struct hmem_region *region)
{
	int fd = -1;

	pthread_mutex_lock(&hmem->lock);
	if (!--region->accesses && region->source) {
		fd = region->fd;
		region->fd = -1;
	}
	pthread_mutex_unlock(&hmem->lock);
	fd_close(fd);
}

/* A reader waits for writers, and a writer for everyone. */
static int await_fences(int fd, uint32_t access, uint64_t deadline)
{
	struct pollfd buffer = {
		.fd = fd,
		.events = access & SHIM_ACCESS_WRITE ? POLLOUT : POLLIN,
	};
	int ready = TEMP_FAILURE_RETRY(
		poll(&buffer, 1, deadline ? deadline_left_ms(deadline) : 0));

	if (ready < 0)
		return fail_errno("cannot wait for the dma-buf's fences");
	return ready ? 0 : -EAGAIN;
}

static int sync_cpu(int fd, uint64_t edge, uint32_t access)
{
	struct dma_buf_sync sync = { .flags = edge };

	if (access & SHIM_ACCESS_READ)
		sync.flags |= DMA_BUF_SYNC_READ;
	if (access & SHIM_ACCESS_WRITE)
		sync.flags |= DMA_BUF_SYNC_WRITE;
	while (ioctl(fd, DMA_BUF_IOCTL_SYNC, &sync))
		if (errno != EINTR && errno != EAGAIN)
			return fail_errno("the dma-buf refused CPU access");
	return 0;
}

int hmem_begin_access(struct hmem *hmem, const struct shim_mem_info *info,
		      uint32_t access, uint64_t deadline)
{
	struct hmem_region *region;
	int err;

	if (access & SHIM_ACCESS_WRITE && info->flags & SHIM_MEM_READ_ONLY)
		return fail(EACCES, "the memory at %p is read-only",
			    info->base);
	if (!(info->flags & SHIM_MEM_NEEDS_SYNC))
		return 0;
	region = hmem_region_of(hmem, info);
	if (!region)
		return fail(ESTALE, "the dma-buf at %p was freed", info->base);
	err = access_get(hmem, region, deadline != 0);
	if (err || region->fd < 0)
		return err;
	err = await_fences(region->fd, access, deadline) ?:
		      sync_cpu(region->fd, DMA_BUF_SYNC_START, access);
	if (err)
		access_put(hmem, region);
	return err;
}

static int end_access(struct hmem *hmem, const struct shim_mem_info *info,
		      uint32_t access)
{
	struct hmem_region *region;
	bool begun;
	int err = 0;

	if (!(info->flags & SHIM_MEM_NEEDS_SYNC))
		return 0;
	region = hmem_region_of(hmem, info);
	pthread_mutex_lock(&hmem->lock);
	begun = region && region->accesses;
	pthread_mutex_unlock(&hmem->lock);
	if (!begun)
		return fail(EINVAL, "no access to the dma-buf at %p was begun",
			    info->base);
	if (region->fd >= 0)
		err = sync_cpu(region->fd, DMA_BUF_SYNC_END, access);
	access_put(hmem, region);
	return err;
}

int hmem_try_begin_access(struct shim_context *ctx,
			  const struct shim_mem_info *info, uint32_t access)
{
	return hmem_begin_access(ctx->hmem, info, access, 0);
}

void hmem_end_access(struct shim_context *ctx, const struct shim_mem_info *info,
		     uint32_t access)
{
	end_access(ctx->hmem, info, access);
}

static int cpu_span_of(struct shim_context *ctx, const void *ptr,
		       uint32_t access, struct hmem_span *span)
{
	int err = hmem_span_of(ctx, ptr, 0, span) ?: hmem_access_check(access);

	if (!err &&
	    !(span->info.flags & (SHIM_MEM_CPU_ACCESS | SHIM_MEM_MANAGED)))
		return fail(
			EOPNOTSUPP,
			"the CPU cannot touch %s memory; use shim_mem_copy()",
			shim_mem_kind_name(span->info.kind));
	return err;
}

int shim_mem_begin_access(struct shim_context *ctx, const void *ptr,
			  uint32_t access, int timeout_ms)
{
	struct hmem_span span;
	int err = cpu_span_of(ctx, ptr, access, &span);

	if (err)
		return err;
	err = hmem_begin_access(ctx->hmem, &span.info, access,
				deadline_in(timeout_ms));
	if (err == -EAGAIN)
		return fail(
			ETIMEDOUT,
			"a device still uses the dma-buf after %d ms; wait longer",
			timeout_ms);
	return err;
}

int shim_mem_end_access(struct shim_context *ctx, const void *ptr,
			uint32_t access)
{
	struct hmem_span span;

	return cpu_span_of(ctx, ptr, access, &span) ?:
		       end_access(ctx->hmem, &span.info, access);
}
